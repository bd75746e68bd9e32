"""Boxes, similarity transforms and image warps."""

from math import atan2, ceil, hypot, pi
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Pixels
from . import cv2

_MAX_SUPERSAMPLING = 6


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @classmethod
    def within(cls, size: tuple[int, int], x: float, y: float, width: float, height: float) -> "Box":
        """Round a rectangle to whole pixels and clip it to an image of `size` (width, height). It is never empty."""
        left, top = min(max(round(x), 0), size[0] - 1), min(max(round(y), 0), size[1] - 1)
        right, bottom = min(round(x + width), size[0]), min(round(y + height), size[1])
        return cls(left, top, max(right - left, 1), max(bottom - top, 1))

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def short_side(self) -> int:
        """For a face's box, this is the face's width whichever way up the picture is."""
        return min(self.width, self.height)

    @property
    def centre(self) -> tuple[int, int]:
        return self.x + self.width // 2, self.y + self.height // 2

    def rescaled(self, old: tuple[int, int], new: tuple[int, int]) -> "Box":
        """Return the same part of the image after its size changes from `old` to `new`."""
        across, down = new[0] / old[0], new[1] / old[1]
        return Box.within(new, self.x * across, self.y * down, self.width * across, self.height * down)

    def overlap(self, other: "Box") -> float:
        """Return the intersection as a fraction of the smaller box."""
        return self.shared_area(other) / min(self.area, other.area)

    def mutual_overlap(self, other: "Box") -> float:
        """Return the intersection as a fraction of the larger box."""
        return self.shared_area(other) / max(self.area, other.area)

    def shared_area(self, other: "Box") -> int:
        width = min(self.x + self.width, other.x + other.width) - max(self.x, other.x)
        height = min(self.y + self.height, other.y + other.height) - max(self.y, other.y)
        return max(width, 0) * max(height, 0)

    def moved(self, transform: Floats) -> "Box":
        """Apply a transform that consists of a translation and whole quarter turns."""
        corners = np.array([[0, 0], [self.width - 1, self.height - 1]]) + self[:2]
        corners = transform_points(corners, transform).astype(int)
        return Box(*corners.min(axis=0).tolist(), *(np.ptp(corners, axis=0) + 1).tolist())


def size_of(pixels: Pixels) -> tuple[int, int]:
    """Return (width, height)."""
    return pixels.shape[1], pixels.shape[0]


def fit_similarity(source: Floats, target: Floats) -> Floats:
    """Fit the (2, 3) rotation, scale and translation that maps (n, 2) points to `target`, by least squares."""
    # As complex numbers, the transform is z -> factor * z + shift.
    # For five points, Python's own numbers are several times quicker than arrays.
    old, new = ([complex(x, y) for x, y in points.tolist()] for points in (source, target))
    old_centre, new_centre = sum(old) / len(old), sum(new) / len(new)
    centred = [point - old_centre for point in old]
    factor = sum(a.conjugate() * b for a, b in zip(centred, new, strict=True)) / sum(abs(a) ** 2 for a in centred)
    shift = new_centre - factor * old_centre
    return np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]])


def transform_scale(transform: Floats) -> float:
    return hypot(transform[0, 0], transform[0, 1])


def transform_points(points: Floats, transform: Floats) -> Floats:
    return points @ transform[:, :2].T + transform[:, 2]


def inverse_transform_points(points: Floats, transform: Floats) -> Floats:
    return (points - transform[:, 2]) @ transform[:, :2] / transform_scale(transform) ** 2


def quarter_turns(landmarks: Floats) -> int:
    """Return the number of anticlockwise quarter turns that brings the face nearest to upright."""
    across, down = (landmarks[3] + landmarks[4] - landmarks[0] - landmarks[1]).tolist()
    return round(atan2(-across, down) / (pi / 2)) % 4


def turn(pixels: Pixels, turns: int) -> tuple[Pixels, Floats]:
    """Rotate an image by anticlockwise quarter turns. Also return the transform that maps its points."""
    right, bottom = pixels.shape[1] - 1, pixels.shape[0] - 1
    transforms = (
        [[1, 0, 0], [0, 1, 0]],
        [[0, 1, 0], [-1, 0, right]],
        [[-1, 0, right], [0, -1, bottom]],
        [[0, -1, bottom], [1, 0, 0]],
    )
    return np.ascontiguousarray(np.rot90(pixels, turns)), np.array(transforms[turns], float)


def resize(pixels: Pixels, longest: int) -> Pixels:
    """Scale an image so that its longer side is `longest`."""
    width, height = (max(round(side * longest / max(size_of(pixels))), 1) for side in size_of(pixels))
    # Halving and then interpolating is several times quicker than averaging over fractional areas.
    while pixels.shape[1] > 2 * width and pixels.shape[0] > 2 * height:
        pixels = np.asarray(cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2)), np.uint8)
    return pixels if size_of(pixels) == (width, height) else np.asarray(cv2.resize(pixels, (width, height)), np.uint8)


def warp(
    pixels: Pixels, transform: Floats, size: tuple[int, int], *, for_network: bool = False, sparse: bool = False
) -> Pixels:
    """Resample an image under a similarity transform, without aliasing.

    Outside the image, its edge pixels repeat. With `for_network` that area is black, as in the networks' training data,
    because streaks mislead them.

    With `sparse`, a strong reduction spaces its samples up to two pixels apart, which is the width that interpolation
    spans. That takes fewer samples and leaves slight aliasing, which the detector tolerates.
    """
    scale = transform_scale(transform)
    # Interpolation alone skips pixels when it shrinks an image, so supersample and then average.
    supersampling = min(max(round(1 / scale), 1), _MAX_SUPERSAMPLING)
    if sparse and supersampling > 2:
        supersampling = min(ceil(0.5 / scale), supersampling)
    fine = transform * supersampling
    fine[:, 2] += (supersampling - 1) / 2
    border = cv2.BORDER_CONSTANT if for_network else cv2.BORDER_REPLICATE
    sampled = cv2.warpAffine(pixels, fine, (size[0] * supersampling, size[1] * supersampling), borderMode=border)
    return np.asarray(
        cv2.resize(sampled, size, interpolation=cv2.INTER_AREA) if supersampling > 1 else sampled, np.uint8
    )


def outside_mask(pixels: Pixels, transform: Floats, size: tuple[int, int]) -> NDArray[np.bool_] | None:
    """Return a mask of the warped pixels that lie outside the image, or None if there are none."""
    corners = inverse_transform_points(np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * size, transform)
    if corners.min() >= 0 and (corners < size_of(pixels)).all():
        return None
    across = np.linspace(corners[0], corners[1], size[0], endpoint=False)
    down = np.linspace((0, 0), corners[2] - corners[0], size[1], endpoint=False)
    x, y = (np.add.outer(down[:, axis], across[:, axis]) for axis in (0, 1))
    return np.asarray((x < 0) | (x >= pixels.shape[1]) | (y < 0) | (y >= pixels.shape[0]))
