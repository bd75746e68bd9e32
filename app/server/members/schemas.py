"""The report of a sync, as the API returns it."""

from typing import Literal

from pydantic import BaseModel, Field

from ...errors import Code
from ..http.problems import SheetChoices

MissingAction = Literal["report", "lapse", "erase"]
Risk = Literal[
    "new_name",
    "new_number",
    "former_member",
    "no_photo_folder",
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
    "no_photo_folder": "A listed member was erased, and only their photo can show which row is theirs. Sync with the "
    "folder of photos.",
    "different_face": "The photo is unlike this member's pictures, or looks like another member.",
    "photo_of_another_member": "The photo is enrolled as another member, who would lose it.",
    "end_date_removed": "The membership would lose its end date.",
    "end_date_backdated": "The membership would now have ended over a year ago.",
    "erase_date": "The erase date is new or earlier. On that date the member is erased for good.",
    "column_slipped": "End dates, statuses or consents seem to have moved between rows, or very many have changed.",
    "list_may_be_cut": "The list may be cut short, and this member's row could be in the part that was lost.",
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
