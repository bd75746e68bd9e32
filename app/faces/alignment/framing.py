"""Frame a face as ORL does, so that crops and photos mix in one gallery."""

import numpy as np
from PIL import Image, ImageOps

from ...arrays import Floats, Pixels
from ...images.geometry import Box, beyond_edge, similarity, size_of, turn, warp
from ...images.modes import to_grey

CROP_SIZE = (92, 112)
# A face covers about three quarters of a crop, and at most a third of an ordinary portrait.
CROP_COVER = 0.4
# Where YuNet puts the landmarks, on average, in ORL's files 1-5 and their mirror images.
CROP_LANDMARKS = np.array([[29.2, 52.1], [61.8, 52.1], [45.5, 70.2], [31.6, 84.0], [59.4, 84.0]])
# A photo is framed a little tighter than that mean, since its background is not ORL's plain one.
_PHOTO_LANDMARKS = (CROP_LANDMARKS - (45.5, 38)) * 1.05 + (45.5, 38)
_STREAK_BLUR = 6

REGION_SIDE = 320
# On each side of the box, as a share of its longer side.
_REGION_MARGIN = 0.5


def frame(pixels: Pixels, landmarks: Floats) -> Pixels:
    """The grey crop that has the face upright, at ORL's size and place."""
    from ...images.opencv import cv2

    to_crop = similarity(landmarks, _PHOTO_LANDMARKS)
    crop = to_grey(warp(pixels, to_crop, CROP_SIZE))
    if (outside := beyond_edge(pixels, to_crop, CROP_SIZE)) is None:
        return crop
    # Beyond the picture its edge repeats, in streaks that would pass for the face's own texture.
    blurred = cv2.GaussianBlur(crop.astype(np.float32), (0, 0), _STREAK_BLUR)  # five times as fast as in integers
    return np.where(outside, np.rint(blurred).astype(np.uint8), crop)


def fit_crop(pixels: Pixels) -> Pixels:
    """Scale a declared crop to 92x112. Its longer sides are trimmed, so the face keeps its shape."""
    grey = to_grey(pixels)
    if size_of(grey) == CROP_SIZE:
        return grey
    return np.asarray(ImageOps.fit(Image.fromarray(grey), CROP_SIZE, Image.Resampling.LANCZOS))


def crop_window(pixels: Pixels) -> Box:
    """The part of a picture that `fit_crop` keeps."""
    size = np.array(size_of(pixels))
    kept = np.multiply(CROP_SIZE, (size / CROP_SIZE).min())
    return Box.within(size_of(pixels), *(size - kept) / 2, *kept)


def cut_region(pixels: Pixels, box: Box, turns: int) -> tuple[Pixels, Box]:
    """The face with its surroundings, turned upright and at a bounded size, and the box within that."""
    margin = _REGION_MARGIN * max(box.width, box.height)
    x, y, width, height = Box.within(
        size_of(pixels), box.x - margin, box.y - margin, box.width + 2 * margin, box.height + 2 * margin
    )
    region = shrink(pixels[y : y + height, x : x + width], REGION_SIDE)
    inside = box._replace(x=box.x - x, y=box.y - y).rescaled((width, height), size_of(region))
    upright, to_upright = turn(region, turns)
    return upright, inside.moved(to_upright)


def shrink(pixels: Pixels, side: int) -> Pixels:
    """Scale down, if need be, until neither side is longer than `side`."""
    if max(size_of(pixels)) <= side:
        return pixels
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    return np.asarray(image)
