"""List, create, edit, export and erase people."""

from bisect import bisect_right
from datetime import datetime
from functools import partial
from io import BytesIO
from typing import Annotated, Any, Self

from fastapi import Query, Response
from pydantic import BaseModel, Field, WithJsonSchema, model_validator
from typing_extensions import TypeAliasType

from ...errors import Code
from ...gallery.export import Consent
from ...gallery.names import DEFAULT_GALLERY, MAX_NAME_LENGTH, PersonSelector, normalise_text, search_words, searchable
from ...store import rows
from ...store.roster import Roster, SortKey, containing_words, identity_not_found_error
from ...store.rows import IdentityRow
from ...store.store import Store
from ...times import has_passed
from ..galleries.transfer import export_gallery
from ..http.parameters import Cursor, Gallery, IfPersonVersion, Limit, text_from_cursor, to_cursor
from ..http.routing import MIB, Router
from ..http.workers import Queue
from ..retention import erase_expired
from . import records
from .records import MAX_METADATA_BYTES

router = Router(tags=["people"])

_NO_EXTERNAL_ID = (Code.IDENTITY_NOT_FOUND, Code.INVALID_NAME)
_CONFLICTS = (Code.NAME_CONFLICT, Code.EXTERNAL_ID_CONFLICT, Code.INVALID_NAME)

# This is not a path parameter, because clients and proxies rewrite an id such as "a/b" or ".." in a path.
_ExternalId = Annotated[str, Query(description="Your own id for the person.")]
_text_filter = partial(Query, max_length=2 * MAX_NAME_LENGTH)
_NAME_FILTER = "Only names that contain this, ignoring accents, case, underscores and apostrophes."
_SEARCH = "Parts of a name or an external id, in any order. An exact external id is listed first."
MAX_DELETIONS = 10_000

CONSENTED_AT = "When the person agreed to be enrolled."
VALID_UNTIL = "When the membership ends. Afterwards the person is still recognised, as `lapsed`, and nothing is erased."
EXPIRES_AT = "The erase date. From then on the person is never named, and is erased within a minute."
LAPSED = "The person's `valid_until` has passed."

Metadata = TypeAliasType("Metadata", dict[str, Any])  # named, so that a generated client has one class for it
# Times arrive as text, because pydantic would read the number 2031 as a time in 1970 and so erase someone.
_Time = Annotated[
    str, WithJsonSchema({"anyOf": [{"type": "string", "format": form} for form in ("date-time", "date")]})
]
# Text that a response repeats. With a length limit, pydantic also refuses invalid Unicode.
EchoedText = Annotated[str, Field(max_length=10 * MAX_NAME_LENGTH)]


class IdentityRef(BaseModel):
    id: str = Field(examples=["0b0e3f0c-6a4e-4c57-9d56-3c1a7d1f2e90"])
    name: str = Field(examples=["s1"])
    external_id: str | None = Field(description="Your own id for the person, unique in the gallery.", examples=["1011"])
    valid_until: datetime | None = Field(description=VALID_UNTIL)
    lapsed: bool = Field(description=LAPSED)

    @classmethod
    def from_roster(cls, roster: Roster, label: int, **fields: Any) -> Self:
        person = roster.person(label)
        return cls(id=roster.identity_ids[label], **person._asdict(), lapsed=has_passed(person.valid_until), **fields)


class IdentitySummary(IdentityRef):
    consented_at: datetime | None = Field(description=CONSENTED_AT)
    consent: Consent | None = Field(description="The person's own latest answer to an invitation.")
    expires_at: datetime | None = Field(description=EXPIRES_AT)
    metadata: Metadata
    image_count: int = Field(examples=[5])
    cover_image_id: str | None = Field(description="The person's first image, if there is one.")
    version: str = Field(description="Changes with the person's details or pictures. See `if_version`.")


class IdentityPage(BaseModel):
    items: list[IdentitySummary]
    total: int = Field(description="How many people pass the filters, on all pages.")
    next_cursor: str | None


class Identity(IdentitySummary):
    created_at: datetime

    @staticmethod
    def of(roster: Roster, row: IdentityRow, *merged_ids: str) -> "Identity":
        """Describe a person. The images of `merged_ids` are counted as the person's own."""
        labels = [roster.label_of(identity_id) for identity_id in (row.id, *merged_ids)]
        return Identity(
            **row._asdict(),
            lapsed=has_passed(row.valid_until),
            image_count=int(roster.image_counts[labels].sum()),
            cover_image_id=roster.cover_image_id(min(labels)),  # labels are in the order of first images
            version=records.person_version(roster, row, labels),
        )


