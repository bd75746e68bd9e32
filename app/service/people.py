"""List, edit, merge and erase people and their images."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..enrolment.names import caseless, tidy
from ..errors import Code, KernelfaceError
from ..storage import checkins, identities, images
from ..storage.identities import IdentityRow
from ..storage.images import ImageRow
from .details import Details, check_metadata, checked
from .names import Who, searchable
from .state.roster import Place, Roster, no_such_identity, no_such_image
from .state.store import Store
from .state.writing import Change


class Person(NamedTuple):
    row: IdentityRow
    image_count: int
    cover_image_id: str


class Page(NamedTuple):
    people: list[Person]
    total: int  # on all pages
    last: str | None  # the next page's `after`


def list_people(store: Store, gallery: str, containing: str, external_id: str | None, after: str, limit: int) -> Page:
    roster, wanted = store.reader.current(gallery).roster, searchable(containing)
    places = [place for place in roster.alphabetical if wanted in place.searchable]
    if external_id is not None:
        holder = roster.labels_by_external_id.get(tidy(external_id))
        places = [place for place in places if roster.label_of(place.identity_id) == holder]
    last_id, _, last_name = after.partition(" ")
    start = bisect_right(places, Place.of(last_name, last_id))
    page = places[start : start + limit]
    with store.database.read() as connection:
        rows = identities.fetch(connection, [place.identity_id for place in page])
    people = [_person(roster, rows[place.identity_id]) for place in page if place.identity_id in rows]
    more = start + limit < len(places)
    return Page(people, len(places), f"{page[-1].identity_id} {page[-1].name}" if more else None)


def get_person(store: Store, gallery: str, identity_id: str) -> Person:
    roster = store.reader.current(gallery).roster
    roster.label_of(identity_id)
    with store.database.read() as connection:
        row = identities.fetch(connection, [identity_id]).get(identity_id)
    if row is None:
        raise no_such_identity()
    return _person(roster, row)


def update_person(store: Store, gallery: str, identity_id: str, details: Details) -> Person:
    with store.changing(gallery) as change:
        change.before.roster.label_of(identity_id)
        row = edit_person(change, identity_id, checked(details))
    return _person(change.after.roster, row)


def edit_person(change: Change, identity_id: str, details: Details) -> IdentityRow:
    """The audit trail gets the names of the fields that changed, and never their values."""
    roster, old = change.before.roster, identities.fetch(change.connection, [identity_id])[identity_id]
    row = old._replace(**details)
    if row.external_id and row.external_id != old.external_id:
        roster.require_free_external_id(row.external_id)
    if caseless(row.name) != caseless(old.name) or (old.external_id and not row.external_id):
        roster.require_free_name(row.name, row.external_id, but=roster.label_of(identity_id))
    if fields := [field for field in details if _differ(getattr(row, field), getattr(old, field))]:
        identities.update(change.connection, row)
        change.audit("update_identity", identity_ids=[identity_id], fields=fields)
    if set(fields) & set(identities.Heading._fields):
        change.renamed()
    return row


def merge_people(store: Store, gallery: str, target_id: str, source_id: str) -> tuple[Person, dict[str, Any]]:
    with store.changing(gallery) as change:
        row, dropped = merge(change, target_id, source_id)
    return _person(change.after.roster, row), dropped


def merge(change: Change, target_id: str, source_id: str) -> tuple[IdentityRow, dict[str, Any]]:
    """The target gains the source's images, and whatever details it lacks. Also returns those that gave way."""
    roster = change.before.roster
    labels = {roster.label_of(target_id), roster.label_of(source_id)}
    if len(labels) == 1:
        raise KernelfaceError(Code.INVALID_REQUEST, "A person cannot be merged with themselves. Name another.")
    if labels & roster.expired():
        raise KernelfaceError(
            Code.MERGE_CONFLICT, "One of the two has expired, and the merged person would be erased at once."
        )
    rows = identities.fetch(change.connection, [target_id, source_id])
    row, dropped = _merged(rows[target_id], rows[source_id])
    identities.update(change.connection, row)
    images.reassign(change.connection, source_id, target_id)
    checkins.reassign(change.connection, source_id, target_id)
    identities.delete(change.connection, source_id)
    change.audit("merge_identities", identity_ids=[target_id, source_id])
    change.refit()
    return row, dropped


