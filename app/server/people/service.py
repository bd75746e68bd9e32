"""Validate, list, edit and erase people and their images."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from ...errors import Code, KernelfaceError
from ...gallery.names import (
    PersonSelector,
    caseless,
    clean_external_id,
    clean_name,
    normalise_text,
    search_words,
    searchable,
)
from ...store.people import (
    IdentityRow,
    ImageRow,
    delete_identity_rows,
    delete_image_rows,
    fetch_identities,
    fetch_images,
    filenames,
    move_image_row,
    set_filename,
    update_identity_row,
)
from ...store.roster import Roster, SortKey, identity_not_found_error, image_not_found_error
from ...store.store import Store
from ...store.transactions import Change
from ...times import format_time, has_passed, parse_time, seconds_of
from ..http.parameters import stale_version_error, version_of
from ..members.memory import remember_erased_images, remember_erased_people

MAX_METADATA_BYTES = 4_096
TIME_FIELDS = ("consented_at", "valid_until", "expires_at")

Details = Mapping[str, Any]  # fields of an IdentityRow. One that is left out stays as it is, and None clears it


def check_metadata(metadata: object) -> dict[str, Any]:
    if not isinstance(metadata, dict):
        raise KernelfaceError(Code.INVALID_REQUEST, 'Metadata must be a JSON object, such as {"plan": "gold"}.')
    try:
        json.dumps(metadata, allow_nan=False)
        size = len(to_json(metadata))
        to_json([[metadata]])  # an answer nests it deeper, and what is stored must be fetchable
    except (ValueError, RecursionError) as error:
        raise KernelfaceError(
            Code.INVALID_REQUEST, "Metadata must be plain JSON, with no NaN, broken text or deep nesting."
        ) from error
    if size > MAX_METADATA_BYTES:
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            f"Metadata can take at most {MAX_METADATA_BYTES} bytes as JSON. Keep the rest elsewhere.",
        )
    return metadata


def parse_metadata(text: str) -> dict[str, Any]:
    try:
        return check_metadata(json.loads(text))
    except (ValueError, RecursionError):
        return check_metadata(text)


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "name": clean_name,
    "external_id": clean_external_id,
    "metadata": check_metadata,
}


def validate_details(details: Details, time_zone: str) -> dict[str, Any]:
    """In the form in which they are stored. A membership, or a person's record, lasts to the end of its last day."""

    def stored(field: str, value: Any) -> Any:
        if field in TIME_FIELDS:
            return parse_time(value, field, time_zone, end_of_day=field != "consented_at")
        return _CHECKS[field](value)

    return {field: None if value is None else stored(field, value) for field, value in details.items()}


def validate_new_details(details: Details, time_zone: str) -> dict[str, Any]:
    """For what is being set now, where a slip in the year must not erase anyone."""
    details = validate_details(details, time_zone)
    if has_passed(details.get("expires_at")):
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            "`expires_at` has passed, so they would be erased at once. Check the date. To end a membership and erase "
            "nothing, set `valid_until`.",
        )
    return details


def check_erase_date(old: IdentityRow | None, new: IdentityRow) -> None:
    """Refuse a change of dates that would have someone erased while they are still a member."""
    is_unchanged = old is not None and (old.valid_until, old.expires_at) == (new.valid_until, new.expires_at)
    becomes_endless = old is not None and old.valid_until and not new.valid_until
    if (not is_unchanged and _is_erased_early(new)) or (becomes_endless and new.expires_at):
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            "The erase date is before the membership's end, so this person would be erased while still a member. "
            "Move or clear the erase date (expires_at) in the same change.",
        )


def erased_after_membership(person: IdentityRow) -> IdentityRow:
    """Postpone the erase date to the membership's end, if it is earlier."""
    return person._replace(expires_at=person.valid_until) if _is_erased_early(person) else person


def _is_erased_early(person: IdentityRow) -> bool:
    return person.valid_until is not None and seconds_of(person.expires_at) < seconds_of(person.valid_until)


