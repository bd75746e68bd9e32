"""Say whose face it is."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic_core import to_json

from ...errors import Code, KernelfaceError
from ...imaging.decode import MAX_IMAGE_BYTES
from ...recognition.recogniser import Scene
from ...service import identification as use_cases
from ...service.names import DEFAULT_GALLERY
from ...service.snapshot import Snapshot
from ..backend import Backend
from ..forms import Field, Form, Part
from ..guard import Guarded
from ..options import Cropped, Gallery, RejectUnknown, TopK
from ..policy import MIB, Policy, Queue, Role
from ..problems import MODEL_CODES, documented
from ..schemas.identification import BatchIdentification, Box, Identification, Verification, identification

router = APIRouter(tags=["identification"], route_class=Guarded)

_CODES = (
    Code.EMPTY_GALLERY,
    Code.EARS_NOT_ENABLED,
    Code.EMPTY_FILE,
    Code.DAMAGED_IMAGE,
    Code.UNSUPPORTED_IMAGE,
    Code.TOO_MANY_PIXELS,
    Code.NO_FACE,
    *MODEL_CODES,
)
_ONE_PICTURE = Policy(Role.IDENTIFY, Queue.PROBE, max_body=MAX_IMAGE_BYTES + MIB)
_PROBE = {
    "image": Field("A photo, or a 92x112 face crop. Required, unless there is an `ear`.", required=False),
    "ear": Field("In a face + ear gallery: an ear crop of any size.", required=False),
}
_IDENTIFY = Form("IdentifyForm", may_use_disk=False, bare="image", **_PROBE)
_VERIFY = Form("VerifyForm", may_use_disk=False, identity=Field("The name claimed.", text_example="s1"), **_PROBE)
_BATCH = Form("BatchForm", may_use_disk=False, images=Field("Photos or face crops.", repeated=True))


@router.post(
    "/identify",
    response_model=Identification,
    openapi_extra=_IDENTIFY.openapi,
    responses=documented(*_CODES),
)
@_ONE_PICTURE
async def identify(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    top_k: TopK = 3,
    reject_unknown: RejectUnknown = True,
    cropped: Cropped = False,
) -> Response:
    """Name the nearest enrolled person, or answer null for a stranger. The probe is not stored."""
    backend = Backend.of(request)
    async with _IDENTIFY.read(request) as form:
        image, ear = _optional(form["image"]), _optional(form["ear"])
    snapshot, scene = await backend.read(use_cases.identify, gallery, image, ear, cropped=cropped, top_k=top_k)
    return _json(_answer(backend, snapshot, scene, reject_unknown))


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
    """Identify many images against one revision of the model. A bad file gets its error, and the rest go on."""
    backend = Backend.of(request)
    async with _BATCH.read(request) as form:
        parts = form["images"]
        snapshot, results = await backend.read(
            use_cases.identify_batch,
            gallery,
            [part.read for part in parts],
            cropped=cropped,
            top_k=top_k,
        )
    items = [
        {"filename": part.filename, "result": None, "error": {"code": result.code, "detail": result.detail}}
        if isinstance(result, KernelfaceError)
        else {
            "filename": part.filename,
            "result": _answer(backend, snapshot, result, reject_unknown),
            "error": None,
        }
        for part, result in zip(parts, results, strict=True)
    ]
    return _json({"items": items, "model_revision": snapshot.gallery.revision})


@router.post(
    "/verify",
    openapi_extra=_VERIFY.openapi,
    responses=documented(Code.IDENTITY_NOT_FOUND, Code.INVALID_NAME, Code.NAME_CONFLICT, *_CODES),
)
@_ONE_PICTURE
async def verify(request: Request, gallery: Gallery = DEFAULT_GALLERY, cropped: Cropped = False) -> Verification:
    """Say whether the largest face is the named person's."""
    async with _VERIFY.read(request) as form:
        name, image, ear = form["identity"][0].text(), _optional(form["image"]), _optional(form["ear"])
    snapshot, (box, _, _, view, match) = await Backend.of(request).read(
        use_cases.verify, gallery, name, image, ear, cropped=cropped
    )
    return Verification(
        match=match.accepted,
        distance=match.candidates[0].distance,
        threshold=match.threshold,
        box=Box(**box._asdict()) if box else None,
        modalities=list(view),
        model_revision=snapshot.gallery.revision,
    )


def _optional(parts: list[Part]) -> bytes | None:
    return parts[0].read() if parts else None


def _answer(backend: Backend, snapshot: Snapshot, scene: Scene, reject_unknown: bool) -> dict[str, Any]:
    answer = identification(snapshot.roster, snapshot.gallery.revision, scene, reject_unknown)
    for face in answer["faces"]:
        backend.metrics.count_identification(named=face["identity"] is not None)
    return answer


def _json(document: dict[str, Any]) -> Response:
    return Response(to_json(document), media_type="application/json")
