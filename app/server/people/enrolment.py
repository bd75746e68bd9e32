"""Enrol images. Descriptors are extracted before the gallery is locked, and the plan is applied under the lock."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...arrays import Floats
from ...errors import Code, KernelfaceError
from ...gallery.enrolment import (
    Action,
    EnrolmentPlan,
    PreparedImage,
    SkippedImage,
    Submission,
    Upload,
    nothing_enrolled_message,
    pair_with_ears,
    plan_enrolment,
    prepare_images,
)
from ...gallery.names import PersonSelector, caseless, clean_filename, clean_name, name_conflict_error
from ...recognition.descriptors import FACE, Template
from ...recognition.pipeline import decide
from ...store.roster import identity_not_found_error, image_not_found_error
from ...store.rows import (
    IdentityRow,
    ImageRow,
    attach_ear,
    fetch_identities,
    has_declined,
    images_by_digest,
    insert_identities,
    insert_images,
)
from ...store.snapshot import Snapshot, in_transaction, read_vectors, recent_vectors, store_descriptors
from ...store.store import Change, Store
from ...store.tables import batches, new_id, now
from ..http.problems import SkippedFile
from ..retention import erase_expired
from .schemas import (
    ArchiveEnrolment,
    EnrolledIdentity,
    EnrolledImage,
    Enrolment,
    EnrolmentWarning,
    Identity,
    ref_fields,
)
from .service import (
    DECLINED,
    Details,
    check_erase_date,
    edit_person,
    erase_images,
    owners_of,
    require_person_version,
    validate_new_details,
)

# People compared with each new image. The model ranks people nearly as the descriptors do, but not exactly.
_SHORTLIST_SIZE = 5

# Returns the roster rows of the stored images that the new images replace.
Replacing = Callable[[Change, Sequence[PreparedImage]], Iterable[int]]


@dataclass(frozen=True)
class PersonRequest:
    """The person that a request enrols, and the details that it sets."""

    who: PersonSelector
    details: Details = field(default_factory=dict)  # not validated yet
    only_new: bool = False
    if_version: str | None = None


class _PersonResolver:
    """Finds or creates the people being enrolled.

    Nothing is stored until `save`, so a person with no usable image is neither created nor changed.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._roster, self._time_zone = snapshot.roster, snapshot.gallery.time_zone
        self._new_people: dict[str, IdentityRow] = {}  # by caseless name
        self._edits: dict[str, Details] = {}  # by identity id, as are the next two
        self._versions: dict[str, str] = {}
        self.names: dict[str, str] = {}

    def resolve(self, request: PersonRequest) -> str:
        """Return the person's identity id."""
        roster, who = self._roster, request.who
        details = validate_new_details(request.details, self._time_zone)
        if who.identity_id and who.external_id and roster.person(roster.label_of(who.identity_id)).external_id is None:
            roster.require_free_external_id(who.external_id)
            details["external_id"], who = who.external_id, replace(who, external_id=None)
        label = roster.look_up(who)
        if label is None:
            row = self._new_person(who, details)
            self.names[row.id] = row.name
            return row.id
        identity_id, name = roster.identity_ids[label], roster.person(label).name
        if request.only_new:
            detail = f'"{name}" is already enrolled. Add to them by `identity_id`, or choose another name.'
            raise KernelfaceError(Code.NAME_CONFLICT, detail, identity_ids=[identity_id])
        if request.if_version is not None:
            self._versions[identity_id] = request.if_version
        if details:
            self._edits[identity_id] = details
        self.names[identity_id] = name
        return identity_id

    def resolve_names(self, images: Sequence[PreparedImage]) -> tuple[list[PreparedImage], list[SkippedImage]]:
        """Replace each image's person, a name, with an identity id. A refused name skips only its own images."""
        resolved, skipped = [], []
        for image in images:
            try:
                identity_id = self.resolve(PersonRequest(PersonSelector(clean_name(image.person))))
                resolved.append(image._replace(person=identity_id))
            except KernelfaceError as error:
                skipped.append(SkippedImage(image.filename, error.code, error.detail))
        return resolved, skipped

    def declined(self, change: Change) -> set[str]:
        """Return the people who declined an invitation, unless this request records their consent."""
        rows = fetch_identities(change.connection, list(self.names)).values()
        return {row.id for row in rows if has_declined(row._replace(**self._edits.get(row.id, {})))}

    def save(self, change: Change, identity_ids: Collection[str]) -> None:
        """Store the new records and the edits of these people."""
        for identity_id, version in self._versions.items():
            require_person_version(change, identity_id, version)
        for identity_id, details in self._edits.items():
            if identity_id in identity_ids:
                edit_person(change, identity_id, details)
        new_people = [row for row in self._new_people.values() if row.id in identity_ids]
        insert_identities(change.connection, change.gallery_id(), new_people)

    def _new_person(self, who: PersonSelector, details: Details) -> IdentityRow:
        name, external_id = who.name or who.external_id, who.external_id  # without a name, the external id serves
        if who.identity_id is not None or name is None:
            raise identity_not_found_error()
        if who.name and self._roster.has(name):
            raise KernelfaceError(Code.INVALID_NAME, "That is someone's id, and not a name. Send it as `identity_id`.")
        if external_id is None and (holder := self._roster.ids_by_external_id.get(name)):
            # A second record of a member would remain after the member is erased.
            raise KernelfaceError(
                Code.EXTERNAL_ID_CONFLICT,
                f'"{name}" is the external id of "{self._roster.people[holder].name}". Use their name, or send it as '
                "`external_id`.",
                identity_ids=[holder],
            )
        self._roster.require_free_name(name, external_id)
        if external_id is not None:
            self._roster.require_free_external_id(external_id)
        row = IdentityRow(new_id(), name, {}, now(), external_id)._replace(**details)
        check_erase_date(None, row)
        row = self._new_people.setdefault(caseless(name), row)
        if row.name != name:
            raise name_conflict_error(row.name)
        return row


