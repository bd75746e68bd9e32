"""Enrol images. Their vectors are extracted before the lock is taken. The plan is made and applied under it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..enrolment.names import clean_name
from ..enrolment.offers import Offer, Skipped, Submission, Upload, nothing_enrolled, paired, prepare
from ..enrolment.plan import Action, ImageWarning, plan_enrolment
from ..errors import Code, KernelfaceError
from .intake import Applicant, Enrollee, Intake
from .names import Who, clean_filename
from .people import owners_of
from .retention import erase_expired
from .state.roster import Roster, no_such_image
from .state.store import Store
from .state.writing import Change
from .stored_gallery import StoredGallery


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
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[tuple[str, ImageWarning]] = field(default_factory=list)  # each with its image's id
    removed: list[str] = field(default_factory=list)  # the ids of the images that were replaced
    roster: Roster = field(default_factory=Roster)
    revision: int = 0


# Gives the rows of the images that the offers are to take the place of.
Replacing = Callable[[Change, Sequence[Offer]], Iterable[int]]


def enrol_person(
    store: Store,
    gallery: str,
    applicant: Applicant,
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
    name = Intake(snapshot).person(applicant).name  # a refusal need not wait for the images to be read
    if ears:
        snapshot.pipeline.require_ears()
    submissions = paired([name] * len(faces), faces, ears or None)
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


def all_their_images(change: Change, offers: Sequence[Offer]) -> Iterable[int]:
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

    def that_image(change: Change, _: Sequence[Offer]) -> Iterable[int]:
        row = change.before.roster.row_of(image_id)
        if owners_of(change.before.roster, [row]) != {image_id: owner}:  # it was moved meanwhile
            raise no_such_image()
        return [row]

    applicant = Applicant(Who(identity_id=owner), if_version=if_version)
    return enrol_person(
        store, gallery, applicant, [face], ears, cropped=cropped, force=force, replacing=that_image, dry_run=dry_run
    )


def enrol(
    store: Store,
    gallery: str,
    submissions: Iterable[Submission],
    *,
    cropped: bool,
    skipped: Sequence[Skipped] = (),
    applicants: Mapping[str, Applicant] | None = None,
    force: bool = False,
    replacing: Replacing | None = None,
    dry_run: bool = False,
) -> EnrolmentReport:
    """One transaction and one fit for all. `skipped` holds the files that the caller has already refused.

    A submission's `person` is a key of `applicants`, or else a name.
    """
    pipeline = store.reader.current(gallery).pipeline
    offers, unusable = prepare(pipeline, map(_with_clean_filename, submissions), cropped=cropped)
    report = EnrolmentReport(skipped=[*skipped, *unusable])
    if not offers:
        raise _nothing_usable(report)

    erase_expired(store, gallery)  # their names, external ids and images are free again
    store.describe_if_outdated(gallery)
    with store.changing(gallery, commit=not dry_run) as change:
        if (latest := change.before.pipeline).kinds != pipeline.kinds:  # the recipe changed meanwhile
            offers = [offer._replace(vectors=latest.extract_stored(offer.sample)) for offer in offers]
        intake = Intake(change.before)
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


def fields_of(file: Skipped) -> dict[str, Any]:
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
    return KernelfaceError(Code.NO_USABLE_IMAGE, nothing_enrolled(report.skipped), skipped=files)
