"""Sync a gallery with a member list.

New photos are read before the gallery is locked. The plan is then made again under the lock, and applied with one fit.
"""

import time
from collections import defaultdict

from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...store.rows import GalleryRow, all_identities, find_gallery, insert_identities
from ...store.store import Change, Store
from ..http.parameters import require_gallery_version
from ..people.records import erase_images, erase_people, save_edits
from ..retention import erase_expired
from .cells import heading_key
from .member_list import MemberList, read_member_list
from .memory import BOOKKEEPING_FIELDS, digests_by_person, find_sync_state, reinstated, save_sync_state
from .photos import Folder, PhotoSync
from .plan import Plan, Update, hold_risky_updates, outline_of_list
from .schemas import SyncOptions


def sync(store: Store, sheet: bytes, folder: Folder, options: SyncOptions) -> Plan:
    """Apply a list, and return its plan. A sync that changes nothing loads no model and takes no lock."""
    name = options.gallery
    with store.database.read() as connection:
        gallery = _find_gallery(store, connection, name)
        remembered, _ = find_sync_state(connection, gallery.id)
    members = read_member_list(sheet, remembered, options, gallery.time_zone)
    if gallery.first_expiry is not None and gallery.first_expiry <= time.time():
        erase_expired(store, name)

    with store.database.read() as connection:
        plan, photos = _make_plan(connection, _find_gallery(store, connection, name), members, folder, options)
    if not photos.new_paths:
        hold_risky_updates(plan)
        state_changes = not plan.is_stopped and (members.choices, outline_of_list(plan)) != (remembered, plan.last)
        people_change = any(update.changes_anything for update in plan.applied)
        if options.dry_run or not (people_change or (state_changes and gallery.id)):  # an absent gallery has no id
            return plan

    if not options.dry_run:
        store.extract_if_outdated(name)
    pipeline = store.reader.current(name).pipeline
    prepared = folder.prepare(pipeline, photos.new_paths)
    with store.changing(name, commit=not options.dry_run) as change:
        plan, photos = _make_plan(change.connection, change.before.gallery, members, folder, options)
        if change.before.pipeline.kinds != pipeline.kinds:  # another request has changed the recipe
            prepared = {}
        prepared |= folder.prepare(change.before.pipeline, photos.new_paths - prepared.keys())
        photos.check(change, prepared)
        hold_risky_updates(plan)
        _apply(change, plan, photos)
        if not plan.is_stopped:  # a damaged list must not become the standard by which the next list is judged
            save_sync_state(change.connection, change.gallery_id(), members.choices, outline_of_list(plan))
    return plan


def _find_gallery(store: Store, connection: Connection, name: str) -> GalleryRow:
    """Return the gallery's row without loading its model, or the defaults if the gallery does not exist yet."""
    return find_gallery(connection, name) or store.reader.within(connection, name).gallery


def _make_plan(
    connection: Connection, gallery: GalleryRow, members: MemberList, folder: Folder, options: SyncOptions
) -> tuple[Plan, PhotoSync]:
    """Plan the sync without opening any photo. Raises if the caller has to choose, confirm or send something."""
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
    """Store the joiners and the edits. Returns whether anything changed besides sync's own bookkeeping."""
    if joiners := [update.new for update in updates if update.old is None]:
        insert_identities(change.connection, change.gallery_id(), joiners)
        change.audit("add_identity", identity_ids=[person.id for person in joiners])
    edits = [(update.old, update.new) for update in updates if update.old]
    ids_by_fields: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for (person, _), fields in zip(edits, save_edits(change, edits), strict=True):
        if audited := tuple(name for name in fields if name not in BOOKKEEPING_FIELDS):
            ids_by_fields[audited].append(person.id)
    for audited, ids in ids_by_fields.items():
        change.audit("update_identity", identity_ids=ids, fields=list(audited))
    return bool(joiners or ids_by_fields)
