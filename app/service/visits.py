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
from .times import parse_time, seconds_of

_MEMORY = TypeAdapter(Memory)
# The faces in an older state are forgotten, so that a saved state cannot stand in for someone later. It allows for a
# slow upload, and for replicas whose clocks differ.
_STATE_LIFE_SECONDS = 60


class FrameOptions(NamedTuple):
    checkin: bool = False
    min_face: int | None = None
    start: str | None = None  # when a recording began, as the user wrote it. None for a live source


class VisitOutcome(NamedTuple):
    snapshot: Snapshot
    visits: list[VisitDecision]
    reports: dict[str, Report]  # for the check-in log, by the visit's id
    state: str | None = None


def identify_frames(
    store: Store,
    gallery: str,
    uploads: Sequence[Callable[[], bytes]],
    times: Sequence[float] | None,
    allowance: Allowance,
    options: FrameOptions,
    *,
    follow: bool,
    state: str | None,
) -> VisitOutcome:
    """To `follow` is to expect more frames. The client then carries the tracker's memory, so any replica can go on."""
    snapshot = ready_to_answer(store, gallery)
    memory = _opened(state, snapshot) if state else Memory()
    times = _times(times, len(uploads), memory.seconds)

    def see(tracker: Tracker) -> None:
        for number, (read, seconds) in enumerate(zip(uploads, times, strict=True), 1):
            with allowance.picture():
                allowance.count_faces(tracker.see(frame_of(read, seconds, number)))

    outcome = _track(store, snapshot, memory, see, times[0], options, final=not follow)
    return outcome._replace(state=_sealed(memory, snapshot)) if follow else outcome


def see_frame(store: Store, gallery: str, memory: Memory, frame: Frame, options: FrameOptions) -> VisitOutcome:
    """Identify one frame for a watcher in this process, which keeps the `memory` itself."""
    snapshot = ready_to_answer(store, gallery)
    return _track(store, snapshot, memory, lambda tracker: tracker.see(frame), frame.seconds, options, final=False)


def _track(
    store: Store,
    snapshot: Snapshot,
    memory: Memory,
    see: Callable[[Tracker], object],
    first_seconds: float,
    options: FrameOptions,
    *,
    final: bool,
) -> VisitOutcome:
    """Have `see` give the new frames to a tracker, decide on the visits, and prepare their check-ins."""
    zone = snapshot.gallery.time_zone
    start = None if options.start is None else seconds_of(parse_time(options.start, "start", zone))
    earlier_frames, earlier_answer_at = memory.frames, memory.answered_at
    tracker = Tracker(snapshot.pipeline, memory, options.min_face, photo_check_of(store, snapshot.gallery))
    see(tracker)
    visits = tracker.visits(snapshot.model, snapshot.roster.expired(), final=final)
    now = memory.answered_at = time.time()

    reports = {}
    for visit in visits if options.checkin else ():
        is_shown = visit.last_frame > earlier_frames
        # Someone who leaves before the photo check has all its frames is decided only after they have gone.
        if visit.decision is None or visit.status == "undecided" or not (is_shown or visit.is_news):
            continue
        if start is None:
            seen_at = now if is_shown else earlier_answer_at
        else:
            seen_at = max(start + max(visit.first_seen, first_seconds), 0)
        at = timestamp(datetime.fromtimestamp(min(seen_at, now), UTC))
        reports[visit.id] = replace(Report.of(snapshot, visit.decision), at=at, is_news=visit.is_news)
    return VisitOutcome(snapshot, visits, reports)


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
        memory = _MEMORY.validate_json(urlsafe_b64decode(body))
    except ValidationError:  # another release's
        return Memory()
    if abs(time.time() - memory.answered_at) > _STATE_LIFE_SECONDS:
        memory.tracks = []
    return memory


def _signature(body: str, snapshot: Snapshot) -> str:
    return hmac.digest(snapshot.gallery.secret.encode(), body.encode(), "sha256").hex()
