"""Validate, create, edit and erase people's records and images. Several features share these steps."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection, select

from ...errors import Code, KernelfaceError
from ...gallery import names
from ...gallery.names import PersonSelector, searchable
from ...store import rows, tables
from ...store.roster import Roster, identity_not_found_error
from ...store.rows import IdentityRow
from ...store.store import Change
from ...times import format_time, has_passed, parse_time, seconds_of
from ..http.parameters import stale_version_error, version_of
from ..members.memory import remember_erased_images, remember_erased_people

MAX_METADATA_BYTES = 4_096
TIME_FIELDS = ("consented_at", "valid_until", "expires_at")
Details = Mapping[str, Any]  # fields of an IdentityRow to set. None clears a field


def check_metadata(metadata: object) -> dict[str, Any]:
    if not isinstance(metadata, dict):
        raise KernelfaceError(Code.INVALID_REQUEST, 'Metadata must be a JSON object, such as {"plan": "gold"}.')
    try:
        json.dumps(metadata, allow_nan=False)
        size = len(to_json(metadata))
        to_json([[metadata]])  # a response nests the metadata two levels deeper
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
        return check_metadata(text)  # which explains that an object is needed


def validate_details(details: Details, time_zone: str) -> dict[str, Any]:
    """Convert details to their stored form. A membership's end and an erase date include their last day."""
    checks = {"name": names.clean_name, "external_id": names.clean_external_id, "metadata": check_metadata}

    def stored(field: str, value: Any) -> Any:
        if field in TIME_FIELDS:
            return parse_time(value, field, time_zone, end_of_day=field != "consented_at")
        return checks[field](value)

    return {field: None if value is None else stored(field, value) for field, value in details.items()}


def validate_new_details(details: Details, time_zone: str) -> dict[str, Any]:
    """Like `validate_details`, but refuse a past erase date, so that a mistyped year erases nobody."""
    details = validate_details(details, time_zone)
    if has_passed(details.get("expires_at")):
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            "`expires_at` has passed, so the person would be erased at once. Check the date. To end a membership and "
            "erase nothing, set `valid_until`.",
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


def fetch_person(connection: Connection, identity_id: str) -> IdentityRow:
    if not (found := rows.fetch_identities(connection, [identity_id])):
        raise identity_not_found_error()
    return found[identity_id]


def person_version(roster: Roster, row: IdentityRow, labels: list[int]) -> str:
    """Hash a person's record, and the ids of the images that have these labels."""
    return version_of(row, int(roster.image_checksums[labels].sum()))


def require_person_version(change: Change, identity_id: str, version: str | None) -> None:
    """Raise unless the person exists and, if a `version` is given, still has that version."""
    roster, label = change.before.roster, change.before.roster.label_of(identity_id)
    if version is not None and version != person_version(roster, fetch_person(change.connection, identity_id), [label]):
        raise stale_version_error("person's record", identity_ids=[identity_id])


def draft_person(roster: Roster, who: PersonSelector, details: Details) -> IdentityRow:
    """Make a new person's record from validated details, without storing it. Raises if the name or id is taken."""
    if (label := roster.look_up(who)) is not None:
        detail = f'"{roster.person(label).name}" is already enrolled.'
        advice = "Add to them by `identity_id`, or choose another name."
        raise KernelfaceError(Code.NAME_CONFLICT, f"{detail} {advice}", identity_ids=[roster.identity_ids[label]])
    name, external_id = who.name or who.external_id, who.external_id  # without a name, the external id serves
    if who.identity_id is not None or name is None:
        raise identity_not_found_error()
    if who.name and roster.has(name):
        raise KernelfaceError(Code.INVALID_NAME, "That is someone's id, and not a name. Send it as `identity_id`.")
    if external_id is None and (holder := roster.ids_by_external_id.get(name)):
        # A second record of a member would remain after the member is erased.
        detail = f'"{name}" is the external id of "{roster.people[holder].name}".'
        advice = "Use their name, or send it as `external_id`."
        raise KernelfaceError(Code.EXTERNAL_ID_CONFLICT, f"{detail} {advice}", identity_ids=[holder])
    roster.require_free_name(name, external_id)
    if external_id is not None:
        roster.require_free_external_id(external_id)
    person = IdentityRow(tables.new_id(), name, {}, tables.now(), external_id)._replace(**details)
    check_erase_date(None, person)
    return person


