"""What a caller may set on a person, checked alike for enrolment, editing and import."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import to_json

from ..enrolment.names import clean_external_id, clean_name
from ..errors import Code, KernelfaceError
from .times import has_passed, parse_time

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


def checked(details: Details, time_zone: str = "UTC") -> dict[str, Any]:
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
