"""What a `Recogniser` tells a Python program. The fields are those of the server's answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..enrolment.offers import Skipped
from ..enrolment.plan import WarningCode
from ..images.geometry import Box
from ..matching.decision import Decision


class NamedCandidate(NamedTuple):
    identity: str
    distance: float


@dataclass(frozen=True)
class Answer:
    identity: str | None  # None for a stranger
    distance: float  # to the nearest enrolled image, in the model's space
    threshold: float  # the largest distance that gets a name
    candidates: list[NamedCandidate]  # the nearest people, whether or not one is named
    box: Box | None  # None for a crop
    score: float | None  # the detector's
    quality: float | None


class Warned(NamedTuple):
    image: str
    code: WarningCode
    detail: str
    identity: str  # whom the image looks like, or else whose it is


@dataclass(frozen=True)
class Enrolment:
    added: int
    already_enrolled: int
    skipped: list[Skipped]
    warnings: list[Warned] = field(default_factory=list)


def answer_of(decision: Decision, names: Sequence[str]) -> Answer:
    candidates = [NamedCandidate(names[each.label], each.distance) for each in decision.candidates]
    nearest, face = candidates[0], decision.face
    return Answer(
        identity=nearest.identity if decision.accepted else None,
        distance=nearest.distance,
        threshold=decision.public_threshold,
        candidates=candidates,
        box=face.box if face else None,
        score=face.score if face else None,
        quality=face.quality if face else None,
    )
