"""Enrol images. Descriptors are extracted before the gallery is locked, and the plan is applied under the lock."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Floats
from ...errors import Code, KernelfaceError
from ...gallery.enrolment import (
    Action,
    EnrolmentPlan,
    ImageOwner,
    ImageWarning,
    PreparedImage,
    SkippedImage,
    Submission,
    Upload,
    nothing_enrolled_error,
    pair_with_ears,
    plan_enrolment,
    prepare_images,
)
from ...gallery.names import PersonSelector, caseless, clean_filename, clean_name, name_conflict_error
from ...recognition.descriptors import FACE, Template
from ...recognition.pipeline import decide
from ...store.people import (
    IdentityRow,
    ImageRow,
    attach_ear,
    fetch_identities,
    images_by_digest,
    insert_identities,
    insert_images,
)
from ...store.roster import Roster, identity_not_found_error, image_not_found_error
from ...store.snapshot import Snapshot, read_vectors, recent_vectors, store_descriptors, through
from ...store.store import Store
from ...store.tables import batches, new_id, now
from ...store.transactions import Change
from ..retention import erase_expired
from .service import (
    Details,
    Person,
    check_erase_date,
    edit_person,
    erase_images,
    owners_of,
    person_in,
    require_person_version,
    validate_new_details,
)

_SHORTLISTED = 5  # people for each offer. The model ranks much as the descriptors do, but not exactly


# Gives the rows of the images that the offers are to take the place of.
Replacing = Callable[[Change, Sequence[PreparedImage]], Iterable[int]]


@dataclass(frozen=True)
class PersonRequest:
    who: PersonSelector
    details: Details = field(default_factory=dict)  # as they were sent
    only_new: bool = False
    if_version: str | None = None


class Enrollee(NamedTuple):
    id: str
    name: str
    created: bool


def add_person(store: Store, gallery: str, name: str, details: Details) -> Person:
    """With no picture."""
    erase_expired(store, gallery)
    with store.changing(gallery) as change:
        intake = PersonResolver(change.before)
        person = intake.person(
            PersonRequest(PersonSelector.of(name, details.get("external_id")), details, only_new=True)
        )
        intake.keep(change, [person.id])
        change.audit("add_identity", identity_ids=[person.id])
        change.renamed()
        return person_in(change.after.roster, fetch_identities(change.connection, [person.id])[person.id])


class PersonResolver:
    """It stores nothing until `keep`, so that someone with no usable image is neither created nor changed."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._roster, self._time_zone = snapshot.roster, snapshot.gallery.time_zone
        self._newcomers: dict[str, IdentityRow] = {}  # by caseless name
        self._edits: dict[str, Details] = {}
        self._versions: dict[str, str] = {}

    def person(self, applicant: PersonRequest) -> Enrollee:
        roster, who = self._roster, applicant.who
        details = validate_new_details(applicant.details, self._time_zone)
        if who.identity_id and who.external_id and roster.external_ids[roster.label_of(who.identity_id)] is None:
            roster.require_free_external_id(who.external_id)
            details["external_id"], who = who.external_id, replace(who, external_id=None)
        label = roster.look_up(who)
        if label is None:
            newcomer = self._newcomer(who, details)
            return Enrollee(newcomer.id, newcomer.name, created=True)
        person = Enrollee(roster.identity_ids[label], roster.names[label], created=False)
        if applicant.only_new:
            detail = f'"{person.name}" is already enrolled. Add to them by `identity_id`, or choose another name.'
            raise KernelfaceError(Code.NAME_CONFLICT, detail, identity_ids=[person.id])
        if applicant.if_version is not None:
            self._versions[person.id] = applicant.if_version
        if details:
            self._edits[person.id] = details
        return person

    def keep(self, change: Change, identity_ids: Collection[str]) -> None:
        for identity_id, version in self._versions.items():
            require_person_version(change, identity_id, version)
        for identity_id, details in self._edits.items():
            if identity_id in identity_ids:
                edit_person(change, identity_id, details)
        newcomers = [row for row in self._newcomers.values() if row.id in identity_ids]
        insert_identities(change.connection, change.gallery_id(), newcomers)

    def _newcomer(self, who: PersonSelector, details: Details) -> IdentityRow:
        name, external_id = who.name, who.external_id
        if who.identity_id is not None:
            raise identity_not_found_error()
        if name is None:
            raise KernelfaceError(
                Code.IDENTITY_NOT_FOUND,
                "Nobody has this external id. To create them, send their name in `identity` too.",
            )
        if self._roster.has(name):
            raise KernelfaceError(Code.INVALID_NAME, "That is someone's id, and not a name. Send it as `identity_id`.")
        if external_id is None and (holder := self._roster.labels_by_external_id.get(name)) is not None:
            # A second record of a member would outlive their expiry and their erasure.
            raise KernelfaceError(
                Code.EXTERNAL_ID_CONFLICT,
                f'"{name}" is the external id of "{self._roster.names[holder]}". Use their name, or send it as '
                "`external_id`.",
                identity_ids=[self._roster.identity_ids[holder]],
            )
        self._roster.require_free_name(name, external_id)
        if external_id is not None:
            self._roster.require_free_external_id(external_id)
        row = IdentityRow(new_id(), name, {}, now(), external_id)._replace(**details)
        check_erase_date(None, row)
        row = self._newcomers.setdefault(caseless(name), row)
        if row.name != name:
            raise name_conflict_error(row.name)
        return row


