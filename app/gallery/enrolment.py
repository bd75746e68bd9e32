"""Prepare uploaded images, and plan which of them join a gallery.

The checks of whose face an image shows compare descriptors and use no fitted model. The library can therefore give
the server's warnings without a fit for each enrolment.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, partial
from typing import Literal, NamedTuple, Protocol, cast

import numpy as np

from ..arrays import Floats, Ints
from ..errors import Code, KernelfaceError
from ..imaging.codec import Decodable
from ..imaging.geometry import Box
from ..imaging.sample import PictureWarningCode, Point, Sample, take_sample
from ..process import in_parallel
from ..recognition.calibration import MAX_COMPARED_IMAGES, clear_outlier_mask, outlier_mask
from ..recognition.descriptors import (
    RECENT_IMAGES,
    Channel,
    DescriptorKind,
    Samples,
    Vectors,
    kinds_for,
    mostly_photos,
    number_people,
)
from ..recognition.pipeline import Pipeline
from ..recognition.priors import ENOUGH_PICTURES

_DISTANCE_BATCH_ROWS = 256  # bounds the memory of a distance matrix
# The share of new people who may get `looks_like_other` by chance. It equals the default false match rate.
_LOOK_ALIKE_RATE = 0.01

WarningCode = Literal["looks_like_other", "not_same_person", "hard_to_recognise", PictureWarningCode]

NOT_SAME_PERSON = "This face is clearly not the one in their other pictures, or those do not agree on one person."
_SOMEONE_ELSE = (
    f'Filed under "{{}}": {NOT_SAME_PERSON} Use another name, give namesakes external ids, or use `force` to enrol '
    "it anyway."
)
_ENROLLED_AS_OTHER = (
    'This image is already enrolled as "{}". Delete it there first, or merge the two if they are one person.'
)
_WARNINGS = {
    "looks_like_other": 'This image looks like "{}". Move it if it is misfiled, or merge the two.',
    "not_same_person": 'This image is unlike the other pictures of "{}". Delete it if it shows someone else.',
    "hard_to_recognise": 'Many other faces look like this one to the network, so "{}" needs a closer match than most '
    "people, and will often get no name. Enrol four recent pictures from the camera that will identify them, and "
    "renew them often. Staff can check them in by hand.",
}


class Upload(NamedTuple):
    """A file to enrol. `read` is called as late as possible, to save memory."""

    filename: str
    read: Callable[[], Decodable]
    point: Point | None = None  # a pixel in the wanted face, if the picture has several faces
    only_face: bool = False  # skip the picture if it has a second face, however small


class Submission(NamedTuple):
    """An upload, and the person that it should be enrolled as."""

    person: str  # a name or an id, as the caller chooses
    face: Upload
    ear: Upload | None = None


class PreparedImage(NamedTuple):
    """A usable image, with its face cut out and its descriptors extracted."""

    filename: str
    person: str
    sample: Sample
    vectors: Vectors


class SkippedImage(NamedTuple):
    image: str
    code: Code
    detail: str
    boxes: Sequence[Box] = ()  # the faces to choose from, if the picture has several
    parameter: str | None = None  # the option with which the file could be enrolled, if the error names one


def with_point(faces: list[Upload], point: Point | None) -> list[Upload]:
    if point is not None and len(faces) != 1:
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            f"A `point` is for one image, and there are {len(faces)}. Enrol that image on its own.",
        )
    return [face._replace(point=point) for face in faces]


def pair_with_ears(people: list[str], faces: list[Upload], ears: list[Upload] | None) -> list[Submission]:
    if ears is not None and len(ears) != len(faces):
        raise KernelfaceError(
            Code.UNPAIRED_EARS,
            f"Ears pair with faces by order, but there are {len(faces)} images and {len(ears)} ears. "
            "Send one ear for each image.",
        )
    return [Submission(people[index], face, ears[index] if ears else None) for index, face in enumerate(faces)]


def prepare_images(
    pipeline: Pipeline, submissions: Iterable[Submission], *, cropped: bool
) -> tuple[list[PreparedImage], list[SkippedImage]]:
    """Find the faces and extract their descriptors, on every core. This is the slow part of an enrolment."""
    pipeline.require_networks()
    detector = pipeline.extractor.detector

    def prepare(submission: Submission, face: Decodable, ear: Decodable | None) -> PreparedImage | SkippedImage:
        filename, _, point, only_face = submission.face
        try:
            sample = take_sample(face, detector, ear=ear, cropped=cropped, point=point, only_face=only_face)
            return PreparedImage(filename, submission.person, sample, pipeline.extract_stored(sample))
        except KernelfaceError as error:
            boxes = cast(Sequence[Box], error.extra.get("boxes", ()))
            return SkippedImage(filename, error.code, error.detail, boxes)

    def task(submission: Submission) -> Callable[[], PreparedImage | SkippedImage]:
        """Read the files on the calling thread, because they may share one stream."""
        try:
            return partial(
                prepare, submission, submission.face.read(), submission.ear.read() if submission.ear else None
            )
        except KernelfaceError as error:
            return partial(SkippedImage, submission.face.filename, error.code, error.detail)

    outcomes = list(in_parallel(map(task, submissions)))
    prepared = [outcome for outcome in outcomes if isinstance(outcome, PreparedImage)]
    return prepared, [outcome for outcome in outcomes if isinstance(outcome, SkippedImage)]


def nothing_enrolled_message(skipped: list[SkippedImage]) -> str:
    if not skipped:
        return "Nothing was enrolled. There are no images."
    prefix = "" if skipped[0].image == "" else f"{skipped[0].image}: "
    return f"Nothing was enrolled. {prefix}{skipped[0].detail}"


class EnrolledGallery(Protocol):
    """What `plan_enrolment` reads from a gallery."""

    @property
    def image_count(self) -> int: ...

    def name_of(self, person: str) -> str:
        """Return the name of a person who is enrolled, or is being enrolled."""

    def owner_of(self, digest: str) -> tuple[str, bool] | None:
        """Return the person who has this image and whether it has an ear, or None if the image is new."""

    def vectors_of(self, person: str) -> Sequence[Floats]:
        """Return the main descriptors of a person's latest images. A new person has none."""

    def shortlist(self, images: Sequence[PreparedImage]) -> Sequence[tuple[str, Floats]]:
        """Return (person, descriptor) for some enrolled images, including the nearest to each of `images`."""


