"""Prepare uploaded images, and plan which of them join a gallery."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, partial
from typing import Literal, NamedTuple, Protocol, cast

import numpy as np

from ..arrays import Floats, Ints
from ..errors import Code, KernelfaceError
from ..imaging.codec import Decodable
from ..imaging.geometry import Box
from ..imaging.parallel import in_parallel
from ..imaging.sample import PictureWarningCode, Point, Sample, take_sample
from ..recognition.calibration import MOST_COMPARED, clear_outlier_mask, outlier_mask
from ..recognition.descriptors import (
    RECENT,
    Channel,
    DescriptorKind,
    Samples,
    Vectors,
    kinds_for,
    mostly_photos,
    number_people,
)
from ..recognition.pipeline import Pipeline
from ..recognition.priors import SEVERAL

_ROWS_AT_A_TIME = 256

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
_LOOK_ALIKE_RATE = 0.01  # of newcomers who may be warned of by chance, as a gallery names strangers by default


class Upload(NamedTuple):
    """A file that is read only when its turn comes."""

    filename: str
    read: Callable[[], Decodable]
    point: Point | None = None  # in the face that is wanted, if the picture has several
    only_face: bool = False  # skip the picture if it has a second face, however small


class Submission(NamedTuple):
    person: str  # a name, or any key that the caller knows them by
    face: Upload
    ear: Upload | None = None


class PreparedImage(NamedTuple):
    """A usable image."""

    image: str  # its file name
    person: str
    sample: Sample
    vectors: Vectors


class SkippedImage(NamedTuple):
    image: str
    code: Code
    detail: str
    boxes: Sequence[Box] = ()  # the faces to choose from, where that is the trouble
    parameter: str | None = None  # the option with which the file could be enrolled, if the error names one


def with_point(faces: list[Upload], point: Point | None) -> list[Upload]:
    if point is not None and len(faces) != 1:
        raise KernelfaceError(
            Code.INVALID_REQUEST, f"A `point` is for one image, and there are {len(faces)}. Enrol that one on its own."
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
    """The slow part of an enrolment, on every core."""
    pipeline.require_networks()
    detector = pipeline.extractor.detector

    def offer(submission: Submission, face: Decodable, ear: Decodable | None) -> PreparedImage | SkippedImage:
        filename, _, point, only_face = submission.face
        try:
            sample = take_sample(face, detector, ear=ear, cropped=cropped, point=point, only_face=only_face)
            return PreparedImage(filename, submission.person, sample, pipeline.extract_stored(sample))
        except KernelfaceError as error:
            boxes = cast(Sequence[Box], error.extra.get("boxes", ()))
            return SkippedImage(filename, error.code, error.detail, boxes)

    def task(submission: Submission) -> Callable[[], PreparedImage | SkippedImage]:
        """The files are read now, as they may share one stream."""
        try:
            return partial(offer, submission, submission.face.read(), submission.ear.read() if submission.ear else None)
        except KernelfaceError as error:
            return partial(SkippedImage, submission.face.filename, error.code, error.detail)

    outcomes = list(in_parallel(map(task, submissions)))
    offers = [outcome for outcome in outcomes if isinstance(outcome, PreparedImage)]
    return offers, [outcome for outcome in outcomes if isinstance(outcome, SkippedImage)]


def nothing_enrolled_error(skipped: list[SkippedImage]) -> str:
    return "Nothing was enrolled. " + (
        f"{skipped[0].image}: {skipped[0].detail}" if skipped else "There are no images."
    )


# Whose face an offered image shows, going by the descriptors alone.
#
# No model is asked, so the library warns as the server does without a fit for each enrolment.


class Outlier(Enum):
    POSSIBLE = auto()
    CLEAR = auto()


class Neighbour(NamedTuple):
    person: str
    distance: float


def find_outlier_images(
    offers: Sequence[PreparedImage], enrolled: Callable[[str], Sequence[Floats]], kind: DescriptorKind
) -> dict[tuple[str, str], Outlier]:
    """By person and digest, the images that are unlike that person's others."""
    by_person: dict[str, dict[str, Floats]] = defaultdict(dict)
    for offer in offers:
        by_person[offer.person][offer.sample.digest] = offer.vectors[kind.channel]
    found = {}
    for person, pictures in by_person.items():
        offered = np.array(list(pictures.values()))
        known = np.array(enrolled(person), offered.dtype).reshape(-1, offered.shape[1])
        strange = outlier_mask(kind, offered, known)
        for digest, possible, clear in zip(
            pictures, strange, clear_outlier_mask(kind, offered, known, strange), strict=True
        ):
            if possible:
                found[person, digest] = Outlier.CLEAR if clear else Outlier.POSSIBLE
    return found


