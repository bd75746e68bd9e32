"""Ear pictures, which are taken whole: there is no ear detector."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from ..arrays import Pixels
from ..images.decode import Decodable, decode
from .alignment.framing import CROP_SIZE
from .quality import is_featureless


class Ear(NamedTuple):
    crop: Pixels  # (112, 92) grey

    @property
    def featureless(self) -> bool:
        return is_featureless(self.crop)


def read_ear(data: Decodable) -> Ear:
    image = Image.fromarray(decode(data).pixels).convert("L")
    return Ear(np.asarray(image.resize(CROP_SIZE, Image.Resampling.LANCZOS)))