class Action(Enum):
    ADD = auto()
    REPEAT = auto()  # the person already has this image
    ATTACH = auto()  # the person already has this image, and its ear is new


class Step(NamedTuple):
    image: PreparedImage
    action: Action


class ImageWarning(NamedTuple):
    """A doubt about an added image. `person` is the person whom the image resembles, or else its owner."""

    image: PreparedImage
    code: WarningCode
    detail: str
    person: str


@dataclass(frozen=True)
class EnrolmentPlan:
    steps: list[Step] = field(default_factory=list)
    skipped: list[SkippedImage] = field(default_factory=list)
    warnings: list[ImageWarning] = field(default_factory=list)

    def images(self, action: Action) -> list[PreparedImage]:
        return [step.image for step in self.steps if step.action is action]


def plan_enrolment(
    images: Sequence[PreparedImage], gallery: EnrolledGallery, kind: DescriptorKind, *, force: bool = False
) -> EnrolmentPlan:
    """Decide what to do with each image, comparing faces by the descriptor `kind`.

    An image that is sent for several people goes to the first person whose other pictures it matches.
    """
    if mostly_photos([image.sample.box is not None for image in images]):
        kind = kind.of_photos()
    owners = {image.sample.digest: gallery.owner_of(image.sample.digest) for image in images}
    enrolled = cache(gallery.vectors_of)
    outliers = _find_outliers([image for image in images if not owners[image.sample.digest]], enrolled, kind)
    plan = EnrolmentPlan()
    for image in images:
        digest, has_ear = image.sample.digest, image.sample.ear is not None
        owner, had_ear = owners[digest] or (None, False)
        if owner == image.person:
            plan.steps.append(Step(image, Action.ATTACH if has_ear and not had_ear else Action.REPEAT))
            owners[digest] = image.person, has_ear or had_ear
        elif owner is not None:
            detail = _ENROLLED_AS_OTHER.format(gallery.name_of(owner))
            plan.skipped.append(SkippedImage(image.filename, Code.ENROLLED_AS_OTHER, detail))
        elif outliers.get((image.person, digest)) == "clear" and not force:
            detail = _SOMEONE_ELSE.format(gallery.name_of(image.person))
            plan.skipped.append(SkippedImage(image.filename, Code.NOT_SAME_PERSON, detail))
        else:
            plan.steps.append(Step(image, Action.ADD))
            owners[digest] = image.person, has_ear
    if added := plan.images(Action.ADD):
        plan.warnings.extend(_warnings(added, outliers, gallery, enrolled, kind))
    return plan


