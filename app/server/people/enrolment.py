"""Enrol images. Descriptors are extracted before the gallery is locked, and the plan is applied under the lock."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from sqlalchemy import Connection

from ...arrays import Floats
from ...errors import Code, KernelfaceError
from ...gallery import enrolment
from ...gallery.enrolment import EnrolmentPlan, PreparedImage, SkippedImage, Upload
from ...gallery.names import PersonSelector, caseless, clean_filename, clean_name, name_conflict_error
from ...imaging.sample import Point
from ...recognition.descriptors import FACE, Template
from ...recognition.pipeline import decide
from ...store import tables
from ...store.descriptors import store_descriptors
from ...store.roster import Roster, identity_not_found_error, image_not_found_error
from ...store.rows import IdentityRow, ImageRow, has_declined, images_by_digest, insert_identities, insert_images
from ...store.snapshot import Snapshot, recent_vectors
from ...store.store import Change, Store
from ..retention import erase_expired
from . import service
from .schemas import ArchiveEnrolment, EnrolledIdentity, EnrolledImage, Enrolment, EnrolmentWarning

# People compared with each new image. The model ranks people nearly as the descriptors do, but not exactly.
_SHORTLIST_SIZE = 5


@dataclass(frozen=True)
class EnrolOptions:
    """How to enrol. Most fields are parameters of the enrolment routes, which describe them."""

    who: PersonSelector | None = None  # if None, each upload has the name of its person
    details: service.Details = field(default_factory=dict)  # not validated yet
    only_new: bool = False
    if_version: str | None = None
    point: Point | None = None
    only_face: bool = False  # skip a picture that has a second face
    cropped: bool = False
    force: bool = False
    dry_run: bool = False
    replace_all: bool = False
    replace_image_id: str = ""
    take_over: bool = False  # move an image that is enrolled as someone else


def enrol_person(
    store: Store, gallery: str, faces: list[Upload], ears: list[Upload], options: EnrolOptions
) -> Enrolment:
    """Enrol images for one person: `options.who`, or else the owner of the image that is replaced."""
    erase_expired(store, gallery)
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        who = options.who or PersonSelector(identity_id=service.owner_of(snapshot.roster, options.replace_image_id))
        draft_person(connection, snapshot, who, options)  # refuse a wrong name or date before the images are decoded
    if ears:
        snapshot.pipeline.require_ears()
        faces = enrolment.pair_with_ears(faces, ears)
    report = enrol(store, gallery, faces, replace(options, who=who))
    return Enrolment(**dict(report), identity=report.identities[0])


def enrol(
    store: Store, gallery: str, uploads: Sequence[Upload], options: EnrolOptions, skipped: Sequence[SkippedImage] = ()
) -> ArchiveEnrolment:
    """Enrol images in one transaction and one fit. `skipped` holds the files that the caller has already refused."""
    pipeline = store.reader.current(gallery).pipeline
    uploads = [upload._replace(filename=clean_filename(upload.filename)) for upload in uploads]
    images, unusable = enrolment.prepare_images(
        pipeline, uploads, cropped=options.cropped, point=options.point, only_face=options.only_face
    )
    if not images:
        raise enrolment.no_usable_image_error([*skipped, *unusable])

    erase_expired(store, gallery)  # this frees their names, external ids and images
    store.extract_if_outdated(gallery)
    with store.changing(gallery, commit=not options.dry_run) as change:
        if (latest := change.before.pipeline).kinds != pipeline.kinds:  # another request has changed the recipe
            images = [image._replace(vectors=latest.extract_stored(image.sample)) for image in images]
        people = _People(change, options)
        images, refused = enrolment.assign_people(images, cache(people.id_for))
        stored = StoredGallery(change, images, people.names(), people.replaced_images(), take_over=options.take_over)
        plan = enrolment.plan_enrolment(images, stored, force=options.force)
        plan = replace(plan, skipped=[*skipped, *unusable, *refused, *plan.skipped])
        if not plan.images:
            raise enrolment.no_usable_image_error(plan.skipped)

        people.save({image.person for image in plan.images})
        removed = stored.apply(plan)
        if not options.dry_run and (removed or plan.added or plan.with_new_ear):
            change.apply()
    return stored.report(plan, removed)


class _People:
    """The people being enrolled. Until `save` nothing is stored, so a person with no usable image stays as they are."""

    def __init__(self, change: Change, options: EnrolOptions) -> None:
        self._change, self._options = change, options
        self._chosen = self._draft(options.who) if options.who else None
        self._records: dict[str, IdentityRow] = {}  # by caseless name

    def id_for(self, name: str) -> str:
        """Return the id of the person whom the request selects, or else of the person with this name."""
        person = self._chosen or self._draft(PersonSelector(clean_name(name)))
        first = self._records.setdefault(caseless(person.name), person)
        if first.name != person.name:
            raise name_conflict_error(first.name)
        if has_declined(first):
            raise service.declined_error()
        return first.id

    def names(self) -> dict[str, str]:
        return {person.id: person.name for person in self._records.values()}

    def replaced_images(self) -> list[str]:
        roster, image_id = self._change.before.roster, self._options.replace_image_id
        if not self._chosen or not roster.has(self._chosen.id):
            return []
        if not image_id:
            return service.images_of(roster, self._chosen.id) if self._options.replace_all else []
        if service.owner_of(roster, image_id) != self._chosen.id:  # another request has moved the image
            raise image_not_found_error()
        return [image_id]

    def save(self, identity_ids: Collection[str]) -> None:
        """Store the request's edits, and the records of those among these people who are new."""
        change, roster = self._change, self._change.before.roster
        if self._chosen and roster.has(self._chosen.id):
            service.require_person_version(change, self._chosen.id, self._options.if_version)
            service.edit_person(change, self._chosen.id, self._chosen._asdict())
        new = [person for person in self._records.values() if person.id in identity_ids and not roster.has(person.id)]
        insert_identities(change.connection, change.gallery_id(), new)

    def _draft(self, who: PersonSelector) -> IdentityRow:
        return draft_person(self._change.connection, self._change.before, who, self._options)


