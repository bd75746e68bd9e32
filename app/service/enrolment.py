"""Enrol images. They are decoded and described before the lock is taken, then stored and fitted under it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ..enrolment.admission import NOT_SAME_PERSON, Entry, Verdict, admit
from ..enrolment.names import clean_name
from ..errors import Code, KernelfaceError
from ..features.parallel import in_parallel
from ..library.recogniser import Recogniser
from ..storage import images
from ..storage.images import ImageRow
from ..storage.rows import new_id, now
from .cautions import Caution, cautions_about
from .intake import Applicant, Enrollee, Intake
from .names import Who, clean_filename
from .retention import erase_expired
from .state.store import Store
from .state.vectors import describe_rows, recent_vectors, store_vectors
from .state.writing import Change


class Upload(NamedTuple):
    """A file that is read only when its turn comes."""

    filename: str
    read: Callable[[], bytes]


class Submission(NamedTuple):
    name: str
    face: Upload
    ear: Upload | None = None


class Enrolled(NamedTuple):
    image_id: str
    filename: str
    identity_id: str
    identity: str
    already_enrolled: bool


class Skipped(NamedTuple):
    filename: str
    code: Code
    detail: str


class _Offer(NamedTuple):
    name: str
    row: ImageRow
    entry: Entry


@dataclass
class Report:
    people: list[Enrollee] = field(default_factory=list)
    enrolled: list[Enrolled] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    cautions: list[Caution] = field(default_factory=list)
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
        snapshot.recogniser.require_ears()
        if len(ears) != len(faces):
            raise KernelfaceError(
                Code.UNPAIRED_EARS,
                f"Ears pair with faces by order, but there are {len(faces)} images and {len(ears)} ears. "
                "Send one ear for each image.",
            )
    submissions = [Submission(name, face, ears[index] if ears else None) for index, face in enumerate(faces)]
    return enrol(store, gallery, submissions, cropped=cropped, skipped=[], applicant=applicant, force=force)


def enrol(
    store: Store,
    gallery: str,
    submissions: Iterable[Submission],
    *,
    cropped: bool,
    skipped: list[Skipped],
    applicant: Applicant | None = None,
    force: bool = False,
) -> Report:
    """One fit for all. `skipped` holds the files that the caller has already refused.

    The images are all the `applicant`'s if there is one, and otherwise go by their names.
    """
    report = Report(skipped=skipped)
    recogniser = store.reader.current(gallery).recogniser
    recogniser.require_networks()
    offers = []
    for outcome in in_parallel(_studying(recogniser, submission, cropped) for submission in submissions):
        if isinstance(outcome, Skipped):
            report.skipped.append(outcome)
        else:
            offers.append(outcome)
    if not offers:
        raise _nothing_usable(report)

    erase_expired(store, gallery)  # their names, external ids and images are free again
    store.describe_if_outdated(gallery)
    with store.changing(gallery) as change:
        if (latest := change.before.recogniser).kinds != recogniser.kinds:  # the recipe changed meanwhile
            described = describe_rows(latest, [offer.row for offer in offers])
            offers = [offer._replace(entry=offer.entry._replace(vectors=described[offer.row.id])) for offer in offers]
        _store(change, offers, applicant, force, report)
        if not report.enrolled:
            raise _nothing_usable(report)
    report.revision = change.after.gallery.revision
    return report


def _studying(recogniser: Recogniser, submission: Submission, cropped: bool) -> Callable[[], _Offer | Skipped]:
    """Read the files now, as they share one stream, and return the rest of the work for any thread."""
    filename = clean_filename(submission.face.filename)

    def study(name: str, face: bytes, ear: bytes | None) -> _Offer | Skipped:
        try:
            entry = recogniser.study(face, ear, cropped=cropped)
        except KernelfaceError as error:
            return Skipped(filename, error.code, error.detail)
        kept = entry.portrait
        box = list(kept.box) if kept.box else None
        row = ImageRow(new_id(), "", kept.digest, now(), filename, box, kept.crop, kept.region, entry.ear)
        return _Offer(name, row, entry)

    try:
        ear = submission.ear.read() if submission.ear else None
        return partial(study, clean_name(submission.name), submission.face.read(), ear)
    except KernelfaceError as error:
        return partial(Skipped, filename, error.code, error.detail)


def _store(change: Change, offers: list[_Offer], applicant: Applicant | None, force: bool, report: Report) -> None:
    roster, connection = change.before.roster, change.connection
    intake, people, owned = Intake(roster), {}, []
    sole = intake.person(applicant) if applicant else None
    for offer in offers:
        try:
            person = sole or intake.person(Applicant(Who(offer.name)))
            people[person.id] = person
            owned.append(offer._replace(name=person.name, row=offer.row._replace(identity_id=person.id)))
        except KernelfaceError as error:
            report.skipped.append(Skipped(offer.row.filename, error.code, error.detail))

    known = images.by_digest(connection, change.gallery_id(), [offer.row.digest for offer in owned])
    owners = {digest: twin.identity_id for digest, twin in known.items()}
    kind = change.before.recogniser.main_kind
    enrolled = partial(recent_vectors, connection, change.before)
    verdicts = admit([(offer.row.identity_id, offer.entry) for offer in owned], owners, kind, enrolled, force=force)
    added: dict[str, _Offer] = {}
    new_ears: dict[str, _Offer] = {}  # for images that were enrolled without one
    for offer, verdict in zip(owned, verdicts, strict=True):
        row = offer.row
        if verdict is Verdict.STRANGER:
            detail = (
                f'Filed under "{offer.name}": {NOT_SAME_PERSON} Use another name, give namesakes external ids, or use '
                "`force` to enrol it anyway."
            )
            report.skipped.append(Skipped(row.filename, Code.NOT_SAME_PERSON, detail))
            continue
        twin = known.setdefault(row.digest, images.Entry(row.id, row.identity_id, 0, row.ear is not None))
        if verdict is Verdict.TAKEN:
            owner = people.get(twin.identity_id) or roster.headings[roster.label_of(twin.identity_id)]
            detail = (
                f'This image is already enrolled as "{owner.name}". Delete it there first, or merge '
                "the two if they are one person."
            )
            report.skipped.append(Skipped(row.filename, Code.ENROLLED_AS_OTHER, detail))
            continue
        if verdict.joins:
            added[row.id] = offer
        elif row.ear and not twin.has_ear:
            new_ears[twin.id] = offer
        report.enrolled.append(Enrolled(twin.id, row.filename, row.identity_id, offer.name, verdict is Verdict.REPEAT))
    enrolled_ids = dict.fromkeys(image.identity_id for image in report.enrolled)
    report.people = [people[identity_id] for identity_id in enrolled_ids]
    intake.keep(change, enrolled_ids)
    if not added and not new_ears:
        return

    change.before.recipe.check_size(len(roster.image_ids) + len(added))
    images.add(connection, change.gallery_id(), [offer.row for offer in added.values()])
    for image_id, offer in new_ears.items():
        images.attach_ear(connection, image_id, offer.row.ear or b"")
    described = {image_id: offer.entry.vectors for image_id, offer in (added | new_ears).items()}
    store_vectors(connection, change.before.recogniser, described)
    change.audit("enrol", identity_ids=sorted(enrolled_ids), image_ids=list(described))
    if new_ears:
        change.refit()
    else:
        change.images_added()
    roster = change.after.roster
    doubtful = {offer.row.id for offer, verdict in zip(owned, verdicts, strict=True) if verdict is Verdict.DOUBTFUL}
    entries = {key: offer.entry for key, offer in added.items()}
    report.cautions = [
        Caution(key, added[key].row.filename, code, roster.identity_ids[label], roster.names[label])
        for key, code, label in cautions_about(change.before, change.after, entries, doubtful)
    ]


def _nothing_usable(report: Report) -> KernelfaceError:
    first = f" {report.skipped[0].filename}: {report.skipped[0].detail}" if report.skipped else " There are no images."
    return KernelfaceError(
        Code.NO_USABLE_IMAGE, f"Nothing was enrolled.{first}", skipped=[file._asdict() for file in report.skipped]
    )