def _find_outliers(
    images: Sequence[PreparedImage], enrolled: Callable[[str], Sequence[Floats]], kind: DescriptorKind
) -> dict[tuple[str, str], Literal["possible", "clear"]]:
    """Find the images that are unlike their person's other images. The result's keys are (person, digest)."""
    by_person: dict[str, dict[str, Floats]] = defaultdict(dict)
    for image in images:
        by_person[image.person][image.sample.digest] = image.vectors[kind.channel]
    outliers: dict[tuple[str, str], Literal["possible", "clear"]] = {}
    for person, vectors in by_person.items():
        new = np.array(list(vectors.values()))
        known = np.array(enrolled(person), new.dtype).reshape(-1, new.shape[1])
        possible = outlier_mask(kind, new, known)
        clear = clear_outlier_mask(kind, new, known, possible)
        for digest, is_possible, is_clear in zip(vectors, possible, clear, strict=True):
            if is_possible:
                outliers[person, digest] = "clear" if is_clear else "possible"
    return outliers


def _warnings(
    added: list[PreparedImage],
    outliers: Collection[tuple[str, str]],
    gallery: EnrolledGallery,
    enrolled: Callable[[str], Sequence[Floats]],
    kind: DescriptorKind,
) -> Iterator[ImageWarning]:
    def warning(image: PreparedImage, code: WarningCode, person: str) -> ImageWarning:
        return ImageWarning(image, code, _WARNINGS[code].format(gallery.name_of(person)), person)

    vectors = np.array([image.vectors[kind.channel] for image in added])
    thresholds = kind.radii(vectors, _LOOK_ALIKE_RATE, gallery.image_count + len(added))
    for image in _hard_to_recognise(added, enrolled, kind):
        yield warning(image, "hard_to_recognise", image.person)
    nearest = _nearest_other_people(added, gallery.shortlist(added), kind)
    for image, (other, distance), threshold in zip(added, nearest, thresholds, strict=True):
        for code, detail in image.sample.warnings.items():
            yield ImageWarning(image, code, detail, image.person)
        if distance < threshold:
            yield warning(image, "looks_like_other", other)
        is_outlier = (image.person, image.sample.digest) in outliers
        # A weak descriptor has no distance that separates people in every gallery, so also ask who is nearest.
        if not kind.prior.decisive and (own := enrolled(image.person)):
            is_outlier |= distance < kind.distances(image.vectors[kind.channel][None], np.array(own)).min()
        if is_outlier:
            yield warning(image, "not_same_person", image.person)


def _hard_to_recognise(
    images: Sequence[PreparedImage], enrolled: Callable[[str], Sequence[Floats]], kind: DescriptorKind
) -> Iterator[PreparedImage]:
    """Yield the last image of each person who will have only a few pictures, all of them indistinct."""
    by_person: dict[str, list[PreparedImage]] = defaultdict(list)
    for image in images if kind.cohorts else ():
        by_person[image.person].append(image)
    for person, own in by_person.items():
        vectors = np.array([*enrolled(person), *(image.vectors[kind.channel] for image in own)])
        if len(vectors) < ENOUGH_PICTURES and kind.indistinct(vectors).all():
            yield own[-1]


