"""Enrol images. Their vectors are extracted before the lock is taken. The plan is made and applied under it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..arrays import Floats
from ..enrolment.names import clean_name
from ..enrolment.offers import Offer, Skipped, Submission, Upload, nothing_enrolled, paired, prepare
from ..enrolment.plan import Action, EnrolmentPlan, Holder, plan_enrolment
from ..errors import Code, KernelfaceError
from ..storage import images
from ..storage.images import ImageRow
from ..storage.rows import new_id, now
from .cautions import Caution, cautions_about
from .intake import Applicant, Enrollee, Intake
from .names import Who, clean_filename
from .retention import erase_expired
from .state.store import Store
from .state.vectors import recent_vectors, store_vectors
from .state.writing import Change


class StoredImage(NamedTuple):
    image_id: str
    filename: str
    identity_id: str
    identity: str
    already_enrolled: bool


@dataclass
class Report:
    people: list[Enrollee] = field(default_factory=list)
    enrolled: list[StoredImage] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[Caution] = field(default_factory=list)
    revision: int = 0


def enrol_person(
    store: Store,
    gallery: str,
    applicant: Applicant,
    faces: list[Upload],
    ears: list[Upload],
    *,
    cropped: bool,
    force: bool,
) -> Report:
    erase_expired(store, gallery)
    snapshot = store.reader.current(gallery)
    name = Intake(snapshot.roster).person(applicant).name  # a refusal need not wait for the images to be read
    if ears:
        snapshot.pipeline.require_ears()
    submissions = paired([name] * len(faces), faces, ears or None)
    return enrol(store, gallery, submissions, cropped=cropped, applicants={name: applicant}, force=force)


def enrol(
    store: Store,
    gallery: str,
    submissions: Iterable[Submission],
    *,
    cropped: bool,
    skipped: Sequence[Skipped] = (),
    applicants: Mapping[str, Applicant] | None = None,
    force: bool = False,
) -> Report:
    """One transaction and one fit for all. `skipped` holds the files that the caller has already refused.

    A submission's `person` is a key of `applicants`, or else a name.
    """
    pipeline = store.reader.current(gallery).pipeline
    offers, unusable = prepare(pipeline, map(_with_clean_filename, submissions), cropped=cropped)
    report = Report(skipped=[*skipped, *unusable])
    if not offers:
        raise _nothing_usable(report)

    erase_expired(store, gallery)  # their names, external ids and images are free again
    store.describe_if_outdated(gallery)
    with store.changing(gallery) as change:
        if (latest := change.before.pipeline).kinds != pipeline.kinds:  # the recipe changed meanwhile
            offers = [offer._replace(vectors=latest.extract_stored(offer.sample)) for offer in offers]
        intake = Intake(change.before.roster)
        people, offers = _owned(intake, offers, applicants or {}, report.skipped)
        enrolled = StoredGallery(change, people)
        plan = plan_enrolment(offers, enrolled, latest.main_kind, force=force)
        report.skipped += plan.skipped
        if not plan.steps:
            raise _nothing_usable(report)

        report.people = [people[key] for key in dict.fromkeys(step.offer.person for step in plan.steps)]
        intake.keep(change, {person.id for person in report.people})
        image_ids = store_images(change, plan, enrolled.image_ids)
        if plan.offers(Action.ATTACH):  # a model can only grow by whole images
            change.refit()
        elif plan.offers(Action.ADD):
            change.images_added()
        report.enrolled = [
            StoredImage(
                image_ids[offer.sample.digest],
                offer.image,
                offer.person,
                people[offer.person].name,
                action is not Action.ADD,
            )
            for offer, action, _ in plan.steps
        ]
        report.warnings = cautions_about(change.before, change.after, plan)
    report.revision = change.after.gallery.revision
    return report


class StoredGallery:
    """A gallery as a plan reads it. A person goes by their id."""

    def __init__(self, change: Change, offered: Mapping[str, Enrollee]) -> None:
        self._change, self._offered = change, offered
        self.image_ids: dict[str, str] = {}  # by digest, of those that were asked about

    def name_of(self, person: str) -> str:
        roster = self._change.before.roster
        return self._offered[person].name if person in self._offered else roster.names[roster.label_of(person)]

    def holders(self, digests: Collection[str]) -> Mapping[str, Holder]:
        found = images.by_digest(self._change.connection, self._change.gallery_id(), list(digests))
        self.image_ids |= {digest: image.id for digest, image in found.items()}
        return {digest: Holder(image.identity_id, image.has_ear) for digest, image in found.items()}

    def vectors_of(self, person: str) -> list[Floats]:
        return recent_vectors(self._change.connection, self._change.before, person)


def _with_clean_filename(submission: Submission) -> Submission:
    return submission._replace(face=submission.face._replace(filename=clean_filename(submission.face.filename)))


def _owned(
    intake: Intake, offers: Sequence[Offer], applicants: Mapping[str, Applicant], skipped: list[Skipped]
) -> tuple[dict[str, Enrollee], list[Offer]]:
    """The people by id, and the offers under those ids. A bare name that is refused costs only its own images."""
    by_key = {key: intake.person(applicant) for key, applicant in applicants.items()}
    people, owned = {}, []
    for offer in offers:
        try:
            person = by_key.get(offer.person) or intake.person(Applicant(Who(clean_name(offer.person))))
            people[person.id] = person
            owned.append(offer._replace(person=person.id))
        except KernelfaceError as error:
            skipped.append(Skipped(offer.image, error.code, error.detail))
    return people, owned


def store_images(change: Change, plan: EnrolmentPlan, known: Mapping[str, str]) -> dict[str, str]:
    """The caller then has the change fitted. Returns the images' ids by digest, with the `known` ones."""
    added, attached = plan.offers(Action.ADD), plan.offers(Action.ATTACH)
    image_ids = {**known, **{offer.sample.digest: new_id() for offer in added}}
    if not added and not attached:
        return image_ids
    change.before.recipe.check_size(len(change.before.roster.image_ids) + len(added))
    images.add(change.connection, change.gallery_id(), [_row(image_ids[each.sample.digest], each) for each in added])
    for offer in attached:
        images.attach_ear(change.connection, image_ids[offer.sample.digest], offer.sample.ear or b"")
    vectors = {image_ids[offer.sample.digest]: offer.vectors for offer in added + attached}
    store_vectors(change.connection, change.before.pipeline, vectors)
    change.audit("enrol", identity_ids=sorted({step.offer.person for step in plan.steps}), image_ids=list(vectors))
    return image_ids


def _row(image_id: str, offer: Offer) -> ImageRow:
    kept = offer.sample
    box = list(kept.box) if kept.box else None
    return ImageRow(image_id, offer.person, kept.digest, now(), offer.image, box, kept.crop, kept.region, kept.ear)


def _nothing_usable(report: Report) -> KernelfaceError:
    files = [{"filename": file.image, "code": file.code, "detail": file.detail} for file in report.skipped]
    return KernelfaceError(Code.NO_USABLE_IMAGE, nothing_enrolled(report.skipped), skipped=files)