class StoredGallery:
    def __init__(
        self, change: Change, names: Mapping[str, str], offers: Sequence[PreparedImage], replaced: Iterable[int]
    ) -> None:
        """`names` are of those who are offered images.

        The plan does not see the `replaced` rows, so a picture of the wrong person cannot keep out the right one.
        """
        self._change, self._names = change, names
        self._known = images_by_digest(change.connection, change.gallery_id(), [each.sample.digest for each in offers])
        self._leaving = owners_of(change.before.roster, replaced)
        for offer in offers:
            if (twin := self._known.get(offer.sample.digest)) and twin.identity_id == offer.person:
                self._leaving.pop(twin.id, None)  # it would replace itself

    @property
    def image_count(self) -> int:
        return len(self._change.before.roster.image_ids)

    def name_of(self, person: str) -> str:
        roster = self._change.before.roster
        return self._names.get(person) or roster.names[roster.label_of(person)]

    def holders(self, digests: Collection[str]) -> Mapping[str, ImageOwner]:
        return {
            digest: ImageOwner(image.identity_id, image.has_ear)
            for digest in digests
            if (image := self._known.get(digest)) and image.id not in self._leaving
        }

    def vectors_of(self, person: str) -> list[Floats]:
        return recent_vectors(self._change.connection, self._change.before, person, without=self._leaving)

    def shortlist(self, offers: Sequence[PreparedImage]) -> list[tuple[str, Floats]]:
        """The model picks them, so that the gallery's vectors need not all be read."""
        before = self._change.before
        if before.model is None:
            return []
        probes = [Template((), offer.vectors).showing(FACE) for offer in offers]
        decisions = decide(before.model, probes, top_k=_SHORTLISTED)
        owners = owners_of(before.roster, {each.row for decision in decisions for each in decision.candidates})
        found: list[tuple[str, Floats]] = []
        for ids in batches([key for key in owners if key not in self._leaving]):
            vectors = read_vectors(through(self._change.connection), before.pipeline, before.pipeline.main_kind, ids)
            found += zip((owners[key] for key in ids), vectors, strict=True)
        return found

    def apply(self, plan: EnrolmentPlan) -> tuple[dict[str, str], list[str]]:
        """Returns the plan's image ids by digest, and the ids of the images that went. The caller has it fitted.

        A replaced image goes only if its person got another, or if someone else got it.
        """
        change, added, attached = self._change, plan.offers(Action.ADD), plan.offers(Action.ATTACH)
        served = {step.offer.person for step in plan.steps}
        taken = {self._known[offer.sample.digest].id for offer in added if offer.sample.digest in self._known}
        removed = {key: owner for key, owner in self._leaving.items() if owner in served or key in taken}
        erase_images(change, removed)

        ids = {digest: image.id for digest, image in self._known.items()}
        ids |= {offer.sample.digest: new_id() for offer in added}
        if added or attached:
            change.before.recipe.check_size(len(change.before.roster.image_ids) + len(added) - len(removed))
            insert_images(
                change.connection, change.gallery_id(), [_row(ids[each.sample.digest], each) for each in added]
            )
            for offer in attached:
                attach_ear(change.connection, ids[offer.sample.digest], offer.sample.ear or b"")
            vectors = {ids[offer.sample.digest]: offer.vectors for offer in added + attached}
            store_descriptors(change.connection, change.before.pipeline, vectors)
            change.audit("enrol", identity_ids=sorted(served), image_ids=list(vectors))
        return ids, list(removed)


def _row(image_id: str, offer: PreparedImage) -> ImageRow:
    kept = offer.sample
    box = list(kept.box) if kept.box else None
    return ImageRow(image_id, offer.person, kept.digest, now(), offer.image, box, kept.crop, kept.region, kept.ear)


class StoredImage(NamedTuple):
    image_id: str
    filename: str
    identity_id: str
    identity: str
    already_enrolled: bool


@dataclass
class EnrolmentReport:
    people: list[Enrollee] = field(default_factory=list)
    enrolled: list[StoredImage] = field(default_factory=list)
    skipped: list[SkippedImage] = field(default_factory=list)
    warnings: list[tuple[str, ImageWarning]] = field(default_factory=list)  # each with its image's id
    removed: list[str] = field(default_factory=list)  # the ids of the images that were replaced
    roster: Roster = field(default_factory=Roster)
    revision: int = 0


def enrol_person(
    store: Store,
    gallery: str,
    applicant: PersonRequest,
    faces: list[Upload],
    ears: list[Upload],
    *,
    cropped: bool,
    force: bool,
    replacing: Replacing | None = None,
    dry_run: bool = False,
) -> EnrolmentReport:
    erase_expired(store, gallery)
    snapshot = store.reader.current(gallery)
    name = PersonResolver(snapshot).person(applicant).name  # a refusal need not wait for the images to be read
    if ears:
        snapshot.pipeline.require_ears()
    submissions = pair_with_ears([name] * len(faces), faces, ears or None)
    return enrol(
        store,
        gallery,
        submissions,
        cropped=cropped,
        applicants={name: applicant},
        force=force,
        replacing=replacing,
        dry_run=dry_run,
    )