def hard_to_recognise(
    offers: Sequence[PreparedImage], enrolled: Callable[[str], Sequence[Floats]], kind: DescriptorKind
) -> list[PreparedImage]:
    """The last offer of each person who will have only a few pictures, all of them indistinct."""
    by_person: dict[str, list[PreparedImage]] = defaultdict(list)
    for offer in offers if kind.cohorts else ():
        by_person[offer.person].append(offer)
    found = []
    for person, own in by_person.items():
        pictures = np.array([*enrolled(person), *(offer.vectors[kind.channel] for offer in own)])
        if len(pictures) < SEVERAL and kind.indistinct(pictures).all():
            found.append(own[-1])
    return found


def nearest_others(
    offers: Sequence[PreparedImage], enrolled: Sequence[tuple[str, Floats]], kind: DescriptorKind
) -> Iterator[Neighbour]:
    """For each offer, the nearest image of anyone else, enrolled or offered. Without one, the distance is infinite."""
    people = [offer.person for offer in offers] + [person for person, _ in enrolled]
    vectors = np.array([offer.vectors[kind.channel] for offer in offers] + [vector for _, vector in enrolled])
    labels = number_people(people)
    for start in range(0, len(offers), _ROWS_AT_A_TIME):
        rows = slice(start, min(start + _ROWS_AT_A_TIME, len(offers)))
        distances = np.where(labels[rows, None] == labels, np.inf, kind.distances(vectors[rows], vectors))
        yield from (Neighbour(people[row.argmin()], row.min()) for row in distances)


class ImageOwner(NamedTuple):
    """Who has an image already."""

    person: str
    has_ear: bool


class EnrolledGallery(Protocol):
    """What a plan reads of a gallery."""

    @property
    def image_count(self) -> int: ...

    def name_of(self, person: str) -> str:
        """Of someone who is enrolled or offered."""
        ...

    def holders(self, digests: Collection[str]) -> Mapping[str, ImageOwner]:
        """Of those images that are enrolled."""
        ...

    def vectors_of(self, person: str) -> Sequence[Floats]:
        """Their latest, of the main kind. A newcomer has none."""
        ...

    def shortlist(self, offers: Sequence[PreparedImage]) -> Sequence[tuple[str, Floats]]:
        """The person and vector of some enrolled images, among which are the nearest to each offer."""
        ...


class Action(Enum):
    ADD = auto()
    REPEAT = auto()  # this person has the image already
    ATTACH = auto()  # and it now gains its ear


class Step(NamedTuple):
    offer: PreparedImage
    action: Action


class ImageWarning(NamedTuple):
    """An image that is added all the same. `person` is whom it looks like, or else whose image it is."""

    offer: PreparedImage
    code: WarningCode
    detail: str
    person: str


@dataclass(frozen=True)
class EnrolmentPlan:
    steps: list[Step] = field(default_factory=list)
    skipped: list[SkippedImage] = field(default_factory=list)
    warnings: list[ImageWarning] = field(default_factory=list)

    def offers(self, action: Action) -> list[PreparedImage]:
        return [step.offer for step in self.steps if step.action is action]


def plan_enrolment(
    offers: Sequence[PreparedImage], gallery: EnrolledGallery, kind: DescriptorKind, *, force: bool = False
) -> EnrolmentPlan:
    """An image is taken once, for the first to bring it who has that face. `kind` says whose face it is."""
    if mostly_photos([offer.sample.box is not None for offer in offers]):
        kind = kind.of_photos()
    holders, enrolled = dict(gallery.holders({offer.sample.digest for offer in offers})), cache(gallery.vectors_of)
    misfits = find_outlier_images([offer for offer in offers if offer.sample.digest not in holders], enrolled, kind)
    plan = EnrolmentPlan()
    for offer in offers:
        digest, has_ear = offer.sample.digest, offer.sample.ear is not None
        holder = holders.get(digest)
        if holder and holder.person != offer.person:
            detail = _ENROLLED_AS_OTHER.format(gallery.name_of(holder.person))
            plan.skipped.append(SkippedImage(offer.image, Code.ENROLLED_AS_OTHER, detail))
        elif holder:
            plan.steps.append(Step(offer, Action.ATTACH if has_ear and not holder.has_ear else Action.REPEAT))
            holders[digest] = ImageOwner(offer.person, has_ear or holder.has_ear)
        elif misfits.get((offer.person, digest)) is Outlier.CLEAR and not force:
            detail = _SOMEONE_ELSE.format(gallery.name_of(offer.person))
            plan.skipped.append(SkippedImage(offer.image, Code.NOT_SAME_PERSON, detail))
        else:
            plan.steps.append(Step(offer, Action.ADD))
            holders[digest] = ImageOwner(offer.person, has_ear)
    if added := plan.offers(Action.ADD):
        plan.warnings.extend(_warnings(added, misfits, gallery, enrolled, kind))
    return plan


