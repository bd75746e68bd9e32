"""Identify the people in a camera's frames. Neither a frame nor a stranger is stored."""

import hmac
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from ..errors import Code, KernelfaceError
from ..storage.rows import timestamp
from ..visits.decisions import VisitDecision
from ..visits.frames import FRAMES_A_SECOND, Frame, frame_of
from ..visits.tracker import Memory, Tracker
from .allowance import Allowance
from .checkins.recording import Report
from .identification import ready_to_answer
from .photo_check import photo_check_of
from .state.snapshot import Snapshot
from .state.store import Store

_MEMORY = TypeAdapter(Memory)


class VisitOutcome(NamedTuple):
    snapshot: Snapshot
    visits: list[VisitDecision]
    since: float  # the time of the first of these frames
    state: str | None = None


def see_frame(store: Store, gallery: str, memory: Memory, frame: Frame, min_face: int | None) -> VisitOutcome:
    """For a watcher in this process, which keeps the `memory` itself."""
    snapshot = ready_to_answer(store, gallery)
    tracker = Tracker(snapshot.pipeline, memory, min_face, photo_check_of(store, snapshot.gallery))
    tracker.see(frame)
    return VisitOutcome(snapshot, tracker.visits(snapshot.model, snapshot.roster.expired()), frame.seconds)


def identify_frames(
    store: Store,
    gallery: str,
    uploads: Sequence[Callable[[], bytes]],
    times: Sequence[float] | None,
    allowance: Allowance,
    *,
    follow: bool,
    state: str | None,
    min_face: int | None,
) -> VisitOutcome:
    """To `follow` is to expect more frames. The client then carries the tracker's memory, so any replica can go on."""
    snapshot = ready_to_answer(store, gallery)
    memory = _opened(state, snapshot) if state else Memory()
    tracker = Tracker(snapshot.pipeline, memory, min_face, photo_check_of(store, snapshot.gallery))
    times = _times(times, len(uploads), memory.seconds)
    for number, (read, seconds) in enumerate(zip(uploads, times, strict=True), 1):
        with allowance.picture():
            allowance.count_faces(tracker.see(frame_of(read, seconds, number)))
    visits = tracker.visits(snapshot.model, snapshot.roster.expired(), final=not follow)
    return VisitOutcome(snapshot, visits, times[0], _sealed(memory, snapshot) if follow else None)


def report_of(outcome: VisitOutcome, visit: VisitDecision, start: float | None) -> Report | None:
    """What to tell the log, if these frames showed the visit. `start` is a recording's, as a POSIX time."""
    # One who leaves before the photo check has all its frames is decided only then.
    is_current = visit.last_seen >= outcome.since or visit.is_news
    if visit.decision is None or visit.status == "undecided" or not is_current:
        return None
    report = replace(Report.of(outcome.snapshot, visit.decision), is_news=visit.is_news)
    if start is None:
        return report
    moment = min(max(start + max(visit.first_seen, outcome.since), 0), time.time())
    return replace(report, at=timestamp(datetime.fromtimestamp(moment, UTC)))


def _times(given: Sequence[float] | None, count: int, before: float | None) -> Sequence[float]:
    if given is None:
        first = 0 if before is None else before + 1 / FRAMES_A_SECOND
        return [round(first + index / FRAMES_A_SECOND, 3) for index in range(count)]
    if len(given) != count:
        raise KernelfaceError(Code.INVALID_REQUEST, f"Send {count} `times`, one for each image, not {len(given)}.")
    if list(given) != sorted(given) or (before is not None and given[0] < before):
        raise KernelfaceError(Code.INVALID_REQUEST, "The `times` run backwards. Send the frames in time order.")
    return given


def _sealed(memory: Memory, snapshot: Snapshot) -> str:
    """Signed, or a client could put a template of its own making in the place of a face."""
    body = urlsafe_b64encode(_MEMORY.dump_json(memory)).decode()
    return f"{body}.{_signature(body, snapshot)}"


def _opened(state: str, snapshot: Snapshot) -> Memory:
    body, _, signature = state.strip().rpartition(".")
    if not hmac.compare_digest(signature.encode(), _signature(body, snapshot).encode()):
        raise KernelfaceError(
            Code.INVALID_REQUEST, "This gallery did not give that `state`. Send the last one unchanged, or none."
        )
    try:
        return _MEMORY.validate_json(urlsafe_b64decode(body))
    except ValidationError:  # another release's
        return Memory()


def _signature(body: str, snapshot: Snapshot) -> str:
    return hmac.digest(snapshot.gallery.secret.encode(), body.encode(), "sha256").hex()
