"""Boxes, and the similarity transforms that carry one set of landmarks to another."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Pixels

_MAX_FINENESS = 6


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @classmethod
    def within(cls, size: tuple[int, int], x: float, y: float, width: float, height: float) -> "Box":
        """The rectangle in whole pixels, clipped to an image of `size` (width, height) and never empty."""
        left, top = min(max(round(x), 0), size[0] - 1), min(max(round(y), 0), size[1] - 1)
        right, bottom = min(round(x + width), size[0]), min(round(y + height), size[1])
        return cls(left, top, max(right - left, 1), max(bottom - top, 1))

    @property
    def area(self) -> int:
        return self.width * self.height

    def rescaled(self, old: tuple[int, int], new: tuple[int, int]) -> "Box":
        """The same part of an image whose size changes from `old` to `new`."""
        across, down = new[0] / old[0], new[1] / old[1]
        return Box.within(new, self.x * across, self.y * down, self.width * across, self.height * down)

    def overlap(self, other: "Box") -> float:
        """The share of the smaller box that the other covers."""
        width = min(self.x + self.width, other.x + other.width) - max(self.x, other.x)
        height = min(self.y + self.height, other.y + other.height) - max(self.y, other.y)
        return max(width, 0) * max(height, 0) / min(self.area, other.area)


def size_of(pixels: Pixels) -> tuple[int, int]:
    return pixels.shape[1], pixels.shape[0]


def similarity(source: Floats, target: Floats) -> Floats:
    """The (2, 3) turn, zoom and shift that carries (n, 2) points closest to `target`, by least squares."""
    # As complex numbers, the transform is z -> factor * z + shift.
    old, new = source @ (1, 1j), target @ (1, 1j)
    centred = old - old.mean()
    factor = np.vdot(centred, new) / np.vdot(centred, centred)
    shift = new.mean() - factor * old.mean()
    return np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]])


def zoom_of(transform: Floats) -> float:
    return float(np.hypot(*transform[0, :2]))


def move(points: Floats, transform: Floats) -> Floats:
    return points @ transform[:, :2].T + transform[:, 2]


def move_back(points: Floats, transform: Floats) -> Floats:
    return (points - transform[:, 2]) @ transform[:, :2] / zoom_of(transform) ** 2


def warp(pixels: Pixels, transform: Floats, size: tuple[int, int]) -> Pixels:
    """Resample under a similarity transform, without aliasing. Beyond its edge the image repeats it."""
    from .opencv import cv2

    zoom = zoom_of(transform)
    # Interpolation alone skips pixels when it shrinks, so sample finely and then average.
    fineness = min(max(round(1 / zoom), 1), _MAX_FINENESS)
    fine = transform * fineness
    fine[:, 2] += (fineness - 1) / 2
    sampled = cv2.warpAffine(pixels, fine, (size[0] * fineness, size[1] * fineness), borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(cv2.resize(sampled, size, interpolation=cv2.INTER_AREA), np.uint8)
