"""Routes that list, edit, merge, export and erase people and their images."""

from io import BytesIO
from typing import Annotated, Literal

from fastapi import Query, Request, Response

from ...errors import Code, KernelfaceError
from ...gallery.names import DEFAULT_GALLERY, MAX_NAME_LENGTH, PersonSelector
from ..galleries.transfer import export_gallery
from ..http.parameters import Cursor, Gallery, IfPersonVersion, Limit, number_from_cursor, text_from_cursor
from ..http.problems import MODEL_CODES
from ..http.routing import MIB, Router
from ..http.workers import Backend, Queue
from . import service
from .enrolment import add_person
from .merging import merge_people
from .schemas import (
    Deleted,
    Deletion,
    Identity,
    IdentityPage,
    IdentityUpdate,
    ImagePage,
    ImageSummary,
    Merge,
    MergedIdentity,
    Move,
    NewIdentity,
)

router = Router(tags=["people"])

_NO_PERSON = (Code.IDENTITY_NOT_FOUND, Code.NOT_FOUND)
_NO_EXTERNAL_ID = (Code.IDENTITY_NOT_FOUND, Code.INVALID_NAME)
_NO_IMAGE = (Code.IMAGE_NOT_FOUND, Code.NOT_FOUND)
_CONFLICTS = (Code.NAME_CONFLICT, Code.EXTERNAL_ID_CONFLICT, Code.INVALID_NAME)
_BINARY = {"schema": {"type": "string", "format": "binary"}}
# This is not a path parameter, because clients and proxies rewrite an id such as "a/b" or ".." in a path.
_ExternalId = Annotated[str, Query(description="Your own id for the person.")]