class StoredGallery:
    """A gallery in the store, as `plan_enrolment` reads it. People are known by their identity ids.

    `names` has the names of the people being enrolled, who may not be stored yet. The `replaced` rows are hidden from
    the plan, so that a picture of the wrong person cannot cause the right picture to be refused.
    """

    def __init__(
        self, change: Change, names: Mapping[str, str], images: Sequence[PreparedImage], replaced: Iterable[int]
    ) -> None:
        self._change, self._names = change, names
        digests = [image.sample.digest for image in images]
        self._stored = images_by_digest(change.connection, change.gallery_id(), digests)
        self._replaced = owners_of(change.before.roster, replaced)
        for image in images:
            if (stored := self._stored.get(image.sample.digest)) and stored.identity_id == image.person:
                self._replaced.pop(stored.id, None)  # an image does not replace itself

    @property
    def image_count(self) -> int:
        return len(self._change.before.roster.image_ids)

    def name_of(self, person: str) -> str:
        return self._names.get(person) or self._change.before.roster.people[person].name

    def owner_of(self, digest: str) -> tuple[str, bool] | None:
        stored = self._stored.get(digest)
        return (stored.identity_id, stored.has_ear) if stored and stored.id not in self._replaced else None

    def vectors_of(self, person: str) -> list[Floats]:
        return recent_vectors(self._change.connection, self._change.before, person, without=self._replaced)

    def shortlist(self, images: Sequence[PreparedImage]) -> list[tuple[str, Floats]]:
        """Let the model pick the nearest people, so that only their descriptors are read."""
        before = self._change.before
        if before.model is None:
            return []
        probes = [Template(image.vectors).showing(FACE) for image in images]
        decisions = decide(before.model, probes, top_k=_SHORTLIST_SIZE)
        owners = owners_of(before.roster, {each.row for decision in decisions for each in decision.candidates})
        found: list[tuple[str, Floats]] = []
        for ids in batches([image_id for image_id in owners if image_id not in self._replaced]):
            vectors = read_vectors(
                in_transaction(self._change.connection), before.pipeline, before.pipeline.main_kind, ids
            )
            found += zip((owners[image_id] for image_id in ids), vectors, strict=True)
        return found

    def apply(self, plan: EnrolmentPlan) -> tuple[dict[str, str], list[str]]:
        """Store a plan, and return its image ids by digest and the ids of the erased images.

        A replaced image is erased only if its person received a new image, or if the image went to someone else.
        """
        change, added, attached = self._change, plan.images(Action.ADD), plan.images(Action.ATTACH)
        people = {step.image.person for step in plan.steps}
        moved = {self._stored[image.sample.digest].id for image in added if image.sample.digest in self._stored}
        removed = {key: owner for key, owner in self._replaced.items() if owner in people or key in moved}
        erase_images(change, removed)

        ids = {digest: stored.id for digest, stored in self._stored.items()}
        ids |= {image.sample.digest: new_id() for image in added}
        if added or attached:
            change.before.recipe.check_size(self.image_count + len(added) - len(removed))
            rows = [_image_row(ids[image.sample.digest], image) for image in added]
            insert_images(change.connection, change.gallery_id(), rows)
            for image in attached:
                attach_ear(change.connection, ids[image.sample.digest], image.sample.ear or b"")
            vectors = {ids[image.sample.digest]: image.vectors for image in added + attached}
            store_descriptors(change.connection, change.before.pipeline, vectors)
            change.audit("enrol", identity_ids=sorted(people), image_ids=list(vectors))
        return ids, list(removed)


