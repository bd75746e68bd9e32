"""What a face detector gives."""

from typing import NamedTuple, Protocol

from ..arrays import Floats, Pixels
from .geometry import Box


class Detection(NamedTuple):
    """`landmarks` is (5, 2): x and y of the eyes, the nose tip and the mouth's corners, left one first."""

    box: Box
    landmarks: Floats
    score: float


class Finder(Protocol):
    def find(self, pixels: Pixels) -> list[Detection]:
        """Detect the faces in grey or RGB pixels, in any order. Safe to call from several threads."""
        ...
