"""Ear pictures, which are taken whole: there is no ear detector."""

import numpy as np
from PIL import Image

from ..arrays import Pixels
from .decode import decode
from .framing import CROP_SIZE


def read_ear(data: bytes) -> Pixels:
    """Return the whole picture as (112, 92) grey."""
    image = Image.fromarray(decode(data).pixels).convert("L")
    return np.asarray(image.resize(CROP_SIZE, Image.Resampling.LANCZOS))