def _image_row(image_id: str, image: PreparedImage) -> ImageRow:
    sample, filename = image.sample, image.filename
    box = list(sample.box) if sample.box else None
    return ImageRow(image_id, image.person, sample.digest, now(), filename, box, sample.crop, sample.region, sample.ear)


def add_person(store: Store, gallery: str, name: str | None, details: Details) -> Identity:
    """Create a person who has no picture."""
    erase_expired(store, gallery)
    with store.changing(gallery) as change:
        people = _PersonResolver(change.before)
        who = PersonSelector.of(name, details.get("external_id"))
        identity_id = people.resolve(PersonRequest(who, details, only_new=True))
        people.save(change, [identity_id])
        change.audit("add_identity", identity_ids=[identity_id])
        change.apply()
        return Identity.of(change.after.roster, fetch_identities(change.connection, [identity_id])[identity_id])


def enrol_person(
    store: Store,
    gallery: str,
    person: PersonRequest,
    faces: list[Upload],
    ears: list[Upload],
    *,
    cropped: bool,
    force: bool,
    replacing: Replacing | None = None,
    dry_run: bool = False,
) -> Enrolment:
    """Enrol the images of one person."""
    erase_expired(store, gallery)
    snapshot = store.reader.current(gallery)
    _PersonResolver(snapshot).resolve(person)  # refuse a wrong name or date before the images are decoded
    if ears:
        snapshot.pipeline.require_ears()
    submissions = pair_with_ears([""] * len(faces), faces, ears or None)
    result = enrol(
        store, gallery, submissions, cropped=cropped, person=person, force=force, replacing=replacing, dry_run=dry_run
    )
    return Enrolment(**dict(result), identity=result.identities[0])


def all_their_images(change: Change, images: Sequence[PreparedImage]) -> Iterable[int]:
    """A `Replacing` function that selects every stored image of the people being enrolled."""
    roster = change.before.roster
    return np.flatnonzero(np.isin(roster.labels, roster.labels_of(image.person for image in images)))


def enrol_in_place_of(
    store: Store,
    gallery: str,
    image_id: str,
    face: Upload,
    ears: list[Upload],
    *,
    cropped: bool,
    force: bool,
    dry_run: bool,
    if_version: str | None,
) -> Enrolment:
    """Replace one stored image."""
    roster = store.reader.current(gallery).roster
    owner = roster.identity_ids[roster.labels[roster.row_of(image_id)]]

    def old_image(change: Change, _: Sequence[PreparedImage]) -> Iterable[int]:
        row = change.before.roster.row_of(image_id)
        if owners_of(change.before.roster, [row]) != {image_id: owner}:  # another request has moved the image
            raise image_not_found_error()
        return [row]

    person = PersonRequest(PersonSelector(identity_id=owner), if_version=if_version)
    return enrol_person(
        store, gallery, person, [face], ears, cropped=cropped, force=force, replacing=old_image, dry_run=dry_run
    )


