"""Say whose face it is."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic_core import to_json

from ...errors import Code, KernelfaceError
from ...images.decode import MAX_IMAGE_BYTES
from ...service import identification as use_cases
from ...service.checkins.recording import Report
from ...service.identification import Scene
from ...service.names import DEFAULT_GALLERY
from ...service.state.snapshot import Snapshot
from ..auth.caller import Caller
from ..auth.guard import Guarded
from ..auth.policy import MIB, Policy, Queue, Role
from ..params.forms import Field, Form, Part
from ..params.options import Cropped, Gallery, RejectUnknown, TopK
from ..params.who import WHO_CODES, who_in
from ..problems import IMAGE_CODES, MODEL_CODES, documented
from ..schemas.checkins import CheckinOutcome
from ..schemas.identification import (
    BatchError,
    BatchIdentification,
    BatchItem,
    Identification,
    Verification,
    box_of,
    identification,
)
from ..schemas.people import membership_fields
from ..server.allowance import allowance_for
from ..server.backend import Backend
from ..server.recording import check_in

router = APIRouter(tags=["identification"], route_class=Guarded)

_CODES = (Code.EMPTY_GALLERY, Code.EARS_NOT_ENABLED, *IMAGE_CODES, *MODEL_CODES)
_ONE_PICTURE = Policy(Role.IDENTIFY, Queue.PROBE, max_body=MAX_IMAGE_BYTES + MIB)
_IMAGE = Field("A photo, or a 92x112 face crop. Required, unless there is an `ear`.", required=False)
_EAR = Field("In a face + ear gallery: an ear crop of any size.", required=False)
_IDENTIFY = Form("IdentifyForm", may_use_disk=False, bare="image", image=_IMAGE, ear=_EAR)
_VERIFY = Form(
    "VerifyForm",
    may_use_disk=False,
    identity=Field("The name claimed. Send at least one of this and the two ids.", required=False, text_example="s1"),
    external_id=Field("Your own id of the person claimed.", required=False, text_example="1011"),
    identity_id=Field("Our id of the person claimed.", required=False, text_example="id"),
    image=_IMAGE,
    ear=_EAR,
)
_BATCH = Form("BatchForm", may_use_disk=False, images=Field("Photos or face crops.", repeated=True))


@router.post(
    "/identify",
    openapi_extra=_IDENTIFY.openapi,
    responses=documented(*_CODES, Code.PHOTO_CHECK_UNAVAILABLE),
)
@_ONE_PICTURE
async def identify(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    top_k: TopK = 3,
    reject_unknown: RejectUnknown = True,
    cropped: Cropped = False,
    checkin: Annotated[bool, Query(description="Record the picture's subject, if the gallery's log is on.")] = False,
) -> Identification:
    """Name the nearest enrolled person, or answer null for a stranger. The probe is not stored."""
    backend = Backend.of(request)
    _check_options(request, reject_unknown)
    async with _IDENTIFY.read(request) as form:
        image, ear = _optional(form["image"]), _optional(form["ear"])
    snapshot, scene = await backend.read(
        use_cases.identify, gallery, image, ear, cropped=cropped, top_k=top_k, checkin=checkin
    )
    answer = _answer(request, snapshot, scene, reject_unknown)
    if checkin:
        (outcome,) = await check_in(request, snapshot, [Report.of(snapshot, scene.decisions[0])])
        answer.checkin = CheckinOutcome(**outcome._asdict())
    return answer


@router.post(
    "/identify/batch",
    response_model=BatchIdentification,
    openapi_extra=_BATCH.openapi,
    responses=documented(Code.EMPTY_GALLERY, Code.TOO_MANY_FILES, *MODEL_CODES),
)
@Policy(Role.IDENTIFY, Queue.PROBE, max_body=256 * MIB)
async def identify_batch(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    top_k: TopK = 3,
    reject_unknown: RejectUnknown = True,
    cropped: Cropped = False,
) -> Response:
    """Identify many images against one revision of the model, on every core.

    A bad file gets its error, and the rest go on. So does each file that is left once the request has met 2,000 faces
    or used 60 s of CPU time: `too_much_work`.
    """
    backend = Backend.of(request)
    _check_options(request, reject_unknown)

    def answer(parts: list[Part]) -> bytes:
        """As JSON, which takes a tenth of the objects' memory and is not made on the event loop."""
        uploads = [part.read for part in parts]
        scenes = use_cases.identify_several(snapshot, uploads, allowance, cropped=cropped, top_k=top_k)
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

    async with _BATCH.read(request) as form, allowance_for(request) as allowance:
        snapshot = await backend.read(use_cases.ready_to_answer, gallery)
        items = b",".join(await backend.spread(answer, form["images"]))
    return Response(
        b'{"items":[%s],"model_revision":%d}' % (items, snapshot.gallery.revision), media_type="application/json"
    )


@router.post(
    "/verify",
    openapi_extra=_VERIFY.openapi,
    responses=documented(*WHO_CODES, Code.NO_PICTURE, *_CODES),
)
@_ONE_PICTURE
async def verify(request: Request, gallery: Gallery = DEFAULT_GALLERY, cropped: Cropped = False) -> Verification:
    """Say whether the picture's subject is the claimed person.

    An identify key is never told whether that person exists: an absent one is a mismatch.
    """
    async with _VERIFY.read(request) as form:
        who, image, ear = who_in(form), _optional(form["image"]), _optional(form["ear"])
    snapshot, decision = await Backend.of(request).read(
        use_cases.verify, gallery, who, image, ear, cropped=cropped, discreet=not Caller.of(request).sees_everyone
    )
    return Verification(
        match=decision.accepted,
        **membership_fields(snapshot.roster, decision.candidates[0].label if decision.accepted else None),
        distance=decision.candidates[0].distance if decision.candidates else None,
        threshold=decision.public_threshold if decision.candidates else None,
        box=box_of(decision.face),
        modalities=list(decision.view),
        model_revision=snapshot.gallery.revision,
    )


def _optional(parts: list[Part]) -> bytes | None:
    return parts[0].read() if parts else None


def _check_options(request: Request, reject_unknown: bool) -> None:
    if not reject_unknown and not Caller.of(request).sees_everyone:
        raise KernelfaceError(
            Code.KEY_NOT_ALLOWED, "An identify key learns only who was recognised. Leave out `reject_unknown=false`."
        )


def _answer(request: Request, snapshot: Snapshot, scene: Scene, reject_unknown: bool) -> Identification:
    Backend.of(request).metrics.count_identification(scene.decisions[0])
    return identification(
        snapshot, scene, reject_unknown=reject_unknown, sees_everyone=Caller.of(request).sees_everyone
    )
