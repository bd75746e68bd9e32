"""Identify, verify and compare. Probes and frames are matched in memory and never stored."""

import hmac
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice
from math import nan
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from ...errors import Code, KernelfaceError
from ...gallery.names import PersonSelector
from ...imaging.codec import run_by_size
from ...imaging.face import MAX_FACES, Face
from ...imaging.photo_check import PhotoCheck
from ...recognition.descriptors import Template
from ...recognition.model import default_recipe
from ...recognition.pipeline import Extractor, Pipeline, decide
from ...recognition.pipeline import compare as compare_templates
from ...recognition.spaces import Decision, Refusal
from ...store.snapshot import Snapshot
from ...store.store import Store
from ...store.tables import timestamp
from ...times import parse_time, seconds_of
from ...tracking.frames import FRAMES_A_SECOND, Frame, PictureState, Region, to_frame
from ...tracking.tracker import Tracker, TrackerState, VisitDecision
from ..checkins.doors import DoorRecorder
from ..checkins.recording import Sighting, known_outcome, photo_check_of, record
from ..http.workers import WorkBudget
from ..people.schemas import membership_fields
from .schemas import Comparison, FramesIdentification, Verification, box_of

DEFAULT_FALSE_MATCH_RATE = 0.01  # the default false match rate of /compare, the same as a gallery's

_MAX_SECONDS = 1e11  # of a frame's time, which may be a POSIX time
_STATE = TypeAdapter(TrackerState)
# An older state loses its tracks, so that nobody can save a state and replay it later. The time allows for a slow
# upload, and for replicas whose clocks differ.
_STATE_LIFE_SECONDS = 60


class Scene(NamedTuple):
    """The decisions on one picture's faces."""

    decisions: list[Decision]  # the subject's first
    omitted: int  # faces beyond MAX_FACES


def identify(
    store: Store,
    gallery: str,
    image: bytes | None,
    ear: bytes | None,
    *,
    cropped: bool,
    top_k: int,
    checkin: bool = False,
) -> tuple[Snapshot, Scene]:
    """Identify every face in a picture. With `checkin`, the gallery's photo check applies."""
    _require_probe(image, ear)
    snapshot = ready_snapshot(store, gallery)
    check = photo_check_of(store, snapshot.gallery) if checkin else None
    probes, omitted = snapshot.pipeline.probes(image, ear, cropped=cropped, check=check)
    return snapshot, Scene(identify_probes(snapshot, probes, top_k, check), omitted)


def ready_snapshot(store: Store, gallery: str) -> Snapshot:
    """Return the gallery's snapshot, or raise if it lacks a model or its networks."""
    snapshot = store.fitted(gallery)
    snapshot.require_model()
    snapshot.pipeline.require_networks()
    return snapshot


def identify_several(
    snapshot: Snapshot, uploads: Sequence[Callable[[], bytes]], budget: WorkBudget, *, cropped: bool, top_k: int
) -> list[Scene | KernelfaceError]:
    """Identify several pictures in one matrix product. An unusable picture gets an error in place of its scene."""
    pipeline = snapshot.pipeline

    def detect(image: bytes) -> tuple[Face | list[Template], int]:
        """Extract a photo's faces at once, to free its pixels. Crops wait, since a batch takes half the time."""
        with budget.picture():
            faces = pipeline.detect(image, cropped=cropped)
            budget.count_faces(len(faces[:MAX_FACES]))
            found = faces[0] if faces[0].source is None else pipeline.extract(faces[:MAX_FACES])
        return found, len(faces[MAX_FACES:])

    def prepare(read: Callable[[], bytes]) -> tuple[Face | list[Template], int] | KernelfaceError:
        try:
            image = read()
            return run_by_size(image, partial(detect, image))
        except KernelfaceError as error:
            return KernelfaceError(error.code, error.detail)  # without the traceback, which holds pixels

    pictures = [prepare(read) for read in uploads]
    usable = [picture for picture in pictures if isinstance(picture, tuple)]
    crops = [found for found, _ in usable if isinstance(found, Face)]
    of_crops = iter(pipeline.extract(crops) if crops else [])
    probes = [[next(of_crops)] if isinstance(found, Face) else found for found, _ in usable]
    decisions = iter(identify_probes(snapshot, list(chain.from_iterable(probes)), top_k))
    scenes = (
        Scene(list(islice(decisions, len(templates))), omitted)
        for templates, (_, omitted) in zip(probes, usable, strict=True)
    )
    return [next(scenes) if isinstance(picture, tuple) else picture for picture in pictures]


def identify_probes(
    snapshot: Snapshot, probes: Sequence[Template], top_k: int, check: PhotoCheck | None = None
) -> list[Decision]:
    """Match probes with everyone who has a picture and has not expired. With nobody left, all are strangers."""
    if not snapshot.has_candidates:
        return [Decision([], nan, Refusal.NOBODY_ENROLLED, probe.face) for probe in probes]
    decisions = decide(snapshot.model, probes, top_k=top_k, hidden=snapshot.roster.expired())
    return [decision.under(check) for decision in decisions]