def _merged(target: IdentityRow, source: IdentityRow) -> tuple[IdentityRow, dict[str, Any]]:
    fields = {
        field: value for field in ("external_id", "consented_at", "expires_at") if (value := getattr(source, field))
    }
    dropped = {field: value for field, value in fields.items() if getattr(target, field) not in (None, value)}
    for field in ("external_id", "expires_at"):  # other systems and erasure hang on these, so the caller must choose
        if field in dropped:
            raise KernelfaceError(
                Code.MERGE_CONFLICT,
                f"The two differ in `{field}`. If they are one person, clear one value and merge again.",
            )
    gained = {field: value for field, value in fields.items() if field not in dropped}
    metadata = source.metadata | target.metadata
    if overridden := {key: value for key, value in source.metadata.items() if _differ(metadata[key], value)}:
        dropped["metadata"] = overridden
    try:
        check_metadata(metadata)
    except KernelfaceError as error:
        raise KernelfaceError(Code.MERGE_CONFLICT, f"Together, the two have too much. {error.detail}") from error
    return target._replace(metadata=metadata, **gained), dropped


def _differ(first: object, second: object) -> bool:
    """By their text, because True == 1."""
    return repr(first) != repr(second)


def delete_person(store: Store, gallery: str, identity_id: str) -> None:
    with store.changing(gallery) as change:
        change.before.roster.label_of(identity_id)
        erase(change, [identity_id], "delete_identity")


def delete_people(
    store: Store, gallery: str, identity_ids: Sequence[str], external_ids: Sequence[str]
) -> tuple[list[str], list[str]]:
    """In one refit. Returns the ids of those erased, and what was asked for and fitted nobody."""
    with store.changing(gallery) as change:
        roster = change.before.roster
        holders = roster.labels_by_external_id
        found = [key for key in identity_ids if roster.has(key)]
        found += [roster.identity_ids[holders[key]] for key in map(tidy, external_ids) if key in holders]
        deleted = list(dict.fromkeys(found))
        erase(change, deleted, "delete_identity")
    unknown = [key for key in identity_ids if not roster.has(key)]
    return deleted, unknown + [key for key in external_ids if tidy(key) not in holders]


def erase(change: Change, identity_ids: list[str], action: str) -> None:
    if identity_ids:
        identities.delete(change.connection, *identity_ids)
        change.audit(action, identity_ids=identity_ids)
        change.erased()


def list_images(
    store: Store, gallery: str, identity_id: str, after: int, limit: int
) -> tuple[list[ImageRow], int | None]:
    roster = store.reader.current(gallery).roster
    rows = np.flatnonzero((roster.labels == roster.label_of(identity_id)) & (roster.positions > after))
    with store.database.read() as connection:
        page = images.fetch(connection, [roster.image_ids[row] for row in rows[:limit]])
    return page, int(roster.positions[rows[limit - 1]]) if len(rows) > limit else None


def get_image(store: Store, gallery: str, image_id: str) -> ImageRow:
    store.reader.current(gallery).roster.row_of(image_id)
    with store.database.read() as connection:
        found = images.fetch(connection, [image_id])
    if not found:
        raise no_such_image()
    return found[0]


def delete_image(store: Store, gallery: str, image_id: str, *, keep_person: bool = False) -> None:
    """A person goes with their last image."""
    with store.changing(gallery) as change:
        owner_id, is_last = _owner(change.before.roster, image_id, keep_person)
        images.delete(change.connection, image_id)
        change.audit("delete_image", identity_ids=[owner_id], image_ids=[image_id])
        if is_last:
            erase(change, [owner_id], "delete_identity")
        else:
            change.erased()


def move_image(
    store: Store, gallery: str, image_id: str, target_id: str, *, keep_person: bool
) -> tuple[ImageRow, bool]:
    """Returns the image, and whether it was its person's last, so that they went."""
    with store.changing(gallery) as change:
        roster = change.before.roster
        target = roster.find(Who(identity_id=target_id))
        is_last = False
        if roster.labels[roster.row_of(image_id)] != target:
            owner_id, is_last = _owner(roster, image_id, keep_person)
            images.move(change.connection, image_id, target_id)
            change.audit("move_image", identity_ids=[target_id, owner_id], image_ids=[image_id])
            if is_last:
                erase(change, [owner_id], "delete_identity")
            else:
                change.refit()
        return images.fetch(change.connection, [image_id])[0], is_last


def _owner(roster: Roster, image_id: str, keep_person: bool) -> tuple[str, bool]:
    """Whose an image is, and whether it is their last."""
    label = roster.labels[roster.row_of(image_id)]
    is_last = bool(roster.image_counts[label] == 1)
    if is_last and keep_person:
        raise KernelfaceError(
            Code.LAST_IMAGE,
            "This is their last image, and their details and check-ins would be erased with it. Enrol another first, "
            "merge them into the right person, or send `keep_person=false`.",
        )
    return roster.identity_ids[label], is_last


def _person(roster: Roster, row: IdentityRow) -> Person:
    label = roster.label_of(row.id)
    return Person(row, int(roster.image_counts[label]), roster.image_ids[roster.first_rows[label]])
