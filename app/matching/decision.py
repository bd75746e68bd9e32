"""The answer for one template."""

from dataclasses import dataclass, replace
from enum import StrEnum, auto
from math import log, tanh
from typing import NamedTuple

from ..faces.face import Face
from ..faces.photo_check import PhotoCheck, Verdict
from .samples import FACE, View


class Candidate(NamedTuple):
    label: int
    row: int  # the person's closest image
    distance: float


class Refusal(StrEnum):
    """Why a probe gets no name, however near its first candidate is."""

    BLANK = auto()  # or noise
    UNLIKE_ANY_FACE = auto()  # of the gallery, although the model projects it near one
    NOBODY_ENROLLED = auto()
    PHOTO_CHECK = auto()
    WITHHELD = auto()  # from a caller who may only learn of a match


@dataclass(frozen=True)
class Decision:
    candidates: list[Candidate]  # the nearest distinct people. There are none only where `refusal` says why
    threshold: float
    refusal: Refusal | None = None
    face: Face | None = None  # None for an ear alone
    view: View = FACE  # what it rests on
    tail: float = 1.0  # the fall in log distance that makes a stranger e times rarer
    photo_check: Verdict | None = None

    def under(self, check: PhotoCheck | None) -> "Decision":
        """A refused face keeps no candidates, so nothing tells whose picture it was, or whether a member's."""
        if check is None:
            return self
        verdict = check.verdict(self.face)
        if verdict.result == "refused":
            return replace(self, candidates=[], refusal=Refusal.PHOTO_CHECK, photo_check=verdict)
        return replace(self, photo_check=verdict)

    @property
    def accepted(self) -> bool:
        """Whether the first candidate is named."""
        return self.refusal is None and self.candidates[0].distance <= self.threshold

    @property
    def public_threshold(self) -> float:
        """Callers are promised a name exactly when the distance is within this."""
        return 0.0 if self.refusal else self.threshold

    def similarity(self, candidate: Candidate) -> float:
        """From 0 to 1, and a half at the threshold. Its odds double where strangers are twice as rare."""
        if self.refusal:
            return 0.0
        log_odds = log(self.threshold / max(candidate.distance, 1e-9)) / self.tail
        return (1 + tanh(log_odds / 2)) / 2
