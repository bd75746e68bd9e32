"""Follow every face through a camera's frames, and decide each visit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ..arrays import Pixels
from ..imaging.detection import Detection, suppress_overlaps
from ..imaging.face import Face
from ..imaging.geometry import Box, quarter_turns, size_of
from ..imaging.photo_check import PhotoCheck
from ..recognition.descriptors import Template
from ..recognition.model import Model
from ..recognition.pipeline import Pipeline, decide
from ..recognition.spaces import Decision, Refusal
from .frames import Frame
from .track import Track, appearance_of, look_alike

Status = Literal["named", "unknown", "refused", "undecided", "distant", "still"]

# Someone who is still in view is "undecided" for this many frames, and then "unknown" unless a later frame names them.
_FRAMES_TO_GIVE_UP = 8
_SECONDS_TO_BE_STILL = 2.0
# A visit that is decided after each frame gives a stranger many tries. A pool of n frames therefore gets the share
# `_RATE_SHARE * n / (n + _NOISY_FRAMES)` of the false accept rate: least while it is small, and varies most.
# `python -m benchmarks --only visits` counts the strangers who are named under it.
_RATE_SHARE, _NOISY_FRAMES = 0.5, 4

MAX_FACES_IN_VIEW = 20
LEAST_MIN_FACE = 32
# A visit ends when its face has been out of view for this long, or when the frames have stopped for longer still.
_ABSENCE_SECONDS, _SILENCE_SECONDS = 5.0, 30.0
_MAX_TRACKS = 2 * MAX_FACES_IN_VIEW
# A smaller face is a passer-by's. At a 640x480 webcam, people at the desk are 95 to 225 pixels wide, and those behind
# them seldom over 62. The share is of the frame's short side.
_NEAR_PIXELS, _NEAR_SHARE = 70, 0.1
# A face that was near stays so down to this share of that size, or one at the limit would come and go.
_STAYS_NEAR = 0.8
# Faces are sought down to this share of it, so that one at the limit is seen well, and the next can be asked closer.
_SOUGHT = 0.7
_SAME_PLACE = 0.3
# A named person who steps back is sought among the largest distant faces, about once a second, so that their visit
# goes on. That stops after a while, or their picture on the wall would keep the visit going for ever.
_DISTANT_FACES_COMPARED, _COMPARE_SECONDS, _LONGEST_STEP_BACK_SECONDS = 3, 0.8, 600.0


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


# Follow every face through a camera's frames.
#
# A face continues a track only if it is the same face, wherever it stands. Its appearance settles that cheaply for most
# frames, and its descriptor for the rest.


@dataclass
class TrackerState:
    """All that a tracker carries from one frame to the next. It holds nothing of the gallery."""

    kinds: str = ""  # of the vectors in its tracks
    tracks: list[Track] = field(default_factory=list)
    frames: int = 0
    seconds: float | None = None  # of the last frame
    compared_at: float = 0.0  # when distant faces were last compared with the people who had stepped back
    answered_at: float = 0.0  # the POSIX time at which the server last decided on the tracks
    turns: int | None = None  # that bring the camera's frames upright, once a face has shown them


class Tracker:
    """`min_face` is the least width, in pixels, of a face that is not a passer-by's."""

    def __init__(
        self, pipeline: Pipeline, memory: TrackerState, min_face: int | None = None, check: PhotoCheck | None = None
    ) -> None:
        pipeline.require_networks()
        kinds = "+".join(kind.name for kind in pipeline.kinds.values())
        if memory.kinds != kinds:  # the gallery has another recipe now
            memory.kinds, memory.tracks = kinds, []
        self._pipeline, self._detector = pipeline, pipeline.extractor.detector
        self._memory, self._min_face, self._check = memory, min_face, check

    def see(self, frame: Frame) -> int:
        """Take in the next frame. Returns how many of its faces had to be extracted."""
        memory = self._memory
        memory.frames, memory.seconds = memory.frames + 1, frame.seconds
        waiting = self._waiting(frame.seconds)
        was_in_view = {track.id for track in waiting if track.in_view}
        for track in waiting:
            track.in_view = False

        near = max(_NEAR_PIXELS, _NEAR_SHARE * min(size_of(frame.pixels)))
        near = self._min_face / frame.reduction if self._min_face else near
        unsettled, distant = [], []
        for proposal in self._propose(frame.pixels, near * _SOUGHT):
            before = _at(proposal.box, [track for track in waiting if track.id in was_in_view and track.pool.frames])
            if min(proposal.box[2:]) < near * (_STAYS_NEAR if before else 1):
                if _at(proposal.box, waiting) or self._detector.refine(frame.pixels, proposal):
                    self._distant_track(frame, proposal.box, waiting).follow(frame, proposal.box)
                    distant.append(proposal)
                continue
            appearance = appearance_of(frame.pixels, proposal.landmarks)
            if before and _continues(before, appearance, frame.seconds):
                before.appearance = appearance
                before.follow(frame, proposal.box)
            elif face := self._detector.refine(frame.pixels, proposal):
                unsettled.append((face, appearance))
        if unsettled:
            self._settle(frame, unsettled, waiting)
        for track in memory.tracks:
            if track.in_view:
                track.last_frame = memory.frames
        return len(unsettled) + self._find_stepped_back(frame, distant, waiting)

    def visits(self, model: Model | None, hidden: Collection[int] = (), *, final: bool = False) -> list[VisitDecision]:
        """Decide on every face, the subject first. One that has ended is given for the last time.

        `final` says that these were all the frames, and that nothing was decided on the way.
        """
        memory = self._memory
        tracks = [track for track in memory.tracks if track.in_view or track.pool.frames > 1]
        tracks.sort(key=lambda track: -track.presence if final else -track.prominence * track.in_view)
        memory.tracks = [track for track in memory.tracks if not track.ended]
        return visits_of(
            tracks, self._pipeline, model, hidden, self._check, final=final, lone_frame=final and memory.frames == 1
        )

    def _waiting(self, seconds: float) -> list[Track]:
        """End the tracks that are over, and return the rest. A face of one frame was no visit, and is dropped."""
        memory = self._memory
        going = sorted((track for track in memory.tracks if not track.ended), key=lambda track: -track.last_seen)
        for rank, track in enumerate(going):
            patience = _SILENCE_SECONDS if track.in_view else _ABSENCE_SECONDS
            if seconds - max(track.last_seen, track.seen_distant_at) >= patience or rank >= _MAX_TRACKS:
                track.end()
        memory.tracks = [track for track in memory.tracks if not track.ended or track.pool.frames > 1]
        return [track for track in going if not track.ended]

    def _propose(self, pixels: Pixels, smallest: float) -> list[Detection]:
        """Largest first. Until a face has shown which way up the camera is, each frame tries one more way."""
        turns = self._memory.turns
        found = self._detector.propose(pixels, smallest, 0)
        if turns or (turns is None and not found):
            found = suppress_overlaps(
                found + self._detector.propose(pixels, smallest, turns or 1 + self._memory.frames % 3)
            )
        return sorted(found, key=lambda proposal: -proposal.box.area)[:MAX_FACES_IN_VIEW]

    def _settle(self, frame: Frame, faces: list[tuple[Detection, Pixels]], waiting: list[Track]) -> None:
        """Give each face to the track that it is nearest to, or else to a new one."""
        kind = self._pipeline.main_kind
        templates = self._pipeline.extract(
            [Face(None, box, score, frame.pixels, marks) for (box, marks, score), _ in faces]
        )
        pairs = [
            (distance, index, track)
            for index, template in enumerate(templates)
            for track in waiting
            if track.pool.frames and (distance := track.pool.distance_to(template, kind)) is not None
        ]
        left = set(range(len(faces)))
        for _, index, track in sorted(pairs, key=lambda pair: pair[0]):
            if index in left and not track.in_view:
                left.remove(index)
                self._extend(track, frame, *faces[index], templates[index])
        for index in sorted(left):
            track = self._distant_track(frame, faces[index][0].box, waiting)
            track.first_seen = frame.seconds  # a visit begins on coming near
            self._extend(track, frame, *faces[index], templates[index])

    def _find_stepped_back(self, frame: Frame, distant: list[Detection], waiting: list[Track]) -> int:
        """Prolong the visits of named people who are now among the distant faces. Returns how many were extracted."""
        memory = self._memory
        missing = [
            track
            for track in waiting
            if track.named and not track.in_view and frame.seconds - track.last_seen < _LONGEST_STEP_BACK_SECONDS
        ]
        if not missing or not distant or frame.seconds - memory.compared_at < _COMPARE_SECONDS:
            return 0
        memory.compared_at = frame.seconds
        refined = (self._detector.refine(frame.pixels, proposal) for proposal in distant[:_DISTANT_FACES_COMPARED])
        faces = [Face(None, face.box, face.score, frame.pixels, face.landmarks) for face in refined if face]
        for template in self._pipeline.extract(faces) if faces else ():
            for track in missing:
                if track.pool.distance_to(template, self._pipeline.main_kind) is not None:
                    track.seen_distant_at, track.last_frame = frame.seconds, memory.frames
        return len(faces)

    def _extend(self, track: Track, frame: Frame, face: Detection, appearance: Pixels, template: Template) -> None:
        if not track.named:
            track.pool.add(template)
        if self._check and track.needs_photo_score:
            whole = Face(None, face.box, face.score, frame.pixels, face.landmarks)
            track.pool.add_photo_score(self._check.networks.score(whole))
        track.pool.latest = template.vectors[self._pipeline.main_kind.channel]
        track.appearance, track.extracted_at = appearance, frame.seconds
        track.follow(frame, face.box)
        if face.score >= self._detector.enrolment_score:
            self._memory.turns = quarter_turns(face.landmarks)

    def _distant_track(self, frame: Frame, box: Box, waiting: list[Track]) -> Track:
        """The one that was at this place, or a new one. With no template, it has nothing to pass on."""
        if track := _at(box, [track for track in waiting if not track.pool.frames]):
            return track
        self._memory.tracks.append(Track(box, frame.seconds, frame.seconds))
        return self._memory.tracks[-1]


def _at(box: Box, tracks: list[Track]) -> Track | None:
    """Of those that this frame has not shown yet."""
    free = (track for track in tracks if not track.in_view and track.box.likeness(box) >= _SAME_PLACE)
    return max(free, key=lambda track: track.box.likeness(box), default=None)


def _continues(track: Track, appearance: Pixels, seconds: float) -> bool:
    assert track.appearance is not None
    return not track.needs_extracting(seconds) and look_alike(track.appearance, appearance)
