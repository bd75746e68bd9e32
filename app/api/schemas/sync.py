"""What a sync reports."""

import json
from typing import Any

from pydantic import BaseModel, Field

from ...enrolment.folders import natural_key
from ...errors import Code
from ...service.details import TIME_FIELDS
from ...service.people import changed_fields
from ...service.sync.applying import SyncOutcome
from ...service.sync.choices import SheetChoices
from ...service.sync.plan import (
    BOOKKEEPING_FIELDS,
    RISK_DETAILS,
    Absence,
    LeftOut,
    LeftOutReason,
    MissingAction,
    Risk,
    Update,
)
from ...service.times import format_time

_LEFT_OUT_DETAILS: dict[LeftOutReason, str] = {
    "erased": "This photo was deleted, replaced or moved, so it is not enrolled again and adds nobody.",
    "merged": "This member number was merged into another record, so it adds nobody.",
}


class SheetRow(BaseModel):
    line: int = Field(description="Of the file, or the row of the worksheet.", examples=[2])
    external_id: str | None = Field(examples=["1011"])
    name: str | None = Field(examples=["s1"])


class Joiner(SheetRow):
    identity_id: str | None = Field(description="Null in a dry run.")
    has_photo: bool
    dates: dict[str, str] = Field(description="Their dates, as read.", examples=[{"valid_until": "2031-12-31"}])


class FieldChange(BaseModel):
    field: str = Field(examples=["valid_until"])
    old: str | None = Field(examples=["2030-12-31"])
    new: str | None = Field(examples=["2031-12-31"])


class ChangedMember(SheetRow):
    identity_id: str
    changes: list[FieldChange]


class HeldChange(BaseModel):
    line: int | None = Field(description="Null for a member who is missing.")
    external_id: str | None = Field(description="Send it in `release` to apply the change.", examples=["1011"])
    name: str = Field(description="As enrolled, or as listed for a joiner.")
    identity_id: str | None = Field(description="Null for a joiner.")
    action: str = Field(description="`add`, `change`, `lapse` or `erase`.")
    changes: list[FieldChange]
    risks: list[Risk]
    detail: str


class MissingMember(BaseModel):
    identity_id: str
    external_id: str | None
    name: str
    action: MissingAction = Field(description="`report` also for those who have no external id, or had lapsed already.")


class SkippedRow(SheetRow):
    code: Code
    detail: str


class LeftOutRow(SheetRow):
    reason: LeftOutReason
    photo: str | None
    detail: str


class PhotoProblem(SheetRow):
    photo: str
    code: str = Field(description="An error's code, or that of an enrolment's warning, for a photo that was taken.")
    detail: str


class SyncReport(BaseModel):
    dry_run: bool
    stopped: bool = Field(description="So many rows are held that only released changes were applied.")
    postponed: int = Field(description="How many safe changes were not applied, because the sync was stopped.")
    added: list[Joiner]
    changed: list[ChangedMember]
    unchanged: int
    held: list[HeldChange] = Field(description="Risky changes. These members stay as they were.")
    missing: list[MissingMember]
    many_missing: bool = Field(description="So many are lapsed or erased that it takes `confirm_missing`.")
    skipped: list[SkippedRow] = Field(description="Rows that changed nothing. Their members do not count as missing.")
    left_out: list[LeftOutRow] = Field(description="What staff removed earlier. `bring_back` takes it again.")
    filtered_out: int = Field(description="How many member numbers have no row that matches `only`.")
    photo_problems: list[PhotoProblem] = Field(description="These do not keep the rest of a row from being applied.")
    unused_photos: list[str] = Field(description="The files that no row used.")
    columns: dict[str, list[str]] = Field(description="Each field that was read, with its headings.")
    ignored_columns: list[str]
    choices: SheetChoices = Field(description="With which the list was read. The gallery remembers them.")
    encoding: str | None = Field(description="In which a CSV file was read.")
    time_zone: str = Field(description="In which days were read.")


