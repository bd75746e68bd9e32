"""Watch a camera for as long as it gives frames, and tell of each visit once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from .frames import FRAMES_A_SECOND, Frame, Room

# Someone who is not recognised at first may yet look up, or take off their sunglasses.
_PATIENCE_SECONDS = 5.0
# Once everyone in view has been told of, every second frame is enough to see who comes next.
_SETTLED_SECONDS = 1.8 / FRAMES_A_SECOND
# A face that the detector missed may not have left, so an unchanged room is looked at this often until its visit ends.
_ABSENT_SECONDS = 0.9
_TIME_ROUNDING = 0.001  # of a server's answer


class Seen(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def status(self) -> str: ...
    @property
    def first_seen(self) -> float: ...
    @property
    def last_seen(self) -> float: ...


V = TypeVar("V", bound=Seen)


def watch(frames: Iterable[Frame], look: Callable[[Frame], Sequence[V]]) -> Iterator[V]:
    """A member is told of as soon as they are named, and a stranger after a few seconds.

    `look` gives a tracker's visits after a frame, without the faces that it ignores. While none is in view, frames
    that show no change are skipped. A stranger who is named after all is told of again, under the same id.
    """
    room, visits, looked_at = Room(), list[V](), 0.0
    told: dict[str, str] = {}
    for frame in frames:
        pause = frame.seconds - looked_at
        if in_view := {visit.id for visit in visits if visit.last_seen >= looked_at - _TIME_ROUNDING}:
            is_due = pause >= _SETTLED_SECONDS or not in_view.issubset(told)
        else:
            is_due = room.has_changed(frame) or (bool(visits) and pause >= _ABSENT_SECONDS)
        if not is_due:
            continue
        before, visits, looked_at = visits, list(look(frame)), frame.seconds
        current = {visit.id for visit in visits}
        yield from (visit for visit in before if visit.id not in current and _is_news(visit, told))
        for visit in visits:
            waited = visit.status == "named" or frame.seconds - visit.first_seen >= _PATIENCE_SECONDS
            if waited and _is_news(visit, told):
                told[visit.id] = visit.status
                yield visit
        told = {id_: status for id_, status in told.items() if id_ in current}
    yield from (visit for visit in visits if _is_news(visit, told))


def _is_news(visit: Seen, told: dict[str, str]) -> bool:
    return visit.status != "undecided" and told.get(visit.id) not in ("named", visit.status)
