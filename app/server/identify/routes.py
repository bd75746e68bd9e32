"""The routes that identify, verify and compare faces."""

from typing import Annotated

from fastapi import Query, Request, Response
from pydantic_core import to_json

from ...errors import Code, KernelfaceError
from ...gallery.names import DEFAULT_GALLERY
from ...imaging.formats import MAX_IMAGE_BYTES
from ...store.snapshot import Snapshot
from ...tracking.frames import FRAMES_A_SECOND, Region
from ...tracking.tracker import LEAST_MIN_FACE
from ..checkins.doors import door_name
from ..checkins.recording import Sighting
from ..checkins.routes import check_in
from ..http.forms import WHO_CODES, FileField, Form, Part, TextField
from ..http.parameters import Cropped, Gallery, RejectUnknown, TimeText, TopK
from ..http.problems import IMAGE_CODES, MODEL_CODES
from ..http.roles import Caller, Role
from ..http.routing import MIB, Router
from ..http.workers import Backend, Queue, work_budget
from . import service
from .schemas import (
    BatchError,
    BatchIdentification,
    BatchItem,
    Comparison,
    FramesIdentification,
    Identification,
    Verification,
    identification,
)
from .service import Scene

router = Router(tags=["identification"], role=Role.IDENTIFY)

_CODES = (Code.EMPTY_GALLERY, Code.EARS_NOT_ENABLED, *IMAGE_CODES, *MODEL_CODES)
_ONE_PICTURE_BYTES = MAX_IMAGE_BYTES + MIB
_IMAGE = FileField("A photo, or a 92x112 face crop. Required, unless there is an `ear`.", required=False)
_EAR = FileField("In a face + ear gallery: an ear crop of any size.", required=False)
_IDENTIFY = Form("Identify", takes_json=True, bare="image", image=_IMAGE, ear=_EAR)
_VERIFY = Form(
    "Verify",
    takes_json=True,
    identity=TextField("The name claimed. Send at least one of this and the two ids."),
    external_id=TextField("Your own id of the person claimed."),
    identity_id=TextField("Our id of the person claimed."),
    image=_IMAGE,
    ear=_EAR,
)
_BATCH = Form("Batch", images=FileField("Photos or face crops.", repeated=True))

_FRAMES = Form(
    "Frames",
    images=FileField("One camera's frames, in time order.", repeated=True),
    times=TextField(
        f"Each frame's time in seconds, with commas between. Without it, {FRAMES_A_SECOND} frames make a second."
    ),
    state=TextField("From the answer to the frames before these. It implies `follow`."),
)

_PAIR = Form(
    "Compare",
    takes_json=True,
    first=FileField("A photo, or a 92x112 face crop."),
    second=FileField("The picture to compare with the first."),
)
_Door = Annotated[
    str | None,
    Query(description="The door's name, if the key has no label or there is no key.", examples=["south site"]),
]
_FalseMatchRate = Annotated[
    float, Query(ge=1e-4, le=0.1, description="The highest allowed share of impostor pairs that match.")
]


@router.post("/identify", max_body=_ONE_PICTURE_BYTES, form=_IDENTIFY, errors=[*_CODES, Code.PHOTO_CHECK_UNAVAILABLE])
async def identify(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    top_k: TopK = 3,
    reject_unknown: RejectUnknown = True,
    cropped: Cropped = False,
    checkin: Annotated[bool, Query(description="Record the picture's subject, if the gallery's log is on.")] = False,
    door: _Door = None,
) -> Identification:
    """Name the nearest enrolled person, or answer null for a stranger. The probe is not stored."""
    backend = Backend.of(request)
    _check_options(request, reject_unknown)
    async with _IDENTIFY.read(request) as form:
        image, ear = form.file("image"), form.file("ear")
    snapshot, scene = await backend.read_model(
        service.identify, gallery, image, ear, cropped=cropped, top_k=top_k, checkin=checkin
    )
    answer = _answer(request, snapshot, scene, reject_unknown)
    if checkin:
        sighting = Sighting.of(snapshot, scene.decisions[0], door_name(Caller.of(request), door))
        answer.checkin = await check_in(request, sighting)
    return answer


@router.post(
    "/identify/batch",
    response_model=BatchIdentification,
    queue=Queue.BATCH,
    max_body=256 * MIB,
    form=_BATCH,
    errors=[Code.EMPTY_GALLERY, Code.TOO_MANY_FILES, *MODEL_CODES],
)
async def identify_batch(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    top_k: TopK = 3,
    reject_unknown: RejectUnknown = True,
    cropped: Cropped = False,
) -> Response:
    """Identify many images against one revision of the model, on every core.

    A bad file gets an error, and the others are still identified. After 2,000 faces or 60 s of CPU time, each
    remaining file gets `too_much_work`.
    """
    backend = Backend.of(request)
    _check_options(request, reject_unknown)

    def answer(parts: list[Part]) -> bytes:
        """Return the items as JSON, which needs a tenth of the objects' memory and is built off the event loop."""
        uploads = [part.read for part in parts]
        scenes = service.identify_several(snapshot, uploads, budget, cropped=cropped, top_k=top_k)
        return b",".join(
            to_json(
                BatchItem(filename=part.filename, result=None, error=BatchError(code=scene.code, detail=scene.detail))
                if isinstance(scene, KernelfaceError)
                else BatchItem(
                    filename=part.filename, result=_answer(request, snapshot, scene, reject_unknown), error=None
                )
            )
            for part, scene in zip(parts, scenes, strict=True)
        )

    async with _BATCH.read(request) as form, work_budget(request) as budget:
        snapshot = await backend.read_model(service.ready_snapshot, gallery)
        items = b",".join(await backend.spread(answer, form["images"]))
    return Response(
        b'{"items":[%s],"model_revision":%d}' % (items, snapshot.gallery.revision), media_type="application/json"
    )


