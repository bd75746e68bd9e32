"""Add people and images to a gallery."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request

from ...errors import Code
from ...imaging.folders import NameFrom
from ...service import archives
from ...service.enrolment import Upload, enrol_person
from ...service.names import DEFAULT_GALLERY
from ...service.zip_names import NameEncoding
from ..backend import Backend
from ..forms import Field, Form
from ..guard import Guarded
from ..options import Cropped, Gallery
from ..policy import MIB, Policy, Queue, Role
from ..problems import MODEL_CODES, documented
from ..schemas.enrolment import ArchiveEnrolment, Enrolment, archive_enrolment, enrolment
from ..schemas.layout import NAME_FROM, FolderLayout, Paths, folder_layout

router = APIRouter(tags=["enrolment"], route_class=Guarded)

_CODES = (Code.NO_USABLE_IMAGE, Code.TOO_MANY_FILES, Code.GALLERY_FULL, *MODEL_CODES)
_IMAGES = Form(
    "EnrolForm",
    may_use_disk=True,
    identity=Field("The person's name. A new name creates the person.", text_example="s1"),
    images=Field("Photos of that person, or 92x112 face crops.", repeated=True),
    ear=Field(
        "In a face + ear gallery: one ear crop for each image, in the same order.", required=False, repeated=True
    ),
)
_ARCHIVE = Form("ArchiveForm", may_use_disk=True, archive=Field("A zip with a folder, or a file, for each person."))


@router.post(
    "/enrol",
    status_code=201,
    openapi_extra=_IMAGES.openapi,
    responses=documented(Code.INVALID_NAME, Code.NAME_CONFLICT, Code.EARS_NOT_ENABLED, Code.UNPAIRED_EARS, *_CODES),
)
@Policy(max_body=1024 * MIB)
async def enrol(request: Request, gallery: Gallery = DEFAULT_GALLERY, cropped: Cropped = False) -> Enrolment:
    """Store a person's images, retrain, persist, and only then answer.

    A bad file is skipped with its reason. Repeating a call is harmless.
    """
    async with _IMAGES.read(request) as form:
        faces, ears = ([Upload(part.filename, part.read) for part in form[name]] for name in ("images", "ear"))
        name = form["identity"][0].text()
        return enrolment(await Backend.of(request).write(enrol_person, gallery, name, faces, ears, cropped=cropped))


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
    name_encoding: Annotated[
        NameEncoding, Query(description="The code page of folder names, for a zip that does not state it.")
    ] = "auto",
    name_from: Annotated[NameFrom | None, Query(description=NAME_FROM)] = None,
) -> ArchiveEnrolment:
    """Enrol a zip of many people, in one fit, and report on each file."""
    async with _ARCHIVE.read(request) as form:
        file = form["archive"][0].buffer  # the form has no other part
        report = await Backend.of(request).write(
            archives.enrol_archive, gallery, file, cropped=cropped, name_encoding=name_encoding, name_from=name_from
        )
    return archive_enrolment(report)


@router.post("/enrol/layout", responses=documented())
@Policy(Role.MANAGE, Queue.READ, max_body=16 * MIB)
async def preview_layout(body: Paths) -> FolderLayout:
    """Say whose picture each relative path is, by the rule that zips are read by. Nothing is stored."""
    return await asyncio.to_thread(folder_layout, body.paths, body.name_from)
