"""Upright 8-bit pixels of bounded size: what every image becomes, whatever it came as."""

from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from ..arrays import Pixels
from .modes import flatten

# Larger pictures are halved until their long side is below this. A 12 MP photo keeps 2,000 pixels, so a face a
# fiftieth of its width keeps 40.
WORKING_SIDE = 2560

MAX_EXIF_BYTES = 2**20
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)


class Picture(NamedTuple):
    """Upright pixels, (h, w) or RGB (h, w, 3), and the upright size before any reduction."""

    pixels: Pixels
    width: int
    height: int


def picture_of(image: Image.Image, orientation: int = 1, full_size: tuple[int, int] | None = None) -> Picture:
    """`full_size` is for an image that was already reduced while it was read."""
    image.load()
    width, height = full_size or image.size
    image = flatten(image, reduction_for(*image.size))
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    if orientation in _SIDEWAYS:
        width, height = height, width
    return Picture(np.asarray(image), width, height)


def reduction_for(width: int, height: int) -> int:
    return 1 << (max(width, height) // WORKING_SIDE).bit_length()


def orientation_in(exif: bytes | None) -> int:
    """Only EXIF counts, as in browsers. Pillow's `getexif` also believes XMP, which editors leave stale."""
    if not exif:
        return 1
    try:
        tags = Image.Exif()
        tags.load(exif[:MAX_EXIF_BYTES])
        return int(tags.get(ExifTags.Base.Orientation, 1))
    except Exception:  # Broken metadata is no reason to refuse good pixels.
        return 1
