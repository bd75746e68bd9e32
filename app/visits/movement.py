"""Tell a person from a picture on the wall: even someone who sits still sways by a pixel or so.

A detector's landmarks jitter by more than that, so the sway is measured by optical flow (Lucas and Kanade).
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Pixels
from ..images.geometry import Box, resize, size_of
from ..images.modes import to_grey
from .frames import Frame
from .portable import PortableArray

_FACE_SIDE, _SCENE_SIDE, _SHADING_SIGMA = 64, 160, 4
# Each is a share of the face's side, and the least pixels. Under heavy noise or changing light, a picture seems to move
# by less than the first. It has to pass the second once something has come before it, or after many chances.
_FAINT_SWAY, _CLEAR_SWAY = (0.0013, 0.2), (0.006, 0.8)
_UNOBSTRUCTED = 0.85  # the correlation of a face's picture with its anchor
# A camera that shakes moves the whole scene. So does someone before a bare wall, so a new face counts even so once it
# has moved by this share of the frame's long side.
_MOST_SHAKE = 0.004
_SCENE_PERCENTILE = 10  # the rest of the scene may be people


class Anchor(NamedTuple):
    """Where a face was, and how that place and the whole scene looked."""

    box: Box
    face: PortableArray
    scene: PortableArray
    frame_size: tuple[int, int]
    seconds: float


def anchor_at(frame: Frame, box: Box) -> Anchor:
    return Anchor(box, _face(frame.pixels, box), _scene(frame.pixels), size_of(frame.pixels), frame.seconds)


def has_moved(anchor: Anchor, pixels: Pixels, box: Box, *, has_been_still: bool) -> bool:
    """`box` is where the face is now. One that `has_been_still` is not believed when the whole scene jumps."""
    if size_of(pixels) != anchor.frame_size:
        return not has_been_still
    side = max(anchor.box.width, anchor.box.height)
    if box.likeness(anchor.box) < 0.5:  # too far for the flow to follow
        return True
    face = _face(pixels, anchor.box)
    shift = np.linalg.norm(np.median(_flow(anchor.face, face), axis=0)).item() * side / _FACE_SIDE
    faint_will_do = not has_been_still and np.corrcoef(anchor.face.ravel(), face.ravel())[0, 1] >= _UNOBSTRUCTED
    share, least = _FAINT_SWAY if faint_will_do else _CLEAR_SWAY
    if shift < max(share * side, least):
        return False
    longest, scene_shifts = max(size_of(pixels)), np.linalg.norm(_flow(anchor.scene, _scene(pixels)), axis=1)
    shake = np.percentile(scene_shifts, _SCENE_PERCENTILE).item() * longest / _SCENE_SIDE
    return shift > 2 * shake or (shift > _MOST_SHAKE * longest and not has_been_still)


def _face(pixels: Pixels, box: Box) -> Pixels:
    return _detail(resize(pixels[box.y : box.y + box.height, box.x : box.x + box.width], _FACE_SIDE))


def _scene(pixels: Pixels) -> Pixels:
    return _detail(resize(pixels, _SCENE_SIDE))


def _detail(pixels: Pixels) -> Pixels:
    """Without exposure and shading, whose changes would pass for movement."""
    from ..images.opencv import cv2

    levels = np.log(to_grey(pixels) + np.float32(16))
    detail = levels - cv2.GaussianBlur(levels, (0, 0), _SHADING_SIGMA)
    return np.clip(128 + 40 * detail / (detail.std() + 1e-6), 0, 255).astype(np.uint8)


def _flow(before: Pixels, now: Pixels) -> Floats:
    """(n, 2): how each of the picture's corners has moved, in its pixels. At least one row."""
    from ..images.opencv import cv2

    corners = cv2.goodFeaturesToTrack(before, 60, 0.03, 6)
    if corners is None:
        return np.zeros((1, 2))
    places, found, _ = cv2.calcOpticalFlowPyrLK(before, now, corners, corners.copy(), winSize=(13, 13), maxLevel=2)
    return (places - corners)[found == 1] if found.any() else np.zeros((1, 2))
