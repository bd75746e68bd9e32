"""Run a sync. New photos are read before the lock is taken. The plan is then applied in one transaction and one fit."""

import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...store.galleries import GalleryRow, find_gallery
from ...store.people import all_identities, insert_identities
from ...store.store import Store
from ...store.transactions import Change
from ..http.parameters import require_gallery_version
from ..people.service import erase_images, erase_people, save_edits
from ..retention import erase_expired
from .columns import SheetChoices
from .member_list import MemberList, read_member_list
from .memory import SyncState, find_sync_state, image_ids_by_person, save_sync_state
from .photos import Folder, PhotoSync, read_photos
from .plan import (
    BOOKKEEPING_FIELDS,
    MissingAction,
    Plan,
    Proposal,
    Release,
    decide,
    has_refused_consent,
    lapsed,
    propose,
)


@dataclass(frozen=True)
class SyncOptions:
    choices: SheetChoices = field(default_factory=SheetChoices)  # those that were given with this sync
    forget_choices: bool = False
    missing: MissingAction = "report"
    confirm_missing: int | None = None  # how many people the caller has agreed to lapse or erase
    release: Release = field(default_factory=Release)
    bring_back: Collection[str] = ()  # external ids whose erased photo or merged record may return
    dry_run: bool = False
    if_version: str | None = None  # the gallery's version when the changes were shown


class SyncOutcome(NamedTuple):
    members: MemberList
    choices: SheetChoices
    time_zone: str
    proposal: Proposal
    photos: PhotoSync
    plan: Plan


def sync(store: Store, gallery: str, data: bytes, folder: Folder | None, options: SyncOptions) -> SyncOutcome:
    """A sync that changes nothing and needs no photo loads no model and takes no lock."""
    with store.database.read() as connection:
        row = _find_gallery(store, connection, gallery)
        state = find_sync_state(connection, row.id)
    members, choices = _read_list(data, state, options, row.time_zone)
    if row.first_expiry is not None and row.first_expiry <= time.time():
        erase_expired(store, gallery)

    with store.database.read() as connection:
        proposal, photos = _draft(connection, _find_gallery(store, connection, gallery), members, folder, options)
    if not photos.wanted:
        plan = decide(proposal, options.release)
        is_settled = not _changes_anyone(plan) and (not row.id or _next_state(state, choices, proposal, plan) == state)
        if options.dry_run or is_settled:
            return SyncOutcome(members, choices, row.time_zone, proposal, photos, plan)

    if not options.dry_run:
        store.describe_if_outdated(gallery)
    pipeline = store.reader.current(gallery).pipeline
    readings = read_photos(pipeline, photos.wanted)
    with store.changing(gallery, commit=not options.dry_run) as change:
        proposal, photos = _draft(change.connection, change.before.gallery, members, folder, options)
        if change.before.pipeline.kinds != pipeline.kinds:  # the recipe changed meanwhile
            readings = {}
        readings |= read_photos(change.before.pipeline, [each for each in photos.wanted if each.path not in readings])
        photos.check(change, readings)
        plan = decide(proposal, options.release)
        _apply(change, plan, photos, dry_run=options.dry_run)
        state = _next_state(find_sync_state(change.connection, change.gallery_id()), choices, proposal, plan)
        save_sync_state(change.connection, change.gallery_id(), state)
    return SyncOutcome(members, choices, row.time_zone, proposal, photos, plan)


def _find_gallery(store: Store, connection: Connection, name: str) -> GalleryRow:
    return find_gallery(connection, name) or store.reader.within(connection, name).gallery


def _read_list(data: bytes, state: SyncState, options: SyncOptions, time_zone: str) -> tuple[MemberList, SheetChoices]:
    """Return the list, and the choices with which it was read. An error carries those too, for a form to show."""
    remembered = SheetChoices() if options.forget_choices else SheetChoices.model_validate(state.choices)
    choices = remembered.updated_with(options.choices)
    try:
        members = read_member_list(data, remembered, options.choices, time_zone)
    except KernelfaceError as error:
        error.extra["choices"] = choices
        raise
    return members, choices.model_copy(update={"date_order": members.date_order})


