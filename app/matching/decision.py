"""The answer for one template."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple

from ..faces.face import Face
from ..features.priors import SFACE
from .samples import FACE, View

# With SFace, the odds of a similarity are then twice as high where strangers are twice as rare.
_STEEPNESS = 1 / SFACE.tail


class Candidate(NamedTuple):
    label: int
    row: int  # the person's closest image
    distance: float


class Refusal(StrEnum):
    """Why a probe gets no name, however near its first candidate is."""

    BLANK = auto()  # or noise
    UNLIKE_ANY_FACE = auto()  # of the gallery, although the model projects it near one
    NOBODY_ENROLLED = auto()
    WITHHELD = auto()  # from a caller who may only learn of a match


@dataclass(frozen=True)
class Decision:
    candidates: list[Candidate]  # the nearest distinct people. There are none only where `refusal` says why
    threshold: float
    refusal: Refusal | None = None
    face: Face | None = None  # None for an ear alone
    view: View = FACE  # what it rests on

    @property
    def accepted(self) -> bool:
        """Whether the first candidate is named."""
        return self.refusal is None and self.candidates[0].distance <= self.threshold

    @property
    def public_threshold(self) -> float:
        """Callers are promised a name exactly when the distance is within this."""
        return 0.0 if self.refusal else self.threshold

    def similarity(self, candidate: Candidate) -> float:
        """From 0 to 1, and a half at the threshold."""
        if self.refusal:
            return 0.0
        return 1 / (1 + min(candidate.distance / self.threshold, 10) ** _STEEPNESS)  # no farther, or it would overflow