class IdentityUpdate(BaseModel, extra="forbid"):
    """A field that is left out keeps its value. Null clears an external id or a time.

    A date without a time is a day in the gallery's `time_zone`. `valid_until` and `expires_at` include that day.
    """

    name: str | None = Field(None, examples=["s1"])
    external_id: str | None = Field(None, examples=["1011"])
    metadata: Metadata | None = Field(
        None, description=f"Replaces the old metadata. At most {MAX_METADATA_BYTES} bytes.", examples=[{"badge": 17}]
    )
    consented_at: _Time | None = Field(None, description=CONSENTED_AT)
    valid_until: _Time | None = Field(None, description=VALID_UNTIL, examples=["2036-12-31"])
    expires_at: _Time | None = Field(None, description=f"{EXPIRES_AT} A past date is refused.")

    def details(self) -> dict[str, Any]:
        """Return the fields that were sent. A name and metadata cannot be cleared, so null leaves them alone."""
        sent = {field: value for field, value in self if field in self.model_fields_set}
        return {field: value for field, value in sent.items() if value is not None or field not in ("name", "metadata")}


class NewIdentity(IdentityUpdate):
    """A date without a time is a day in the gallery's `time_zone`. `valid_until` and `expires_at` include that day."""

    name: str | None = Field(None, description="Without a name, `external_id` serves as one.", examples=["s1"])

    @model_validator(mode="after")
    def _require_name_or_id(self) -> Self:
        if self.name is None and self.external_id is None:
            raise ValueError("send `name`, `external_id` or both")
        return self


class Deletion(BaseModel, extra="forbid"):
    identity_ids: list[EchoedText] = Field([], max_length=MAX_DELETIONS)
    external_ids: list[EchoedText] = Field([], max_length=MAX_DELETIONS, examples=[["1011", "1012"]])


class Deleted(BaseModel):
    deleted: list[str] = Field(description="The identity ids of the people who were erased.")
    not_found: list[str] = Field(description="The ids, as sent, that match nobody in this gallery.")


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
) -> IdentityPage:
    """List people by name, with s2 before s10."""
    roster = store.reader.current(gallery).roster
    matches = roster.alphabetical if external_id is None else _with_external_id(roster, external_id)
    if name_part := searchable(name):
        matches = [person for person in matches if name_part in person.searchable]
    if has_picture is not None:
        matches = [each for each in matches if (roster.label_of(each.identity_id) < roster.pictured) == has_picture]
    exact = [person for person in _with_external_id(roster, search) if person in matches]
    if (words := search_words(search)) or exact:
        matches = [person for person in containing_words(matches, words) if person not in exact]
    total = len(exact) + len(matches)

    if after := text_from_cursor(cursor):
        exact = []  # the exact match was on the first page
    last_id, _, last_name = after.partition(" ")
    # The cursor has no external id, so the key's last field is left out of the comparison.
    start = bisect_right(matches, SortKey.of(last_name, last_id)[:-1], key=lambda person: person[:-1])
    rest = matches[start : start + limit - len(exact)]
    ids = [person.identity_id for person in exact + rest]
    with store.database.read() as connection:
        found = rows.fetch_identities(connection, ids)
    last = rest[-1] if rest else SortKey.of("", "")
    return IdentityPage(
        items=[Identity.of(roster, found[identity_id]) for identity_id in ids if identity_id in found],
        total=total,
        next_cursor=to_cursor(f"{last.identity_id} {last.name}") if start + len(rest) < len(matches) else None,
    )


def _with_external_id(roster: Roster, external_id: str) -> list[SortKey]:
    if not (identity_id := roster.ids_by_external_id.get(normalise_text(external_id))):
        return []
    person = roster.people[identity_id]
    return [SortKey.of(person.name, identity_id, person.external_id)]


@router.post("/identities", status_code=201, errors=[*_CONFLICTS, Code.AMBIGUOUS_NAME])
def create_identity(store: Store, body: NewIdentity, gallery: Gallery = DEFAULT_GALLERY) -> Identity:
    """Add a person who has no picture yet. They can be checked in by hand, and POST /enrol gives them one."""
    erase_expired(store, gallery)
    who = PersonSelector.of(body.name, body.external_id)
    with store.changing(gallery) as change:
        details = records.validate_new_details(body.details(), change.before.gallery.time_zone)
        person = records.draft_person(change.before.roster, who, details)
        rows.insert_identities(change.connection, change.gallery_id(), [person])
        change.audit("add_identity", identity_ids=[person.id])
        change.apply()
    return Identity.of(change.after.roster, person)


@router.post("/identities/delete", max_body=48 * MIB)  # fits the most ids, at full length and fully escaped
def delete_identities(store: Store, body: Deletion, gallery: Gallery = DEFAULT_GALLERY) -> Deleted:
    """Erase many people, with one refit. Repeating a call is harmless."""
    with store.changing(gallery) as change:
        roster = change.before.roster
        matches = [(sent, sent if roster.has(sent) else None) for sent in body.identity_ids]
        matches += [(sent, roster.ids_by_external_id.get(normalise_text(sent))) for sent in body.external_ids]
        deleted = list(dict.fromkeys(identity_id for _, identity_id in matches if identity_id))
        records.erase_people(change, deleted, "delete_identity")
    return Deleted(deleted=deleted, not_found=[sent for sent, identity_id in matches if not identity_id])


