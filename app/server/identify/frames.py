"""Identify the visits in a camera's frames, and pass them to the check-in log and the door. No frame is stored."""

import hmac
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from math import inf, nan
from typing import Annotated, Literal

from fastapi import Query, Request
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ...errors import Code, KernelfaceError
from ...gallery.names import DEFAULT_GALLERY
from ...imaging.photo_check import PhotoCheck
from ...store.roster import Roster
from ...store.rows import GalleryRow
from ...store.snapshot import Snapshot
from ...store.store import Store
from ...store.tables import timestamp
from ...times import parse_time, seconds_of
from ...tracking.frames import FRAMES_A_SECOND, Frame, Region, to_frame
from ...tracking.tracker import LEAST_MIN_FACE, Tracker, TrackerState, VisitDecision
from ..checkins.doors import DoorRecorder, door_name
from ..checkins.photo_check import photo_check_of
from ..checkins.recording import CheckinOutcome, Sighting, check_in, known_outcome, record
from ..http.forms import FileField, Form, TextField
from ..http.parameters import Gallery, TimeText
from ..http.problems import IMAGE_CODES, MODEL_CODES, Box
from ..http.roles import Caller, Role
from ..http.routing import MIB, Router
from ..http.workers import Backend, WorkBudget, work_budget
from ..people.identities import VALID_UNTIL
from .pictures import DoorName, disclosed, person_fields

router = Router(tags=["identification"], role=Role.IDENTIFY)

_ReadFrame = Callable[[], Frame]  # decodes a frame, so that only one at a time is in memory

_LOCAL_CALLER = Caller(Role.MAIN)  # a command that opened the store itself
_FRAMES = Form(
    "Frames",
    images=FileField("One camera's frames, in time order.", repeated=True),
    times=TextField(
        f"Each frame's time in seconds, with commas between. Without it, {FRAMES_A_SECOND} frames make a second."
    ),
    state=TextField("The `state` of the previous answer, to continue its visits. It implies `follow`."),
)

_MAX_SECONDS = 1e11  # of a frame's time, which may be a POSIX time
_STATE = TypeAdapter(TrackerState)
# An older state loses its tracks, so that nobody can save a state and replay it later. The time allows for a slow
# upload, and for replicas whose clocks differ.
_STATE_LIFE_SECONDS = 60


class FrameOptions(BaseModel):
    """How to treat a camera's frames: the route's query parameters, and the options of `kernelface watch`."""

    checkin: bool = Field(False, description="Record each named person, if the gallery's log is on.")
    min_face: int | None = Field(
        None,
        ge=LEAST_MIN_FACE,
        le=10_000,
        description="Ignore faces narrower than this many pixels, as passers-by. The default is a tenth of the "
        "frame's short side, and at least 70.",
    )
    start: TimeText = Field(
        None,
        description="For a recording: the time at which `times` was 0, from which check-ins are dated. Without a "
        "zone, it is in the gallery's `time_zone`. It needs a manage key or the main key.",
        examples=["2026-03-01T08:00:00Z"],
    )
    door: DoorName = None
    region: str | None = Field(
        None,
        max_length=100,
        description="Follow only the faces whose centre is in LEFT,TOP,WIDTH,HEIGHT, in percent of the picture.",
        examples=["0,0,60,100"],
    )


class Visit(BaseModel):
    """One person's time in front of the camera."""

    id: str = Field(description="The same in every answer, for as long as the face is followed.")
    status: Literal["named", "unknown", "refused", "undecided"] = Field(
        description="`undecided` asks for more frames. `unknown` may yet become `named`. For `refused`, see "
        "`photo_check`."
    )
    identity: str | None = Field(description="Null unless the visit is `named`.", examples=["s1"])
    identity_id: str | None
    external_id: str | None = Field(examples=["1011"])
    valid_until: datetime | None = Field(description=VALID_UNTIL)
    lapsed: bool = Field(description="Whether the named person's `valid_until` has passed.")
    distance: float | None = Field(
        description="From the pooled template to the nearest person. An identify key gets null for a stranger.",
        examples=[0.31],
    )
    threshold: float | None = Field(
        description="The largest distance that gets a name. Like `distance`, it is null until the face has moved.",
        examples=[0.72],
    )
    quality: float | None = Field(description="From 0 to 1. Under 0.5 the face is dark or turned away.")
    box: Box = Field(description="Where the face was last seen.")
    frames: int = Field(description="How many frames are pooled in the template.", examples=[5])
    first_seen: float = Field(description="In seconds, on the clock of `times`.")
    last_seen: float
    in_view: bool = Field(description="Whether the last frame shows the face.")
    photo_check: PhotoCheck | None = Field(description="Null while the photo check is off or needs more frames.")
    checkin: CheckinOutcome | None = Field(description="With `checkin=true`, for a visit that these frames show.")


