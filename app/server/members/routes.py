"""The route that syncs a gallery with a member list, and its report."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field, StringConstraints, TypeAdapter, ValidationError

from ...errors import Code, KernelfaceError
from ...gallery.folders import natural_key
from ...gallery.names import DEFAULT_GALLERY
from ...store.store import Store
from ...times import format_time
from ..http.auth import GuardedRoute
from ..http.forms import Form, FormField, Part
from ..http.parameters import Gallery, IfGalleryVersion
from ..http.problems import MODEL_CODES, documented
from ..http.roles import MIB, Policy
from ..http.workers import Backend
from ..people.service import TIME_FIELDS, changed_fields
from .columns import FIELDS, DateOrder, SheetChoices, parse_choices
from .photos import MAX_FILES, Folder
from .plan import (
    BOOKKEEPING_FIELDS,
    RISK_DETAILS,
    Absence,
    LeftOut,
    LeftOutReason,
    MissingAction,
    Release,
    Risk,
    Update,
)
from .service import SyncOptions, SyncOutcome, sync

_LEFT_OUT_DETAILS: dict[LeftOutReason, str] = {
    "erased": "This photo was deleted, replaced or moved, so it is not enrolled again and adds nobody.",
    "merged": "This member number was merged into another record, so it adds nobody.",
}

router = APIRouter(tags=["people"], route_class=GuardedRoute)

_CODES = (Code.INVALID_SHEET, Code.AMBIGUOUS_DATES, Code.PHOTOS_NEEDED, Code.MANY_MISSING, Code.INVALID_ARCHIVE)
_FORM = Form(
    "SyncForm",
    may_use_disk=True,
    sheet=FormField("The member list, as CSV, Excel or OpenDocument."),
    photos=FormField("A zip of the files that the `photo` column names.", required=False),
    checksums=FormField(
        "To send only new photos: a JSON object that gives each file's path its SIZE-CRC32, as in "
        '{"1011.jpg": "48211-0a1b2c3d"}. A 409 `photos_needed` then lists those to put in `photos`.',
        required=False,
        text_example="{}",
    ),
)
_CHECKSUMS = TypeAdapter(
    dict[
        Annotated[str, StringConstraints(max_length=1_000)],
        Annotated[str, StringConstraints(pattern=r"^[0-9]{1,15}-[0-9a-f]{8}$")],
    ]
)
_Text = Annotated[str, StringConstraints(max_length=200)]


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


@router.post(
    "/identities/sync",
    openapi_extra=_FORM.openapi,
    responses=documented(*_CODES, Code.STALE_REVISION, Code.TOO_MANY_FILES, Code.GALLERY_FULL, *MODEL_CODES),
)
@Policy(max_body=32 * 1024 * MIB)  # one transaction, for 5,000 members with a phone's photos
async def sync_identities(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    column: Annotated[
        tuple[_Text, ...],
        Query(
            max_length=20,
            description=f"FIELD=HEADING, where the sheet has its own heading for one of {', '.join(FIELDS)}. A field "
            "that is given twice joins its cells.",
        ),
    ] = (),
    keep: Annotated[tuple[_Text, ...], Query(max_length=100, description="Headings to store in `metadata`.")] = (),
    only: Annotated[
        tuple[_Text, ...],
        Query(max_length=100, description="HEADING=VALUE. Only matching rows are taken, and the others are missing."),
    ] = (),
    date_order: Annotated[DateOrder | None, Query(description="Where the sheet's dates do not show it.")] = None,
    encoding: Annotated[
        str | None, Query(pattern=r"^[\w-]{1,30}$", description="Of a CSV file that is not Unicode, such as cp1252.")
    ] = None,
    worksheet: Annotated[_Text | None, Query(description="Where several list members.")] = None,
    forget_choices: Annotated[
        bool, Query(description="Start afresh. Otherwise the gallery remembers `column` and the five after it.")
    ] = False,
    missing: Annotated[MissingAction, Query(description="What to do with members who are not listed.")] = "report",
    confirm_missing: Annotated[
        int | None, Query(ge=0, description="The most that may be lapsed or erased. A large share needs it.")
    ] = None,
    release: Annotated[
        tuple[_Text, ...], Query(max_length=1_000, description="External ids whose held changes are to be applied.")
    ] = (),
    release_all: Annotated[bool, Query(description="Apply every held change.")] = False,
    force: Annotated[bool, Query(description="Release the changes that are held only for a different face.")] = False,
    bring_back: Annotated[
        tuple[_Text, ...],
        Query(max_length=1_000, description="External ids whose erased photo or merged record is to be taken again."),
    ] = (),
    dry_run: Annotated[bool, Query(description="Report the changes, and make none.")] = False,
    if_version: IfGalleryVersion = None,
) -> SyncReport:
    """Add and renew members, correct their names and replace their photos, in one transaction and one fit.

    A risky change is held, and a bad row is skipped. Both are reported. A repeat changes nothing.
    """
    accepted: list[Risk] = ["different_face"] if force else []
    accepted += [] if confirm_missing is None else ["list_may_be_cut"]
    options = SyncOptions(
        parse_choices(column, keep, only, date_order=date_order, encoding=encoding, worksheet=worksheet),
        forget_choices,
        missing,
        confirm_missing,
        Release(set(release), release_all, accepted),
        set(bring_back),
        dry_run,
        if_version,
    )
    async with _FORM.read(request) as form:
        return await Backend.of(request).write(_sync, gallery, form, options)


def _sync(store: Store, gallery: str, form: dict[str, list[Part]], options: SyncOptions) -> SyncReport:
    archive = form["photos"][0].open() if form["photos"] else None
    unsent = _checksums(form["checksums"][0]) if form["checksums"] else None
    folder = None if archive is None and unsent is None else Folder(archive, unsent or {})
    return sync_report(sync(store, gallery, form["sheet"][0].as_sent(), folder, options), dry_run=options.dry_run)


def _checksums(part: Part) -> dict[str, str]:
    text = part.as_sent()
    if text.count(b":") > MAX_FILES:
        raise KernelfaceError(Code.TOO_MANY_FILES, f"A folder of photos can hold {MAX_FILES:,} files.")
    try:
        return _CHECKSUMS.validate_json(text or b"{}")
    except ValidationError:
        detail = '`checksums` must be a JSON object such as {"1011.jpg": "48211-0a1b2c3d"}.'
        raise KernelfaceError(Code.INVALID_REQUEST, detail) from None
