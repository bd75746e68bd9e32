"""Run a sync, and report it. New photos are read before the lock is taken, and one transaction applies the plan."""

import json
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...gallery.folders import natural_key
from ...store.rows import GalleryRow, all_identities, find_gallery, insert_identities
from ...store.store import Change, Store
from ...times import format_time
from ..http.parameters import require_gallery_version
from ..http.problems import SheetChoices
from ..people.service import TIME_FIELDS, changed_fields, erase_images, erase_people, save_edits
from ..retention import erase_expired
from .columns import heading_key
from .holds import decide, describe_list
from .member_list import MemberList, read_member_list
from .memory import LastList, digests_by_person, find_sync_state, save_sync_state
from .photos import Folder, PhotoSync, read_photos
from .plan import Plan, Update, make_plan, reinstated
from .schemas import (
    RISK_DETAILS,
    ChangedMember,
    FieldChange,
    HeldChange,
    Joiner,
    MissingAction,
    MissingMember,
    Risk,
    SyncReport,
)

_BOOKKEEPING_FIELDS = ("sheet_photo", "sheet_history")  # sync keeps these for itself, and does not report them


@dataclass(frozen=True)
class SyncOptions:
    """The parameters of `POST /identities/sync`, which describes them."""

    choices: SheetChoices
    forget_choices: bool
    missing: MissingAction
    confirm_missing: int | None
    release: Collection[str]
    release_all: bool
    force: bool
    bring_back: Collection[str]
    dry_run: bool
    if_version: str | None


def sync(store: Store, name: str, sheet: bytes, folder: Folder | None, options: SyncOptions) -> SyncReport:
    """A sync that changes nothing and needs no photo loads no model and takes no lock."""
    with store.database.read() as connection:
        gallery = _find_gallery(store, connection, name)
        remembered, last = find_sync_state(connection, gallery.id)
    members = read_member_list(
        sheet, SheetChoices() if options.forget_choices else remembered, options.choices, gallery.time_zone
    )
    if gallery.first_expiry is not None and gallery.first_expiry <= time.time():
        erase_expired(store, name)

    with store.database.read() as connection:
        plan, photos = _draft(connection, _find_gallery(store, connection, name), members, last, folder, options)
    if not photos.wanted:
        _decide(plan, last, options)
        is_remembered = plan.is_stopped or (members.choices, describe_list(plan, last)) == (remembered, last)
        changes_anyone = any(update.changes_anything for update in plan.applied)
        if options.dry_run or not (changes_anyone or (gallery.id and not is_remembered)):
            return _report(plan, gallery.time_zone, dry_run=options.dry_run)

    if not options.dry_run:
        store.extract_if_outdated(name)
    pipeline = store.reader.current(name).pipeline
    prepared = read_photos(pipeline, photos.wanted)
    with store.changing(name, commit=not options.dry_run) as change:
        _, last = find_sync_state(change.connection, change.before.gallery.id)
        plan, photos = _draft(change.connection, change.before.gallery, members, last, folder, options)
        if change.before.pipeline.kinds != pipeline.kinds:  # the recipe changed meanwhile
            prepared = {}
        prepared |= read_photos(change.before.pipeline, [each for each in photos.wanted if each.path not in prepared])
        photos.check(change, prepared)
        _decide(plan, last, options)
        _apply(change, plan, photos, dry_run=options.dry_run)
        if not plan.is_stopped:  # a damaged list must not become the standard by which the next list is judged
            save_sync_state(change.connection, change.gallery_id(), members.choices, describe_list(plan, last))
    return _report(plan, gallery.time_zone, dry_run=options.dry_run)


def _find_gallery(store: Store, connection: Connection, name: str) -> GalleryRow:
    return find_gallery(connection, name) or store.reader.within(connection, name).gallery


def _draft(
    connection: Connection,
    gallery: GalleryRow,
    members: MemberList,
    last: LastList,
    folder: Folder | None,
    options: SyncOptions,
) -> tuple[Plan, PhotoSync]:
    """Plan all that needs no photo to be opened. Raises if the caller has to choose, confirm or send something."""
    require_gallery_version(gallery, options.if_version)
    plan = make_plan(members, all_identities(connection, gallery.id), options.missing, options.bring_back)
    _require_erase_date_choice(plan)
    if not options.dry_run:
        _require_confirmation(plan, options.confirm_missing)

    refusing = [update for update in plan.updates if update.row.consent == "no"]
    pictures = digests_by_person(connection, [update.new.id for update in refusing])
    for update in refusing:
        update.withdrawn_image_ids = list(pictures[update.new.id])
        update.new = update.new._replace(sheet_photo=None)  # so that a later "yes" enrols the file again

    photos = PhotoSync(connection, gallery, plan, folder or Folder(None, {}), options.bring_back)
    if folder:
        photos.select()
    else:
        photos.doubt_joiners(last)
    if unsent := [photo.path for photo in photos.wanted if photo.read is None]:
        detail = f"{len(unsent):,} photos are new. Send the request again, with those in `photos`."
        raise KernelfaceError(Code.PHOTOS_NEEDED, detail, photos=unsent)
    return plan, photos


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