def in_new_zone(person: IdentityRow, old_zone: str, new_zone: str, fields: Sequence[str] = TIME_FIELDS) -> IdentityRow:
    """Move each date that is a day in the old zone to the same day in the new zone. Other times stay."""
    dates: dict[str, Any] = {
        field: format_time(stored, old_zone, end_of_day=field != "consented_at")
        for field in fields
        if (stored := getattr(person, field))
    }
    moved = person._replace(**validate_details(dates, new_zone))
    if has_passed(moved.expires_at):  # choosing the wrong zone must not erase anyone at once
        moved = moved._replace(expires_at=person.expires_at)
    history = person.sheet_history or {}
    if end := history.get("valid_until"):  # the end date that a lapse by sync has set aside
        day = format_time(end, old_zone, end_of_day=True)
        moved = moved._replace(sheet_history=history | validate_details({"valid_until": day}, new_zone))
    return erased_after_membership(moved)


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
    start = bisect_right(places, SortKey.of(last_name, last_id))
    rest = places[start : start + limit - len(leading)]
    ids = [place.identity_id for place in leading + rest]
    with store.database.read() as connection:
        rows = fetch_identities(connection, ids)
    people = [person_in(roster, rows[key]) for key in ids if key in rows]
    last = rest[-1] if rest else SortKey.of("", "")
    return Page(people, total, f"{last.identity_id} {last.name}" if start + len(rest) < len(places) else None)


def _matching(roster: Roster, places: list[SortKey], words: list[str]) -> list[SortKey]:
    external_ids = dict(zip(roster.identity_ids, roster.external_ids, strict=True))
    for word in words:
        places = [
            place
            for place in places
            if word in place.searchable or word in (external_ids[place.identity_id] or "").casefold()
        ]
    return places


def _holders(roster: Roster, external_id: str) -> list[SortKey]:
    labels = roster.external_ids.find(normalise_text(external_id)) if external_id else []
    return [SortKey.of(roster.names[label], roster.identity_ids[label]) for label in labels]


def get_person(store: Store, gallery: str, identity_id: str) -> Person:
    roster = store.reader.current(gallery).roster
    roster.label_of(identity_id)
    with store.database.read() as connection:
        row = fetch_identities(connection, [identity_id]).get(identity_id)
    if row is None:
        raise identity_not_found_error()
    return person_in(roster, row)


def require_person_version(change: Change, identity_id: str, version: str | None) -> None:
    """That the person is there and, if a `version` is given, still has it."""
    roster = change.before.roster
    roster.label_of(identity_id)
    if version is None:
        return
    if version != person_in(roster, fetch_identities(change.connection, [identity_id])[identity_id]).version:
        raise stale_version_error("person's record", identity_ids=[identity_id])


def update_person(store: Store, gallery: str, identity_id: str, details: Details, if_version: str | None) -> Person:
    with store.changing(gallery) as change:
        require_person_version(change, identity_id, if_version)
        row = edit_person(change, identity_id, validate_new_details(details, change.before.gallery.time_zone))
    return person_in(change.after.roster, row)


def edit_person(change: Change, identity_id: str, details: Details) -> IdentityRow:
    """The audit trail gets the names of the fields that changed, and never their values."""
    roster, old = change.before.roster, fetch_identities(change.connection, [identity_id])[identity_id]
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
    update_identity_row(change.connection, *(new for (_, new), own in zip(edits, fields, strict=True) if own))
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
    for image_id, filename in filenames(change.connection, identity_id).items():
        kept = "/".join(part for part in filename.split("/") if not any(word in searchable(part) for word in words))
        if kept != filename:
            set_filename(change.connection, image_id, kept)


def _words(name: str) -> set[str]:
    return set(re.findall(r"\w+", searchable(name)) or [searchable(name)])


