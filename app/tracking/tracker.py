"""Follow every face through a camera's frames, and decide each visit.

A face continues a track only if it is the same face, wherever it stands. Comparing appearances settles that cheaply
for most frames, and the other frames need the face's template.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ..arrays import Pixels
from ..imaging.face import Detection, Face, suppress_overlaps
from ..imaging.geometry import Box, quarter_turns, size_of
from ..imaging.photo_check import PhotoChecker
from ..recognition.descriptors import Template
from ..recognition.model import Model
from ..recognition.pipeline import Pipeline, decide
from ..recognition.spaces import Decision, Refusal
from .frames import Frame, PictureMonitor, Region
from .track import PictureProblem, Track, appearance_of, light_of, picture_problem

Status = Literal["named", "unknown", "refused", "undecided", "distant", "still"]
UnnamedReason = Literal["not_recognised", PictureProblem, "refused"]
_DECIDED = ("named", "unknown", "refused")

_MAX_FACES_IN_VIEW = 20
_MAX_TRACKS = 2 * _MAX_FACES_IN_VIEW
# A visit ends when its face has been out of view, or when no frame has arrived, for these times.
_ABSENCE_SECONDS, _NO_FRAMES_SECONDS = 5.0, 30.0
_SAME_PLACE_OVERLAP = 0.3  # the fraction of the larger box that the other box covers

# A narrower face is distant: a passer-by's. At a 640x480 webcam, people at the desk are 95 to 225 pixels wide, and
# people behind them seldom over 62. The fraction is of the frame's short side.
_NEAR_PIXELS, _NEAR_FRACTION = 70, 0.1
LEAST_MIN_FACE = 32  # pixels
# A near face stays near down to this fraction of the minimum width, so that a face at the limit does not flicker.
_STAYS_NEAR_FRACTION = 0.8
# Faces are detected down to this fraction of the minimum width, so that the Desk can ask people to come closer.
_SEARCH_FRACTION = 0.7
# A face that is narrower than this fraction of another is about twice as far away, and counts as distant. A child
# beside an adult has a face at least 0.7 times as wide.
BACKGROUND_SHARE = 0.5
_STEP_FORWARD = 1.25  # such a face stays distant after the other has left, until it has grown by this factor
_SUBJECT_MISSED_SECONDS = 1.0  # the larger face still counts for this long after the detector last found it
# A named person who steps back is looked for among the largest distant faces about once a second, so that their visit
# continues. There is a time limit, or else their picture on the wall would keep the visit going for ever.
_DISTANT_FACES_COMPARED, _COMPARE_SECONDS, _MAX_STEP_BACK_SECONDS = 3, 0.8, 600.0

# An unnamed face in view is "undecided" for this many frames, and then "unknown" unless a later frame names it.
_UNDECIDED_FRAMES = 8
_STILL_SECONDS = 2.0  # a face that has not moved in this time is a picture
# Deciding after every frame gives an impostor many attempts. A pool of n frames therefore gets the fraction
# `_RATE_SHARE * n / (n + _NOISY_FRAMES)` of the false accept rate, which is least for small pools, as they vary most.
# `python -m benchmarks --only visits` counts the strangers who are named under this rule.
_RATE_SHARE, _NOISY_FRAMES = 0.5, 4


@dataclass(frozen=True)
class VisitDecision:
    """A track's status after the latest frame. The track itself changes with the next frame."""

    track: Track
    status: Status
    decision: Decision | None  # None for a face that is distant, has not moved, or awaits the photo check
    is_newly_decided: bool  # the visit is named, unknown or refused for the first time
    is_newly_named: bool

    @property
    def is_decided(self) -> bool:
        return self.status in _DECIDED

    @property
    def is_ignored(self) -> bool:
        return self.status in ("distant", "still")

    @property
    def unnamed_reason(self) -> UnnamedReason | None:
        """Why the visit has no name. None if it is named or undecided, or if the face is a picture or a bystander."""
        track = self.track
        if self.status == "distant":
            return "too_far" if track.has_travelled and not track.is_bystander else None
        if self.status == "unknown":
            return picture_problem(track.box.short_side, 0, track.light, track.pool.quality) or "not_recognised"
        return "refused" if self.status == "refused" else None


