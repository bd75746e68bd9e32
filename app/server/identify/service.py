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
from ...imaging.face import MAX_FACES, Face
from ...imaging.parallel import run_by_size
from ...imaging.photo_check import PhotoCheck
from ...recognition import pipeline as probes
from ...recognition.descriptors import Template
from ...recognition.model import default_recipe
from ...recognition.pipeline import Extractor, Pipeline, decide
from ...recognition.spaces import Decision, Refusal
from ...store.snapshot import Snapshot
from ...store.store import Store
from ...store.tables import timestamp
from ...times import parse_time, seconds_of
from ...tracking.frames import FRAMES_A_SECOND, Frame, to_frame
from ...tracking.tracker import Tracker, TrackerState, VisitDecision
from ..checkins.recording import Sighting, photo_check_of
from ..http.workers import WorkBudget

DEFAULT_RATE = 0.01  # as for a gallery. It is a bound: most pictures stay far below it

_MEMORY = TypeAdapter(TrackerState)
# The faces in an older state are forgotten, so that a saved state cannot stand in for someone later. It allows for a
# slow upload, and for replicas whose clocks differ.
_STATE_LIFE_SECONDS = 60


class Scene(NamedTuple):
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
    """A probe that is to check someone in goes through the gallery's photo check."""
    _require_probe(image, ear)
    snapshot = ready_to_answer(store, gallery)
    check = photo_check_of(store, snapshot.gallery) if checkin else None
    probes, omitted = snapshot.pipeline.probes(image, ear, cropped=cropped, check=check)
    return snapshot, Scene(identify_probes(snapshot, probes, top_k, check), omitted)


def ready_to_answer(store: Store, gallery: str) -> Snapshot:
    snapshot = store.fitted(gallery)
    snapshot.require_model()
    snapshot.pipeline.require_networks()
    return snapshot


def identify_several(
    snapshot: Snapshot, uploads: Sequence[Callable[[], bytes]], allowance: WorkBudget, *, cropped: bool, top_k: int
) -> list[Scene | KernelfaceError]:
    """The images share their matrix products. One that cannot be used gets its error in its place."""
    pipeline = snapshot.pipeline

    def detect(image: bytes) -> tuple[Face | list[Template], int]:
        """Extract a photo's faces at once, to free its pixels. Crops wait, since a batch takes half the time."""
        with allowance.picture():
            faces = pipeline.detect(image, cropped=cropped)
            allowance.count_faces(len(faces[:MAX_FACES]))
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
        Scene(list(islice(decisions, len(own))), omitted) for own, (_, omitted) in zip(probes, usable, strict=True)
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
) -> tuple[Snapshot, Decision]:
    """Only the subject counts, so that someone in the background cannot vouch for the claim."""
    _require_probe(image, ear)
    snapshot = ready_to_answer(store, gallery)
    try:
        if (label := snapshot.roster.find(who)) >= snapshot.roster.pictured:
            raise KernelfaceError(Code.NO_PICTURE, "This person has no picture to compare with. Enrol one.")
    except KernelfaceError:
        if not discreet:
            raise
        label = None
    probe = snapshot.pipeline.probe(image, ear, cropped=cropped)
    return snapshot, verify_probes(snapshot, [probe], label, discreet=discreet)[0]


def verify_probes(
    snapshot: Snapshot, probes: Sequence[Template], label: int | None, *, discreet: bool
) -> list[Decision]:
    """If `discreet`, nothing tells a mismatch from a claim that fits nobody, whose `label` is None."""
    withheld = [Decision([], nan, Refusal.WITHHELD, probe.face, probe.view) for probe in probes]
    try:
        # A claim that fits nobody is matched all the same, so that it takes as long.
        decisions = decide(snapshot.model, probes, only=label or 0)
    except KernelfaceError as error:
        if discreet and error.code is Code.EMPTY_GALLERY:  # the person has no ear enrolled
            return withheld
        raise
    return [
        decision if label is not None and (decision.accepted or not discreet) else silence
        for decision, silence in zip(decisions, withheld, strict=True)
    ]


