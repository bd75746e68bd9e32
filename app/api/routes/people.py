"""Manage people and their images."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from ...errors import Code, KernelfaceError
from ...service import people
from ...service.names import DEFAULT_GALLERY, MAX_NAME_LENGTH
from ..backend import Backend
from ..cursors import Cursor, Limit, number_of, text_of, to_cursor
from ..guard import Guarded
from ..options import Gallery
from ..problems import MODEL_CODES, documented
from ..schemas.people import (
    Identity,
    IdentityPage,
    IdentitySummary,
    IdentityUpdate,
    ImagePage,
    ImageSummary,
    Merge,
    identity,
)

router = APIRouter(tags=["people"], route_class=Guarded)

_NO_PERSON = (Code.IDENTITY_NOT_FOUND, Code.NOT_FOUND)
_NO_IMAGE = (Code.IMAGE_NOT_FOUND, Code.NOT_FOUND)
_PICTURE = {"schema": {"type": "string", "format": "binary"}}


@router.get("/identities", responses=documented())
async def list_identities(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    name: Annotated[
        str, Query(max_length=2 * MAX_NAME_LENGTH, description="Only names that hold this, in any case.")
    ] = "",
    limit: Limit = 100,
    cursor: Cursor = None,
) -> IdentityPage:
    """List people by name."""
    page, last = await Backend.of(request).read(people.list_people, gallery, name, text_of(cursor), limit)
    return IdentityPage(items=[IdentitySummary(**person._asdict()) for person in page], next_cursor=to_cursor(last))


@router.get("/identities/{identity_id}", responses=documented(*_NO_PERSON))
async def get_identity(request: Request, identity_id: str, gallery: Gallery = DEFAULT_GALLERY) -> Identity:
    """Fetch a person, with their metadata."""
    return identity(await Backend.of(request).read(people.get_person, gallery, identity_id))


@router.patch("/identities/{identity_id}", responses=documented(*_NO_PERSON, Code.NAME_CONFLICT, Code.INVALID_NAME))
async def update_identity(
    request: Request, identity_id: str, body: IdentityUpdate, gallery: Gallery = DEFAULT_GALLERY
) -> Identity:
    """Rename a person, or replace their metadata."""
    return identity(
        await Backend.of(request).write(people.update_person, gallery, identity_id, body.name, body.metadata)
    )


@router.delete("/identities/{identity_id}", status_code=204, responses=documented(*_NO_PERSON))
async def delete_identity(request: Request, identity_id: str, gallery: Gallery = DEFAULT_GALLERY) -> None:
    """Erase a person: their name, images and descriptors, and their part in the model."""
    await Backend.of(request).write(people.delete_person, gallery, identity_id)


@router.post("/identities/{identity_id}/merge", responses=documented(*_NO_PERSON, *MODEL_CODES))
async def merge_identities(
    request: Request, identity_id: str, body: Merge, gallery: Gallery = DEFAULT_GALLERY
) -> Identity:
    """Move another identity's images to this one, and remove the other. This one's name and metadata win."""
    return identity(await Backend.of(request).write(people.merge_people, gallery, identity_id, body.source_id))


@router.get("/identities/{identity_id}/images", responses=documented(*_NO_PERSON))
async def list_images(
    request: Request, identity_id: str, gallery: Gallery = DEFAULT_GALLERY, limit: Limit = 100, cursor: Cursor = None
) -> ImagePage:
    """List a person's images in enrolment order."""
    rows, last = await Backend.of(request).read(people.list_images, gallery, identity_id, number_of(cursor) or 0, limit)
    items = [
        ImageSummary.model_validate(row._asdict() | {"has_region": bool(row.region), "has_ear": bool(row.ear)})
        for row in rows
    ]
    return ImagePage(items=items, next_cursor=to_cursor(last))


@router.get(
    "/images/{image_id}",
    response_class=Response,
    responses={200: {"content": {"image/png": _PICTURE, "image/jpeg": _PICTURE}}} | documented(*_NO_IMAGE),
)
async def get_image(
    request: Request,
    image_id: str,
    gallery: Gallery = DEFAULT_GALLERY,
    part: Annotated[
        Literal["crop", "region", "ear"],
        Query(description="The 92x112 grey PNG, the JPEG around a photo's face, or the ear's PNG."),
    ] = "crop",
) -> Response:
    """Fetch what is stored of an image."""
    data = getattr(await Backend.of(request).read(people.get_image, gallery, image_id), part)
    if data is None:
        raise KernelfaceError(Code.IMAGE_NOT_FOUND, f"No {part} is stored with this image. Ask for its crop.")
    return Response(data, media_type="image/jpeg" if part == "region" else "image/png")


@router.delete("/images/{image_id}", status_code=204, responses=documented(*_NO_IMAGE))
async def delete_image(request: Request, image_id: str, gallery: Gallery = DEFAULT_GALLERY) -> None:
    """Erase an image. A person's last image takes the person with it."""
    await Backend.of(request).write(people.delete_image, gallery, image_id)
