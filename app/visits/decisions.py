"""From a track to a visit: what is said of a face, and when."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..faces.photo_check import PhotoCheck
from ..images.geometry import Box
from ..matching.decision import Decision, Refusal
from ..matching.model import Model
from ..matching.pipeline import Pipeline
from ..matching.probes import decide
from .track import Track

Status = Literal["named", "unknown", "refused", "undecided", "distant", "still"]

# Someone who is still in view is "undecided" for this many frames, and then "unknown" unless a later frame names them.
_FRAMES_TO_GIVE_UP = 8
_SECONDS_TO_BE_STILL = 2.0
# A visit that is decided after each frame gives a stranger many tries. A pool of n frames therefore gets the share
# `_RATE_SHARE * n / (n + _NOISY_FRAMES)` of the false accept rate: least while it is small, and varies most.
# `python -m benchmarks --only visits` counts the strangers who are named under it.
_RATE_SHARE, _NOISY_FRAMES = 0.5, 4


@dataclass(frozen=True)
class VisitDecision:
    id: str
    status: Status
    decision: Decision | None  # None for a face that is distant, has not moved, or awaits the photo check
    box: Box  # in the last frame that showed it
    frames: int  # in its template
    first_seen: float
    last_seen: float
    in_view: bool
    last_frame: int  # the number of the last frame that showed the face, even from a distance
    is_news: bool  # it is named, unknown or refused for the first time

    @property
    def is_ignored(self) -> bool:
        return self.status in ("distant", "still")


def visits_of(
    tracks: Sequence[Track],
    pipeline: Pipeline,
    model: Model | None,
    hidden: Collection[int],
    check: PhotoCheck | None,
    *,
    final: bool,
    lone_frame: bool,
) -> list[VisitDecision]:
    """A `final` decision is the tracks' only one. A `lone_frame` can show no movement, and is judged without."""
    judged = [track for track in tracks if track.pool.frames and (track.is_moving or lone_frame)]
    templates = [track.pool.template(pipeline.kinds, track.box) for track in judged]
    decisions = dict(zip((track.id for track in judged), decide(model, templates, hidden=hidden), strict=True))
    visits = []
    for track in tracks:
        decision = decisions.get(track.id)
        if decision and not final:
            decision = _for_many_tries(decision, track.pool.frames)
        status: Status
        is_over = final or not track.in_view
        if decision and check and track.awaits_photo_check and not is_over:
            status, decision = "undecided", None
        else:
            decision = decision and decision.under(check)
            status = _status(track, decision, is_over=is_over)
        is_news = status in ("named", "unknown", "refused") and not track.decided
        track.named, track.decided = status == "named", track.decided or is_news
        seen = track.first_seen, track.last_seen, track.in_view, track.last_frame
        box = Box(*(round(value * track.reduction) for value in track.box))
        visits.append(VisitDecision(track.id, status, decision, box, track.pool.frames, *seen, is_news))
    return visits


def _for_many_tries(decision: Decision, frames: int) -> Decision:
    share = _RATE_SHARE * frames / (frames + _NOISY_FRAMES)
    return replace(decision, threshold=decision.threshold * share**decision.tail)


def _status(track: Track, decision: Decision | None, *, is_over: bool) -> Status:
    if not track.pool.frames:
        return "distant"
    if decision is None:
        watched = track.last_seen - track.first_seen >= _SECONDS_TO_BE_STILL
        return "still" if track.pool.frames > 1 and (watched or is_over) else "undecided"
    if decision.refusal is Refusal.PHOTO_CHECK:
        return "refused"
    if decision.accepted:
        return "named"
    return "unknown" if is_over or track.decided or track.pool.frames >= _FRAMES_TO_GIVE_UP else "undecided"
