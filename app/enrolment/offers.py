"""From the files that are submitted for enrolment to what a gallery is offered. No gallery is read."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, cast

from ..errors import Code, KernelfaceError
from ..faces.sample import Point, Sample, take_sample
from ..features.parallel import in_parallel
from ..images.decode import Decodable
from ..images.geometry import Box
from ..matching.pipeline import Pipeline
from ..matching.samples import Vectors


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


class Offer(NamedTuple):
    """A usable image."""

    image: str  # its file name
    person: str
    sample: Sample
    vectors: Vectors


class Skipped(NamedTuple):
    image: str
    code: Code
    detail: str
    boxes: Sequence[Box] = ()  # the faces to choose from, where that is the trouble
    parameter: str | None = None  # the option with which the file could be enrolled, if the error names one


def pointed(faces: list[Upload], point: Point | None) -> list[Upload]:
    if point is not None and len(faces) != 1:
        raise KernelfaceError(
            Code.INVALID_REQUEST, f"A `point` is for one image, and there are {len(faces)}. Enrol that one on its own."
        )
    return [face._replace(point=point) for face in faces]


def paired(people: list[str], faces: list[Upload], ears: list[Upload] | None) -> list[Submission]:
    if ears is not None and len(ears) != len(faces):
        raise KernelfaceError(
            Code.UNPAIRED_EARS,
            f"Ears pair with faces by order, but there are {len(faces)} images and {len(ears)} ears. "
            "Send one ear for each image.",
        )
    return [Submission(people[index], face, ears[index] if ears else None) for index, face in enumerate(faces)]


def prepare(
    pipeline: Pipeline, submissions: Iterable[Submission], *, cropped: bool
) -> tuple[list[Offer], list[Skipped]]:
    """The slow part of an enrolment, on every core."""
    pipeline.require_networks()
    detector = pipeline.extractor.detector

    def offer(submission: Submission, face: Decodable, ear: Decodable | None) -> Offer | Skipped:
        filename, _, point, only_face = submission.face
        try:
            sample = take_sample(face, detector, ear=ear, cropped=cropped, point=point, only_face=only_face)
            return Offer(filename, submission.person, sample, pipeline.extract_stored(sample))
        except KernelfaceError as error:
            boxes = cast(Sequence[Box], error.extra.get("boxes", ()))
            return Skipped(filename, error.code, error.detail, boxes)

    def task(submission: Submission) -> Callable[[], Offer | Skipped]:
        """The files are read now, as they may share one stream."""
        try:
            return partial(offer, submission, submission.face.read(), submission.ear.read() if submission.ear else None)
        except KernelfaceError as error:
            return partial(Skipped, submission.face.filename, error.code, error.detail)

    outcomes = list(in_parallel(map(task, submissions)))
    offers = [outcome for outcome in outcomes if isinstance(outcome, Offer)]
    return offers, [outcome for outcome in outcomes if isinstance(outcome, Skipped)]


def nothing_enrolled(skipped: list[Skipped]) -> str:
    return "Nothing was enrolled. " + (
        f"{skipped[0].image}: {skipped[0].detail}" if skipped else "There are no images."
    )