def sync_report(outcome: SyncOutcome, *, dry_run: bool) -> SyncReport:
    members, choices, zone, proposal, photos, plan = outcome
    added = [_joiner(update, zone, dry_run=dry_run) for update in plan.applied if update.old is None]
    changed = [
        ChangedMember(**_row(update), identity_id=update.new.id, changes=changes)
        for update in plan.applied
        if update.old and (changes := _changes(update, zone))
    ]
    return SyncReport(
        dry_run=dry_run,
        stopped=plan.is_stopped,
        postponed=len(plan.postponed),
        added=added,
        changed=changed,
        unchanged=len(plan.applied) - len(added) - len(changed),
        held=[*(_held_update(update, zone) for update in plan.held), *map(_held_absence, plan.held_absences)],
        missing=[
            MissingMember(**_person(absence))
            for absence in sorted(plan.absences, key=lambda absence: natural_key(absence.person.name))
        ],
        many_missing=proposal.many_missing,
        skipped=[SkippedRow(**row._asdict()) for row in sorted(proposal.skipped, key=lambda row: row.line)],
        left_out=sorted(map(_left_out, proposal.left_out), key=lambda row: row.line),
        filtered_out=len(members.filtered_out.keys() - {row.external_id for row in members.rows}),
        photo_problems=[
            PhotoProblem(**_row(update), photo=photo, code=code, detail=detail)
            for update, photo, code, detail in sorted(photos.problems, key=lambda problem: problem.update.row.line)
        ],
        unused_photos=photos.unused,
        columns={field: members.header.headings_of(field) for field in members.header.fields},
        ignored_columns=members.header.unused_headings(),
        choices=choices,
        encoding=members.encoding,
        time_zone=zone,
    )


def _row(update: Update) -> dict[str, Any]:
    return {"line": update.row.line, "external_id": update.new.external_id, "name": update.new.name}


def _person(absence: Absence) -> dict[str, Any]:
    person = absence.person
    return {"identity_id": person.id, "external_id": person.external_id, "name": person.name, "action": absence.action}


def _joiner(update: Update, zone: str, *, dry_run: bool) -> Joiner:
    dates = {name: text for name in TIME_FIELDS if (text := _as_text(name, getattr(update.new, name), zone))}
    identity_id = None if dry_run else update.new.id
    return Joiner(**_row(update), identity_id=identity_id, has_photo=bool(update.new_photo), dates=dates)


def _held_update(update: Update, zone: str) -> HeldChange:
    old = update.old
    return HeldChange(
        **_row(update) | {"name": (old or update.new).name},
        identity_id=old.id if old else None,
        action="change" if old else "add",
        changes=_changes(update, zone),
        **_reasons(update.risks),
    )


def _held_absence(absence: Absence) -> HeldChange:
    return HeldChange(line=None, **_person(absence), changes=[], **_reasons(absence.risks))


def _reasons(risks: list[Risk]) -> dict[str, Any]:
    return {"risks": risks, "detail": " ".join(RISK_DETAILS[risk] for risk in risks)}


def _left_out(left_out: LeftOut) -> LeftOutRow:
    row, reason, photo = left_out
    who = {"line": row.line, "external_id": row.external_id, "name": row.details.get("name")}
    return LeftOutRow(**who, reason=reason, photo=photo, detail=_LEFT_OUT_DETAILS[reason])


def _changes(update: Update, zone: str) -> list[FieldChange]:
    old, new = update.old or update.new, update.new
    changes = [
        FieldChange(
            field=name, old=_as_text(name, getattr(old, name), zone), new=_as_text(name, getattr(new, name), zone)
        )
        for name in changed_fields(old, new)
        if name not in BOOKKEEPING_FIELDS
    ]
    if update.new_photo:
        earlier = "the earlier one" if update.replaced_image_id else None
        changes.append(FieldChange(field="photo", old=earlier, new=update.new_photo))
    if update.withdrawn_image_ids:
        changes.append(FieldChange(field="pictures", old=str(len(update.withdrawn_image_ids)), new=None))
    return changes


def _as_text(name: str, value: object, zone: str) -> str | None:
    """Write a value as a sheet would give it."""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if value else None
    return format_time(value, zone, end_of_day=name != "consented_at") if name in TIME_FIELDS else value
