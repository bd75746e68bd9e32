"""List, fetch, move and erase the stored images of people."""

from datetime import datetime
from typing import Annotated, Literal

import numpy as np
from fastapi import Query, Response
from pydantic import BaseModel, Field

from ...errors import Code, KernelfaceError
from ...gallery.names import DEFAULT_GALLERY, PersonSelector
from ...store import rows, tables
from ...store.roster import image_not_found_error
from ...store.rows import ImageRow
from ...store.store import Store
from ..http.parameters import Cursor, Gallery, IfPersonVersion, Limit, number_from_cursor, to_cursor
from ..http.problems import MODEL_CODES
from ..http.routing import Router
from . import records

router = Router(tags=["people"])

_BINARY = {"schema": {"type": "string", "format": "binary"}}


class ImageSummary(BaseModel):
    id: str
    identity_id: str
    filename: str = Field(description="Emptied when it could name a former owner, such as after a move.")
    created_at: datetime
    has_region: bool = Field(description="Whether more than the grey crop is stored.")
    has_ear: bool
    by_invitation: bool = Field(description="The picture was sent with an invitation's key, and not by staff.")

    @staticmethod
    def of(row: ImageRow) -> "ImageSummary":
        return ImageSummary(**row._asdict(), has_region=bool(row.region), has_ear=bool(row.ear))


class ImagePage(BaseModel):
    items: list[ImageSummary]
    next_cursor: str | None


class Move(BaseModel, extra="forbid"):
    identity_id: str = Field(description="The person whom the image really shows.")


@router.get("/identities/{identity_id}/images", errors=[Code.IDENTITY_NOT_FOUND])
def list_images(
    store: Store, identity_id: str, gallery: Gallery = DEFAULT_GALLERY, limit: Limit = 100, cursor: Cursor = None
) -> ImagePage:
    """List a person's images in enrolment order."""
    after = number_from_cursor(cursor) or 0
    roster = store.reader.current(gallery).roster
    remaining = np.flatnonzero((roster.labels == roster.label_of(identity_id)) & (roster.positions > after))
    with store.database.read() as connection:
        page = rows.fetch_images(connection, roster.image_ids_at(remaining[:limit]))
    next_cursor = to_cursor(int(roster.positions[remaining[limit - 1]])) if len(remaining) > limit else None
    return ImagePage(items=[ImageSummary.of(image) for image in page], next_cursor=next_cursor)


@router.get(
    "/images/{image_id}",
    response_class=Response,
    responses={200: {"content": {"image/png": _BINARY, "image/jpeg": _BINARY}}},
    errors=[Code.IMAGE_NOT_FOUND],
)
def get_image(
    store: Store,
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
    image = fetch_image(store, gallery, image_id)
    if part == "best":
        part = "region" if image.region else "crop"
    data = getattr(image, part)
    if data is None:
        raise KernelfaceError(Code.IMAGE_NOT_FOUND, f"No {part} is stored with this image. Ask for its crop.")
    return Response(data, media_type="image/jpeg" if part == "region" else "image/png")


@router.patch(
    "/images/{image_id}",
    errors=[Code.IMAGE_NOT_FOUND, Code.IDENTITY_NOT_FOUND, Code.CONSENT_DECLINED, Code.STALE_REVISION, *MODEL_CODES],
)
def move_image(
    store: Store, image_id: str, body: Move, gallery: Gallery = DEFAULT_GALLERY, if_version: IfPersonVersion = None
) -> ImageSummary:
    """Move an image to another person, without its file name."""
    with store.changing(gallery) as change:
        connection, roster = change.connection, change.before.roster
        owner_id, target_id = records.owner_of(roster, image_id), body.identity_id
        roster.find(PersonSelector(identity_id=target_id))  # raises if the person is missing or has expired
        records.require_person_version(change, owner_id, if_version)
        if owner_id != target_id:
            if rows.has_declined(records.fetch_person(connection, target_id)):
                raise records.declined_error()
            connection.execute(tables.images.update().filter_by(id=image_id).values(identity_id=target_id))
            # The file name may name the former owner.
            connection.execute(tables.pictures.update().filter_by(image_id=image_id).values(filename=""))
            change.audit("move_image", identity_ids=[target_id, owner_id], image_ids=[image_id])
            change.apply()
        return ImageSummary.of(rows.fetch_images(connection, [image_id])[0])


@router.delete("/images/{image_id}", status_code=204, errors=[Code.IMAGE_NOT_FOUND, Code.STALE_REVISION])
def delete_image(
    store: Store, image_id: str, gallery: Gallery = DEFAULT_GALLERY, if_version: IfPersonVersion = None
) -> None:
    """Erase an image. Its person stays, even if it was their last."""
    with store.changing(gallery) as change:
        records.require_person_version(change, records.owner_of(change.before.roster, image_id), if_version)
        records.erase_images(change, [image_id])
        change.apply(erasure=True)


def fetch_image(store: Store, gallery: str, image_id: str) -> ImageRow:
    store.reader.current(gallery).roster.row_of(image_id)  # raises unless the image is in this gallery
    with store.database.read() as connection:
        found = rows.fetch_images(connection, [image_id])
    if not found:
        raise image_not_found_error()
    return found[0]
