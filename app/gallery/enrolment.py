"""Prepare uploaded images, and plan which of them join a gallery.

The checks for mislabelled images compare descriptors and use no fitted model, so the library can give the server's
warnings without a fit for each enrolment.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Literal, NamedTuple, Protocol, cast

import numpy as np

from ..arrays import Floats, Ints, number_people
from ..errors import Code, KernelfaceError
from ..imaging.codec import Decodable
from ..imaging.geometry import Box
from ..imaging.sample import PictureWarningCode, Point, Sample, take_sample
from ..process import in_parallel
from ..recognition.descriptors import RECENT_IMAGES, Channel, DescriptorKind, Samples, Vectors, kinds_for, mostly_photos
from ..recognition.label_errors import MAX_COMPARED_IMAGES, clear_outlier_mask, outlier_mask
from ..recognition.pipeline import Pipeline
from ..recognition.priors import ENOUGH_PICTURES

_DISTANCE_BATCH_ROWS = 256  # bounds the memory of a distance matrix
# The share of new people who may get `looks_like_other` by chance. It equals the default false match rate.
_LOOK_ALIKE_RATE = 0.01

WarningCode = Literal["looks_like_other", "not_same_person", "hard_to_recognise", PictureWarningCode]

NOT_SAME_PERSON = "This face clearly differs from the person's other pictures, or those pictures show several people."
_NOT_SAME_PERSON_ADVICE = (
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
    """A file to enrol. It is read as late as possible, to save memory."""

    filename: str
    read: Callable[[], Decodable]
    person: str = ""  # a name or an id, as the caller chooses
    read_ear: Callable[[], Decodable] | None = None


class PreparedImage(NamedTuple):
    """A usable image, with its face cut out and its descriptors extracted."""

    filename: str
    person: str
    sample: Sample
    vectors: Vectors
    already_enrolled: bool = False  # `plan_enrolment` sets this if the person has the image


class SkippedImage(NamedTuple):
    image: str  # the file name
    code: Code
    detail: str
    boxes: Sequence[Box] = ()  # the faces to choose from, if the picture has several


class ImageWarning(NamedTuple):
    """A reason to check an image that was added."""

    image: str  # the file name
    code: WarningCode
    detail: str
    identity: str  # the person whom the image resembles, or else its owner


@dataclass(frozen=True)
class EnrolmentPlan:
    images: list[PreparedImage] = field(default_factory=list)  # the accepted images, in the order given
    with_new_ear: list[PreparedImage] = field(default_factory=list)  # already enrolled, but without an ear until now
    skipped: list[SkippedImage] = field(default_factory=list)
    # Each warning comes with its image, because file names may repeat.
    warnings: list[tuple[PreparedImage, ImageWarning]] = field(default_factory=list)

    @property
    def added(self) -> list[PreparedImage]:
        return [image for image in self.images if not image.already_enrolled]


class EnrolledGallery(Protocol):
    """What `plan_enrolment` reads from a gallery."""

    pipeline: Pipeline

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


def pair_with_ears(pipeline: Pipeline, faces: Sequence[Upload], ears: Sequence[Upload]) -> list[Upload]:
    pipeline.require_ears()
    if len(ears) != len(faces):
        raise KernelfaceError(
            Code.UNPAIRED_EARS,
            f"Ears pair with faces by order, but there are {len(faces)} images and {len(ears)} ears. "
            "Send one ear for each image.",
        )
    return [face._replace(read_ear=ear.read) for face, ear in zip(faces, ears, strict=True)]


def prepare_images(
    pipeline: Pipeline, uploads: Sequence[Upload], *, cropped: bool, point: Point | None = None, only_face: bool = False
) -> tuple[list[PreparedImage], list[SkippedImage]]:
    """Find the faces and extract their descriptors, on every core. This is the slow part of an enrolment.

    `point` is a pixel in the wanted face of a single upload. `only_face` skips any picture with a second face.
    """
    if point is not None and len(uploads) != 1:
        detail = f"A `point` is for one image, and there are {len(uploads)}. Enrol that image on its own."
        raise KernelfaceError(Code.INVALID_REQUEST, detail)
    pipeline.require_networks()
    detector = pipeline.extractor.detector

    def prepare(upload: Upload, face: Decodable, ear: Decodable | None) -> PreparedImage | SkippedImage:
        try:
            sample = take_sample(face, detector, ear=ear, cropped=cropped, point=point, only_face=only_face)
            return PreparedImage(upload.filename, upload.person, sample, pipeline.extract_stored(sample))
        except KernelfaceError as error:
            return _skipped(upload.filename, error)

    def task(upload: Upload) -> Callable[[], PreparedImage | SkippedImage]:
        """Read the files on the calling thread, because they may share one stream."""
        try:
            return partial(prepare, upload, upload.read(), upload.read_ear() if upload.read_ear else None)
        except KernelfaceError as error:
            return partial(_skipped, upload.filename, error)

    outcomes = list(in_parallel(map(task, uploads)))
    prepared = [outcome for outcome in outcomes if isinstance(outcome, PreparedImage)]
    return prepared, [outcome for outcome in outcomes if isinstance(outcome, SkippedImage)]


def assign_people(
    images: Iterable[PreparedImage], person_for: Callable[[str], str]
) -> tuple[list[PreparedImage], list[SkippedImage]]:
    """Replace each image's `person` with the gallery's key for that person. Skip the image if `person_for` raises."""
    assigned, skipped = [], []
    for image in images:
        try:
            assigned.append(image._replace(person=person_for(image.person)))
        except KernelfaceError as error:
            skipped.append(_skipped(image.filename, error))
    return assigned, skipped


def _skipped(filename: str, error: KernelfaceError) -> SkippedImage:
    return SkippedImage(filename, error.code, error.detail, cast(Sequence[Box], error.extra.get("boxes", ())))


def no_usable_image_error(skipped: list[SkippedImage]) -> KernelfaceError:
    cause = "There are no images."
    if skipped:
        cause = f"{skipped[0].image}: {skipped[0].detail}" if skipped[0].image else skipped[0].detail
    return KernelfaceError(Code.NO_USABLE_IMAGE, f"Nothing was enrolled. {cause}", skipped=skipped)


def plan_enrolment(images: Sequence[PreparedImage], gallery: EnrolledGallery, *, force: bool = False) -> EnrolmentPlan:
    """Decide which images to add. With `force`, an image that clearly shows someone else is added with a warning.

    An image that is sent for several people goes to the first person whose other pictures it matches.
    """
    owners = {image.sample.digest: gallery.owner_of(image.sample.digest) for image in images}
    kind = gallery.pipeline.main_kind
    if mostly_photos([image.sample.box is not None for image in images]):
        kind = kind.of_photos()
    checks = _FaceChecks([image for image in images if not owners[image.sample.digest]], gallery, kind)
    plan = EnrolmentPlan()
    for image in images:
        digest, has_ear = image.sample.digest, image.sample.ear is not None
        owner, had_ear = owners[digest] or (None, False)
        if owner not in (None, image.person):
            detail = _ENROLLED_AS_OTHER.format(gallery.name_of(owner))
            plan.skipped.append(SkippedImage(image.filename, Code.ENROLLED_AS_OTHER, detail))
        elif owner is None and (image.person, digest) in checks.clear_outliers and not force:
            detail = _NOT_SAME_PERSON_ADVICE.format(gallery.name_of(image.person))
            plan.skipped.append(SkippedImage(image.filename, Code.NOT_SAME_PERSON, detail))
        else:
            plan.images.append(image._replace(already_enrolled=owner is not None))
            if owner is not None and has_ear and not had_ear:
                plan.with_new_ear.append(image)
            owners[digest] = image.person, has_ear or had_ear
    if plan.added:
        plan.warnings.extend(checks.warnings(plan.added))
    return plan


class _FaceChecks:
    """Compares the faces of new images with each other and with a gallery's, by the descriptor `kind`."""

    def __init__(self, images: Sequence[PreparedImage], gallery: EnrolledGallery, kind: DescriptorKind) -> None:
        self._gallery, self._kind = gallery, kind
        self._enrolled: dict[str, Floats] = {}  # (n_images, n_features) for each person who gets a new image
        # The (person, digest) of each image that is unlike the person's other images.
        self._outliers: set[tuple[str, str]] = set()
        self.clear_outliers: set[tuple[str, str]] = set()
        for person, own in _by_person(images).items():
            distinct = {(person, image.sample.digest): image for image in own}
            new = self._vectors(distinct.values())
            enrolled = np.array(gallery.vectors_of(person), new.dtype).reshape(-1, new.shape[1])
            is_outlier = outlier_mask(kind, new, enrolled)
            self._enrolled[person] = enrolled
            self._outliers.update(compress(distinct, is_outlier))
            self.clear_outliers.update(compress(distinct, clear_outlier_mask(kind, new, enrolled, is_outlier)))

    def warnings(self, added: Sequence[PreparedImage]) -> Iterator[tuple[PreparedImage, ImageWarning]]:
        kind, gallery = self._kind, self._gallery

        def warning(image: PreparedImage, code: WarningCode, person: str) -> tuple[PreparedImage, ImageWarning]:
            return image, ImageWarning(image.filename, code, _WARNINGS[code].format(gallery.name_of(person)), person)

        for person, own in _by_person(added).items():
            vectors = np.concatenate([self._enrolled[person], self._vectors(own)])
            if kind.cohorts and len(vectors) < ENOUGH_PICTURES and kind.indistinct(vectors).all():
                yield warning(own[-1], "hard_to_recognise", person)
        thresholds = kind.radii(self._vectors(added), _LOOK_ALIKE_RATE, gallery.image_count + len(added))
        for image, (other, distance), threshold in zip(added, self._nearest_others(added), thresholds, strict=True):
            for code, detail in image.sample.warnings.items():
                yield image, ImageWarning(image.filename, code, detail, image.person)
            if distance < threshold:
                yield warning(image, "looks_like_other", other)
            is_outlier = (image.person, image.sample.digest) in self._outliers
            # A weak descriptor has no distance that separates people in every gallery, so also ask who is nearest.
            if not kind.prior.decisive and len(enrolled := self._enrolled[image.person]):
                is_outlier |= distance < kind.distances(self._vectors([image]), enrolled).min()
            if is_outlier:
                yield warning(image, "not_same_person", image.person)

    def _nearest_others(self, images: Sequence[PreparedImage]) -> Iterator[tuple[str, float]]:
        """Yield each image's nearest other person, enrolled or new, and the distance (infinite if there is none)."""
        enrolled = self._gallery.shortlist(images)
        people = [image.person for image in images] + [person for person, _ in enrolled]
        vectors = np.array([*self._vectors(images), *(vector for _, vector in enrolled)])
        labels = number_people(people)
        for start in range(0, len(images), _DISTANCE_BATCH_ROWS):
            rows = slice(start, min(start + _DISTANCE_BATCH_ROWS, len(images)))
            distances = np.where(labels[rows, None] == labels, np.inf, self._kind.distances(vectors[rows], vectors))
            yield from ((people[row.argmin()], row.min()) for row in distances)

    def _vectors(self, images: Iterable[PreparedImage]) -> Floats:
        return np.array([image.vectors[self._kind.channel] for image in images])