def _require_probe(image: bytes | None, ear: bytes | None) -> None:
    if image is None and ear is None:
        raise KernelfaceError(Code.INVALID_REQUEST, "Send the face as a multipart file named `image`.")


def comparer(extractor: Extractor, false_match_rate: float = DEFAULT_RATE) -> Pipeline:
    """The recipe that a new gallery would get, at this rate."""
    recipe = default_recipe(has_networks=extractor.has_networks)
    return Pipeline.of(extractor, recipe.model_copy(update={"false_accept_rate": false_match_rate}))


def compare(
    store: Store, first: bytes, second: bytes, *, cropped: bool, false_match_rate: float
) -> tuple[Face | None, Decision]:
    """The first picture's subject, and the decision on the second's."""
    pipeline = comparer(store.extractor, false_match_rate)

    def subject(which: str, image: bytes) -> Template:
        try:
            return pipeline.probe(image, cropped=cropped)
        except KernelfaceError as error:
            raise KernelfaceError(error.code, f"The {which} picture: {error.detail}") from error

    reference = subject("first", first)
    return reference.face, probes.compare(pipeline, reference, [subject("second", second)])[0]


class FrameOptions(NamedTuple):
    checkin: bool = False
    min_face: int | None = None
    start: str | None = None  # when a recording began, as the user wrote it. None for a live source


class VisitOutcome(NamedTuple):
    snapshot: Snapshot
    visits: list[VisitDecision]
    reports: dict[str, Sighting]  # for the check-in log, by the visit's id
    state: str | None = None


def identify_frames(
    store: Store,
    gallery: str,
    uploads: Sequence[Callable[[], bytes]],
    times: Sequence[float] | None,
    allowance: WorkBudget,
    options: FrameOptions,
    *,
    follow: bool,
    state: str | None,
) -> VisitOutcome:
    """To `follow` is to expect more frames. The client then carries the tracker's memory, so any replica can go on."""
    snapshot = ready_to_answer(store, gallery)
    memory = _opened(state, snapshot) if state else TrackerState()
    times = _times(times, len(uploads), memory.seconds)

    def see(tracker: Tracker) -> None:
        for number, (read, seconds) in enumerate(zip(uploads, times, strict=True), 1):
            with allowance.picture():
                allowance.count_faces(tracker.see(to_frame(read, seconds, number)))

    outcome = _track(store, snapshot, memory, see, times[0], options, final=not follow)
    return outcome._replace(state=_sealed(memory, snapshot)) if follow else outcome


def see_frame(store: Store, gallery: str, memory: TrackerState, frame: Frame, options: FrameOptions) -> VisitOutcome:
    """Identify one frame for a watcher in this process, which keeps the `memory` itself."""
    snapshot = ready_to_answer(store, gallery)
    return _track(store, snapshot, memory, lambda tracker: tracker.see(frame), frame.seconds, options, final=False)


def _track(
    store: Store,
    snapshot: Snapshot,
    memory: TrackerState,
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
        reports[visit.id] = replace(Sighting.of(snapshot, visit.decision), at=at, is_news=visit.is_news)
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


def _sealed(memory: TrackerState, snapshot: Snapshot) -> str:
    """Signed, or a client could put a template of its own making in the place of a face."""
    body = urlsafe_b64encode(_MEMORY.dump_json(memory)).decode()
    return f"{body}.{_signature(body, snapshot)}"


def _opened(state: str, snapshot: Snapshot) -> TrackerState:
    body, _, signature = state.strip().rpartition(".")
    if not hmac.compare_digest(signature.encode(), _signature(body, snapshot).encode()):
        raise KernelfaceError(
            Code.INVALID_REQUEST, "This gallery did not give that `state`. Send the last one unchanged, or none."
        )
    try:
        memory = _MEMORY.validate_json(urlsafe_b64decode(body))
    except ValidationError:  # another release's
        return TrackerState()
    if abs(time.time() - memory.answered_at) > _STATE_LIFE_SECONDS:
        memory.tracks = []
    return memory


def _signature(body: str, snapshot: Snapshot) -> str:
    return hmac.digest(snapshot.gallery.secret.encode(), body.encode(), "sha256").hex()
