"""Find faces with the Viola-Jones cascade that ships with OpenCV: no download, works offline."""

from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Pixels
from .finder import Detection
from .framing import CROP_LANDMARKS, shrink
from .geometry import Box, size_of
from .modes import to_grey
from .pool import Pool

if TYPE_CHECKING:
    from cv2 import CascadeClassifier

_BOX_LANDMARKS = (CROP_LANDMARKS - (1.3, 17)) / 88.4


class CascadeFinder:
    def __init__(self) -> None:
        self._cascades = Pool(_load_cascade)

    def find(self, pixels: Pixels) -> list[Detection]:
        small = shrink(to_grey(pixels), 320)
        with self._cascades.borrow() as cascade:
            found = cascade.detectMultiScale(small, 1.15, 3)
        boxes = [Box(*map(int, box)).rescaled(size_of(small), size_of(pixels)) for box in found]
        return [Detection(box, _BOX_LANDMARKS * box.width + np.array(box[:2])) for box in boxes]


def _load_cascade() -> "CascadeClassifier":
    from cv2.data import haarcascades

    from .opencv import cv2

    return cv2.CascadeClassifier(haarcascades + "haarcascade_frontalface_alt2.xml")