def _draft(
    connection: Connection, gallery: GalleryRow, members: MemberList, folder: Folder | None, options: SyncOptions
) -> tuple[Proposal, PhotoSync]:
    """Propose all that needs no photo to be opened. Raises if the caller has to confirm or send something."""
    require_gallery_version(gallery, options.if_version)
    last_member_id = find_sync_state(connection, gallery.id).last_list
    people = all_identities(connection, gallery.id)
    proposal = propose(members, people, options.missing, last_member_id, options.bring_back)
    if not options.dry_run:
        _require_confirmed(proposal, options.confirm_missing)

    refusing = [update for update in proposal.updates if has_refused_consent(update.row, update.new)]
    image_ids = image_ids_by_person(connection, [update.new.id for update in refusing])
    for update in refusing:
        update.withdrawn_image_ids = image_ids.get(update.new.id, ())

    photos = PhotoSync(connection, gallery, proposal, folder or Folder(None, {}), options.bring_back)
    if folder:
        photos.select(members)
    if unsent := [photo.path for photo in photos.wanted if photo.read is None]:
        detail = f"{len(unsent):,} photos are new. Send the request again, with those in `photos`."
        raise KernelfaceError(Code.PHOTOS_NEEDED, detail, photos=unsent)
    return proposal, photos


def _require_confirmed(proposal: Proposal, confirmed: int | None) -> None:
    count = proposal.removal_count
    if proposal.many_missing if confirmed is None else count > confirmed:
        detail = (
            f"{count:,} of {proposal.removable_count:,} members are missing from the list, which may be empty or cut "
            "short. Nothing was changed. Confirm their number to go on."
        )
        raise KernelfaceError(Code.MANY_MISSING, detail, parameter="confirm_missing", missing_count=count)


def _changes_anyone(plan: Plan) -> bool:
    removes_anyone = any(absence.action != "report" for absence in plan.absences)
    return removes_anyone or any(update.changes_anything for update in plan.applied)


def _next_state(state: SyncState, choices: SheetChoices, proposal: Proposal, plan: Plan) -> SyncState:
    """A list that is in doubt must not become the standard by which it is judged the next night."""
    if plan.is_stopped:
        return state
    last_member_id = state.last_list
    is_only_reporting = proposal.missing == "report" and proposal.reaches_last_member is False
    if not (plan.held_absences or is_only_reporting):
        staying = {update.new.id for update in [*plan.applied, *(update for update in plan.held if update.old)]}
        staying |= {absence.person.id for absence in plan.absences if absence.action != "erase"}
        last_member_id = next((key for key in reversed(proposal.listed_ids.values()) if key in staying), last_member_id)
    return SyncState(choices.model_dump(exclude_defaults=True), last_member_id)


def _apply(change: Change, plan: Plan, photos: PhotoSync, *, dry_run: bool) -> None:
    gallery, enrolment = photos.enrol(change, plan.applied)
    if dry_run:
        return
    has_edits = _save_people(change, plan)
    _, replaced = gallery.apply(enrolment)
    withdrawn = {image_id: update.new.id for update in plan.applied for image_id in update.withdrawn_image_ids}
    erase_images(change, withdrawn)
    if leavers := [person.id for person in plan.people_to("erase")]:
        erase_people(change, leavers, "delete_identity")
    elif withdrawn:
        change.erased()
    elif replaced or any(update.new_photo for update in plan.applied):
        change.refit()
    elif has_edits or not change.before.exists:
        change.renamed()


def _save_people(change: Change, plan: Plan) -> bool:
    """Store the joiners and the edits. Returns whether there were any that a user can see."""
    if joiners := [update.new for update in plan.applied if update.old is None]:
        insert_identities(change.connection, change.gallery_id(), joiners)
        change.audit("add_identity", identity_ids=[person.id for person in joiners])
    edits = [(update.old, update.new) for update in plan.applied if update.old]
    edits += [(person, lapsed(person)) for person in plan.people_to("lapse")]
    ids_by_fields: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for (person, _), fields in zip(edits, save_edits(change, edits), strict=True):
        if audited := tuple(name for name in fields if name not in BOOKKEEPING_FIELDS):
            ids_by_fields[audited].append(person.id)
    for audited, ids in ids_by_fields.items():
        change.audit("update_identity", identity_ids=ids, fields=list(audited))
    return bool(joiners or ids_by_fields)
