"""The stored forms of pixels. They are made from arrays, so they carry no metadata."""

import io

import numpy as np
from PIL import Image

from ..arrays import Pixels


def encode_png(pixels: Pixels) -> bytes:
    return _encode(pixels, "PNG", compress_level=1)


def encode_jpeg(pixels: Pixels) -> bytes:
    return _encode(pixels, "JPEG", quality=95, subsampling=0)


def decode_png(data: bytes) -> Pixels:
    """Read what `encode_png` wrote. Uploads go through `decode.decode`."""
    return np.asarray(Image.open(io.BytesIO(data), formats=["PNG"]))


def _encode(pixels: Pixels, kind: str, **options: int) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind, **options)
    return stream.getvalue()