def draft_person(connection: Connection, before: Snapshot, who: PersonSelector, options: EnrolOptions) -> IdentityRow:
    """Find or create the record of a person being enrolled, with the request's details. Nothing is stored."""
    roster, details = before.roster, service.validate_new_details(options.details, before.gallery.time_zone)
    if who.identity_id and who.external_id and roster.person(roster.label_of(who.identity_id)).external_id is None:
        roster.require_free_external_id(who.external_id)
        details["external_id"], who = who.external_id, replace(who, external_id=None)
    if (label := roster.look_up(who)) is None:
        person = _new_person(roster, who)._replace(**details)
        service.check_erase_date(None, person)
        return person
    person = service.fetch_person(connection, roster.identity_ids[label])
    if options.only_new:
        detail = f'"{person.name}" is already enrolled. Add to them by `identity_id`, or choose another name.'
        raise KernelfaceError(Code.NAME_CONFLICT, detail, identity_ids=[person.id])
    return person._replace(**details)


def _new_person(roster: Roster, who: PersonSelector) -> IdentityRow:
    name, external_id = who.name or who.external_id, who.external_id  # without a name, the external id serves
    if who.identity_id is not None or name is None:
        raise identity_not_found_error()
    if who.name and roster.has(name):
        raise KernelfaceError(Code.INVALID_NAME, "That is someone's id, and not a name. Send it as `identity_id`.")
    if external_id is None and (holder := roster.ids_by_external_id.get(name)):
        # A second record of a member would remain after the member is erased.
        detail = f'"{name}" is the external id of "{roster.people[holder].name}".'
        advice = "Use their name, or send it as `external_id`."
        raise KernelfaceError(Code.EXTERNAL_ID_CONFLICT, f"{detail} {advice}", identity_ids=[holder])
    roster.require_free_name(name, external_id)
    if external_id is not None:
        roster.require_free_external_id(external_id)
    return IdentityRow(tables.new_id(), name, {}, tables.now(), external_id)