@router.get("/identities/{identity_id}", errors=[Code.IDENTITY_NOT_FOUND])
def get_identity(store: Store, identity_id: str, gallery: Gallery = DEFAULT_GALLERY) -> Identity:
    """Fetch a person."""
    return get_person(store, gallery, PersonSelector(identity_id=identity_id))


@router.patch("/identities/{identity_id}", errors=[Code.IDENTITY_NOT_FOUND, *_CONFLICTS, Code.STALE_REVISION])
def update_identity(
    store: Store,
    identity_id: str,
    body: IdentityUpdate,
    gallery: Gallery = DEFAULT_GALLERY,
    if_version: IfPersonVersion = None,
) -> Identity:
    """Change a person's name, external id, metadata or dates. A later `valid_until` renews them."""
    return update_person(store, gallery, PersonSelector(identity_id=identity_id), body.details(), if_version)


@router.delete("/identities/{identity_id}", status_code=204, errors=[Code.IDENTITY_NOT_FOUND, Code.STALE_REVISION])
def delete_identity(
    store: Store, identity_id: str, gallery: Gallery = DEFAULT_GALLERY, if_version: IfPersonVersion = None
) -> None:
    """Erase a person: their details, images, descriptors and check-ins, and their part in the model."""
    delete_person(store, gallery, PersonSelector(identity_id=identity_id), if_version)


@router.get("/identity", errors=_NO_EXTERNAL_ID)
def get_identity_by_external_id(store: Store, external_id: _ExternalId, gallery: Gallery = DEFAULT_GALLERY) -> Identity:
    """Fetch a person by your own id."""
    return get_person(store, gallery, PersonSelector.of(external_id=external_id))


@router.patch("/identity", errors=[*_NO_EXTERNAL_ID, *_CONFLICTS, Code.STALE_REVISION])
def update_identity_by_external_id(
    store: Store,
    external_id: _ExternalId,
    body: IdentityUpdate,
    gallery: Gallery = DEFAULT_GALLERY,
    if_version: IfPersonVersion = None,
) -> Identity:
    """Change a person's name, external id, metadata or dates, by your own id."""
    return update_person(store, gallery, PersonSelector.of(external_id=external_id), body.details(), if_version)


@router.delete("/identity", status_code=204, errors=[*_NO_EXTERNAL_ID, Code.STALE_REVISION])
def delete_identity_by_external_id(
    store: Store, external_id: _ExternalId, gallery: Gallery = DEFAULT_GALLERY, if_version: IfPersonVersion = None
) -> None:
    """Erase a person and everything that is held on them, by your own id."""
    delete_person(store, gallery, PersonSelector.of(external_id=external_id), if_version)


@router.get(
    "/identities/{identity_id}/export",
    response_class=Response,
    responses={200: {"content": {"application/zip": {"schema": {"type": "string", "format": "binary"}}}}},
    queue=Queue.WRITE,
    errors=[Code.IDENTITY_NOT_FOUND],
)
def export_identity(store: Store, identity_id: str, gallery: Gallery = DEFAULT_GALLERY) -> Response:
    """Fetch everything that is held on a person, as a zip. Its index.html is a readable page to hand over."""
    file = BytesIO()
    manifest = export_gallery(store, gallery, file, PersonSelector(identity_id=identity_id))
    download = {"Content-Disposition": f'attachment; filename="{manifest.identities[0].id}.zip"'}
    return Response(file.getbuffer(), headers=download, media_type="application/zip")


def _identity_id(roster: Roster, who: PersonSelector) -> str:
    """Find a person by either id. Unlike `Roster.find`, this includes expired people who are not yet erased."""
    identity_id = roster.ids_by_external_id.get(who.external_id) if who.external_id else who.identity_id
    if identity_id is None or not roster.has(identity_id):
        raise identity_not_found_error()
    return identity_id


def get_person(store: Store, gallery: str, who: PersonSelector) -> Identity:
    roster = store.reader.current(gallery).roster
    with store.database.read() as connection:
        return Identity.of(roster, records.fetch_person(connection, _identity_id(roster, who)))


def update_person(
    store: Store, gallery: str, who: PersonSelector, details: records.Details, if_version: str | None
) -> Identity:
    with store.changing(gallery) as change:
        identity_id = _identity_id(change.before.roster, who)
        records.require_person_version(change, identity_id, if_version)
        row = records.edit_person(
            change, identity_id, records.validate_new_details(details, change.before.gallery.time_zone)
        )
    return Identity.of(change.after.roster, row)


def delete_person(store: Store, gallery: str, who: PersonSelector, if_version: str | None = None) -> None:
    with store.changing(gallery) as change:
        identity_id = _identity_id(change.before.roster, who)
        records.require_person_version(change, identity_id, if_version)
        records.erase_people(change, [identity_id], "delete_identity")
