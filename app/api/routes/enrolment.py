"""Add people and images to a gallery."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ...errors import Code
from ...service import archives
from ...service.enrolment import Upload, enrol_person
from ...service.names import DEFAULT_GALLERY
from ...service.zip_names import NameEncoding
from ..backend import Backend
from ..forms import Field, Form
from ..guard import Guarded
from ..options import Cropped, Gallery
from ..policy import MIB, Policy
from ..problems import MODEL_CODES, documented
from ..schemas.enrolment import ArchiveEnrolment, Enrolment, archive_enrolment, enrolment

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
_ARCHIVE = Form("ArchiveForm", may_use_disk=True, archive=Field("A zip with one folder for each person."))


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
) -> ArchiveEnrolment:
    """Enrol a zip with one folder for each person, in one fit, and report on each file."""
    async with _ARCHIVE.read(request) as form:
        file = form["archive"][0].buffer  # the form has no other part
        report = await Backend.of(request).write(
            archives.enrol_archive, gallery, file, cropped=cropped, name_encoding=name_encoding
        )
    return archive_enrolment(report)
