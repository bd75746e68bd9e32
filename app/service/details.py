"""What a caller may set on a person, checked alike for enrolment, editing and import."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from ..enrolment.names import clean_external_id, clean_name
from ..errors import Code, KernelfaceError
from ..storage.identities import IdentityRow
from .times import format_time, has_passed, parse_time, seconds_of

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


def checked(details: Details, time_zone: str) -> dict[str, Any]:
    """In the form in which they are stored. A membership, or a person's record, lasts to the end of its last day."""

    def stored(field: str, value: Any) -> Any:
        if field in TIME_FIELDS:
            return parse_time(value, field, time_zone, end_of_day=field != "consented_at")
        return _CHECKS[field](value)

    return {field: None if value is None else stored(field, value) for field, value in details.items()}


def checked_anew(details: Details, time_zone: str) -> dict[str, Any]:
    """For what is being set now, where a slip in the year must not erase anyone."""
    details = checked(details, time_zone)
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
    if not is_unchanged and _is_erased_early(new):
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
    moved = person._replace(**checked(dates, new_zone))
    if has_passed(moved.expires_at):  # choosing the wrong zone must not erase anyone at once
        moved = moved._replace(expires_at=person.expires_at)
    return erased_after_membership(moved)
