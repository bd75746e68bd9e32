"""Frame a face as ORL does, so that crops and photos mix in one gallery."""

import numpy as np
from PIL import Image, ImageOps

from ..arrays import Floats, Pixels
from .geometry import Box, similarity, size_of, warp
from .modes import to_grey

CROP_SIZE = (92, 112)
# Where YuNet puts the landmarks, on average, in ORL's files 1-5 and their mirror images.
CROP_LANDMARKS = np.array([[29.2, 52.1], [61.8, 52.1], [45.5, 70.2], [31.6, 84.0], [59.4, 84.0]])
# A photo is framed a little tighter than that mean, since its background is not ORL's plain one.
_PHOTO_LANDMARKS = (CROP_LANDMARKS - (45.5, 38)) * 1.05 + (45.5, 38)

REGION_SIDE = 320
# On each side of the box, as a share of its longer side.
_REGION_MARGIN = 0.5


def frame(pixels: Pixels, landmarks: Floats) -> Pixels:
    """The grey crop that has the face upright, at ORL's size and place."""
    return to_grey(warp(pixels, similarity(landmarks, _PHOTO_LANDMARKS), CROP_SIZE))


def fit_crop(pixels: Pixels) -> Pixels:
    """Scale a declared crop to 92x112. Its longer sides are trimmed, so the face keeps its shape."""
    grey = to_grey(pixels)
    if size_of(grey) == CROP_SIZE:
        return grey
    return np.asarray(ImageOps.fit(Image.fromarray(grey), CROP_SIZE, Image.Resampling.LANCZOS))


def cut_region(pixels: Pixels, box: Box) -> tuple[Pixels, Box]:
    """The face with its surroundings, at a bounded size, and the box within that."""
    margin = _REGION_MARGIN * max(box.width, box.height)
    x, y, width, height = Box.within(
        size_of(pixels), box.x - margin, box.y - margin, box.width + 2 * margin, box.height + 2 * margin
    )
    region = shrink(pixels[y : y + height, x : x + width], REGION_SIDE)
    return region, box._replace(x=box.x - x, y=box.y - y).rescaled((width, height), size_of(region))


def shrink(pixels: Pixels, side: int) -> Pixels:
    """Scale down, if need be, until neither side is longer than `side`."""
    if max(size_of(pixels)) <= side:
        return pixels
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    return np.asarray(image)
