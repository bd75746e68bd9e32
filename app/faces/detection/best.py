"""The best detector that this machine has, whatever the descriptor."""

from collections.abc import Sequence
from pathlib import Path

from ...arrays import Pixels
from ...networks.weights import YUNET, locate
from .cascade import CascadeDetector
from .detector import Detection, Detector
from .yunet import YuNetDetector


class BestDetector:
    """YuNet's file may arrive at any time, so each search looks for it until it is there."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders, self._cascade = folders, CascadeDetector()
        self._yunet: YuNetDetector | None = None

    @property
    def yunet(self) -> YuNetDetector | None:
        if self._yunet is None and (path := locate(YUNET, self._folders)):
            self._yunet = YuNetDetector(path)
        return self._yunet

    @property
    def sees_every_crop(self) -> bool:
        return self._best.sees_every_crop

    @property
    def enrolment_score(self) -> float:
        return self._best.enrolment_score

    def allows_crop(self, crop: Pixels) -> bool:
        return self._best.allows_crop(crop)

    def find(self, pixels: Pixels, reduction: float = 1) -> list[Detection]:
        return self._best.find(pixels, reduction)

    def propose(self, pixels: Pixels, smallest: float, turns: int) -> list[Detection]:
        return self._best.propose(pixels, smallest, turns)

    def refine(self, pixels: Pixels, proposal: Detection) -> Detection | None:
        return self._best.refine(pixels, proposal)

    @property
    def _best(self) -> Detector:
        return self.yunet or self._cascade
