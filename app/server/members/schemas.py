"""The API's schemas for the options and the report of a sync."""

from collections import defaultdict
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints

from ...errors import Code, KernelfaceError
from ...gallery.names import DEFAULT_GALLERY
from ..http.parameters import Gallery, IfGalleryVersion
from ..http.problems import DateOrder, SheetChoices
from .cells import heading_key

# A column whose heading is one of these fields is read without being chosen.
AUTOMATIC_FIELDS = ("external_id", "name", "photo", "consented_at", "valid_until")
# The last two fields erase data, so a heading alone never selects them.
_FIELDS = (*AUTOMATIC_FIELDS, "consent", "expires_at")

MissingAction = Literal["report", "lapse", "erase"]
_Text = Annotated[str, StringConstraints(max_length=200)]


class SyncOptions(BaseModel):
    gallery: Gallery = DEFAULT_GALLERY
    column: tuple[_Text, ...] = Field(
        (),
        max_length=20,
        description=f"FIELD=HEADING, where the sheet has its own heading for one of {', '.join(_FIELDS)}. A field "
        "that is given twice joins its cells.",
    )
    keep: tuple[_Text, ...] = Field((), max_length=100, description="Headings to store in `metadata`.")
    only: tuple[_Text, ...] = Field(
        (), max_length=100, description="HEADING=VALUE. Only matching rows are taken, and the others are missing."
    )
    date_order: DateOrder | None = Field(None, description="Needed if the dates do not show it.")
    encoding: str | None = Field(
        None, pattern=r"^[\w-]{1,30}$", description="For a CSV file that is not Unicode, such as cp1252."
    )
    worksheet: _Text | None = Field(None, description="Needed if several worksheets list members.")
    forget_choices: bool = Field(
        False, description="Drop the remembered `column`, `keep`, `only`, `date_order`, `encoding` and `worksheet`."
    )
    missing: MissingAction = Field("report", description="What to do with members who are not listed.")
    confirm_missing: int | None = Field(
        None, ge=0, description="The most members that may be lapsed or erased. Needed for a large share."
    )
    release: tuple[_Text, ...] = Field(
        (), max_length=1_000, description="External ids whose held changes are to be applied."
    )
    release_all: bool = Field(False, description="Apply every held change.")
    force: bool = Field(False, description="Release the changes that are held only for a different face.")
    bring_back: tuple[_Text, ...] = Field(
        (), max_length=1_000, description="External ids whose erased photo or merged record is to be taken again."
    )
    dry_run: bool = Field(False, description="Report the changes, and make none.")
    if_version: IfGalleryVersion = None

    def choices(self, remembered: SheetChoices) -> SheetChoices:
        """Return how to read the sheet. An option replaces its remembered choice, and a blank option clears it."""
        earlier = SheetChoices() if self.forget_choices else remembered
        texts = self.model_dump(include={"date_order", "encoding", "worksheet"}, exclude_none=True)
        given: dict[str, Any] = {name: text.strip() or None for name, text in texts.items()}
        if self.keep:
            given["keep"] = [heading for heading in self.keep if heading.strip()]
        if self.only:
            given["only"] = _parse_filter(self.only)
        given["columns"] = earlier.columns | _parse_columns(self.column)
        return SheetChoices(**earlier.model_dump() | given)


def _parse_columns(columns: tuple[str, ...]) -> dict[str, list[str]]:
    fields = {heading_key(field): field for field in _FIELDS}
    headings: dict[str, list[str]] = defaultdict(list)
    for column in columns:
        name, equals, heading = column.partition("=")
        field = fields.get(heading_key(name))
        if not equals or field is None or (field == "external_id" and not heading):
            detail = f'A column is FIELD=HEADING, such as "external_id=Member No". Fields: {", ".join(_FIELDS)}.'
            raise KernelfaceError(Code.INVALID_REQUEST, detail, parameter="column")
        headings[field] += [heading] if heading else []
    return headings