def _by_person(images: Iterable[PreparedImage]) -> dict[str, list[PreparedImage]]:
    groups = defaultdict(list)
    for image in images:
        groups[image.person].append(image)
    return groups


class MemoryGallery:
    """A gallery in memory, with its images in enrolment order. People are known by their names."""

    def __init__(self, pipeline: Pipeline, images: Iterable[PreparedImage] = ()) -> None:
        self.pipeline = pipeline
        self.names: list[str] = []  # by label
        self.images: list[PreparedImage] = []  # by row
        self._rows_by_name: dict[str, list[int]] = {}
        self._row_by_digest: dict[str, int] = {}
        for image in images:
            self._append(image)

    @property
    def image_count(self) -> int:
        return len(self.images)

    def name_of(self, person: str) -> str:
        return person

    def owner_of(self, digest: str) -> tuple[str, bool] | None:
        if digest not in self._row_by_digest:
            return None
        image = self.images[self._row_by_digest[digest]]
        return image.person, image.sample.ear is not None

    def vectors_of(self, person: str) -> list[Floats]:
        rows = self._rows_by_name.get(person, [])[-MAX_COMPARED_IMAGES:]
        return [self.images[row].vectors[self.pipeline.main_kind.channel] for row in rows]

    def shortlist(self, images: Sequence[PreparedImage]) -> list[tuple[str, Floats]]:
        channel = self.pipeline.main_kind.channel
        return [(image.person, image.vectors[channel]) for image in self.images]

    def apply(self, plan: EnrolmentPlan) -> None:
        self.pipeline.recipe.check_size(len(self.images) + len(plan.added))
        for image in plan.added:
            self._append(image)
        for image in plan.with_new_ear:
            self.images[self._row_by_digest[image.sample.digest]] = image

    def training_samples(self) -> Samples:
        return Samples(
            number_people([image.person for image in self.images]),
            kinds_for(self.pipeline.kinds, [image.sample.box is not None for image in self.images[-RECENT_IMAGES:]]),
            np.array([image.sample.ear is not None for image in self.images], bool),
            self._fetch,
        )

    def _fetch(self, channel: Channel, rows: Ints) -> Floats:
        """Return one channel's descriptors for these rows, extracting and caching any that are missing."""
        images = self.images
        missing = [row for row in rows.tolist() if channel not in images[row].vectors]
        extracted = in_parallel(partial(self.pipeline.extract_stored, images[row].sample, [channel]) for row in missing)
        for row, vectors in zip(missing, extracted, strict=True):
            images[row] = images[row]._replace(vectors={**images[row].vectors, **vectors})
        return np.array([images[row].vectors[channel] for row in rows.tolist()])

    def _append(self, image: PreparedImage) -> None:
        if image.person not in self._rows_by_name:
            self.names.append(image.person)
        self._rows_by_name.setdefault(image.person, []).append(len(self.images))
        self._row_by_digest[image.sample.digest] = len(self.images)
        self.images.append(image)