def _nearest_other_people(
    images: Sequence[PreparedImage], enrolled: Sequence[tuple[str, Floats]], kind: DescriptorKind
) -> Iterator[tuple[str, float]]:
    """Yield each image's nearest other person, enrolled or new, and the distance. It is infinite if there is nobody."""
    people = [image.person for image in images] + [person for person, _ in enrolled]
    vectors = np.array([image.vectors[kind.channel] for image in images] + [vector for _, vector in enrolled])
    labels = number_people(people)
    for start in range(0, len(images), _DISTANCE_BATCH_ROWS):
        rows = slice(start, min(start + _DISTANCE_BATCH_ROWS, len(images)))
        distances = np.where(labels[rows, None] == labels, np.inf, kind.distances(vectors[rows], vectors))
        yield from ((people[row.argmin()], row.min()) for row in distances)


class MemoryGallery:
    """A gallery in memory, with its images in enrolment order. People are known by their names."""

    def __init__(self, pipeline: Pipeline, images: Iterable[tuple[str, Sample, Vectors]] = ()) -> None:
        self.pipeline = pipeline
        self.names: list[str] = []  # by label
        self.people: list[str] = []  # by row, as are the next two
        self.samples: list[Sample] = []
        self.vectors: list[Vectors] = []
        self._rows_by_name: dict[str, list[int]] = {}
        self._row_by_digest: dict[str, int] = {}  # by digest
        for image in images:
            self._append(*image)

    @property
    def image_count(self) -> int:
        return len(self.samples)

    def name_of(self, person: str) -> str:
        return person

    def owner_of(self, digest: str) -> tuple[str, bool] | None:
        row = self._row_by_digest.get(digest)
        return None if row is None else (self.people[row], self.samples[row].ear is not None)

    def vectors_of(self, person: str) -> list[Floats]:
        channel = self.pipeline.main_kind.channel
        return [self.vectors[row][channel] for row in self._rows_by_name.get(person, [])[-MAX_COMPARED_IMAGES:]]

    def shortlist(self, images: Sequence[PreparedImage]) -> list[tuple[str, Floats]]:
        channel = self.pipeline.main_kind.channel
        return [(name, vectors[channel]) for name, vectors in zip(self.people, self.vectors, strict=True)]

    def apply(self, plan: EnrolmentPlan) -> None:
        added = plan.images(Action.ADD)
        self.pipeline.recipe.check_size(len(self.samples) + len(added))
        for image in added:
            self._append(image.person, image.sample, image.vectors)
        for image in plan.images(Action.ATTACH):
            row = self._row_by_digest[image.sample.digest]
            self.samples[row], self.vectors[row] = image.sample, image.vectors

    def without(self, name: str) -> "MemoryGallery":
        if name not in self._rows_by_name:
            raise KernelfaceError(Code.IDENTITY_NOT_FOUND, f'Nobody is enrolled as "{name}".')
        images = zip(self.people, self.samples, self.vectors, strict=True)
        return MemoryGallery(self.pipeline, (image for image in images if image[0] != name))

    def training_samples(self) -> Samples:
        kinds = self.pipeline.kinds
        return Samples(
            number_people(self.people),
            kinds_for(kinds, [sample.box is not None for sample in self.samples[-RECENT_IMAGES:]]),
            np.array([sample.ear is not None for sample in self.samples], bool),
            self._fetch,
        )

    def _fetch(self, channel: Channel, rows: Ints) -> Floats:
        """Return one channel's descriptors for these rows, extracting and caching any that are missing."""
        missing = [row for row in rows.tolist() if channel not in self.vectors[row]]
        extracted = in_parallel(partial(self.pipeline.extract_stored, self.samples[row], [channel]) for row in missing)
        for row, vectors in zip(missing, extracted, strict=True):
            self.vectors[row] = {**self.vectors[row], **vectors}
        return np.array([self.vectors[row][channel] for row in rows.tolist()])

    def _append(self, name: str, sample: Sample, vectors: Vectors) -> None:
        if name not in self._rows_by_name:
            self.names.append(name)
        self._rows_by_name.setdefault(name, []).append(len(self.samples))
        self._row_by_digest[sample.digest] = len(self.samples)
        self.people.append(name)
        self.samples.append(sample)
        self.vectors.append(vectors)
