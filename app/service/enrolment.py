"""Enrol images. They are decoded and described before the lock is taken, then stored and fitted under it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..descriptors.describer import Describer
from ..errors import Code, KernelfaceError
from ..imaging.ears import read_ear
from ..imaging.encode import encode_png
from ..imaging.faces import take_portrait
from ..imaging.quality import is_featureless
from ..recognition.decisions import require_ears
from ..recognition.samples import FACE
from ..recognition.training import check_size
from ..storage import identities, images
from ..storage.identities import IdentityRow
from ..storage.images import Entry, ImageRow
from ..storage.rows import batches, new_id, now
from .names import caseless, clean_filename, clean_name, name_conflict
from .store import Store
from .vectors import Described, describe_rows, store_vectors
from .writing import Change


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


class Resemblance(NamedTuple):
    """An enrolled image that the model took for another person."""

    image_id: str
    filename: str
    identity_id: str
    identity: str


@dataclass
class Report:
    enrolled: list[Enrolled] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    resemblances: list[Resemblance] = field(default_factory=list)
    revision: int = 0


def enrol_person(
    store: Store, gallery: str, name: str, faces: list[Upload], ears: list[Upload], *, cropped: bool
) -> Report:
    name = clean_name(name)
    snapshot = store.reader.current(gallery)
    snapshot.roster.label_named(name)
    if ears:
        require_ears(snapshot.recipe.modalities)
        if len(ears) != len(faces):
            raise KernelfaceError(
                Code.UNPAIRED_EARS,
                f"Ears pair with faces by order, but there are {len(faces)} images and {len(ears)} ears. "
                "Send one ear for each image.",
            )
    submissions = [Submission(name, face, ears[index] if ears else None) for index, face in enumerate(faces)]
    return enrol(store, gallery, submissions, cropped=cropped, skipped=[])


def enrol(
    store: Store, gallery: str, submissions: Iterable[Submission], *, cropped: bool, skipped: list[Skipped]
) -> Report:
    """One fit for all. `skipped` holds the files that the caller has already refused."""
    report = Report(skipped=skipped)
    describer = store.reader.current(gallery).describer(store.describers)
    usable = []
    for submission in submissions:
        try:
            usable.append((clean_name(submission.name), _read(submission, describer, cropped)))
        except KernelfaceError as error:
            report.skipped.append(Skipped(clean_filename(submission.face.filename), error.code, error.detail))
    if not usable:
        raise _nothing_usable(report)
    described = describe_rows(describer, [row for _, row in usable])

    with store.changing(gallery) as change:
        if (latest := change.before.describer(store.describers)) is not describer:  # the recipe changed meanwhile
            describer, described = latest, describe_rows(latest, [row for _, row in usable])
        _store(change, describer, usable, described, report)
        if not report.enrolled:
            raise _nothing_usable(report)
    report.revision = change.after.gallery.revision
    return report


def _read(submission: Submission, describer: Describer, cropped: bool) -> ImageRow:
    portrait = take_portrait(submission.face.read(), describer.finder, cropped=cropped)
    return ImageRow(
        id=new_id(),
        identity_id="",
        digest=portrait.digest,
        created_at=now(),
        filename=clean_filename(submission.face.filename),
        box=list(portrait.box) if portrait.box else None,
        crop=portrait.crop,
        region=portrait.region,
        ear=_read_ear(submission.ear) if submission.ear else None,
    )


def _read_ear(upload: Upload) -> bytes:
    try:
        ear = read_ear(upload.read())
        if is_featureless(ear):
            raise KernelfaceError(Code.BLANK_IMAGE, "The image is blank or only noise. Send an ear.")
    except KernelfaceError as error:
        raise KernelfaceError(error.code, f"Its ear, {clean_filename(upload.filename)}: {error.detail}") from error
    return encode_png(ear)


def _store(
    change: Change, describer: Describer, usable: list[tuple[str, ImageRow]], described: Described, report: Report
) -> None:
    roster, connection = change.before.roster, change.connection
    names = dict(zip(roster.identity_ids, roster.names, strict=True))
    known = images.by_digest(connection, change.gallery_id(), [row.digest for _, row in usable])
    newcomers: dict[str, IdentityRow] = {}
    added: list[ImageRow] = []
    new_ears: dict[str, ImageRow] = {}  # for images that were enrolled without one

    for name, row in usable:
        try:
            label = roster.label_named(name)
            newcomer = newcomers.get(caseless(name)) or IdentityRow(new_id(), name, {}, now())
            if newcomer.name != name:
                raise name_conflict(newcomer.name)
            identity_id = newcomer.id if label is None else roster.identity_ids[label]
            twin = known.get(row.digest)
            if twin and twin.identity_id != identity_id:
                raise KernelfaceError(
                    Code.ENROLLED_AS_OTHER,
                    f'This image is already enrolled as "{names[twin.identity_id]}". Delete it there first, or merge '
                    "the two if they are one person.",
                )
        except KernelfaceError as error:
            report.skipped.append(Skipped(row.filename, error.code, error.detail))
            continue
        if twin is None:
            if label is None:
                newcomers[caseless(name)], names[identity_id] = newcomer, name
            added.append(row._replace(identity_id=identity_id))
            known[row.digest] = Entry(row.id, identity_id, 0, row.ear is not None)
        elif row.ear and not twin.has_ear:
            new_ears[twin.id] = row
        report.enrolled.append(Enrolled(known[row.digest].id, row.filename, identity_id, name, twin is not None))
    if not added and not new_ears:
        return

    check_size(change.before.recipe, len(roster.image_ids) + len(added))
    report.resemblances = _resemblances(change, added, described)
    identities.add(connection, change.gallery_id(), list(newcomers.values()))
    images.add(connection, change.gallery_id(), added)
    for image_id, row in new_ears.items():
        images.attach_ear(connection, image_id, row.ear or b"")
    faces = {row.id: described["face"][row.id] for row in added}
    ears = {
        key: described["ear"][row.id] for key, row in [*((row.id, row) for row in added), *new_ears.items()] if row.ear
    }
    store_vectors(connection, describer, {"face": faces, "ear": ears})
    change.audit(
        "enrol",
        identity_ids=sorted({image.identity_id for image in report.enrolled}),
        image_ids=[*faces, *new_ears],
    )
    if new_ears:
        change.refit()
    else:
        change.images_added()


def _resemblances(change: Change, added: list[ImageRow], described: Described) -> list[Resemblance]:
    model, roster = change.before.model, change.before.roster
    if model is None:
        return []
    found = []
    for batch in batches(added):
        matches = model.matchers[FACE].match({"face": np.array([described["face"][row.id] for row in batch])})
        for row, match in zip(batch, matches, strict=True):
            label = match.candidates[0].label
            if match.accepted and roster.identity_ids[label] != row.identity_id:
                found.append(Resemblance(row.id, row.filename, roster.identity_ids[label], roster.names[label]))
    return found


def _nothing_usable(report: Report) -> KernelfaceError:
    first = f" {report.skipped[0].filename}: {report.skipped[0].detail}" if report.skipped else " There are no images."
    return KernelfaceError(
        Code.NO_USABLE_IMAGE, f"Nothing was enrolled.{first}", skipped=[file._asdict() for file in report.skipped]
    )
