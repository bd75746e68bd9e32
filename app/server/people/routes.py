"""Routes that list, edit, merge, export and erase people and their images."""

from bisect import bisect_right
from functools import partial
from io import BytesIO
from typing import Annotated, Literal

import numpy as np
from fastapi import Query, Response

from ...errors import Code, KernelfaceError
from ...gallery.names import DEFAULT_GALLERY, MAX_NAME_LENGTH, PersonSelector, normalise_text, search_words, searchable
from ...store import rows, tables
from ...store.roster import Roster, SortKey
from ...store.store import Store
from ..galleries.transfer import export_gallery
from ..http.parameters import Cursor, Gallery, IfPersonVersion, Limit, number_from_cursor, text_from_cursor, to_cursor
from ..http.problems import MODEL_CODES
from ..http.routing import MIB, Router
from ..http.workers import Queue
from ..retention import erase_expired
from . import schemas, service
from .enrolment import EnrolOptions, draft_person
from .merging import merge
from .schemas import Identity, IdentityUpdate, ImageSummary, Move

router = Router(tags=["people"])

_NO_PERSON = (Code.IDENTITY_NOT_FOUND, Code.NOT_FOUND)
_NO_EXTERNAL_ID = (Code.IDENTITY_NOT_FOUND, Code.INVALID_NAME)
_NO_IMAGE = (Code.IMAGE_NOT_FOUND, Code.NOT_FOUND)
_CONFLICTS = (Code.NAME_CONFLICT, Code.EXTERNAL_ID_CONFLICT, Code.INVALID_NAME)
_MERGE_CONFLICTS = (Code.MERGE_CONFLICT, Code.CONSENT_DECLINED, Code.NOT_SAME_PERSON)
_BINARY = {"schema": {"type": "string", "format": "binary"}}

# This is not a path parameter, because clients and proxies rewrite an id such as "a/b" or ".." in a path.
_ExternalId = Annotated[str, Query(description="Your own id for the person.")]
_text_filter = partial(Query, max_length=2 * MAX_NAME_LENGTH)
_NAME_FILTER = "Only names that contain this, ignoring accents, case, underscores and apostrophes."
_SEARCH = "Parts of a name or an external id, in any order. An exact external id is listed first."


