"""The route that syncs a gallery with a member list, and its report.

New photos are read before the gallery is locked. The plan is then made again under the lock, and applied with one fit.
"""

import json
import time
from collections import defaultdict
from typing import Annotated

from fastapi import Query, Request
from pydantic import StringConstraints, TypeAdapter, ValidationError
from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...gallery.folders import natural_key
from ...store.rows import GalleryRow, IdentityRow, all_identities, find_gallery, insert_identities
from ...store.store import Change, Store
from ...times import format_time
from ..http.forms import FileField, Form, FormData, TextField
from ..http.parameters import require_gallery_version
from ..http.problems import MODEL_CODES, SheetChoices
from ..http.routing import MIB, Router
from ..http.workers import Backend
from ..people.records import TIME_FIELDS, changed_fields, erase_images, erase_people, save_edits
from ..retention import erase_expired
from . import schemas
from .cells import heading_key
from .member_list import MemberList, read_member_list
from .memory import digests_by_person, find_sync_state, reinstated, save_sync_state
from .photos import Folder, PhotoSync
from .plan import Plan, Update, decide, outline_of_list
from .schemas import SyncOptions, SyncReport

router = Router(tags=["people"])

MAX_FILES = 200_000
_BOOKKEEPING_FIELDS = ("sheet_photo", "sheet_history")  # sync keeps these for itself, and does not report them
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
async def sync_identities(request: Request, options: Annotated[SyncOptions, Query()]) -> SyncReport:
    """Make the gallery agree with a member list.

    Members are added, renewed and renamed, and their photos are replaced, in one transaction and one fit.
    A risky change is held, and a bad row is skipped. Both are reported. A repeat changes nothing.
    """
    given = options.choices()
    async with _FORM.read(request) as form:
        return await Backend.of(request).write(_sync, form, given, options)


def _sync(store: Store, form: FormData, given: SheetChoices, options: SyncOptions) -> SyncReport:
    """A sync that changes nothing and needs no photo loads no model and takes no lock."""
    name, folder = options.gallery, _folder_of(form)
    with store.database.read() as connection:
        gallery = _find_gallery(store, connection, name)
        remembered, _ = find_sync_state(connection, gallery.id)
    earlier = SheetChoices() if options.forget_choices else remembered
    members = read_member_list(form["sheet"][0].as_sent(), earlier, given, gallery.time_zone)
    if gallery.first_expiry is not None and gallery.first_expiry <= time.time():
        erase_expired(store, name)

    with store.database.read() as connection:
        plan, photos = _draft(connection, _find_gallery(store, connection, name), members, folder, options)
    if not photos.new_paths:
        decide(plan)
        state_changes = not plan.is_stopped and (members.choices, outline_of_list(plan)) != (remembered, plan.last)
        people_change = any(update.changes_anything for update in plan.applied)
        if options.dry_run or not (people_change or (state_changes and gallery.id)):  # an absent gallery has no id
            return _report(plan)

    if not options.dry_run:
        store.extract_if_outdated(name)
    pipeline = store.reader.current(name).pipeline
    prepared = folder.prepare(pipeline, photos.new_paths)
    with store.changing(name, commit=not options.dry_run) as change:
        plan, photos = _draft(change.connection, change.before.gallery, members, folder, options)
        if change.before.pipeline.kinds != pipeline.kinds:  # another request has changed the recipe
            prepared = {}
        prepared |= folder.prepare(change.before.pipeline, photos.new_paths - prepared.keys())
        photos.check(change, prepared)
        decide(plan)
        _apply(change, plan, photos)
        if not plan.is_stopped:  # a damaged list must not become the standard by which the next list is judged
            save_sync_state(change.connection, change.gallery_id(), members.choices, outline_of_list(plan))
    return _report(plan)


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


def _find_gallery(store: Store, connection: Connection, name: str) -> GalleryRow:
    """Return the gallery's row without loading its model, or the defaults if the gallery does not exist yet."""
    return find_gallery(connection, name) or store.reader.within(connection, name).gallery


