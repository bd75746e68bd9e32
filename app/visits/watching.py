"""Watch a camera for as long as it gives frames, and tell of each visit once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from .frames import Frame, Room

# Someone who is not recognised at first may yet look up, or take off their sunglasses.
_PATIENCE_SECONDS = 5.0


class Seen(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def status(self) -> str: ...
    @property
    def first_seen(self) -> float: ...


V = TypeVar("V", bound=Seen)


def watch(frames: Iterable[Frame], look: Callable[[Frame], Sequence[V]]) -> Iterator[V]:
    """A member is told of as soon as they are named, and a stranger after a few seconds.

    `look` gives a tracker's visits after a frame, without the faces that it ignores. While there are none, frames
    that show no change are skipped. A stranger who is named after all is told of again, under the same id.
    """
    room, visits = Room(), list[V]()
    told: dict[str, str] = {}
    for frame in frames:
        if not room.has_changed(frame) and not visits:
            continue
        before, visits = visits, list(look(frame))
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
