"""Sync a gallery with a sheet. Photos are read before the lock is taken. The rest is one transaction and one fit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection

from ...enrolment.offers import Offer, Skipped, Submission, Upload, prepare
from ...enrolment.plan import Action, EnrolmentPlan, Step, plan_enrolment
from ...errors import Code, KernelfaceError
from ...matching.pipeline import Pipeline
from ...storage import galleries, identities, images
from ...storage.galleries import GalleryRow
from ...storage.identities import Heading
from ...storage.rows import now
from ..names import clean_filename
from ..people import changed_fields, erase, save_edits
from ..retention import erase_expired
from ..state.store import Store
from ..state.writing import Change
from ..stored_gallery import StoredGallery
from ..times import has_passed
from ..versions import require_gallery_as_seen
from .differences import Differences, Member, Missing, compare
from .photos import Photo, Photos, earlier_refusal, refused, synced
from .report import PhotoProblem, SyncOutcome
from .sheet import Sheet, SheetLayout, read_sheet

_OWN_WORDS = {
    Code.NOT_SAME_PERSON: "The photo is not of the person in their other pictures. Check it, or use `force`.",
    Code.SEVERAL_FACES: "The photo has several faces, and none is clearly its subject. Crop it to the member.",
}
_OTHER_PERSON = (
    "The row would give an enrolled person another name or number, and its photo shows someone else. Check the row, "
    "or use `force`."
)


@dataclass(frozen=True)
class SyncOptions:
    missing: Missing = "report"
    confirm_missing: int | None = None  # how many the caller has agreed to lapse or erase
    dry_run: bool = False
    force: bool = False
    if_version: str | None = None  # the gallery's, when the changes were shown


class _Wanted(NamedTuple):
    """A photo that is new to its member."""

    member: Member
    photo: Photo
    replaces: str | None  # the image that their last one became


def sync(
    store: Store, gallery: str, data: bytes, layout: SheetLayout, photos: Photos | None, options: SyncOptions
) -> SyncOutcome:
    """A repeat loads no model and takes no lock."""
    with store.database.read() as connection:
        row = galleries.find(connection, gallery) or store.reader.within(connection, gallery).gallery
    sheet = read_sheet(data, layout, row.time_zone)
    with store.database.read() as connection:
        report, wanted = _draft(connection, row, sheet, photos, options)
    if not wanted and (options.dry_run or not _changes_anyone(report.differences)):
        return report

    if not options.dry_run:
        store.describe_if_outdated(gallery)
    pipeline = store.reader.current(gallery).pipeline
    read = _read(pipeline, wanted)
    erase_expired(store, gallery)
    with store.changing(gallery, commit=not options.dry_run) as change:
        report, wanted = _draft(change.connection, change.before.gallery, sheet, photos, options)
        if change.before.pipeline.kinds != pipeline.kinds:  # the recipe changed meanwhile
            read = {}
        read |= _read(change.before.pipeline, [each for each in wanted if each.photo.path not in read])
        _apply(change, report, wanted, read, options)
    return report


def _draft(
    connection: Connection, gallery: GalleryRow, sheet: Sheet, photos: Photos | None, options: SyncOptions
) -> tuple[SyncOutcome, list[_Wanted]]:
    """All that can be said without opening a photo. Raises where the caller has to send or confirm something."""
    require_gallery_as_seen(gallery, options.if_version)
    people = [person for person in identities.every(connection, gallery.id) if not has_passed(person.expires_at)]
    report = SyncOutcome(sheet, gallery.time_zone, compare(sheet, people, options.missing), [])
    if not options.dry_run:
        _require_confirmed(report.differences, options)
    wanted = _wanted(connection, gallery, report, photos) if photos else []
    if unsent := sorted({each.photo.path for each in wanted if each.photo.read is None}):
        detail = f"{len(unsent):,} photos are new. Send the request again, with those in `photos`."
        raise KernelfaceError(Code.PHOTOS_NEEDED, detail, photos=unsent)
    return report, wanted


def _require_confirmed(differences: Differences, options: SyncOptions) -> None:
    count = len(differences.leavers("lapse", "erase"))
    if differences.many_missing if options.confirm_missing is None else count > options.confirm_missing:
        raise KernelfaceError(
            Code.MANY_MISSING,
            f"{count:,} of {differences.at_stake:,} members are missing from the sheet, which may be empty or cut "
            f"short. Nothing was changed. To go on, send `confirm_missing={count}`.",
            missing_count=count,
        )


def _wanted(connection: Connection, gallery: GalleryRow, report: SyncOutcome, photos: Photos) -> list[_Wanted]:
    members = report.differences.members
    states = [member.new.sheet_photo or {} for member in members]
    stored = images.by_digest(connection, gallery.id, [state["digest"] for state in states if "digest" in state])
    wanted = []
    for member, state in zip(members, states, strict=True):
        by_number = "photo" not in report.sheet.columns and photos.has(member.new.external_id or "")
        if not (cell := member.new.external_id if by_number else member.row.photo):
            continue
        image = stored.get(state.get("digest", ""))
        image_id = image.id if image and image.identity_id == member.new.id else None
        try:
            photo = photos.find(cell)
        except KernelfaceError as error:
            report.photo_problems.append(PhotoProblem(member, cell, error.code, error.detail))
            continue
        if refusal := earlier_refusal(state, photo, gallery.recipe["recipe"]):
            report.photo_problems.append(PhotoProblem(member, photo.path, refusal.code, refusal.detail))
        elif image_id is None or state.get("checksum") != photo.checksum:
            wanted.append(_Wanted(member, photo, image_id))
    return wanted


def _changes_anyone(differences: Differences) -> bool:
    edits = any(member.old is None or changed_fields(member.old, member.new) for member in differences.members)
    return edits or bool(differences.leavers("lapse", "erase"))


def _read(pipeline: Pipeline, wanted: Sequence[_Wanted]) -> dict[str, Offer | Skipped]:
    """By path, each once: many rows may name the same placeholder."""
    files = {photo.path: Upload(photo.path, photo.read) for _, photo, _ in wanted if photo.read}
    if not files:
        return {}
    offers, unusable = prepare(pipeline, (Submission("", file) for file in files.values()), cropped=False)
    return {offer.image: offer for offer in offers} | {refusal.image: refusal for refusal in unusable}


def _apply(
    change: Change,
    report: SyncOutcome,
    wanted: Sequence[_Wanted],
    read: Mapping[str, Offer | Skipped],
    options: SyncOptions,
) -> None:
    by_id = {each.member.new.id: each for each in wanted}
    offers = _offers(change, report, wanted, read)
    if not options.force:
        offers = _without_other_people(change, report, by_id, offers)
    replaced = change.before.roster.image_ids.find_all(filter(None, (by_id[each.person].replaces for each in offers)))
    gallery, plan = _plan(change, by_id, offers, replaced, force=options.force)
    problems = [(refusal.image, refusal.code, _OWN_WORDS.get(refusal.code, refusal.detail)) for refusal in plan.skipped]
    for key, code, detail in [*problems, *((each.offer.person, each.code, each.detail) for each in plan.warnings)]:
        report.photo_problems.append(PhotoProblem(by_id[key].member, by_id[key].photo.path, code, detail))
    for offer, _ in plan.steps:
        member, photo, _ = by_id[offer.person]
        member.new = member.new._replace(sheet_photo=synced(photo, offer.sample.digest))

    headings_changed = _save_people(change, report.differences)
    plan = EnrolmentPlan([_named(step, by_id[step.offer.person].photo) for step in plan.steps])
    removed = set(gallery.apply(plan)[1])
    for offer, action in plan.steps:
        _, photo, replaces = by_id[offer.person]
        if action is Action.ADD or replaces in removed:
            report.new_photos[offer.person] = photo.path, replaces in removed
    if options.dry_run:
        return
    if erased := [person.id for person in report.differences.leavers("erase")]:
        erase(change, erased, "delete_identity")
    elif report.new_photos or removed:
        change.refit()
    elif headings_changed:
        change.renamed()


def _offers(
    change: Change, report: SyncOutcome, wanted: Sequence[_Wanted], read: Mapping[str, Offer | Skipped]
) -> list[Offer]:
    """While they are planned, they go by their member's id in place of a file name, which rows may share."""
    offers, recipe = [], change.before.gallery.recipe["recipe"]
    for member, photo, _ in wanted:
        if isinstance(outcome := read[photo.path], Offer):
            offers.append(outcome._replace(person=member.new.id, image=member.new.id))
            continue
        outcome = outcome._replace(detail=_OWN_WORDS.get(outcome.code, outcome.detail))
        report.photo_problems.append(PhotoProblem(member, photo.path, outcome.code, outcome.detail))
        if outcome.code is not Code.INVALID_ARCHIVE:  # which is no fault of the photo's
            member.new = member.new._replace(sheet_photo=refused(member.new.sheet_photo, photo, recipe, outcome))
    return offers