def _warnings(
    added: list[PreparedImage],
    misfits: Collection[tuple[str, str]],
    gallery: EnrolledGallery,
    enrolled: Callable[[str], Sequence[Floats]],
    kind: DescriptorKind,
) -> Iterator[ImageWarning]:
    def warning(offer: PreparedImage, code: WarningCode, person: str) -> ImageWarning:
        return ImageWarning(offer, code, _WARNINGS[code].format(gallery.name_of(person)), person)

    vectors = np.array([offer.vectors[kind.channel] for offer in added])
    radii = kind.radii(vectors, _LOOK_ALIKE_RATE, gallery.image_count + len(added))
    for offer in hard_to_recognise(added, enrolled, kind):
        yield warning(offer, "hard_to_recognise", offer.person)
    for offer, other, same_face in zip(
        added, nearest_others(added, gallery.shortlist(added), kind), radii, strict=True
    ):
        for code, detail in offer.sample.warnings:
            yield ImageWarning(offer, code, detail, offer.person)
        if other.distance < same_face:
            yield warning(offer, "looks_like_other", other.person)
        unlike = (offer.person, offer.sample.digest) in misfits
        # No distance of a weaker descriptor means two people in every gallery, so it also goes by who is nearest.
        if not kind.prior.decisive and (own := enrolled(offer.person)):
            unlike |= other.distance < kind.distances(offer.vectors[kind.channel][None], np.array(own)).min()
        if unlike:
            yield warning(offer, "not_same_person", offer.person)


class MemoryGallery:
    """Its images keep the order of their enrolment. A person goes by their name."""

    def __init__(self, pipeline: Pipeline, images: Iterable[tuple[str, Sample, Vectors]] = ()) -> None:
        self.pipeline = pipeline
        self.names: list[str] = []  # by label
        self.people: list[str] = []  # by row, as are the next two
        self.samples: list[Sample] = []
        self.vectors: list[Vectors] = []
        self._rows_of: dict[str, list[int]] = {}
        self._row_with: dict[str, int] = {}  # by digest
        for image in images:
            self._append(*image)

    @property
    def image_count(self) -> int:
        return len(self.samples)

    def name_of(self, person: str) -> str:
        return person

    def holders(self, digests: Collection[str]) -> Mapping[str, ImageOwner]:
        rows = {digest: self._row_with[digest] for digest in digests if digest in self._row_with}
        return {digest: ImageOwner(self.people[row], self.samples[row].ear is not None) for digest, row in rows.items()}

    def vectors_of(self, person: str) -> list[Floats]:
        channel = self.pipeline.main_kind.channel
        return [self.vectors[row][channel] for row in self._rows_of.get(person, [])[-MOST_COMPARED:]]

    def shortlist(self, offers: Sequence[PreparedImage]) -> list[tuple[str, Floats]]:
        channel = self.pipeline.main_kind.channel
        return [(name, vectors[channel]) for name, vectors in zip(self.people, self.vectors, strict=True)]

    def apply(self, plan: EnrolmentPlan) -> None:
        added = plan.offers(Action.ADD)
        self.pipeline.recipe.check_size(len(self.samples) + len(added))
        for offer in added:
            self._append(offer.person, offer.sample, offer.vectors)
        for offer in plan.offers(Action.ATTACH):
            row = self._row_with[offer.sample.digest]
            self.samples[row], self.vectors[row] = offer.sample, offer.vectors

    def without(self, name: str) -> "MemoryGallery":
        if name not in self._rows_of:
            raise KernelfaceError(Code.IDENTITY_NOT_FOUND, f'Nobody is enrolled as "{name}".')
        images = zip(self.people, self.samples, self.vectors, strict=True)
        return MemoryGallery(self.pipeline, (image for image in images if image[0] != name))

    def training_samples(self) -> Samples:
        kinds = self.pipeline.kinds
        return Samples(
            number_people(self.people),
            kinds_for(kinds, [sample.box is not None for sample in self.samples[-RECENT:]]),
            {"ear": np.array([sample.ear is not None for sample in self.samples], bool)},
            self._fetch,
        )

    def _fetch(self, channel: Channel, rows: Ints) -> Floats:
        """What an image lacks is computed, and kept with its other vectors."""
        lacking = [row for row in rows.tolist() if channel not in self.vectors[row]]
        extracted = in_parallel(partial(self.pipeline.extract_stored, self.samples[row], [channel]) for row in lacking)
        for row, vectors in zip(lacking, extracted, strict=True):
            self.vectors[row] = {**self.vectors[row], **vectors}
        return np.array([self.vectors[row][channel] for row in rows.tolist()])

    def _append(self, name: str, sample: Sample, vectors: Vectors) -> None:
        if name not in self._rows_of:
            self.names.append(name)
        self._rows_of.setdefault(name, []).append(len(self.samples))
        self._row_with[sample.digest] = len(self.samples)
        self.people.append(name)
        self.samples.append(sample)
        self.vectors.append(vectors)
