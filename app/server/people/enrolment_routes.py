"""Routes that enrol images."""

import asyncio
from typing import Annotated

from fastapi import Query, Request

from ...errors import Code, KernelfaceError
from ...gallery.enrolment import Upload, with_point
from ...gallery.folders import NameFrom
from ...gallery.names import DEFAULT_GALLERY
from ...imaging.sample import Point
from ..http.forms import WHO_CODES, FileField, Form, FormData, TextField
from ..http.parameters import Cropped, Gallery, IfPersonVersion
from ..http.problems import MODEL_CODES
from ..http.roles import Caller, Role
from ..http.routing import MIB, Router
from ..http.workers import Backend, Queue
from ..invitations.routes import CONSENT, enrol_by_invitation
from . import archives
from .archives import NameEncoding
from .enrolment import PersonRequest, all_their_images, enrol_in_place_of, enrol_person
from .schemas import CONSENTED_AT, EXPIRES_AT, NAME_FROM, VALID_UNTIL, ArchiveEnrolment, Enrolment, FolderLayout, Paths
from .service import TIME_FIELDS, parse_metadata

router = Router(tags=["enrolment"])

_CODES = (Code.NO_USABLE_IMAGE, Code.TOO_MANY_FILES, Code.GALLERY_FULL, *MODEL_CODES)
_Force = Annotated[bool, Query(description="Enrol a picture even if it clearly shows someone else.")]
_TIME = "A time in ISO 8601, or a day in the gallery's time zone."
_IMAGES = Form(
    "Enrol",
    takes_json=True,
    may_use_disk=True,
    identity=TextField("The person's name. A new name creates the person."),
    images=FileField("Photos of that person, or 92x112 face crops.", repeated=True),
    point=TextField("For one photo of several people: `x,y` of any pixel in the wanted face."),
    ear=FileField(
        "In a face + ear gallery: one ear crop for each image, in the same order.", required=False, repeated=True
    ),
    external_id=TextField(
        "Your own id for the person, such as a member number. A new id creates the person, and serves as the name "
        "if none is sent. With the `identity_id` of a person who has no external id, it becomes theirs."
    ),
    identity_id=TextField("The id of someone who is enrolled. It never creates anyone."),
    metadata=TextField("A JSON object, which replaces their metadata.", "object"),
    consented_at=TextField(f"{CONSENTED_AT} {_TIME}"),
    valid_until=TextField(f"{VALID_UNTIL} {_TIME}"),
    expires_at=TextField(f"{EXPIRES_AT} {_TIME}"),
    consent=CONSENT,
)
_REPLACEMENT = Form(
    "Replacement",
    may_use_disk=True,
    bare="image",
    image=FileField("A photo of the same person, or a 92x112 face crop."),
    ear=FileField("In a face + ear gallery: its ear crop.", required=False),
)
_ARCHIVE = Form("Archive", may_use_disk=True, archive=FileField("A zip with a folder, or a file, for each person."))


@router.post(
    "/enrol",
    status_code=201,
    max_body=1024 * MIB,
    max_invitation_body=25 * MIB,  # a 50-megapixel phone photo takes up to 20 MB
    form=_IMAGES,
    errors=[
        *WHO_CODES,
        Code.STALE_REVISION,
        Code.EARS_NOT_ENABLED,
        Code.UNPAIRED_EARS,
        Code.TOO_MANY_ATTEMPTS,
        *_CODES,
    ],
)
async def enrol(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    cropped: Cropped = False,
    force: _Force = False,
    only_new: Annotated[
        bool, Query(description="Refuse with `name_conflict` if the person is already enrolled.")
    ] = False,
    replace: Annotated[
        bool, Query(description="Erase the person's other images, unless none of the new images is usable.")
    ] = False,
    if_version: IfPersonVersion = None,
) -> Enrolment:
    """Add pictures to a person, creating the person if they are new. The next request already sees them.

    A bad file is skipped with its reason. Repeating a call is harmless.
    """
    if Caller.of(request).role is Role.INVITATION:
        return await enrol_by_invitation(request)
    async with _IMAGES.read(request) as form:
        if form["consent"]:
            raise KernelfaceError(Code.INVALID_REQUEST, "`consent` needs an invitation's key. Send `consented_at`.")
        faces, ears = ([Upload(part.filename, part.read) for part in form[name]] for name in ("images", "ear"))
        faces = with_point(faces, _read_point(form.text("point")))
        person = _read_person(form, only_new, if_version)
        return await Backend.of(request).write(
            enrol_person,
            gallery,
            person,
            faces,
            ears,
            cropped=cropped,
            force=force,
            replacing=all_their_images if replace else None,
        )


def _read_point(text: str | None) -> Point | None:
    if text is None:
        return None
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        raise KernelfaceError(Code.INVALID_REQUEST, "A `point` is x and y in pixels, such as 320,240.") from None
    return x, y


def _read_person(form: FormData, only_new: bool, if_version: str | None) -> PersonRequest:
    who = form.person()
    details: dict[str, object] = {name: part.text() for name in TIME_FIELDS for part in form[name]}
    for part in form["metadata"]:
        details["metadata"] = parse_metadata(part.text())
    return PersonRequest(who, details, only_new, if_version)


@router.put(
    "/images/{image_id}",
    max_body=64 * MIB,
    form=_REPLACEMENT,
    errors=[
        Code.STALE_REVISION,
        Code.IMAGE_NOT_FOUND,
        Code.IDENTITY_NOT_FOUND,
        Code.NOT_FOUND,
        Code.EARS_NOT_ENABLED,
        *_CODES,
    ],
)
async def replace_image(
    request: Request,
    image_id: str,
    gallery: Gallery = DEFAULT_GALLERY,
    cropped: Cropped = False,
    force: _Force = False,
    dry_run: Annotated[bool, Query(description="Preview the result with its warnings, and change nothing.")] = False,
    if_version: IfPersonVersion = None,
) -> Enrolment:
    """Replace an image, even if it shows the wrong person. If the new picture is refused, nothing changes."""
    async with _REPLACEMENT.read(request) as form:
        faces, ears = ([Upload(part.filename, part.read) for part in form[name]] for name in ("image", "ear"))
        return await Backend.of(request).write(
            enrol_in_place_of,
            gallery,
            image_id,
            faces[0],
            ears,
            cropped=cropped,
            force=force,
            dry_run=dry_run,
            if_version=if_version,
        )


@router.post(
    "/enrol/archive", status_code=201, max_body=2048 * MIB, form=_ARCHIVE, errors=[Code.INVALID_ARCHIVE, *_CODES]
)
async def enrol_archive(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    cropped: Cropped = False,
    force: _Force = False,
    name_encoding: Annotated[
        NameEncoding, Query(description="The code page of folder names, for a zip that does not state it.")
    ] = "auto",
    name_from: Annotated[NameFrom | None, Query(description=NAME_FROM)] = None,
) -> ArchiveEnrolment:
    """Enrol a zip of many people, in one fit, and report on each file."""
    async with _ARCHIVE.read(request) as form:
        file = form["archive"][0].buffer  # the form has no other part
        return await Backend.of(request).write(
            archives.enrol_archive,
            gallery,
            file,
            cropped=cropped,
            force=force,
            name_encoding=name_encoding,
            name_from=name_from,
        )


@router.post("/enrol/layout", role=Role.MANAGE, queue=Queue.READ, max_body=16 * MIB)
async def preview_layout(body: Paths) -> FolderLayout:
    """Find the person that each path would be enrolled as, if it were in a zip. Nothing is stored."""
    return await asyncio.to_thread(archives.preview_layout, body.paths, body.name_from)