def _require_confirmation(plan: Plan, confirmed_count: int | None) -> None:
    count = plan.removal_count
    if plan.many_missing if confirmed_count is None else count > confirmed_count:
        detail = (
            f"{count:,} of {plan.removable_count:,} members are missing from the list, which may be empty or cut "
            "short. Nothing was changed. Confirm their number to go on."
        )
        raise KernelfaceError(Code.MANY_MISSING, detail, parameter="confirm_missing", missing_count=count)


def _decide(plan: Plan, last: LastList, options: SyncOptions) -> None:
    confirmed_count = options.confirm_missing
    if confirmed_count is None and plan.many_missing:  # a dry run, which shows what a confirmation would do
        confirmed_count = plan.removal_count
    # Only the exact number shows that someone has looked at this list. An erasure needs that, since it is final.
    is_confirmed = confirmed_count == plan.removal_count if options.missing == "erase" else confirmed_count is not None

    def is_released(update: Update) -> bool:
        accepted: set[Risk] = {"different_face"} if options.force else set()
        if is_confirmed and update.missing:
            accepted.add("list_may_be_cut")
        return options.release_all or update.new.external_id in options.release or accepted.issuperset(update.risks)

    decide(plan, last, is_released)


def _apply(change: Change, plan: Plan, photos: PhotoSync, *, dry_run: bool) -> None:
    gallery, enrolment = photos.plan_enrolment(change)
    if dry_run:
        return
    staying = [update for update in plan.applied if update.missing != "erase"]
    has_edits = _save_people(change, staying)
    _, replaced = gallery.apply(enrolment)
    # What the list erases is not remembered, so that a later list can undo it when a member rejoins or consents.
    withdrawn = {image_id: update.new.id for update in staying for image_id in update.withdrawn_image_ids}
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


def _report(plan: Plan, time_zone: str, *, dry_run: bool) -> SyncReport:
    added, changed, missing, unchanged = [], [], [], 0
    for update in plan.applied:
        person = update.new
        if update.old is None:
            added.append(_joiner(update, time_zone, dry_run=dry_run))
        elif changes := _field_changes(update, time_zone):
            changed.append(ChangedMember(**update.row_fields(), identity_id=person.id, changes=changes))
        elif not update.missing:
            unchanged += 1
        if action := update.missing:
            missing.append(
                MissingMember(identity_id=person.id, external_id=person.external_id, name=person.name, action=action)
            )
    members, header = plan.members, plan.members.header
    return SyncReport(
        dry_run=dry_run,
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


def _joiner(update: Update, time_zone: str, *, dry_run: bool) -> Joiner:
    dates = {name: text for name in TIME_FIELDS if (text := _as_text(name, getattr(update.new, name), time_zone))}
    identity_id = None if dry_run else update.new.id
    return Joiner(**update.row_fields(), identity_id=identity_id, has_photo=bool(update.new_photo), dates=dates)


def _held_change(update: Update, time_zone: str) -> HeldChange:
    return HeldChange(
        line=update.row.line or None,
        external_id=update.new.external_id,
        name=(update.old or update.new).name,
        identity_id=update.old.id if update.old else None,
        action=str(update.missing) if update.removes_member else "change" if update.old else "add",
        changes=_field_changes(update, time_zone),
        risks=list(dict.fromkeys(update.risks)),
        detail=" ".join(RISK_DETAILS[risk] for risk in dict.fromkeys(update.risks)),
    )


def _field_changes(update: Update, time_zone: str) -> list[FieldChange]:
    old, new = update.old or update.new, update.new
    unreported = (*_BOOKKEEPING_FIELDS, "valid_until") if update.missing else _BOOKKEEPING_FIELDS
    changes = []
    for name in changed_fields(old, new):
        if name not in unreported:
            old_text, new_text = (_as_text(name, getattr(person, name), time_zone) for person in (old, new))
            changes.append(FieldChange(field=name, old=old_text, new=new_text))
    if update.new_photo:
        earlier = "the earlier one" if update.replaced_image_id else None
        changes.append(FieldChange(field="photo", old=earlier, new=update.new_photo))
    if update.withdrawn_image_ids:
        changes.append(FieldChange(field="pictures", old=str(len(update.withdrawn_image_ids)), new=None))
    return changes


def _as_text(field: str, value: object, time_zone: str) -> str | None:
    """Write a field's value as a sheet would give it."""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if value else None
    return format_time(value, time_zone, end_of_day=field != "consented_at") if field in TIME_FIELDS else value
