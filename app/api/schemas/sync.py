"""What a sync reports."""

from typing import Any

from pydantic import BaseModel, Field

from ...enrolment.folders import natural_key
from ...errors import Code
from ...service.sync.differences import Member, Missing
from ...service.sync.report import SyncOutcome


class SheetRow(BaseModel):
    line: int = Field(description="Of the file, or the row of the worksheet.", examples=[2])
    external_id: str | None = Field(examples=["1011"])
    name: str | None = Field(examples=["s1"])


class Joiner(SheetRow):
    identity_id: str | None = Field(description="Null in a dry run.")
    has_photo: bool


class FieldChangeJson(BaseModel):
    field: str = Field(examples=["valid_until"])
    old: str | None = Field(examples=["2030-12-31"])
    new: str | None = Field(examples=["2031-12-31"])


class ChangedMember(SheetRow):
    identity_id: str
    changes: list[FieldChangeJson]


class MissingMember(BaseModel):
    identity_id: str
    external_id: str | None
    name: str
    action: Missing = Field(description="`report` also for those who have no external id, or had lapsed already.")


class SkippedRow(SheetRow):
    code: Code
    detail: str


class PhotoProblemJson(SheetRow):
    photo: str
    code: str = Field(description="An error's code, or that of an enrolment's warning, for a photo that was taken.")
    detail: str


class SyncReport(BaseModel):
    dry_run: bool
    added: list[Joiner] = Field(description="Read it: an old sheet brings back those who have been erased since.")
    changed: list[ChangedMember]
    unchanged: int
    missing: list[MissingMember]
    many_missing: bool = Field(description="So many are lapsed or erased that it takes `confirm_missing`.")
    skipped: list[SkippedRow] = Field(description="Rows that changed nothing. Their members do not count as missing.")
    photo_problems: list[PhotoProblemJson] = Field(description="The rest of each of these rows was applied.")
    columns: dict[str, list[str]] = Field(description="Each field that was read, with its headings.")
    ignored_columns: list[str]
    encoding: str | None = Field(description="In which a CSV file was read.")
    time_zone: str = Field(description="In which days were read.")


def sync_report(report: SyncOutcome, *, dry_run: bool) -> SyncReport:
    differences, added, changed = report.differences, [], []
    for member in differences.members:
        person = member.new
        if member.old is None:
            identity_id, has_photo = None if dry_run else person.id, person.id in report.new_photos
            added.append(Joiner(**_row(member), identity_id=identity_id, has_photo=has_photo))
        elif changes := [FieldChangeJson(**change._asdict()) for change in report.changes_of(member)]:
            changed.append(ChangedMember(**_row(member), identity_id=person.id, changes=changes))
    return SyncReport(
        dry_run=dry_run,
        added=added,
        changed=changed,
        unchanged=len(differences.members) - len(added) - len(changed),
        missing=[
            MissingMember(identity_id=person.id, external_id=person.external_id, name=person.name, action=action)
            for person, action in sorted(differences.absent, key=lambda absent: natural_key(absent.person.name))
        ],
        many_missing=differences.many_missing,
        skipped=[SkippedRow(**fault._asdict()) for fault in sorted(differences.faults, key=lambda fault: fault.line)],
        photo_problems=[
            PhotoProblemJson(**_row(member), photo=photo, code=code, detail=detail)
            for member, photo, code, detail in sorted(report.photo_problems, key=lambda each: each.member.row.line)
        ],
        columns=report.sheet.columns,
        ignored_columns=report.sheet.ignored,
        encoding=report.sheet.encoding,
        time_zone=report.time_zone,
    )


def _row(member: Member) -> dict[str, Any]:
    return {"line": member.row.line, "external_id": member.new.external_id, "name": member.new.name}
