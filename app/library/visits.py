"""A camera's frames as a Python program holds them, and the visits that it is told of."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from ..images.geometry import Box
from ..visits import decisions
from ..visits.frames import Frame, Pace, frame_of
from .pictures import AnyImage, opened


@dataclass(frozen=True)
class Visit:
    """One person's stay before the camera."""

    id: str
    status: str  # "named", "unknown", or "undecided" for a face that was hardly seen
    identity: str | None
    distance: float | None  # from the pooled template to the nearest person; None while the face has not moved
    threshold: float | None
    box: Box  # where the face was last seen
    frames: int  # that the template rests on
    first_seen: float  # in seconds from the first frame
    last_seen: float


def frames_of(images: Iterable[AnyImage], fps: float, pace: Pace | None = None) -> Iterator[Frame]:
    if isinstance(images, str | bytes):
        raise TypeError("Give an iterable of frames. `kernelface watch` reads a video file or a stream.")
    if not fps > 0:
        raise ValueError(f"fps must be above 0, not {fps}.")
    for index, image in enumerate(images):
        if pace is None or pace.keeps(index / fps):
            yield frame_of(partial(opened, image), index / fps, index + 1)


def named_visits(visits: Iterable[decisions.VisitDecision], names: Sequence[str]) -> list[Visit]:
    return [_named(visit, names) for visit in visits if not visit.is_ignored]


def _named(visit: decisions.VisitDecision, names: Sequence[str]) -> Visit:
    decision = visit.decision
    return Visit(
        id=visit.id,
        status=visit.status,
        identity=names[decision.candidates[0].label] if decision and decision.accepted else None,
        distance=decision.candidates[0].distance if decision else None,
        threshold=decision.public_threshold if decision else None,
        box=visit.box,
        frames=visit.frames,
        first_seen=visit.first_seen,
        last_seen=visit.last_seen,
    )
