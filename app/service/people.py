"""List, edit and erase people and their images."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..enrolment.names import caseless, tidy
from ..storage import identities, images
from ..storage.identities import IdentityRow
from ..storage.images import ImageRow
from .details import Details, check_erase_date, checked_anew
from .names import Who, search_words, searchable
from .state.roster import Place, Roster, no_such_identity, no_such_image
from .state.store import Store
from .state.writing import Change
from .sync.memory import remember_erased_images, remember_erased_people
from .versions import out_of_date, version_of


class Person(NamedTuple):
    row: IdentityRow
    image_count: int
    cover_image_id: str | None
    image_checksum: int

    @property
    def version(self) -> str:
        """New with each change of their details or pictures, and not with a check-in."""
        return version_of(self.row, self.image_checksum)


class Page(NamedTuple):
    people: list[Person]
    total: int  # on all pages
    last: str | None  # the next page's `after`


def list_people(
    store: Store, gallery: str, containing: str, external_id: str | None, search: str, after: str, limit: int
) -> Page:
    """`search` holds parts of a name or an external id, in any order. The holder of a whole external id comes first."""
    roster = store.reader.current(gallery).roster
    places = roster.alphabetical if external_id is None else _holders(roster, external_id)
    holders = _holders(roster, search)
    if wanted := searchable(containing):
        places = [place for place in places if wanted in place.searchable]
    leading = [place for place in holders if place in places]
    if (words := search_words(search)) or leading:
        places = [place for place in _matching(roster, places, words) if place not in leading]
    total = len(leading) + len(places)
    if after:
        leading = []
    last_id, _, last_name = after.partition(" ")
    start = bisect_right(places, Place.of(last_name, last_id))
    rest = places[start : start + limit - len(leading)]
    ids = [place.identity_id for place in leading + rest]
    with store.database.read() as connection:
        rows = identities.fetch(connection, ids)
    people = [person_in(roster, rows[key]) for key in ids if key in rows]
    last = rest[-1] if rest else Place.of("", "")
    return Page(people, total, f"{last.identity_id} {last.name}" if start + len(rest) < len(places) else None)


def _matching(roster: Roster, places: list[Place], words: list[str]) -> list[Place]:
    external_ids = dict(zip(roster.identity_ids, roster.external_ids, strict=True))
    for word in words:
        places = [
            place
            for place in places
            if word in place.searchable or word in (external_ids[place.identity_id] or "").casefold()
        ]
    return places


def _holders(roster: Roster, external_id: str) -> list[Place]:
    labels = roster.external_ids.find(tidy(external_id)) if external_id else []
    return [Place.of(roster.names[label], roster.identity_ids[label]) for label in labels]


def get_person(store: Store, gallery: str, identity_id: str) -> Person:
    roster = store.reader.current(gallery).roster
    roster.label_of(identity_id)
    with store.database.read() as connection:
        row = identities.fetch(connection, [identity_id]).get(identity_id)
    if row is None:
        raise no_such_identity()
    return person_in(roster, row)


def require_as_seen(change: Change, identity_id: str, version: str | None) -> None:
    """That the person is there and, if a `version` is given, still has it."""
    roster = change.before.roster
    roster.label_of(identity_id)
    if version is None:
        return
    if version != person_in(roster, identities.fetch(change.connection, [identity_id])[identity_id]).version:
        raise out_of_date("person's record", identity_ids=[identity_id])


def update_person(store: Store, gallery: str, identity_id: str, details: Details, if_version: str | None) -> Person:
    with store.changing(gallery) as change:
        require_as_seen(change, identity_id, if_version)
        row = edit_person(change, identity_id, checked_anew(details, change.before.gallery.time_zone))
    return person_in(change.after.roster, row)


def edit_person(change: Change, identity_id: str, details: Details) -> IdentityRow:
    """The audit trail gets the names of the fields that changed, and never their values."""
    roster, old = change.before.roster, identities.fetch(change.connection, [identity_id])[identity_id]
    row = old._replace(**details)
    check_erase_date(old, row)
    if row.external_id and row.external_id != old.external_id:
        roster.require_free_external_id(row.external_id)
    if caseless(row.name) != caseless(old.name) or (old.external_id and not row.external_id):
        roster.require_free_name(row.name, row.external_id, but=roster.label_of(identity_id))
    if fields := save_edits(change, [(old, row)])[0]:
        change.audit("update_identity", identity_ids=[identity_id], fields=fields)
        change.renamed()
    return row


def save_edits(change: Change, edits: Sequence[tuple[IdentityRow, IdentityRow]]) -> list[list[str]]:
    """Each is a person before and after. Returns the fields in which they differ."""
    fields = [changed_fields(old, new) for old, new in edits]
    identities.update(change.connection, *(new for (_, new), own in zip(edits, fields, strict=True) if own))
    for old, new in edits:
        forget_name(change, old.id, old.name, new.name)
    return fields


def changed_fields(old: IdentityRow, new: IdentityRow) -> list[str]:
    return [field for field, was, now in zip(old._fields, old, new, strict=True) if differ(was, now)]


def differ(first: object, second: object) -> bool:
    """By their text, because True == 1."""
    return first is not second and repr(first) != repr(second)


def forget_name(change: Change, identity_id: str, old: str, new: str) -> None:
    """Drop the parts of file names that spell out a former name. It may be that of someone who is later erased."""
    if old == new or not (words := _words(old) - _words(new)):
        return
    for image_id, filename in images.filenames(change.connection, identity_id).items():
        kept = "/".join(part for part in filename.split("/") if not any(word in searchable(part) for word in words))
        if kept != filename:
            images.set_filename(change.connection, image_id, kept)


def _words(name: str) -> set[str]:
    return set(re.findall(r"\w+", searchable(name)) or [searchable(name)])


def delete_person(store: Store, gallery: str, identity_id: str, if_version: str | None = None) -> None:
    with store.changing(gallery) as change:
        require_as_seen(change, identity_id, if_version)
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
        remember_erased_people(change, identity_ids)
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


def delete_image(store: Store, gallery: str, image_id: str, if_version: str | None) -> None:
    with store.changing(gallery) as change:
        owners = owners_of(change.before.roster, [change.before.roster.row_of(image_id)])
        require_as_seen(change, owners[image_id], if_version)
        erase_images(change, owners)
        change.erased()


def erase_images(change: Change, owners: Mapping[str, str]) -> None:
    """`owners` has each image's person, who stays. The caller then has the change fitted."""
    if owners:
        remember_erased_images(change, list(owners))
        images.delete(change.connection, *owners)
        change.audit("delete_image", identity_ids=sorted(set(owners.values())), image_ids=list(owners))


def owners_of(roster: Roster, rows: Iterable[int]) -> dict[str, str]:
    return {roster.image_ids[row]: roster.identity_ids[roster.labels[row]] for row in rows}


def move_image(store: Store, gallery: str, image_id: str, target_id: str, if_version: str | None) -> ImageRow:
    """It leaves its file name behind, which may say whose it was."""
    with store.changing(gallery) as change:
        roster = change.before.roster
        owner, target = roster.labels[roster.row_of(image_id)], roster.find(Who(identity_id=target_id))
        require_as_seen(change, roster.identity_ids[owner], if_version)
        if owner != target:
            images.move(change.connection, image_id, target_id)
            images.set_filename(change.connection, image_id, "")
            change.audit("move_image", identity_ids=[target_id, roster.identity_ids[owner]], image_ids=[image_id])
            change.refit()
        return images.fetch(change.connection, [image_id])[0]


def person_in(roster: Roster, row: IdentityRow) -> Person:
    label = roster.label_of(row.id)
    return Person(
        row, int(roster.image_counts[label]), roster.cover_image_id(label), int(roster.image_checksums[label])
    )