def _without_other_people(
    change: Change, report: SyncOutcome, wanted: Mapping[str, _Wanted], offers: Sequence[Offer]
) -> list[Offer]:
    """Another name with another face is another person, who must not inherit a record's consent and visits."""
    relabelled = [offer for offer in offers if wanted[offer.person].member.is_relabelled]
    refusals = _plan(change, wanted, relabelled, [], force=False)[1].skipped
    others = {refusal.image for refusal in refusals if refusal.code is Code.NOT_SAME_PERSON}
    differences = report.differences
    differences.faults.extend(wanted[key].member.fault(Code.NOT_SAME_PERSON, _OTHER_PERSON) for key in others)
    differences.members[:] = [member for member in differences.members if member.new.id not in others]
    return [offer for offer in offers if offer.person not in others]


def _plan(
    change: Change, wanted: Mapping[str, _Wanted], offers: Sequence[Offer], replaced: list[int], *, force: bool
) -> tuple[StoredGallery, EnrolmentPlan]:
    gallery = StoredGallery(change, {key: each.member.new.name for key, each in wanted.items()}, offers, replaced)
    return gallery, plan_enrolment(offers, gallery, change.before.pipeline.main_kind, force=force)


def _named(step: Step, photo: Photo) -> Step:
    return step._replace(offer=step.offer._replace(image=clean_filename(photo.path.rpartition("/")[2])))


def _save_people(change: Change, differences: Differences) -> bool:
    """Returns whether anything changed that workers keep in memory."""
    if joiners := [member.new for member in differences.members if member.old is None]:
        identities.add(change.connection, change.gallery_id(), joiners)
        change.audit("add_identity", identity_ids=[person.id for person in joiners])
    edits = [(member.old, member.new) for member in differences.members if member.old]
    edits += [(person, person._replace(valid_until=now())) for person in differences.leavers("lapse")]
    edited: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for (person, _), fields in zip(edits, save_edits(change, edits), strict=True):
        if audited := tuple(field for field in fields if field != "sheet_photo"):
            edited[audited].append(person.id)
    for audited, ids in edited.items():
        change.audit("update_identity", identity_ids=ids, fields=list(audited))
    return bool(joiners) or any(field in Heading._fields for audited in edited for field in audited)