class IgnoredFace(BaseModel):
    reason: Literal["distant", "still"] = Field(
        description="The face is too small, like a passer-by's, or does not move, like a picture."
    )
    box: Box


class FramesIdentification(BaseModel):
    visits: list[Visit] = Field(description="The most prominent first, by the face's size, position and time in view.")
    ignored: list[IgnoredFace] = Field(description="The last frame's other faces.")
    state: str | None = Field(description="With `follow=true`: send it with the next frames.")
    model_revision: int = Field(examples=[7])


@router.post(
    "/identify/frames",
    max_body=256 * MIB,
    form=_FRAMES,
    errors=[
        Code.EMPTY_GALLERY,
        Code.TOO_MANY_FILES,
        Code.TOO_MUCH_WORK,
        Code.PHOTO_CHECK_UNAVAILABLE,
        *IMAGE_CODES,
        *MODEL_CODES,
    ],
)
async def identify_frames(
    request: Request,
    options: Annotated[FrameOptions, Query()],
    gallery: Gallery = DEFAULT_GALLERY,
    follow: Annotated[bool, Query(description="More frames will follow, so the answer has a `state`.")] = False,
) -> FramesIdentification:
    """Follow every face through the frames, and identify it from its pooled frames. The frames are not stored."""
    backend, caller = Backend.of(request), Caller.of(request)
    if options.start is not None:
        caller.require_role(Role.MANAGE)
    camera = Camera(request.app.state.doors, options, caller)

    def track_uploads(store: Store, gallery: str) -> tuple[FramesIdentification, dict[str, Sighting]]:
        """The client carries the tracker's state between requests, so any replica can continue."""
        snapshot, sent_state, parts = store.fitted(gallery), form.text("state"), form["images"]
        if sent_state and snapshot.exists:
            camera.state = _decode_state(sent_state, snapshot)
        times = _frame_times(form.text("times"), len(parts), camera.state.seconds)
        frames = [partial(to_frame, part.read, times[index], index + 1) for index, part in enumerate(parts)]
        final = not (follow or sent_state)
        visits, sightings = camera.track(store, snapshot, frames, budget, final=final)
        for visit in visits:
            if visit.is_newly_decided:
                backend.metrics.count_visit(gallery, named=visit.status == "named")
        ignored = [visit for visit in visits if visit.is_ignored and visit.track.in_view]
        answer = FramesIdentification(
            visits=[_visit(snapshot.roster, visit, caller) for visit in visits if not visit.is_ignored],
            ignored=[IgnoredFace(reason=visit.status, box=visit.track.sent_box) for visit in ignored],
            state=None if final else _encode_state(camera.state, snapshot),
            model_revision=snapshot.gallery.revision,
        )
        return answer, sightings

    async with _FRAMES.read(request) as form, work_budget(request) as budget:
        answer, sightings = await backend.read_model(track_uploads, gallery)
    for visit in answer.visits:
        if visit.id in sightings:
            visit.checkin = await check_in(request, sightings[visit.id])
    return answer