def edit_person(change: Change, identity_id: str, details: Details) -> IdentityRow:
    """Store validated details. The audit trail gets the names of the changed fields, never their values."""
    roster, old = change.before.roster, fetch_person(change.connection, identity_id)
    row = old._replace(**details)
    check_erase_date(old, row)
    if row.external_id and row.external_id != old.external_id:
        roster.require_free_external_id(row.external_id)
    if names.caseless(row.name) != names.caseless(old.name) or (old.external_id and not row.external_id):
        roster.require_free_name(row.name, row.external_id, but=roster.label_of(identity_id))
    if fields := save_edits(change, [(old, row)])[0]:
        change.audit("update_identity", identity_ids=[identity_id], fields=fields)
        change.apply()
    return row


def save_edits(change: Change, edits: Sequence[tuple[IdentityRow, IdentityRow]]) -> list[list[str]]:
    """Store (old, new) pairs of records, and return the changed fields of each pair."""
    fields = [changed_fields(old, new) for old, new in edits]
    rows.update_identity_row(change.connection, *(new for (_, new), diff in zip(edits, fields, strict=True) if diff))
    for old, new in edits:
        forget_name(change, old.id, old.name, new.name)
    return fields


def changed_fields(old: IdentityRow, new: IdentityRow) -> list[str]:
    return [field for field, was, now in zip(old._fields, old, new, strict=True) if differ(was, now)]


def differ(first: object, second: object) -> bool:
    """Compare two values by their text, because `==` does not tell True from 1 in metadata."""
    return first is not second and repr(first) != repr(second)


def forget_name(change: Change, identity_id: str, old: str, new: str) -> None:
    """Remove a former name from a person's file names. The name may belong to someone who is erased later."""
    if old == new or not (words := _name_words(old) - _name_words(new)):
        return
    own_images = select(tables.images.c.id).filter_by(identity_id=identity_id)
    query = select(tables.pictures.c.image_id, tables.pictures.c.filename)
    for image_id, filename in change.connection.execute(query.where(tables.pictures.c.image_id.in_(own_images))).all():
        kept = "/".join(part for part in filename.split("/") if not any(word in searchable(part) for word in words))
        if kept != filename:
            change.connection.execute(tables.pictures.update().filter_by(image_id=image_id).values(filename=kept))


def _name_words(name: str) -> set[str]:
    return set(re.findall(r"\w+", searchable(name)) or [searchable(name)])


def erase_people(change: Change, identity_ids: list[str], action: str, *, remember: bool = True) -> None:
    """Erase people, and apply the change. With `remember`, a sync does not enrol their photo files again."""
    if identity_ids:
        if remember:
            remember_erased_people(change, identity_ids)
        rows.delete_identity_rows(change.connection, *identity_ids)
        change.audit(action, identity_ids=identity_ids)
        change.apply(erasure=True)


def owner_of(roster: Roster, image_id: str) -> str:
    return roster.identity_ids[roster.labels[roster.row_of(image_id)]]


def images_of(roster: Roster, identity_id: str) -> list[str]:
    return roster.image_ids_at(roster.rows_of(roster.label_of(identity_id)))


def erase_images(change: Change, image_ids: list[str], *, remember: bool = True) -> None:
    """Erase images, and keep their people. The caller must then apply the change."""
    if image_ids:
        if remember:
            remember_erased_images(change, image_ids)
        for batch in tables.batches(image_ids):
            change.connection.execute(tables.images.delete().where(tables.images.c.id.in_(batch)))
        owners = {owner_of(change.before.roster, image_id) for image_id in image_ids}
        change.audit("delete_image", identity_ids=sorted(owners), image_ids=image_ids)


def declined_error(**extra: object) -> KernelfaceError:
    detail = (
        "This person declined their invitation, so they can have no picture. "
        "If they have agreed since, set `consented_at` to that day."
    )
    return KernelfaceError(Code.CONSENT_DECLINED, detail, **extra)