@router.post("/verify", max_body=_ONE_PICTURE_BYTES, form=_VERIFY, errors=[*WHO_CODES, Code.NO_PICTURE, *_CODES])
async def verify(request: Request, gallery: Gallery = DEFAULT_GALLERY, cropped: Cropped = False) -> Verification:
    """Say whether the picture's subject is the claimed person.

    An identify key is never told whether that person exists: an absent one is a mismatch.
    """
    async with _VERIFY.read(request) as form:
        who, image, ear = form.person(), form.file("image"), form.file("ear")
    return await Backend.of(request).read_model(
        service.verify, gallery, who, image, ear, cropped=cropped, discreet=not Caller.of(request).sees_everyone
    )


def _check_options(request: Request, reject_unknown: bool) -> None:
    if not reject_unknown and not Caller.of(request).sees_everyone:
        raise KernelfaceError(
            Code.KEY_NOT_ALLOWED, "An identify key learns only who was recognised. Leave out `reject_unknown=false`."
        )


def _answer(request: Request, snapshot: Snapshot, scene: Scene, reject_unknown: bool) -> Identification:
    Backend.of(request).metrics.count_identification(scene.decisions[0])
    return identification(
        snapshot, *scene, reject_unknown=reject_unknown, sees_everyone=Caller.of(request).sees_everyone
    )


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
    gallery: Gallery = DEFAULT_GALLERY,
    checkin: Annotated[bool, Query(description="Record each named person, if the gallery's log is on.")] = False,
    follow: Annotated[bool, Query(description="More frames will follow, so the answer has a `state`.")] = False,
    min_face: Annotated[
        int | None,
        Query(
            ge=LEAST_MIN_FACE,
            le=10_000,
            description="A face that is narrower, in pixels, is a passer-by's. By default a tenth of the frame's short "
            "side, and at least 70.",
        ),
    ] = None,
    start: Annotated[
        TimeText,
        Query(
            max_length=64,
            description="For a recording: the time at which `times` was 0, from which check-ins are dated. Without a "
            "zone, it is in the gallery's `time_zone`. It needs a manage key or the main key.",
            examples=["2026-03-01T08:00:00Z"],
        ),
    ] = None,
    door: _Door = None,
    region: Annotated[
        str | None,
        Query(
            max_length=100,
            description="Follow only the faces whose centre is in LEFT,TOP,WIDTH,HEIGHT, in percent of the picture.",
            examples=["0,0,60,100"],
        ),
    ] = None,
) -> FramesIdentification:
    """Follow every face through the frames, and identify it from its pooled frames. The frames are not stored."""
    backend, caller = Backend.of(request), Caller.of(request)
    if start is not None:
        caller.require_role(Role.MANAGE)
    options = service.FrameOptions(
        checkin, min_face, start, door_name(caller, door), Region.parse(region) if region else None
    )
    async with _FRAMES.read(request) as form, work_budget(request) as budget:
        state = form.text("state")
        tracked = await backend.read_model(
            service.identify_frames,
            gallery,
            [part.read for part in form["images"]],
            budget,
            options,
            sent_times=form.text("times"),
            sent_state=state,
            follow=follow or bool(state),
        )
    for visit in tracked.visits:
        if visit.is_news:
            backend.metrics.count_visit(gallery, named=visit.status == "named")
    if checkin or door or caller.label:  # other callers are only trying frames out
        tracked.report_to(request.app.state.doors, options)
    checkins = {id_: await check_in(request, sighting) for id_, sighting in tracked.to_check_in.items()}
    return FramesIdentification.of(
        tracked.snapshot, tracked.visits, checkins, tracked.state, sees_everyone=caller.sees_everyone
    )


@router.post(
    "/compare",
    max_body=2 * MAX_IMAGE_BYTES + MIB,
    form=_PAIR,
    errors=[*IMAGE_CODES, Code.WEIGHTS_MISSING, Code.WEIGHTS_INVALID, Code.NETWORK_UNCALIBRATED],
)
async def compare(
    request: Request, false_match_rate: _FalseMatchRate = service.DEFAULT_FALSE_MATCH_RATE, cropped: Cropped = False
) -> Comparison:
    """Compare the subject of each picture. No gallery is read, and nothing is stored."""
    async with _PAIR.read(request) as form:
        first, second = form["first"][0].read(), form["second"][0].read()
    return await Backend.of(request).read(
        service.compare, first, second, cropped=cropped, false_match_rate=false_match_rate
    )
