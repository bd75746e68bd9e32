"""The route that syncs a gallery with a member list, and its report."""

import json
from typing import Annotated

from fastapi import Query
from pydantic import StringConstraints, TypeAdapter, ValidationError

from ...errors import Code, KernelfaceError
from ...gallery.folders import natural_key
from ...store.rows import IdentityRow
from ...store.store import Store
from ...times import format_time
from ..http.forms import FileField, Form, FormData, TextField
from ..http.problems import MODEL_CODES
from ..http.routing import MIB, Router
from ..people.records import TIME_FIELDS, changed_fields
from . import schemas, service
from .memory import BOOKKEEPING_FIELDS
from .photos import Folder
from .plan import Plan, Update
from .schemas import SyncOptions, SyncReport

router = Router(tags=["people"])

MAX_FILES = 200_000
_CODES = (Code.INVALID_SHEET, Code.AMBIGUOUS_DATES, Code.PHOTOS_NEEDED, Code.MANY_MISSING, Code.INVALID_ARCHIVE)
_FORM = Form(
    "Sync",
    may_use_disk=True,
    sheet=FileField("The member list, as CSV, Excel or OpenDocument."),
    photos=FileField("A zip of the files that the `photo` column names.", required=False),
    checksums=TextField(
        "To send only new photos: a JSON object that gives each file's path its SIZE-CRC32, as in "
        '{"1011.jpg": "48211-0a1b2c3d"}. A 409 `photos_needed` then lists those to put in `photos`.'
    ),
)
_Path = Annotated[str, StringConstraints(max_length=1_000)]
_Checksum = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,15}-[0-9a-f]{8}$")]
_CHECKSUMS = TypeAdapter(dict[_Path, _Checksum])


@router.post(
    "/identities/sync",
    max_body=32 * 1024 * MIB,  # enough for 5,000 members with photos from a phone
    form=_FORM,
    errors=[*_CODES, Code.STALE_REVISION, Code.TOO_MANY_FILES, Code.GALLERY_FULL, *MODEL_CODES],
)
def sync_identities(store: Store, form: FormData, options: Annotated[SyncOptions, Query()]) -> SyncReport:
    """Make the gallery agree with a member list.

    Members are added, renewed and renamed, and their photos are replaced, in one transaction and one fit.
    A risky change is held, and a bad row is skipped. Both are reported. A repeat changes nothing.
    """
    return _report(service.sync(store, form["sheet"][0].as_sent(), _folder_of(form), options))


def _folder_of(form: FormData) -> Folder:
    text = form["checksums"][0].as_sent() if form["checksums"] else b""
    if text.count(b":") > MAX_FILES:
        raise KernelfaceError(Code.TOO_MANY_FILES, f"A folder of photos can hold {MAX_FILES:,} files.")
    try:
        checksums = _CHECKSUMS.validate_json(text or b"{}") if form["checksums"] else None
    except ValidationError:
        detail = '`checksums` must be a JSON object such as {"1011.jpg": "48211-0a1b2c3d"}.'
        raise KernelfaceError(Code.INVALID_REQUEST, detail) from None
    return Folder(form["photos"][0].open() if form["photos"] else None, checksums)


def _report(plan: Plan) -> SyncReport:
    members, header, time_zone = plan.members, plan.members.header, plan.members.time_zone
    added, changed, missing, unchanged = [], [], [], 0
    for update in plan.applied:
        person, row = update.new, update.row_fields()
        if update.old is None:
            dates = {name: text for name in TIME_FIELDS if (text := _as_text(person, name, time_zone))}
            identity_id = None if plan.options.dry_run else person.id
            added.append(schemas.Joiner(**row, identity_id=identity_id, has_photo=bool(update.new_photo), dates=dates))
        elif changes := _field_changes(update, time_zone):
            changed.append(schemas.ChangedMember(**row, identity_id=person.id, changes=changes))
        elif not update.missing:
            unchanged += 1
        if update.missing:
            missing.append(schemas.MissingMember(**row, identity_id=person.id, action=update.missing))
    return SyncReport(
        dry_run=plan.options.dry_run,
        stopped=plan.is_stopped,
        postponed=plan.postponed_count,
        added=added,
        changed=changed,
        unchanged=unchanged,
        held=[_held_change(update, time_zone) for update in plan.held],
        missing=sorted(missing, key=lambda member: natural_key(member.name)),
        many_missing=plan.many_missing,
        skipped=sorted(plan.skipped, key=lambda row: row.line),
        left_out=sorted(plan.left_out, key=lambda row: row.line),
        filtered_out=len(members.excluded),
        photo_problems=sorted(plan.photo_problems, key=lambda row: row.line),
        unused_photos=plan.unused_photos,
        columns={field: header.headings_of(field) for field in header.fields},
        ignored_columns=header.unused_headings(),
        choices=members.choices,
        encoding=members.encoding,
        time_zone=time_zone,
    )


def _held_change(update: Update, time_zone: str) -> schemas.HeldChange:
    risks = list(dict.fromkeys(update.risks))
    return schemas.HeldChange(
        line=update.row.line or None,
        external_id=update.new.external_id,
        name=(update.old or update.new).name,
        identity_id=update.old.id if update.old else None,
        action=str(update.missing) if update.removes_member else "change" if update.old else "add",
        changes=_field_changes(update, time_zone),
        risks=risks,
        detail=" ".join(schemas.RISK_DETAILS[risk] for risk in risks),
    )


def _field_changes(update: Update, time_zone: str) -> list[schemas.FieldChange]:
    old, new = update.old or update.new, update.new
    unreported = (*BOOKKEEPING_FIELDS, "valid_until") if update.missing else BOOKKEEPING_FIELDS
    changes = [
        schemas.FieldChange(field=name, old=_as_text(old, name, time_zone), new=_as_text(new, name, time_zone))
        for name in changed_fields(old, new)
        if name not in unreported
    ]
    if update.new_photo:
        earlier = "the earlier one" if update.replaced_image_id else None
        changes.append(schemas.FieldChange(field="photo", old=earlier, new=update.new_photo))
    if update.withdrawn_image_ids:
        changes.append(schemas.FieldChange(field="pictures", old=str(len(update.withdrawn_image_ids)), new=None))
    return changes


def _as_text(person: IdentityRow, field: str, time_zone: str) -> str | None:
    """Write a field's value as a sheet would give it."""
    value = getattr(person, field)
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if value else None
    return format_time(value, time_zone, end_of_day=field != "consented_at") if field in TIME_FIELDS else value