def delete_person(store: Store, gallery: str, identity_id: str, if_version: str | None = None) -> None:
    with store.changing(gallery) as change:
        require_person_version(change, identity_id, if_version)
        erase_people(change, [identity_id], "delete_identity")


def delete_people(
    store: Store, gallery: str, identity_ids: Sequence[str], external_ids: Sequence[str]
) -> tuple[list[str], list[str]]:
    """In one refit. Returns the ids of those erased, and what was asked for and fitted nobody."""
    with store.changing(gallery) as change:
        roster = change.before.roster
        holders = roster.labels_by_external_id
        found = [key for key in identity_ids if roster.has(key)]
        found += [roster.identity_ids[holders[key]] for key in map(normalise_text, external_ids) if key in holders]
        deleted = list(dict.fromkeys(found))
        erase_people(change, deleted, "delete_identity")
    unknown = [key for key in identity_ids if not roster.has(key)]
    return deleted, unknown + [key for key in external_ids if normalise_text(key) not in holders]


def erase_people(change: Change, identity_ids: list[str], action: str, *, remember: bool = True) -> None:
    """With `remember`, a sync does not enrol these people's photo files again."""
    if identity_ids:
        if remember:
            remember_erased_people(change, identity_ids)
        delete_identity_rows(change.connection, *identity_ids)
        change.audit(action, identity_ids=identity_ids)
        change.erased()


def list_images(
    store: Store, gallery: str, identity_id: str, after: int, limit: int
) -> tuple[list[ImageRow], int | None]:
    roster = store.reader.current(gallery).roster
    rows = np.flatnonzero((roster.labels == roster.label_of(identity_id)) & (roster.positions > after))
    with store.database.read() as connection:
        page = fetch_images(connection, [roster.image_ids[row] for row in rows[:limit]])
    return page, int(roster.positions[rows[limit - 1]]) if len(rows) > limit else None


def get_image(store: Store, gallery: str, image_id: str) -> ImageRow:
    store.reader.current(gallery).roster.row_of(image_id)
    with store.database.read() as connection:
        found = fetch_images(connection, [image_id])
    if not found:
        raise image_not_found_error()
    return found[0]


def delete_image(store: Store, gallery: str, image_id: str, if_version: str | None) -> None:
    with store.changing(gallery) as change:
        owners = owners_of(change.before.roster, [change.before.roster.row_of(image_id)])
        require_person_version(change, owners[image_id], if_version)
        erase_images(change, owners)
        change.erased()


def erase_images(change: Change, owners: Mapping[str, str], *, remember: bool = True) -> None:
    """`owners` has each image's person, who stays. The caller then has the change fitted."""
    if owners:
        if remember:
            remember_erased_images(change, list(owners))
        delete_image_rows(change.connection, *owners)
        change.audit("delete_image", identity_ids=sorted(set(owners.values())), image_ids=list(owners))


def owners_of(roster: Roster, rows: Iterable[int]) -> dict[str, str]:
    return {roster.image_ids[row]: roster.identity_ids[roster.labels[row]] for row in rows}


def move_image(store: Store, gallery: str, image_id: str, target_id: str, if_version: str | None) -> ImageRow:
    """It leaves its file name behind, which may say whose it was."""
    with store.changing(gallery) as change:
        roster = change.before.roster
        owner, target = roster.labels[roster.row_of(image_id)], roster.find(PersonSelector(identity_id=target_id))
        require_person_version(change, roster.identity_ids[owner], if_version)
        if owner != target:
            move_image_row(change.connection, image_id, target_id)
            set_filename(change.connection, image_id, "")
            change.audit("move_image", identity_ids=[target_id, roster.identity_ids[owner]], image_ids=[image_id])
            change.refit()
        return fetch_images(change.connection, [image_id])[0]


def person_in(roster: Roster, row: IdentityRow) -> Person:
    label = roster.label_of(row.id)
    return Person(
        row, int(roster.image_counts[label]), roster.cover_image_id(label), int(roster.image_checksums[label])
    )