def verify(
    store: Store,
    gallery: str,
    who: PersonSelector,
    image: bytes | None,
    ear: bytes | None,
    *,
    cropped: bool,
    discreet: bool,
) -> Verification:
    """Match only the picture's subject, so that a face in the background cannot confirm the claim."""
    _require_probe(image, ear)
    snapshot = ready_snapshot(store, gallery)
    try:
        if (label := snapshot.roster.find(who)) >= snapshot.roster.pictured:
            raise KernelfaceError(Code.NO_PICTURE, "This person has no picture to compare with. Enrol one.")
    except KernelfaceError:
        if not discreet:
            raise
        label = None
    probe = snapshot.pipeline.probe(image, ear, cropped=cropped)
    (decision,) = verify_probes(snapshot, [probe], label, discreet=discreet)
    return Verification(
        match=decision.accepted,
        **membership_fields(snapshot.roster, label if decision.accepted else None),
        distance=decision.candidates[0].distance if decision.candidates else None,
        threshold=decision.public_threshold if decision.candidates else None,
        box=box_of(decision.face),
        modalities=list(decision.modalities),
        model_revision=snapshot.gallery.revision,
    )


def verify_probes(
    snapshot: Snapshot, probes: Sequence[Template], label: int | None, *, discreet: bool
) -> list[Decision]:
    """Match probes with one person. If `discreet`, an absent person (`label` None) looks like a mismatch."""
    withheld = [Decision([], nan, Refusal.WITHHELD, probe.face, probe.modalities) for probe in probes]
    try:
        # Match even for an absent person, so that the response time does not reveal the absence.
        decisions = decide(snapshot.model, probes, only=label or 0)
    except KernelfaceError as error:
        if discreet and error.code is Code.EMPTY_GALLERY:  # the person has no ear enrolled
            return withheld
        raise
    return [
        decision if label is not None and (decision.accepted or not discreet) else hidden
        for decision, hidden in zip(decisions, withheld, strict=True)
    ]


def _require_probe(image: bytes | None, ear: bytes | None) -> None:
    if image is None and ear is None:
        raise KernelfaceError(Code.INVALID_REQUEST, "Send the face in the field `image`.")


def comparison_pipeline(extractor: Extractor, false_match_rate: float = DEFAULT_FALSE_MATCH_RATE) -> Pipeline:
    """Return the pipeline of a new gallery's default recipe, at this false match rate."""
    recipe = default_recipe(has_networks=extractor.has_networks)
    return Pipeline.of(extractor, recipe.model_copy(update={"false_accept_rate": false_match_rate}))


def compare(store: Store, first: bytes, second: bytes, *, cropped: bool, false_match_rate: float) -> Comparison:
    """Compare the subjects of two pictures."""
    pipeline = comparison_pipeline(store.extractor, false_match_rate)

    def subject(which: str, image: bytes) -> Template:
        try:
            return pipeline.probe(image, cropped=cropped)
        except KernelfaceError as error:
            raise KernelfaceError(error.code, f"The {which} picture: {error.detail}") from error

    reference = subject("first", first)
    (decision,) = compare_templates(pipeline, reference, [subject("second", second)])
    return Comparison(
        match=decision.accepted,
        distance=decision.candidates[0].distance,
        threshold=decision.public_threshold,
        false_match_rate=false_match_rate,
        first_box=box_of(reference.face),
        second_box=box_of(decision.face),
    )


class FrameOptions(NamedTuple):
    checkin: bool = False
    min_face: int | None = None
    start: str | None = None  # when a recording began, as the user wrote it. None for a live source
    door: str | None = None
    region: Region | None = None


class TrackedFrames(NamedTuple):
    """The visits after some frames, with what remains to be recorded."""

    snapshot: Snapshot
    picture: PictureState
    visits: list[VisitDecision]
    to_check_in: dict[str, Sighting]  # by the visit's id
    to_count: list[Sighting]  # at the door
    state: str | None = None

    def report_to(self, doors: DoorRecorder, options: FrameOptions) -> None:
        doors.report(self.snapshot.gallery, options.door, self.picture, self.to_count, checkin=options.checkin)


def identify_frames(
    store: Store,
    gallery: str,
    uploads: Sequence[Callable[[], bytes]],
    budget: WorkBudget,
    options: FrameOptions,
    *,
    sent_times: str | None,
    sent_state: str | None,
    follow: bool,
) -> TrackedFrames:
    """Track uploaded frames. With `follow`, the client carries the tracker's state, so any replica can continue."""
    snapshot = ready_snapshot(store, gallery)
    state = _decode_state(sent_state, snapshot) if sent_state else TrackerState()
    times = _frame_times(sent_times, len(uploads), state.seconds)

    def see(tracker: Tracker) -> None:
        for number, (read, seconds) in enumerate(zip(uploads, times, strict=True), 1):
            with budget.picture():
                budget.count_faces(tracker.see(to_frame(read, seconds, number)))

    tracked = _track(store, snapshot, state, see, times[0], options, final=not follow)
    return tracked._replace(state=_encode_state(state, snapshot)) if follow else tracked