@router.get("/identities")
def list_identities(
    store: Store,
    gallery: Gallery = DEFAULT_GALLERY,
    name: Annotated[str, _text_filter(description=_NAME_FILTER)] = "",
    external_id: Annotated[str | None, _text_filter(description="Only the person with exactly this id.")] = None,
    search: Annotated[str, _text_filter(description=_SEARCH)] = "",
    has_picture: Annotated[bool | None, Query(description="Only people with a picture, or without.")] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> schemas.IdentityPage:
    """List people by name, with s2 before s10."""
    roster = store.reader.current(gallery).roster
    matches = roster.alphabetical if external_id is None else _with_external_id(roster, external_id)
    if name_part := searchable(name):
        matches = [person for person in matches if name_part in person.searchable]
    if has_picture is not None:
        matches = [each for each in matches if (roster.label_of(each.identity_id) < roster.pictured) == has_picture]
    leading = [person for person in _with_external_id(roster, search) if person in matches]
    if (words := search_words(search)) or leading:
        matches = [person for person in _containing_words(roster, matches, words) if person not in leading]
    total = len(leading) + len(matches)

    if after := text_from_cursor(cursor):
        leading = []  # the exact match was on the first page
    last_id, _, last_name = after.partition(" ")
    start = bisect_right(matches, SortKey.of(last_name, last_id))
    rest = matches[start : start + limit - len(leading)]
    ids = [person.identity_id for person in leading + rest]
    with store.database.read() as connection:
        found = rows.fetch_identities(connection, ids)
    last = rest[-1] if rest else SortKey.of("", "")
    return schemas.IdentityPage(
        items=[Identity.of(roster, found[identity_id]) for identity_id in ids if identity_id in found],
        total=total,
        next_cursor=to_cursor(f"{last.identity_id} {last.name}" if start + len(rest) < len(matches) else None),
    )


def _containing_words(roster: Roster, people: list[SortKey], words: list[str]) -> list[SortKey]:
    """Keep the people who have every word in their name or external id."""
    for word in words:
        people = [
            person
            for person in people
            if word in person.searchable or word in (roster.people[person.identity_id].external_id or "").casefold()
        ]
    return people


def _with_external_id(roster: Roster, external_id: str) -> list[SortKey]:
    identity_id = roster.ids_by_external_id.get(normalise_text(external_id))
    return [SortKey.of(roster.people[identity_id].name, identity_id)] if identity_id else []


@router.post("/identities", status_code=201, errors=[*_CONFLICTS, Code.AMBIGUOUS_NAME])
def create_identity(store: Store, body: schemas.NewIdentity, gallery: Gallery = DEFAULT_GALLERY) -> Identity:
    """Add a person who has no picture yet. They can be checked in by hand, and POST /enrol gives them one."""
    erase_expired(store, gallery)
    who, options = PersonSelector.of(body.name, body.external_id), EnrolOptions(details=body.details(), only_new=True)
    with store.changing(gallery) as change:
        person = draft_person(change.connection, change.before, who, options)
        rows.insert_identities(change.connection, change.gallery_id(), [person])
        change.audit("add_identity", identity_ids=[person.id])
        change.apply()
    return Identity.of(change.after.roster, person)


@router.post("/identities/delete", max_body=48 * MIB)  # fits the most ids, at full length and fully escaped
def delete_identities(store: Store, body: schemas.Deletion, gallery: Gallery = DEFAULT_GALLERY) -> schemas.Deleted:
    """Erase many people, with one refit. Repeating a call is harmless."""
    with store.changing(gallery) as change:
        roster = change.before.roster
        matches = [(sent, sent if roster.has(sent) else None) for sent in body.identity_ids]
        matches += [(sent, roster.ids_by_external_id.get(normalise_text(sent))) for sent in body.external_ids]
        deleted = list(dict.fromkeys(identity_id for _, identity_id in matches if identity_id))
        service.erase_people(change, deleted, "delete_identity")
    return schemas.Deleted(deleted=deleted, not_found=[sent for sent, identity_id in matches if not identity_id])


@router.get("/identities/{identity_id}", errors=_NO_PERSON)
def get_identity(store: Store, identity_id: str, gallery: Gallery = DEFAULT_GALLERY) -> Identity:
    """Fetch a person."""
    return service.get_person(store, gallery, PersonSelector(identity_id=identity_id))


@router.patch("/identities/{identity_id}", errors=[*_NO_PERSON, *_CONFLICTS, Code.STALE_REVISION])
def update_identity(
    store: Store,
    identity_id: str,
    body: IdentityUpdate,
    gallery: Gallery = DEFAULT_GALLERY,
    if_version: IfPersonVersion = None,
) -> Identity:
    """Change a person's name, external id, metadata or dates. A later `valid_until` renews them."""
    return service.update_person(store, gallery, PersonSelector(identity_id=identity_id), body.details(), if_version)


@router.delete("/identities/{identity_id}", status_code=204, errors=[*_NO_PERSON, Code.STALE_REVISION])
def delete_identity(
    store: Store, identity_id: str, gallery: Gallery = DEFAULT_GALLERY, if_version: IfPersonVersion = None
) -> None:
    """Erase a person: their details, images, descriptors and check-ins, and their part in the model."""
    service.delete_person(store, gallery, PersonSelector(identity_id=identity_id), if_version)


@router.get("/identity", errors=_NO_EXTERNAL_ID)
def get_identity_by_external_id(store: Store, external_id: _ExternalId, gallery: Gallery = DEFAULT_GALLERY) -> Identity:
    """Fetch a person by your own id."""
    return service.get_person(store, gallery, PersonSelector.of(external_id=external_id))


@router.patch("/identity", errors=[*_NO_EXTERNAL_ID, *_CONFLICTS, Code.STALE_REVISION])
def update_identity_by_external_id(
    store: Store,
    external_id: _ExternalId,
    body: IdentityUpdate,
    gallery: Gallery = DEFAULT_GALLERY,
    if_version: IfPersonVersion = None,
) -> Identity:
    """Change a person's name, external id, metadata or dates, by your own id."""
    return service.update_person(store, gallery, PersonSelector.of(external_id=external_id), body.details(), if_version)


@router.delete("/identity", status_code=204, errors=[*_NO_EXTERNAL_ID, Code.STALE_REVISION])
def delete_identity_by_external_id(
    store: Store, external_id: _ExternalId, gallery: Gallery = DEFAULT_GALLERY, if_version: IfPersonVersion = None
) -> None:
    """Erase a person and everything that is held on them, by your own id."""
    service.delete_person(store, gallery, PersonSelector.of(external_id=external_id), if_version)


@router.post(
    "/identities/{identity_id}/merge",
    errors=[*_NO_PERSON, *_MERGE_CONFLICTS, Code.STALE_REVISION, *MODEL_CODES],
)
def merge_identities(
    store: Store,
    identity_id: str,
    body: schemas.Merge,
    gallery: Gallery = DEFAULT_GALLERY,
    force: Annotated[bool, Query(description="Merge them even if their pictures show two people.")] = False,
    dry_run: Annotated[bool, Query(description="Preview the result, and change nothing.")] = False,
    if_version: IfPersonVersion = None,
) -> schemas.MergedIdentity:
    """Move another identity's images and check-ins to this one, and remove the other.

    This identity keeps its name, and gets the later consent date, membership end and erase date.
    """
    with store.changing(gallery, commit=not dry_run) as change:
        service.require_person_version(change, identity_id, if_version)
        service.require_person_version(change, body.source_id, body.source_version)
        merged = merge(change, identity_id, body.source_id, external_id=body.external_id, force=force)
        if not dry_run:
            change.apply()
    return merged


@router.get(
    "/identities/{identity_id}/export",
    response_class=Response,
    responses={200: {"content": {"application/zip": _BINARY}}},
    queue=Queue.WRITE,
    errors=_NO_PERSON,
)
def export_identity(store: Store, identity_id: str, gallery: Gallery = DEFAULT_GALLERY) -> Response:
    """Fetch everything that is held on a person, as a zip. Its index.html is a readable page to hand over."""
    file = BytesIO()
    manifest = export_gallery(store, gallery, file, PersonSelector(identity_id=identity_id))
    download = {"Content-Disposition": f'attachment; filename="{manifest.identities[0].id}.zip"'}
    return Response(file.getbuffer(), headers=download, media_type="application/zip")


@router.get("/identities/{identity_id}/images", errors=_NO_PERSON)
def list_images(
    store: Store, identity_id: str, gallery: Gallery = DEFAULT_GALLERY, limit: Limit = 100, cursor: Cursor = None
) -> schemas.ImagePage:
    """List a person's images in enrolment order."""
    after = number_from_cursor(cursor) or 0
    roster = store.reader.current(gallery).roster
    remaining = np.flatnonzero((roster.labels == roster.label_of(identity_id)) & (roster.positions > after))
    with store.database.read() as connection:
        page = rows.fetch_images(connection, roster.image_ids_at(remaining[:limit]))
    last = int(roster.positions[remaining[limit - 1]]) if len(remaining) > limit else None
    return schemas.ImagePage(items=[ImageSummary.of(image) for image in page], next_cursor=to_cursor(last))


@router.get(
    "/images/{image_id}",
    response_class=Response,
    responses={200: {"content": {"image/png": _BINARY, "image/jpeg": _BINARY}}},
    errors=_NO_IMAGE,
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
    image = service.fetch_image(store, gallery, image_id)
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
def move_image(
    store: Store, image_id: str, body: Move, gallery: Gallery = DEFAULT_GALLERY, if_version: IfPersonVersion = None
) -> ImageSummary:
    """Move an image to another person, without its file name."""
    with store.changing(gallery) as change:
        connection, roster = change.connection, change.before.roster
        owner_id, target_id = service.owner_of(roster, image_id), body.identity_id
        roster.find(PersonSelector(identity_id=target_id))  # raises if the person is missing or has expired
        service.require_person_version(change, owner_id, if_version)
        if owner_id != target_id:
            if rows.has_declined(service.fetch_person(connection, target_id)):
                raise service.declined_error()
            connection.execute(tables.images.update().filter_by(id=image_id).values(identity_id=target_id))
            # The file name may name the former owner.
            connection.execute(tables.pictures.update().filter_by(image_id=image_id).values(filename=""))
            change.audit("move_image", identity_ids=[target_id, owner_id], image_ids=[image_id])
            change.apply()
        return ImageSummary.of(rows.fetch_images(connection, [image_id])[0])


@router.delete("/images/{image_id}", status_code=204, errors=[*_NO_IMAGE, Code.STALE_REVISION])
def delete_image(
    store: Store, image_id: str, gallery: Gallery = DEFAULT_GALLERY, if_version: IfPersonVersion = None
) -> None:
    """Erase an image. Its person stays, even if it was their last."""
    with store.changing(gallery) as change:
        service.require_person_version(change, service.owner_of(change.before.roster, image_id), if_version)
        service.erase_images(change, [image_id])
        change.apply(erasure=True)