@dataclass
class TrackerState:
    """What a tracker carries from one frame to the next. It holds nothing about the gallery's people."""

    kind: str = ""  # the name of the descriptor in the tracks' pools
    tracks: list[Track] = field(default_factory=list)
    frames: int = 0
    seconds: float | None = None  # of the last frame
    compared_at: float = 0.0  # when distant faces were last compared with the people who had stepped back
    answered_at: float = 0.0  # the POSIX time at which the server last decided on the tracks
    turns: int | None = None  # the quarter turns that make the frames upright; None until a face has been seen
    picture: PictureMonitor = field(default_factory=PictureMonitor)


def default_min_face(pixels: Pixels) -> float:
    """Return the width, in pixels, under which a face in this frame is distant."""
    return max(_NEAR_PIXELS, _NEAR_FRACTION * min(size_of(pixels)))


def until_visits_end(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Yield a recording's frames, and then a later, blank frame that ends the visits still in view."""
    frame = None
    for frame in frames:
        yield frame
    if frame:
        yield Frame(np.full_like(frame.pixels, frame.pixels.mean()), frame.seconds + _NO_FRAMES_SECONDS + 1)


class Tracker:
    """Updates a `TrackerState` with each frame.

    A face that is narrower than `min_face` pixels is distant, and a face outside the `region` is not followed.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        state: TrackerState,
        min_face: int | None = None,
        check: PhotoChecker | None = None,
        region: Region | None = None,
    ) -> None:
        pipeline.require_networks()
        self._pipeline, self._detector, self._kind = pipeline, pipeline.extractor.detector, pipeline.main_kind
        if state.kind != self._kind.name:  # the gallery has another recipe now
            state.kind, state.tracks = self._kind.name, []
        self._state, self._min_face, self._check, self._region = state, min_face, check, region

    def see(self, frame: Frame) -> int:
        """Update the tracks with the next frame, and return the number of templates that had to be extracted."""
        state = self._state
        state.frames, state.seconds = state.frames + 1, frame.seconds
        state.picture.see(frame)
        open_tracks = self._end_old_tracks(frame.seconds)
        were_near = [track for track in open_tracks if track.in_view and track.has_template]  # in the last frame
        for track in open_tracks:
            track.in_view = False

        min_width = self._min_face / frame.reduction if self._min_face else default_min_face(frame.pixels)
        unmatched, distant = [], []
        for proposal in self._propose(frame.pixels, min_width * _SEARCH_FRACTION):
            previous = _track_at(proposal.box, were_near)
            if proposal.box.short_side < min_width * (_STAYS_NEAR_FRACTION if previous else 1):
                if _track_at(proposal.box, open_tracks) or self._detector.refine(frame.pixels, proposal):
                    self._distant_track(frame, proposal.box, open_tracks).follow(frame, proposal.box)
                    distant.append(proposal)
                continue
            appearance = appearance_of(frame.pixels, proposal.landmarks)
            if previous and previous.is_continued_by(appearance, frame.seconds):
                previous.appearance = appearance
                previous.follow(frame, proposal.box)
            elif face := self._detector.refine(frame.pixels, proposal):
                unmatched.append((face, appearance))
        if unmatched:
            self._match(frame, unmatched, open_tracks)
        for track in state.tracks:
            if track.in_view:
                track.last_frame = state.frames
        _mark_background([track for track in state.tracks if not track.ended], frame.seconds)
        return len(unmatched) + self._find_stepped_back(frame, distant, open_tracks)

    def visits(self, model: Model | None, hidden: Collection[int] = (), *, final: bool = False) -> list[VisitDecision]:
        """Decide on every face, the subject first, matching with everyone but the `hidden` labels.

        A visit that has ended is returned once more, and then dropped. `final` means that no more frames will come, and
        that nothing was decided after earlier frames.
        """
        state = self._state
        tracks = [track for track in state.tracks if track.in_view or _is_visit(track)]
        tracks.sort(key=lambda track: -track.presence if final else -track.prominence * track.in_view)
        state.tracks = [track for track in state.tracks if not track.ended]
        lone_frame = final and state.frames == 1  # it cannot show movement, so none is required
        near = [
            track
            for track in tracks
            if track.has_template and (track.in_foreground or not (track.background_width or lone_frame))
        ]
        # A face behind a larger, motionless one waits until that one has moved or has turned out to be a picture.
        judged = [track for track in near if (track.is_moving or lone_frame) and (track.in_foreground or final)]
        templates = [track.template(self._kind) for track in judged]
        decisions = dict(zip(judged, decide(model, templates, hidden=hidden), strict=True))
        return [self._visit(track, decisions.get(track), is_near=track in near, final=final) for track in tracks]

    def _visit(self, track: Track, decision: Decision | None, *, is_near: bool, final: bool) -> VisitDecision:
        """Turn a track's match into its status, and note on the track what has now been reported."""
        if decision and not final:  # more attempts will follow, so each gets a stricter threshold
            share = _RATE_SHARE * track.pool.frames / (track.pool.frames + _NOISY_FRAMES)
            decision = replace(decision, threshold=decision.threshold * share**decision.tail)
        status: Status
        is_over = final or not track.in_view
        if not is_near:
            status = "distant"
        elif decision and self._check and track.awaits_photo_check and not is_over:
            status, decision = "undecided", None
        else:
            decision = decision and decision.with_photo_check(self._check)
            status = _status(track, decision, is_over=is_over)
        is_named, is_decided = status == "named", status in _DECIDED
        visit = VisitDecision(track, status, decision, is_decided and not track.decided, is_named and not track.named)
        track.named, track.decided = is_named, is_decided or track.decided
        return visit

    def _end_old_tracks(self, seconds: float) -> list[Track]:
        """End the tracks that are over, and return the others."""
        state = self._state
        ongoing = sorted((track for track in state.tracks if not track.ended), key=lambda track: -track.last_seen)
        for rank, track in enumerate(ongoing):
            timeout = _NO_FRAMES_SECONDS if track.in_view else _ABSENCE_SECONDS
            if seconds - max(track.last_seen, track.seen_distant_at) >= timeout or rank >= _MAX_TRACKS:
                track.end()
        state.tracks = [track for track in state.tracks if not track.ended or _is_visit(track)]
        return [track for track in ongoing if not track.ended]

    def _propose(self, pixels: Pixels, smallest: float) -> list[Detection]:
        """Return likely faces, largest first. Until a face has been seen, each frame tries one more orientation."""
        turns = self._state.turns
        found = self._detector.propose(pixels, smallest, 0)
        if turns or (turns is None and not found):
            turned = self._detector.propose(pixels, smallest, turns or 1 + self._state.frames % 3)
            found = suppress_overlaps(found + turned)
        if self._region:
            found = [proposal for proposal in found if self._region.contains(proposal.box, size_of(pixels))]
        return sorted(found, key=lambda proposal: -proposal.box.area)[:_MAX_FACES_IN_VIEW]

    def _match(self, frame: Frame, faces: list[tuple[Detection, Pixels]], open_tracks: list[Track]) -> None:
        """Extract each face's template, and add it to the nearest matching track, or else to a new track."""
        templates = self._pipeline.extract([_face_in(frame, detection) for detection, _ in faces])
        pairs = [
            (distance, index, track)
            for index, template in enumerate(templates)
            for track in open_tracks
            if track.has_template and (distance := track.pool.distance_to(template, self._kind)) is not None
        ]
        unassigned = set(range(len(faces)))
        for _, index, track in sorted(pairs, key=lambda pair: pair[0]):
            if index in unassigned and not track.in_view:
                unassigned.remove(index)
                self._extend(track, frame, *faces[index], templates[index])
        for index in sorted(unassigned):
            track = self._distant_track(frame, faces[index][0].box, open_tracks)
            track.first_seen = frame.seconds  # a visit begins when the face comes near
            self._extend(track, frame, *faces[index], templates[index])

    def _find_stepped_back(self, frame: Frame, distant: list[Detection], open_tracks: list[Track]) -> int:
        """Extend the visits of named people who are now distant, and return the number of templates extracted."""
        state = self._state
        missing = [
            track
            for track in open_tracks
            if track.named and not track.in_view and frame.seconds - track.last_seen < _MAX_STEP_BACK_SECONDS
        ]
        if not missing or not distant or frame.seconds - state.compared_at < _COMPARE_SECONDS:
            return 0
        state.compared_at = frame.seconds
        refined = (self._detector.refine(frame.pixels, proposal) for proposal in distant[:_DISTANT_FACES_COMPARED])
        faces = [_face_in(frame, detection) for detection in refined if detection]
        for template in self._pipeline.extract(faces) if faces else ():
            for track in missing:
                if track.pool.distance_to(template, self._kind) is not None:
                    track.seen_distant_at, track.last_frame = frame.seconds, state.frames
        return len(faces)

    def _extend(self, track: Track, frame: Frame, face: Detection, appearance: Pixels, template: Template) -> None:
        track.pool.latest = vector = template.vectors[self._kind.channel]
        if not track.named:
            track.pool.add(vector, template.face.quality)
            track.light += (light_of(appearance) - track.light) / track.pool.frames
        if self._check and track.needs_photo_score:
            track.add_photo_score(self._check.networks.score(_face_in(frame, face)))
        track.appearance, track.extracted_at = appearance, frame.seconds
        track.follow(frame, face.box)
        if face.score >= self._detector.enrolment_score:
            self._state.turns = quarter_turns(face.landmarks)

    def _distant_track(self, frame: Frame, box: Box, open_tracks: list[Track]) -> Track:
        """Return the distant track at this box, or a new track. With no template, it is matched by position alone."""
        if track := _track_at(box, [track for track in open_tracks if not track.has_template]):
            return track
        self._state.tracks.append(Track(box, frame.seconds, frame.seconds))
        return self._state.tracks[-1]


def _face_in(frame: Frame, detection: Detection) -> Face:
    return Face(None, detection.box, detection.score, frame.pixels, detection.landmarks)


def _is_visit(track: Track) -> bool:
    """A near face needs a second frame to count, and a distant face needs to have moved."""
    return track.pool.frames > 1 or (not track.has_template and track.has_travelled)


def _mark_background(tracks: Sequence[Track], seconds: float) -> None:
    """Note which faces are in the foreground, and which are behind another person."""
    for track in tracks:
        if track.in_foreground:
            continue
        others = [other for other in tracks if other.has_template and other is not track]
        track.is_bystander |= any(other.in_foreground and other.is_moving for other in others)
        if not track.has_template or not track.in_view:
            continue
        width = track.box.short_side
        larger = [
            other
            for other in others
            if width < BACKGROUND_SHARE * other.box.short_side
            and seconds - other.last_seen < _SUBJECT_MISSED_SECONDS
            and (other.is_moving or other.last_seen - other.first_seen < _STILL_SECONDS)  # not known to be a picture
        ]
        if any(other.in_view and other.is_moving for other in larger):
            track.background_width = min(width, track.background_width or width)
        elif not larger and width >= _STEP_FORWARD * (track.background_width or 0):
            track.in_foreground = True


def _status(track: Track, decision: Decision | None, *, is_over: bool) -> Status:
    if decision is None:
        watched = track.last_seen - track.first_seen >= _STILL_SECONDS
        return "still" if track.pool.frames > 1 and not track.is_moving and (watched or is_over) else "undecided"
    if decision.refusal is Refusal.PHOTO_CHECK:
        return "refused"
    if decision.accepted:
        return "named"
    return "unknown" if is_over or track.decided or track.pool.frames >= _UNDECIDED_FRAMES else "undecided"


def _track_at(box: Box, tracks: list[Track]) -> Track | None:
    """Return the track that best overlaps the box, among the tracks that have no face in this frame yet."""
    free = (track for track in tracks if not track.in_view and track.box.mutual_overlap(box) >= _SAME_PLACE_OVERLAP)
    return max(free, key=lambda track: track.box.mutual_overlap(box), default=None)