def see_frame(
    store: Store, doors: DoorRecorder, gallery: str, state: TrackerState, frame: Frame, options: FrameOptions
) -> FramesIdentification:
    """Track one frame and record its check-ins, for a caller in this process that keeps the tracker's state."""
    snapshot = ready_snapshot(store, gallery)
    tracked = _track(store, snapshot, state, lambda tracker: tracker.see(frame), frame.seconds, options, final=False)
    if options.checkin or options.door:
        tracked.report_to(doors, options)
    checkins = {id_: known_outcome(store, seen) or record(store, seen) for id_, seen in tracked.to_check_in.items()}
    return FramesIdentification.of(snapshot, tracked.visits, checkins, None, sees_everyone=True)


def _track(
    store: Store,
    snapshot: Snapshot,
    state: TrackerState,
    see: Callable[[Tracker], object],
    first_seconds: float,
    options: FrameOptions,
    *,
    final: bool,
) -> TrackedFrames:
    """Call `see` to give the new frames to a tracker, then decide on the visits and prepare their sightings."""
    zone = snapshot.gallery.time_zone
    start = None if options.start is None else seconds_of(parse_time(options.start, "start", zone))
    earlier_frames, earlier_answer_at = state.frames, state.answered_at
    check = photo_check_of(store, snapshot.gallery)
    tracker = Tracker(snapshot.pipeline, state, options.min_face, check, options.region)
    see(tracker)
    visits = tracker.visits(snapshot.model, snapshot.roster.expired(), final=final)
    now = state.answered_at = time.time()
    origin = now - (state.seconds or 0) if start is None else start  # the POSIX time at which the frames' clock was 0

    to_check_in, to_count = {}, []
    for visit in visits:
        sighting = replace(
            Sighting.of(snapshot, visit.decision, options.door),
            at=_stored_time(origin + visit.first_seen, now),
            is_first=visit.is_news,
            face_width=visit.max_width,
            unnamed_reason=visit.unnamed_reason,
        )
        # A door counts a member as soon as they are named, and a miss when its visit has ended.
        if visit.has_ended if sighting.miss_reason else visit.is_newly_named:
            to_count.append(sighting)
        is_shown = visit.last_frame > earlier_frames
        # Someone who leaves before the photo check has all its frames is decided only after they have gone.
        if options.checkin and visit.decision and visit.status != "undecided" and (is_shown or visit.is_news):
            if start is None:
                seen_at = now if is_shown else earlier_answer_at
            else:
                seen_at = start + (max(visit.first_seen, first_seconds) if is_shown else visit.last_seen)
            to_check_in[visit.id] = replace(sighting, at=_stored_time(seen_at, now))
    return TrackedFrames(snapshot, state.picture.state, visits, to_check_in, to_count)


def _stored_time(seconds: float, now: float) -> str:
    return timestamp(datetime.fromtimestamp(min(max(seconds, 0), now), UTC))


def _frame_times(text: str | None, count: int, previous: float | None) -> list[float]:
    """Parse the field `times`. Without it, the frames follow the `previous` frame's time at the usual rate."""
    if not text:
        first = 0 if previous is None else previous + 1 / FRAMES_A_SECOND
        return [round(first + index / FRAMES_A_SECOND, 3) for index in range(count)]
    try:
        times = [float(seconds) for seconds in text.split(",", 10_000)]
    except ValueError:
        times = [nan]
    if not all(0 <= seconds <= _MAX_SECONDS for seconds in times):
        raise KernelfaceError(Code.INVALID_REQUEST, "Send `times` as seconds with commas between, such as 0,0.2,0.4.")
    if len(times) != count:
        raise KernelfaceError(Code.INVALID_REQUEST, f"Send {count} `times`, one for each image, not {len(times)}.")
    if times != sorted(times) or (previous is not None and times[0] < previous):
        raise KernelfaceError(Code.INVALID_REQUEST, "The `times` run backwards. Send the frames in time order.")
    return times


def _encode_state(state: TrackerState, snapshot: Snapshot) -> str:
    """Encode and sign the state, so that a client cannot insert a template of its own."""
    body = urlsafe_b64encode(_STATE.dump_json(state)).decode()
    return f"{body}.{_signature(body, snapshot)}"


def _decode_state(text: str, snapshot: Snapshot) -> TrackerState:
    body, _, signature = text.strip().rpartition(".")
    if not hmac.compare_digest(signature.encode(), _signature(body, snapshot).encode()):
        raise KernelfaceError(
            Code.INVALID_REQUEST, "That `state` did not come from this gallery. Send the last one unchanged, or none."
        )
    try:
        state = _STATE.validate_json(urlsafe_b64decode(body))
    except ValidationError:  # the state came from another release
        return TrackerState()
    if abs(time.time() - state.answered_at) > _STATE_LIFE_SECONDS:
        state.tracks = []
    return state


def _signature(body: str, snapshot: Snapshot) -> str:
    return hmac.digest(snapshot.gallery.secret.encode(), body.encode(), "sha256").hex()
