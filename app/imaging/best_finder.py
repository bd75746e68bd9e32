"""The best detector that this machine has, whatever the descriptor."""

from collections.abc import Sequence
from pathlib import Path

from ..arrays import Pixels
from .cascade import CascadeFinder
from .finder import Detection, Finder
from .weights import YUNET, locate
from .yunet import YuNetFinder


class BestFinder:
    """YuNet's file may arrive at any time, so each search looks for it until it is there."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders, self._cascade = folders, CascadeFinder()
        self._yunet: YuNetFinder | None = None

    @property
    def yunet(self) -> YuNetFinder | None:
        if self._yunet is None and (path := locate(YUNET, self._folders)):
            self._yunet = YuNetFinder(path)
        return self._yunet

    @property
    def sees_every_crop(self) -> bool:
        return self._best.sees_every_crop

    @property
    def enrolment_score(self) -> float:
        return self._best.enrolment_score

    def find(self, pixels: Pixels, reduction: float = 1) -> list[Detection]:
        return self._best.find(pixels, reduction)

    @property
    def _best(self) -> Finder:
        return self.yunet or self._cascade
