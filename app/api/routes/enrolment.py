"""Add people and images to a gallery."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request

from ...enrolment.folders import NameFrom
from ...enrolment.offers import Upload
from ...errors import Code
from ...service.archives import enrolment as archives
from ...service.archives.zip_names import NameEncoding
from ...service.details import parse_metadata
from ...service.enrolment import enrol_person
from ...service.intake import Applicant
from ...service.names import DEFAULT_GALLERY
from ..auth.guard import Guarded
from ..auth.policy import MIB, Policy, Queue, Role
from ..params.forms import Field, Form, Part
from ..params.options import Cropped, Gallery
from ..params.who import WHO_CODES, who_in
from ..problems import MODEL_CODES, documented
from ..schemas.enrolment import ArchiveEnrolment, Enrolment, archive_enrolment, enrolment
from ..schemas.layout import NAME_FROM, FolderLayout, Paths, folder_layout
from ..schemas.people import CONSENTED_AT, EXPIRES_AT
from ..server.backend import Backend

router = APIRouter(tags=["enrolment"], route_class=Guarded)

_CODES = (Code.NO_USABLE_IMAGE, Code.TOO_MANY_FILES, Code.GALLERY_FULL, *MODEL_CODES)
Force = Annotated[bool, Query(description="Enrol a picture even if it clearly shows someone else.")]
_TIME = "In ISO 8601, with its zone."
_IMAGES = Form(
    "EnrolForm",
    may_use_disk=True,
    identity=Field("The person's name. A new name creates the person.", required=False, text_example="s1"),
    images=Field("Photos of that person, or 92x112 face crops.", repeated=True),
    ear=Field(
        "In a face + ear gallery: one ear crop for each image, in the same order.", required=False, repeated=True
    ),
    external_id=Field(
        "Your own id for them, such as a member number. Alone, it finds someone. With a name, it can create them.",
        required=False,
        text_example="1011",
    ),
    identity_id=Field("The id of someone who is enrolled. It never creates anyone.", required=False, text_example="id"),
    metadata=Field("A JSON object, which replaces their old one.", required=False, text_example='{"badge": 17}'),
    consented_at=Field(f"{CONSENTED_AT} {_TIME}", required=False, text_example="2026-03-01T09:30:00Z"),
    expires_at=Field(f"{EXPIRES_AT} {_TIME}", required=False, text_example="2036-03-01T00:00:00Z"),
)
_ARCHIVE = Form("ArchiveForm", may_use_disk=True, archive=Field("A zip with a folder, or a file, for each person."))


@router.post(
    "/enrol",
    status_code=201,
    openapi_extra=_IMAGES.openapi,
    responses=documented(*WHO_CODES, Code.EARS_NOT_ENABLED, Code.UNPAIRED_EARS, *_CODES),
)
@Policy(max_body=1024 * MIB)
async def enrol(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    cropped: Cropped = False,
    force: Force = False,
    only_new: Annotated[
        bool, Query(description="Refuse with `name_conflict` if the person is already enrolled.")
    ] = False,
) -> Enrolment:
    """Store a person's images and details, retrain, persist, and only then answer.

    A bad file is skipped with its reason. Repeating a call is harmless.
    """
    async with _IMAGES.read(request) as form:
        faces, ears = ([Upload(part.filename, part.read) for part in form[name]] for name in ("images", "ear"))
        applicant = _applicant(form, only_new)
        report = await Backend.of(request).write(
            enrol_person, gallery, applicant, faces, ears, cropped=cropped, force=force
        )
    return enrolment(report)


def _applicant(form: dict[str, list[Part]], only_new: bool) -> Applicant:
    who = who_in(form)
    details: dict[str, object] = {name: part.text() for name in ("consented_at", "expires_at") for part in form[name]}
    for part in form["metadata"]:
        details["metadata"] = parse_metadata(part.text())
    return Applicant.of(who, details, only_new=only_new)


@router.post(
    "/enrol/archive",
    status_code=201,
    openapi_extra=_ARCHIVE.openapi,
    responses=documented(Code.INVALID_ARCHIVE, *_CODES),
)
@Policy(max_body=2048 * MIB)
async def enrol_archive(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    cropped: Cropped = False,
    force: Force = False,
    name_encoding: Annotated[
        NameEncoding, Query(description="The code page of folder names, for a zip that does not state it.")
    ] = "auto",
    name_from: Annotated[NameFrom | None, Query(description=NAME_FROM)] = None,
) -> ArchiveEnrolment:
    """Enrol a zip of many people, in one fit, and report on each file."""
    async with _ARCHIVE.read(request) as form:
        file = form["archive"][0].buffer  # the form has no other part
        report = await Backend.of(request).write(
            archives.enrol_archive,
            gallery,
            file,
            cropped=cropped,
            force=force,
            name_encoding=name_encoding,
            name_from=name_from,
        )
    return archive_enrolment(report)


@router.post("/enrol/layout", responses=documented())
@Policy(Role.MANAGE, Queue.READ, max_body=16 * MIB)
async def preview_layout(body: Paths) -> FolderLayout:
    """Say whose picture each relative path is, by the rule that zips are read by. Nothing is stored."""
    return await asyncio.to_thread(folder_layout, body.paths, body.name_from)