def all_their_images(change: Change, offers: Sequence[PreparedImage]) -> Iterable[int]:
    roster = change.before.roster
    return np.flatnonzero(np.isin(roster.labels, roster.identity_ids.find_all(offer.person for offer in offers)))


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
) -> EnrolmentReport:
    roster = store.reader.current(gallery).roster
    owner = roster.identity_ids[roster.labels[roster.row_of(image_id)]]

    def that_image(change: Change, _: Sequence[PreparedImage]) -> Iterable[int]:
        row = change.before.roster.row_of(image_id)
        if owners_of(change.before.roster, [row]) != {image_id: owner}:  # it was moved meanwhile
            raise image_not_found_error()
        return [row]

    applicant = PersonRequest(PersonSelector(identity_id=owner), if_version=if_version)
    return enrol_person(
        store, gallery, applicant, [face], ears, cropped=cropped, force=force, replacing=that_image, dry_run=dry_run
    )


def enrol(
    store: Store,
    gallery: str,
    submissions: Iterable[Submission],
    *,
    cropped: bool,
    skipped: Sequence[SkippedImage] = (),
    applicants: Mapping[str, PersonRequest] | None = None,
    force: bool = False,
    replacing: Replacing | None = None,
    dry_run: bool = False,
) -> EnrolmentReport:
    """One transaction and one fit for all. `skipped` holds the files that the caller has already refused.

    A submission's `person` is a key of `applicants`, or else a name.
    """
    pipeline = store.reader.current(gallery).pipeline
    offers, unusable = prepare_images(pipeline, map(_with_clean_filename, submissions), cropped=cropped)
    report = EnrolmentReport(skipped=[*skipped, *unusable])
    if not offers:
        raise _nothing_usable(report)

    erase_expired(store, gallery)  # their names, external ids and images are free again
    store.describe_if_outdated(gallery)
    with store.changing(gallery, commit=not dry_run) as change:
        if (latest := change.before.pipeline).kinds != pipeline.kinds:  # the recipe changed meanwhile
            offers = [offer._replace(vectors=latest.extract_stored(offer.sample)) for offer in offers]
        intake = PersonResolver(change.before)
        people, offers = _owned(intake, offers, applicants or {}, report.skipped)
        enrolled = StoredGallery(
            change,
            {key: person.name for key, person in people.items()},
            offers,
            replacing(change, offers) if replacing else (),
        )
        plan = plan_enrolment(offers, enrolled, latest.main_kind, force=force)
        report.skipped += plan.skipped
        if not plan.steps:
            raise _nothing_usable(report)

        report.people = [people[key] for key in dict.fromkeys(step.offer.person for step in plan.steps)]
        intake.keep(change, {person.id for person in report.people})
        image_ids, report.removed = enrolled.apply(plan)
        if not dry_run and (report.removed or any(step.action is not Action.REPEAT for step in plan.steps)):
            change.refit()
        report.enrolled = [
            StoredImage(
                image_ids[offer.sample.digest],
                offer.image,
                offer.person,
                people[offer.person].name,
                action is not Action.ADD,
            )
            for offer, action in plan.steps
        ]
        report.warnings = [(image_ids[warning.offer.sample.digest], warning) for warning in plan.warnings]
    report.roster, report.revision = change.after.roster, change.after.gallery.revision
    return report


def _with_clean_filename(submission: Submission) -> Submission:
    return submission._replace(face=submission.face._replace(filename=clean_filename(submission.face.filename)))


def _owned(
    intake: PersonResolver,
    offers: Sequence[PreparedImage],
    applicants: Mapping[str, PersonRequest],
    skipped: list[SkippedImage],
) -> tuple[dict[str, Enrollee], list[PreparedImage]]:
    """The people by id, and the offers under those ids. A bare name that is refused costs only its own images."""
    by_key = {key: intake.person(applicant) for key, applicant in applicants.items()}
    people, owned = {}, []
    for offer in offers:
        try:
            person = by_key.get(offer.person) or intake.person(PersonRequest(PersonSelector(clean_name(offer.person))))
            people[person.id] = person
            owned.append(offer._replace(person=person.id))
        except KernelfaceError as error:
            skipped.append(SkippedImage(offer.image, error.code, error.detail))
    return people, owned


def fields_of(file: SkippedImage) -> dict[str, Any]:
    """As the API gives them, in an answer or a problem."""
    boxes = [box._asdict() for box in file.boxes]
    return {
        "filename": file.image,
        "code": file.code,
        "detail": file.detail,
        "boxes": boxes,
        "parameter": file.parameter,
    }


def _nothing_usable(report: EnrolmentReport) -> KernelfaceError:
    files = [fields_of(file) for file in report.skipped]
    return KernelfaceError(Code.NO_USABLE_IMAGE, nothing_enrolled_error(report.skipped), skipped=files)
