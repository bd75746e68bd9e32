"""Enrol images. Descriptors are extracted before the gallery is locked, and the plan is applied under the lock."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

from pydantic import BaseModel, Field
from pydantic.json_schema import SkipJsonSchema
from sqlalchemy import Connection

from ...arrays import Floats
from ...gallery import enrolment
from ...gallery.enrolment import EnrolmentPlan, PreparedImage, SkippedImage, Upload
from ...gallery.names import PersonSelector, caseless, clean_filename, clean_name, name_conflict_error
from ...imaging.sample import Point
from ...recognition.descriptors import FACE, Template
from ...recognition.pipeline import decide
from ...store import tables
from ...store.descriptors import store_descriptors
from ...store.roster import image_not_found_error
from ...store.rows import IdentityRow, ImageRow, has_declined, images_by_digest, insert_identities, insert_images
from ...store.snapshot import Snapshot, recent_vectors
from ...store.store import Change, Store
from ..http.problems import SkippedFile
from ..retention import erase_expired
from . import records
from .identities import IdentityRef

# People compared with each new image. The model ranks people nearly as the descriptors do, but not exactly.
_SHORTLIST_SIZE = 5


class EnrolledIdentity(IdentityRef):
    created: bool = Field(description="This request created the person.")


class EnrolledImage(BaseModel):
    image_id: str
    filename: str = Field(examples=["1.pgm"])
    identity: str = Field(examples=["s1"])
    identity_id: str
    already_enrolled: bool = Field(description="The person already had this image.")


class EnrolmentWarning(BaseModel):
    """An enrolled image to check. `identity` is the person it resembles, or else its owner."""

    image_id: str
    filename: str
    code: enrolment.WarningCode
    detail: str
    identity: str
    identity_id: str


class _EnrolmentResult(BaseModel):
    enrolled: list[EnrolledImage]
    skipped: list[SkippedFile]
    warnings: list[EnrolmentWarning]
    model_revision: int = Field(examples=[7])


class Enrolment(_EnrolmentResult):
    identity: EnrolledIdentity
    removed_image_ids: list[str] = Field(description="The images that the new images replaced.")


class ArchiveEnrolment(_EnrolmentResult):
    identities: list[EnrolledIdentity]
    removed_image_ids: SkipJsonSchema[list[str]] = Field([], exclude=True)  # a zip replaces no images


@dataclass(frozen=True)
class EnrolOptions:
    """How to enrol. Most fields are parameters of the enrolment routes, which describe them."""

    who: PersonSelector | None = None  # if None, each upload has the name of its person
    details: records.Details = field(default_factory=dict)  # not validated yet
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
    """Enrol images for the person whom `options.who` selects."""
    erase_expired(store, gallery)
    snapshot = store.reader.current(gallery)
    _People(snapshot, options)  # refuse a wrong name or date before the images are decoded
    if ears:
        faces = enrolment.pair_with_ears(snapshot.pipeline, faces, ears)
    report = enrol(store, gallery, faces, options)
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
        people = _People(change.before, options)
        images, refused = enrolment.assign_people(images, cache(partial(people.id_for, change.connection)))
        names = {person.id: person.name for person in people.new.values()}
        stored = StoredGallery(change, images, names, people.replaced_images(), take_over=options.take_over)
        plan = enrolment.plan_enrolment(images, stored, force=options.force)
        plan = replace(plan, skipped=[*skipped, *unusable, *refused, *plan.skipped])
        if not plan.images:
            raise enrolment.no_usable_image_error(plan.skipped)

        people.save(change, {image.person for image in plan.images})
        removed = stored.apply(plan)
        if not options.dry_run and (removed or plan.added or plan.with_new_ear):
            change.apply()
    return stored.report(plan, removed)


class _People:
    """The people being enrolled. Until `save` nothing is stored, so a person with no usable image stays as they are."""

    def __init__(self, snapshot: Snapshot, options: EnrolOptions) -> None:
        self._roster, self._options = snapshot.roster, options
        self._details = records.validate_new_details(options.details, snapshot.gallery.time_zone)
        self.new: dict[str, IdentityRow] = {}  # by caseless name
        self._selected_id = self._find_or_draft(options.who) if options.who else ""

    def id_for(self, connection: Connection, name: str) -> str:
        """Return the id of the person whom the request selects, or else of the person with this name."""
        identity_id = self._selected_id or self._find_or_draft(PersonSelector(clean_name(name)))
        if self._roster.has(identity_id):
            person = records.fetch_person(connection, identity_id)
            if has_declined(person._replace(**self._details)):  # the request may record a new consent
                raise records.declined_error()
        return identity_id

    def replaced_images(self) -> list[str]:
        if image_id := self._options.replace_image_id:
            if records.owner_of(self._roster, image_id) != self._selected_id:  # another request has moved the image
                raise image_not_found_error()
            return [image_id]
        if self._options.replace_all and self._roster.has(self._selected_id):
            return records.images_of(self._roster, self._selected_id)
        return []

    def save(self, change: Change, identity_ids: Collection[str]) -> None:
        """Store the request's edits, and the records of the new people among `identity_ids`."""
        if self._roster.has(self._selected_id):
            records.require_person_version(change, self._selected_id, self._options.if_version)
            if self._details:
                records.edit_person(change, self._selected_id, self._details)
        new = [person for person in self.new.values() if person.id in identity_ids]
        insert_identities(change.connection, change.gallery_id(), new)

    def _find_or_draft(self, who: PersonSelector) -> str:
        roster = self._roster
        if who.identity_id and who.external_id and roster.person(roster.label_of(who.identity_id)).external_id is None:
            roster.require_free_external_id(who.external_id)
            self._details["external_id"], who = who.external_id, replace(who, external_id=None)
        if (label := roster.look_up(who)) is not None and not self._options.only_new:
            return roster.identity_ids[label]
        person = records.draft_person(roster, who, self._details)
        first = self.new.setdefault(caseless(person.name), person)
        if first.name != person.name:
            raise name_conflict_error(first.name)
        return first.id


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
        self._duplicates = images_by_digest(change.connection, change.gallery_id(), digests)
        self._image_ids = {digest: duplicate.id for digest, duplicate in self._duplicates.items()}
        # The owner of each image that is replaced, by image id.
        self._replaced = {image_id: records.owner_of(self._roster, image_id) for image_id in replaced}
        if take_over:
            self._replaced |= {duplicate.id: duplicate.identity_id for duplicate in self._duplicates.values()}
        for image in images:
            if (duplicate := self._duplicates.get(image.sample.digest)) and duplicate.identity_id == image.person:
                self._replaced.pop(duplicate.id, None)  # an image does not replace itself

    def name_of(self, person: str) -> str:
        return self._names.get(person) or self._roster.people[person].name

    def owner_of(self, digest: str) -> tuple[str, bool] | None:
        duplicate = self._duplicates.get(digest)
        return (duplicate.identity_id, duplicate.has_ear) if duplicate and duplicate.id not in self._replaced else None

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
        records.erase_images(change, removed)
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

        def about(image: PreparedImage, person: str) -> dict[str, Any]:
            image_fields = {"image_id": self._image_ids[image.sample.digest], "filename": image.filename}
            return image_fields | {"identity": self.name_of(person), "identity_id": person}

        return ArchiveEnrolment(
            identities=[
                EnrolledIdentity.from_roster(roster, roster.label_of(person), created=not self._roster.has(person))
                for person in people
            ],
            enrolled=[
                EnrolledImage(**about(image, image.person), already_enrolled=image.already_enrolled)
                for image in plan.images
            ],
            skipped=plan.skipped,
            warnings=[
                EnrolmentWarning(**about(image, person), code=code, detail=detail)
                for image, (_, code, detail, person) in plan.warnings
            ],
            removed_image_ids=removed,
            model_revision=self._change.after.gallery.revision,
        )
