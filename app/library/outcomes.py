"""What a `Recogniser` tells a Python program. The fields are those of the server's answers."""

from dataclasses import dataclass
from typing import NamedTuple

from ..errors import Code
from ..images.geometry import Box


class Candidate(NamedTuple):
    identity: str
    distance: float


@dataclass(frozen=True)
class Answer:
    identity: str | None  # None for a stranger
    distance: float  # to the nearest enrolled image, in the model's space
    threshold: float  # the largest distance that gets a name
    candidates: list[Candidate]  # the nearest people, whether or not one is named
    box: Box | None  # None for a crop
    score: float | None  # the detector's
    quality: float | None


class Skipped(NamedTuple):
    image: str  # its path, or its place in the list
    code: Code
    detail: str


@dataclass(frozen=True)
class Enrolment:
    added: int
    already_enrolled: int
    skipped: list[Skipped]