class Camera:
    """Follows the faces in one camera's frames, and reports to the camera's door."""

    def __init__(self, doors: DoorRecorder, options: FrameOptions, caller: Caller = _LOCAL_CALLER) -> None:
        self.state = TrackerState()
        self._doors, self._options, self._caller = doors, options, caller
        self._door = door_name(caller, options.door)
        self._region = Region.parse(options.region) if options.region else None

    def identify(self, store: Store, gallery: str, frame: Frame) -> list[Visit]:
        """Track one frame and record its check-ins, for `kernelface watch` when it works directly on the store."""
        snapshot = store.fitted(gallery)
        decided, sightings = self.track(store, snapshot, [lambda: frame], WorkBudget(), final=False)
        visits = [_visit(snapshot.roster, visit, self._caller) for visit in decided if not visit.is_ignored]
        for visit in visits:
            if sighting := sightings.get(visit.id):
                visit.checkin = known_outcome(store, sighting) or record(store, sighting)
        return visits

    def track(
        self, store: Store, snapshot: Snapshot, frames: Sequence[_ReadFrame], budget: WorkBudget, *, final: bool
    ) -> tuple[list[VisitDecision], dict[str, Sighting]]:
        """Decode and track the frames one by one. Return the visits, and the sightings to check in, by track id."""
        state, options, gallery = self.state, self._options, snapshot.gallery
        if not snapshot.has_candidates:  # the frames are refused below, but the door is still listed
            state.picture.see(frames[-1]())
            self._report_to_door(gallery, [])
        model = snapshot.require_model()
        start = None if options.start is None else seconds_of(parse_time(options.start, "start", gallery.time_zone))
        earlier_frames, earlier_answer_at, first_seconds = state.frames, state.answered_at, inf
        tracker = Tracker(snapshot.pipeline, state, options.min_face, photo_check_of(store, gallery), self._region)
        for read in frames:
            with budget.picture():
                frame = read()
                budget.count_faces(tracker.see(frame))
            first_seconds = min(first_seconds, frame.seconds)
        visits = tracker.visits(model, snapshot.roster.expired(), final=final)
        now = state.answered_at = time.time()
        origin = now - frame.seconds if start is None else start  # the POSIX time at which the frames' clock was 0

        to_check_in, to_count = {}, []
        for visit in visits:
            track = visit.track
            sighting = replace(
                Sighting.of(snapshot, visit.decision, self._door),
                at=_stored_time(origin + track.first_seen, now),
                is_first=visit.is_newly_decided,
                face_width=track.max_width,
                unnamed_reason=visit.unnamed_reason,
            )
            # A door counts a miss when its visit has ended, and a member as soon as they are named.
            is_counted_now = (final or track.ended) if sighting.miss_reason else visit.is_newly_named
            if is_counted_now:
                to_count.append(sighting)
            is_shown = track.last_frame > earlier_frames  # by these frames
            # Someone who leaves before the photo check has all its frames is decided only after they have gone.
            if options.checkin and visit.is_decided and (is_shown or visit.is_newly_decided):
                if start is None:  # use the server's clock, or an identify key could backdate a check-in with `times`
                    seen_at = now if is_shown else earlier_answer_at
                else:
                    seen_at = start + (max(track.first_seen, first_seconds) if is_shown else track.last_seen)
                to_check_in[track.id] = replace(sighting, at=_stored_time(seen_at, now))
        self._report_to_door(gallery, to_count)
        return visits, to_check_in

    def _report_to_door(self, gallery: GalleryRow, visits: list[Sighting]) -> None:
        options, picture = self._options, self.state.picture.state
        if options.checkin or options.door or self._caller.label:  # other callers are only trying frames out
            self._doors.report(self._caller, gallery, self._door, picture, visits, checkin=options.checkin)


def _stored_time(seconds: float, now: float) -> str:
    return timestamp(datetime.fromtimestamp(min(max(seconds, 0), now), UTC))


def _visit(roster: Roster, visit: VisitDecision, caller: Caller) -> Visit:
    track, decision = visit.track, visit.decision and disclosed(visit.decision, caller)
    nearest = decision.candidates[0] if decision and decision.candidates else None
    return Visit(
        id=track.id,
        status=visit.status,
        **person_fields(roster, nearest.label if nearest and visit.status == "named" else None),
        distance=nearest.distance if nearest else None,
        threshold=decision.public_threshold if decision else None,
        quality=decision.face.quality if decision else None,
        box=track.sent_box,
        frames=track.pool.frames,
        first_seen=track.first_seen,
        last_seen=track.last_seen,
        in_view=track.in_view,
        photo_check=decision.photo_check if decision else None,
        checkin=None,
    )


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