def _draft(
    connection: Connection, gallery: GalleryRow, members: MemberList, folder: Folder, options: SyncOptions
) -> tuple[Plan, PhotoSync]:
    """Plan all that needs no photo to be opened. Raises if the caller has to choose, confirm or send something."""
    require_gallery_version(gallery, options.if_version)
    _, last = find_sync_state(connection, gallery.id)
    plan = Plan(members, all_identities(connection, gallery.id), last, options)
    _require_erase_date_choice(plan)
    if not options.dry_run:
        _require_confirmation(plan)
    refusing = {update.new.id: update for update in plan.updates if update.row.consent == "no"}
    for identity_id, pictures in digests_by_person(connection, list(refusing)).items():
        update = refusing[identity_id]
        update.withdrawn_image_ids = list(pictures)
        update.new = update.new._replace(sheet_photo=None)  # so that a later "yes" enrols the file again
    return plan, PhotoSync(connection, gallery, plan, folder)


def _require_erase_date_choice(plan: Plan) -> None:
    """Refuse to ignore an `expires_at` column unasked, since members who renewed would still lapse or be erased."""
    header, choices = plan.members.header, plan.members.choices
    unread = [heading for heading in header.unused_headings() if heading_key(heading) == heading_key("expires_at")]
    if not unread or "expires_at" in choices.columns:
        return
    listed = map(reinstated, plan.matches.values())
    if any(person.expires_at or (person.valid_until and "valid_until" not in header.fields) for person in listed):
        detail = (
            f'Listed members have dates, but the column "{unread[0]}" is not read until you choose it. If it '
            f'holds erase dates, choose "expires_at={unread[0]}". If it holds the ends of memberships, choose '
            f'"valid_until={unread[0]}". To ignore it, choose "expires_at=".'
        )
        headings = list(header.line.cells.values())
        raise KernelfaceError(Code.INVALID_SHEET, detail, parameter="column", headings=headings, choices=choices)


def _require_confirmation(plan: Plan) -> None:
    count, confirmed_count = plan.removal_count, plan.options.confirm_missing
    if plan.many_missing if confirmed_count is None else count > confirmed_count:
        detail = (
            f"{count:,} of {plan.removable_count:,} members are missing from the list, which may be empty or cut "
            "short. Nothing was changed. Confirm their number to go on."
        )
        raise KernelfaceError(Code.MANY_MISSING, detail, parameter="confirm_missing", missing_count=count)


def _apply(change: Change, plan: Plan, photos: PhotoSync) -> None:
    gallery, enrolment = photos.plan_enrolment(change)
    if plan.options.dry_run:
        return
    staying = [update for update in plan.applied if update.missing != "erase"]
    has_edits = _save_people(change, staying)
    replaced = gallery.apply(enrolment)
    # What the list erases is not remembered, so that a later list can undo it when a member rejoins or consents.
    withdrawn = [image_id for update in staying for image_id in update.withdrawn_image_ids]
    erase_images(change, withdrawn, remember=False)
    if leavers := [update.new.id for update in plan.applied if update.missing == "erase"]:
        erase_people(change, leavers, "delete_identity", remember=False)
    elif has_edits or withdrawn or replaced or any(update.new_photo for update in staying) or not change.before.exists:
        change.apply(erasure=bool(withdrawn))


def _save_people(change: Change, updates: list[Update]) -> bool:
    """Store the joiners and the edits. Returns whether there were any that a user can see."""
    if joiners := [update.new for update in updates if update.old is None]:
        insert_identities(change.connection, change.gallery_id(), joiners)
        change.audit("add_identity", identity_ids=[person.id for person in joiners])
    edits = [(update.old, update.new) for update in updates if update.old]
    ids_by_fields: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for (person, _), fields in zip(edits, save_edits(change, edits), strict=True):
        if audited := tuple(name for name in fields if name not in _BOOKKEEPING_FIELDS):
            ids_by_fields[audited].append(person.id)
    for audited, ids in ids_by_fields.items():
        change.audit("update_identity", identity_ids=ids, fields=list(audited))
    return bool(joiners or ids_by_fields)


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
    unreported = (*_BOOKKEEPING_FIELDS, "valid_until") if update.missing else _BOOKKEEPING_FIELDS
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