def enrol(
    store: Store,
    gallery: str,
    submissions: Iterable[Submission],
    *,
    cropped: bool,
    skipped: Sequence[SkippedImage] = (),
    person: PersonRequest | None = None,
    force: bool = False,
    replacing: Replacing | None = None,
    dry_run: bool = False,
) -> ArchiveEnrolment:
    """Enrol images in one transaction and one fit.

    All images belong to `person`, if given, and otherwise to the person whom each submission names. `skipped` holds
    the files that the caller has already refused.
    """
    pipeline = store.reader.current(gallery).pipeline
    images, unusable = prepare_images(pipeline, map(_with_clean_filename, submissions), cropped=cropped)
    skipped = [*skipped, *unusable]
    if not images:
        raise no_usable_image_error(skipped)

    erase_expired(store, gallery)  # this frees their names, external ids and images
    store.extract_if_outdated(gallery)
    with store.changing(gallery, commit=not dry_run) as change:
        if (latest := change.before.pipeline).kinds != pipeline.kinds:  # another request has changed the recipe
            images = [image._replace(vectors=latest.extract_stored(image.sample)) for image in images]
        people = _PersonResolver(change.before)
        if person:
            identity_id = people.resolve(person)
            images = [image._replace(person=identity_id) for image in images]
        else:
            images, misnamed = people.resolve_names(images)
            skipped += misnamed
        if declined := people.declined(change):
            skipped += [
                SkippedImage(each.filename, Code.CONSENT_DECLINED, DECLINED)
                for each in images
                if each.person in declined
            ]
            images = [image for image in images if image.person not in declined]
        stored = StoredGallery(change, people.names, images, replacing(change, images) if replacing else ())
        plan = plan_enrolment(images, stored, latest.main_kind, force=force)
        skipped += plan.skipped
        if not plan.steps:
            raise no_usable_image_error(skipped)

        people.save(change, {image.person for image, _ in plan.steps})
        image_ids, removed = stored.apply(plan)
        if not dry_run and (removed or any(action is not Action.REPEAT for _, action in plan.steps)):
            change.apply()
    return _report(change, plan, skipped, image_ids, removed)


def _with_clean_filename(submission: Submission) -> Submission:
    return submission._replace(face=submission.face._replace(filename=clean_filename(submission.face.filename)))


def _report(
    change: Change, plan: EnrolmentPlan, skipped: list[SkippedImage], image_ids: Mapping[str, str], removed: list[str]
) -> ArchiveEnrolment:
    roster, old_roster = change.after.roster, change.before.roster

    def about(image: PreparedImage, identity_id: str) -> dict[str, Any]:
        return {
            "image_id": image_ids[image.sample.digest],
            "filename": image.filename,
            "identity": roster.people[identity_id].name,
            "identity_id": identity_id,
        }

    return ArchiveEnrolment(
        identities=[
            EnrolledIdentity(**ref_fields(roster, roster.label_of(person)), created=not old_roster.has(person))
            for person in dict.fromkeys(image.person for image, _ in plan.steps)
        ],
        enrolled=[
            EnrolledImage(**about(image, image.person), already_enrolled=action is not Action.ADD)
            for image, action in plan.steps
        ],
        skipped=[SkippedFile(**_skipped_fields(file)) for file in skipped],
        warnings=[
            EnrolmentWarning(**about(image, person), code=code, detail=detail)
            for image, code, detail, person in plan.warnings
        ],
        removed_image_ids=removed,
        model_revision=change.after.gallery.revision,
    )


def _skipped_fields(file: SkippedImage) -> dict[str, Any]:
    return {
        "filename": file.image,
        "code": file.code,
        "detail": file.detail,
        "boxes": [box._asdict() for box in file.boxes],
        "parameter": file.parameter,
    }


def no_usable_image_error(skipped: list[SkippedImage]) -> KernelfaceError:
    files = [_skipped_fields(file) for file in skipped]
    return KernelfaceError(Code.NO_USABLE_IMAGE, nothing_enrolled_message(skipped), skipped=files)