class StoredGallery:
    """A gallery in the store, as `plan_enrolment` reads it. People are known by their identity ids.

    Args:
        images: The images being enrolled.
        names: The names of their people, who may not be stored yet.
        replaced: The ids of the stored images that they replace. These are hidden from the plan, so that a picture
            of the wrong person cannot cause the right picture to be refused.
        take_over: Whether an image that is enrolled as someone else moves to its new person, instead of being skipped.
    """

    def __init__(
        self,
        change: Change,
        images: Sequence[PreparedImage],
        names: Mapping[str, str],
        replaced: Iterable[str] = (),
        *,
        take_over: bool = False,
    ) -> None:
        self._change, self._names = change, names
        self._roster, self.pipeline = change.before.roster, change.before.pipeline
        self.image_count = len(self._roster.image_ids)
        digests = [image.sample.digest for image in images]
        self._copies = images_by_digest(change.connection, change.gallery_id(), digests)
        self._image_ids = {digest: copy.id for digest, copy in self._copies.items()}
        self._replaced = {image_id: service.owner_of(self._roster, image_id) for image_id in replaced}
        if take_over:
            self._replaced |= {copy.id: copy.identity_id for copy in self._copies.values()}
        for image in images:
            if (copy := self._copies.get(image.sample.digest)) and copy.identity_id == image.person:
                self._replaced.pop(copy.id, None)  # an image does not replace itself

    def name_of(self, person: str) -> str:
        return self._names.get(person) or self._roster.people[person].name

    def owner_of(self, digest: str) -> tuple[str, bool] | None:
        copy = self._copies.get(digest)
        return (copy.identity_id, copy.has_ear) if copy and copy.id not in self._replaced else None

    def vectors_of(self, person: str) -> list[Floats]:
        return recent_vectors(self._change.connection, self._change.before, person, without=self._replaced)

    def shortlist(self, images: Sequence[PreparedImage]) -> list[tuple[str, Floats]]:
        """Let the model pick the nearest people, so that only their descriptors are read."""
        before, roster = self._change.before, self._roster
        if before.model is None:
            return []
        probes = [Template(image.vectors).showing(FACE) for image in images]
        owners = {
            roster.image_ids[candidate.row]: roster.identity_ids[candidate.label]
            for decision in decide(before.model, probes, top_k=_SHORTLIST_SIZE)
            for candidate in decision.candidates
            if roster.image_ids[candidate.row] not in self._replaced
        }
        return list(zip(owners.values(), before.vectors(self._change.connection, list(owners)), strict=True))

    def apply(self, plan: EnrolmentPlan) -> list[str]:
        """Store a plan, and return the ids of the erased images. The caller then applies the change.

        A replaced image is erased only if its person received a new image, or if the image went to someone else.
        """
        change, ids = self._change, self._image_ids
        people = {image.person for image in plan.images}
        moved = {ids.get(image.sample.digest) for image in plan.added}
        removed = [image_id for image_id, owner in self._replaced.items() if owner in people or image_id in moved]
        service.erase_images(change, removed)
        if not plan.added and not plan.with_new_ear:
            return removed

        change.before.recipe.check_size(self.image_count + len(plan.added) - len(removed))
        rows = [ImageRow.of(tables.new_id(), image.person, image.sample, image.filename) for image in plan.added]
        ids.update((row.digest, row.id) for row in rows)
        insert_images(change.connection, change.gallery_id(), rows)
        for image in plan.with_new_ear:
            image_id, ear = ids[image.sample.digest], image.sample.ear
            change.connection.execute(tables.images.update().filter_by(id=image_id).values(has_ear=True))
            change.connection.execute(tables.pictures.update().filter_by(image_id=image_id).values(ear=ear))
        vectors = {ids[image.sample.digest]: image.vectors for image in plan.added + plan.with_new_ear}
        store_descriptors(change.connection, self.pipeline, vectors)
        change.audit("enrol", identity_ids=sorted(people), image_ids=list(vectors))
        return removed

    def report(self, plan: EnrolmentPlan, removed: list[str]) -> ArchiveEnrolment:
        """Describe a plan that has been applied."""
        roster, people = self._change.after.roster, dict.fromkeys(image.person for image in plan.images)

        def about(digest: str, person: str) -> dict[str, Any]:
            return {"image_id": self._image_ids[digest], "identity": self.name_of(person), "identity_id": person}

        return ArchiveEnrolment(
            identities=[
                EnrolledIdentity.from_roster(roster, roster.label_of(person), created=not self._roster.has(person))
                for person in people
            ],
            enrolled=[
                EnrolledImage(
                    **about(image.sample.digest, image.person),
                    filename=image.filename,
                    already_enrolled=image.already_enrolled,
                )
                for image in plan.images
            ],
            skipped=plan.skipped,
            warnings=[
                EnrolmentWarning(**about(digest, person), filename=filename, code=code, detail=detail)
                for filename, code, detail, person, digest in plan.warnings
            ],
            removed_image_ids=removed,
            model_revision=self._change.after.gallery.revision,
        )
