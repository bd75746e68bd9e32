"""What the user has chosen about how a member list is read. A gallery remembers these choices."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from ...enrolment.names import caseless
from ...errors import Code, KernelfaceError
from .dates import DateOrder

# A column whose heading is one of these fields is read without being chosen.
AUTOMATIC_FIELDS = ("external_id", "name", "photo", "consented_at", "valid_until")
# The last two fields erase data, so a heading alone never selects them.
FIELDS = (*AUTOMATIC_FIELDS, "consent", "expires_at")


class SheetChoices(BaseModel, frozen=True):
    columns: dict[str, list[str]] = Field(
        {}, title="Chosen columns", description="Each chosen field's headings. An empty list ignores it."
    )
    keep: list[str] = Field([], description="The headings of the columns that are stored in `metadata`.")
    only: dict[str, list[str]] = Field({}, description="For each heading, the values of the rows that are taken.")
    worksheet: str | None = None
    date_order: DateOrder | None = None
    encoding: str | None = None

    def updated_with(self, given: "SheetChoices") -> "SheetChoices":
        """Replace the choices that were given anew. Columns are replaced one field at a time."""
        return self.model_copy(update=given.model_dump(exclude_unset=True) | {"columns": self.columns | given.columns})


def parse_choices(columns: Sequence[str], keep: Sequence[str], only: Sequence[str], **others: Any) -> SheetChoices:
    """Parse a request's options. An option that is absent stays unset, and an option that is blank is cleared."""
    given = {name: value.strip() or None for name, value in others.items() if value is not None}
    if keep:
        given["keep"] = [heading for heading in keep if heading.strip()]
    if only:
        given["only"] = _parse_filter(only)
    return SheetChoices(columns=_parse_columns(columns), **given)


def heading_key(heading: str) -> str:
    return re.sub(r"[\s_-]", "", caseless(heading))


def _parse_columns(columns: Sequence[str]) -> dict[str, list[str]]:
    fields = {heading_key(field): field for field in FIELDS}
    headings: dict[str, list[str]] = defaultdict(list)
    for column in columns:
        name, equals, heading = column.partition("=")
        field = fields.get(heading_key(name))
        if not equals or field is None or (field == "external_id" and not heading):
            detail = f'A column is FIELD=HEADING, such as "external_id=Member No". Fields: {", ".join(FIELDS)}.'
            raise KernelfaceError(Code.INVALID_REQUEST, detail, parameter="column")
        headings[field] += [heading] if heading else []
    return headings


def _parse_filter(conditions: Sequence[str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = defaultdict(list)
    for condition in filter(str.strip, conditions):
        heading, equals, value = condition.partition("=")
        if not equals:
            detail = 'A filter is HEADING=VALUE, such as "Status=Active".'
            raise KernelfaceError(Code.INVALID_REQUEST, detail, parameter="only")
        values[heading.strip()].append(value.strip())
    return values