def _parse_filter(conditions: tuple[str, ...]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = defaultdict(list)
    for condition in filter(str.strip, conditions):
        heading, equals, value = condition.partition("=")
        if not equals:
            detail = 'A filter is HEADING=VALUE, such as "Status=Active".'
            raise KernelfaceError(Code.INVALID_REQUEST, detail, parameter="only")
        values[heading.strip()].append(value.strip())
    return values


Risk = Literal[
    "new_name",
    "new_number",
    "former_member",
    "may_be_erased",
    "different_face",
    "photo_of_another_member",
    "end_date_removed",
    "end_date_backdated",
    "erase_date",
    "column_slipped",
    "list_may_be_cut",
    "list_has_faults",
]

RISK_DETAILS: dict[Risk, str] = {
    "new_name": "The name is more than a small correction. If the number went to someone new, delete the former "
    "member first, or the newcomer gets their consent and visits.",
    "new_number": "A member of this name is enrolled under a number that is not in the list. If they are one person, "
    "change the number on their record.",
    "former_member": "This photo or number belonged to an erased or merged record with another name or end date. "
    "Releasing the row adds the member, but does not enrol an erased photo.",
    "may_be_erased": "A listed member was erased, and this row may be theirs. If it is, remove it from the list. "
    "Releasing the row adds the member.",
    "different_face": "The photo is unlike this member's pictures, or looks like another member.",
    "photo_of_another_member": "The photo is enrolled as another member, who would lose it.",
    "end_date_removed": "The membership would lose its end date.",
    "end_date_backdated": "The membership would now have ended over a year ago.",
    "erase_date": "The erase date is new or earlier. On that date the member is erased for good.",
    "column_slipped": "End dates, statuses or consents seem to have moved between rows, or very many have changed.",
    "list_may_be_cut": "The list may be cut short, and this member's row could be in the part that was lost. "
    "In a list that is sorted by end date, that is true of any missing row.",
    "list_has_faults": "The list has empty, skipped or held rows, and one of them may be this member's.",
}


class SheetRow(BaseModel):
    line: int = Field(description="The line of the file, or the row of the worksheet.", examples=[2])
    external_id: str | None = Field(examples=["1011"])
    name: str | None = Field(examples=["s1"])


class Joiner(SheetRow):
    identity_id: str | None = Field(description="Null in a dry run.")
    has_photo: bool
    dates: dict[str, str] = Field(description="The row's dates, as read.", examples=[{"valid_until": "2031-12-31"}])


class FieldChange(BaseModel):
    field: str = Field(examples=["valid_until"])
    old: str | None = Field(examples=["2030-12-31"])
    new: str | None = Field(examples=["2031-12-31"])


class ChangedMember(SheetRow):
    identity_id: str
    changes: list[FieldChange]


class HeldChange(BaseModel):
    line: int | None = Field(description="Null for a member who has no row.")
    external_id: str | None = Field(description="Send it in `release` to apply the change.", examples=["1011"])
    name: str = Field(description="The enrolled name, or a joiner's listed name.")
    identity_id: str | None = Field(description="Null for a joiner.")
    action: str = Field(description="`add`, `change`, `lapse` or `erase`.")
    changes: list[FieldChange]
    risks: list[Risk]
    detail: str


class MissingMember(BaseModel):
    identity_id: str
    external_id: str | None
    name: str
    action: MissingAction = Field(description="Always `report` for a person with no external id, or already lapsed.")


class SkippedRow(SheetRow):
    code: Code
    detail: str


class LeftOutRow(SheetRow):
    reason: Literal["erased", "merged"]
    photo: str | None
    detail: str


class PhotoProblem(SheetRow):
    photo: str
    code: str = Field(description="An error code, or an enrolment's warning code if the photo was enrolled.")
    detail: str


class SyncReport(BaseModel):
    dry_run: bool
    stopped: bool = Field(description="So many rows are held that only released changes were applied.")
    postponed: int = Field(description="How many safe changes were not applied, because the sync was stopped.")
    added: list[Joiner]
    changed: list[ChangedMember]
    unchanged: int
    held: list[HeldChange] = Field(description="Risky changes, which were not applied.")
    missing: list[MissingMember]
    many_missing: bool = Field(description="So many members are lapsed or erased that `confirm_missing` is needed.")
    skipped: list[SkippedRow] = Field(description="Rows that changed nothing. Their members do not count as missing.")
    left_out: list[LeftOutRow] = Field(description="Photos and records that staff removed. See `bring_back`.")
    filtered_out: int = Field(description="How many member numbers have no row that matches `only`.")
    photo_problems: list[PhotoProblem] = Field(description="The rest of each of these rows is still applied.")
    unused_photos: list[str] = Field(description="The files that no row used.")
    columns: dict[str, list[str]] = Field(description="Each field that was read, with its headings.")
    ignored_columns: list[str]
    choices: SheetChoices = Field(description="How the list was read. The gallery remembers these choices.")
    encoding: str | None = Field(description="The encoding of a CSV file.")
    time_zone: str = Field(description="The time zone in which days were read.")