@router.get("/identities")
async def list_identities(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    name: Annotated[
        str,
        Query(
            max_length=2 * MAX_NAME_LENGTH,
            description="Only names that contain this, ignoring accents, case, underscores and apostrophes.",
        ),
    ] = "",
    external_id: Annotated[
        str | None, Query(max_length=2 * MAX_NAME_LENGTH, description="Only the person with exactly this id.")
    ] = None,
    search: Annotated[
        str,
        Query(
            max_length=2 * MAX_NAME_LENGTH,
            description="Parts of a name or an external id, in any order. An exact external id is listed first.",
        ),
    ] = "",
    has_picture: Annotated[bool | None, Query(description="Only people with a picture, or without.")] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> IdentityPage:
    """List people by name, with s2 before s10."""
    after = text_from_cursor(cursor)
    return await Backend.of(request).read(
        service.list_people,
        gallery,
        name=name,
        external_id=external_id,
        search=search,
        has_picture=has_picture,
        after=after,
        limit=limit,
    )


@router.post("/identities", status_code=201, errors=[*_CONFLICTS, Code.AMBIGUOUS_NAME])
async def create_identity(request: Request, body: NewIdentity, gallery: Gallery = DEFAULT_GALLERY) -> Identity:
    """Add a person who has no picture yet. They can be checked in by hand, and POST /enrol gives them one."""
    return await Backend.of(request).write(add_person, gallery, body.name, body.details())


@router.post("/identities/delete", max_body=48 * MIB)  # fits the most ids, at full length and fully escaped
async def delete_identities(request: Request, body: Deletion, gallery: Gallery = DEFAULT_GALLERY) -> Deleted:
    """Erase many people, with one refit. Repeating a call is harmless."""
    return await Backend.of(request).write(service.delete_people, gallery, body.identity_ids, body.external_ids)


@router.get("/identities/{identity_id}", errors=_NO_PERSON)
async def get_identity(request: Request, identity_id: str, gallery: Gallery = DEFAULT_GALLERY) -> Identity:
    """Fetch a person."""
    return await Backend.of(request).read(service.get_person, gallery, PersonSelector(identity_id=identity_id))


@router.patch("/identities/{identity_id}", errors=[*_NO_PERSON, *_CONFLICTS, Code.STALE_REVISION])
async def update_identity(
    request: Request,
    identity_id: str,
    body: IdentityUpdate,
    gallery: Gallery = DEFAULT_GALLERY,
    if_version: IfPersonVersion = None,
) -> Identity:
    """Change a person's name, external id, metadata or dates. A later `valid_until` renews them."""
    who = PersonSelector(identity_id=identity_id)
    return await Backend.of(request).write(service.update_person, gallery, who, body.details(), if_version)


@router.delete("/identities/{identity_id}", status_code=204, errors=[*_NO_PERSON, Code.STALE_REVISION])
async def delete_identity(
    request: Request, identity_id: str, gallery: Gallery = DEFAULT_GALLERY, if_version: IfPersonVersion = None
) -> None:
    """Erase a person: their details, images, descriptors and check-ins, and their part in the model."""
    await Backend.of(request).write(service.delete_person, gallery, PersonSelector(identity_id=identity_id), if_version)


@router.get("/identity", errors=_NO_EXTERNAL_ID)
async def get_identity_by_external_id(
    request: Request, external_id: _ExternalId, gallery: Gallery = DEFAULT_GALLERY
) -> Identity:
    """Fetch a person by your own id."""
    return await Backend.of(request).read(service.get_person, gallery, PersonSelector.of(external_id=external_id))


@router.patch("/identity", errors=[*_NO_EXTERNAL_ID, *_CONFLICTS, Code.STALE_REVISION])
async def update_identity_by_external_id(
    request: Request,
    external_id: _ExternalId,
    body: IdentityUpdate,
    gallery: Gallery = DEFAULT_GALLERY,
    if_version: IfPersonVersion = None,
) -> Identity:
    """Change a person's name, external id, metadata or dates, by your own id."""
    who = PersonSelector.of(external_id=external_id)
    return await Backend.of(request).write(service.update_person, gallery, who, body.details(), if_version)


@router.delete("/identity", status_code=204, errors=[*_NO_EXTERNAL_ID, Code.STALE_REVISION])
async def delete_identity_by_external_id(
    request: Request, external_id: _ExternalId, gallery: Gallery = DEFAULT_GALLERY, if_version: IfPersonVersion = None
) -> None:
    """Erase a person and everything that is held on them, by your own id."""
    who = PersonSelector.of(external_id=external_id)
    await Backend.of(request).write(service.delete_person, gallery, who, if_version)


@router.post(
    "/identities/{identity_id}/merge",
    errors=[
        *_NO_PERSON,
        Code.MERGE_CONFLICT,
        Code.CONSENT_DECLINED,
        Code.NOT_SAME_PERSON,
        Code.STALE_REVISION,
        *MODEL_CODES,
    ],
)
async def merge_identities(
    request: Request,
    identity_id: str,
    body: Merge,
    gallery: Gallery = DEFAULT_GALLERY,
    force: Annotated[bool, Query(description="Merge them even if their pictures show two people.")] = False,
    dry_run: Annotated[bool, Query(description="Preview the result, and change nothing.")] = False,
    if_version: IfPersonVersion = None,
) -> MergedIdentity:
    """Move another identity's images and check-ins to this one, and remove the other.

    This identity keeps its name, and gets the later consent date, membership end and erase date.
    """
    return await Backend.of(request).write(
        merge_people,
        gallery,
        identity_id,
        body.source_id,
        external_id=body.external_id,
        force=force,
        dry_run=dry_run,
        versions=(if_version, body.source_version),
    )


@router.get(
    "/identities/{identity_id}/export",
    response_class=Response,
    responses={200: {"content": {"application/zip": _BINARY}}},
    queue=Queue.WRITE,
    errors=_NO_PERSON,
)
async def export_identity(request: Request, identity_id: str, gallery: Gallery = DEFAULT_GALLERY) -> Response:
    """Fetch everything that is held on a person, as a zip. Its index.html is a readable page to hand over."""
    file = BytesIO()
    manifest = await Backend.of(request).write(export_gallery, gallery, file, PersonSelector(identity_id=identity_id))
    download = {"Content-Disposition": f'attachment; filename="{manifest.identities[0].id}.zip"'}
    return Response(file.getbuffer(), headers=download, media_type="application/zip")


@router.get("/identities/{identity_id}/images", errors=_NO_PERSON)
async def list_images(
    request: Request, identity_id: str, gallery: Gallery = DEFAULT_GALLERY, limit: Limit = 100, cursor: Cursor = None
) -> ImagePage:
    """List a person's images in enrolment order."""
    return await Backend.of(request).read(
        service.list_images, gallery, identity_id, number_from_cursor(cursor) or 0, limit
    )


@router.get(
    "/images/{image_id}",
    response_class=Response,
    responses={200: {"content": {"image/png": _BINARY, "image/jpeg": _BINARY}}},
    errors=_NO_IMAGE,
)
async def get_image(
    request: Request,
    image_id: str,
    gallery: Gallery = DEFAULT_GALLERY,
    part: Annotated[
        Literal["crop", "region", "best", "ear"],
        Query(
            description="`crop` is the 92x112 grey PNG, and `region` the JPEG around a photo's face. `best` is the "
            "region where there is one, and else the crop. `ear` is a PNG."
        ),
    ] = "crop",
) -> Response:
    """Fetch one stored part of an image."""
    image = await Backend.of(request).read(service.get_image, gallery, image_id)
    if part == "best":
        part = "region" if image.region else "crop"
    data = getattr(image, part)
    if data is None:
        raise KernelfaceError(Code.IMAGE_NOT_FOUND, f"No {part} is stored with this image. Ask for its crop.")
    return Response(data, media_type="image/jpeg" if part == "region" else "image/png")


@router.patch(
    "/images/{image_id}",
    errors=[*_NO_IMAGE, Code.IDENTITY_NOT_FOUND, Code.CONSENT_DECLINED, Code.STALE_REVISION, *MODEL_CODES],
)
async def move_image(
    request: Request, image_id: str, body: Move, gallery: Gallery = DEFAULT_GALLERY, if_version: IfPersonVersion = None
) -> ImageSummary:
    """Move an image to another person, without its file name."""
    return await Backend.of(request).write(service.move_image, gallery, image_id, body.identity_id, if_version)


@router.delete("/images/{image_id}", status_code=204, errors=[*_NO_IMAGE, Code.STALE_REVISION])
async def delete_image(
    request: Request, image_id: str, gallery: Gallery = DEFAULT_GALLERY, if_version: IfPersonVersion = None
) -> None:
    """Erase an image. Its person stays, even if it was their last."""
    await Backend.of(request).write(service.delete_image, gallery, image_id, if_version)
