"""Convert a Python program's arguments for the `Recogniser`, and define its results."""

import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, get_args

import numpy as np
from PIL import Image

from ..errors import Code, KernelfaceError
from ..imaging.codec import Decodable
from ..imaging.geometry import Box
from ..imaging.sample import Point
from ..networks import weights
from ..recognition.model import default_recipe, recipe_named
from ..recognition.pipeline import Extractor, Pipeline
from ..recognition.spaces import Decision
from ..settings import Settings
from ..tracking import tracker
from ..tracking.frames import Frame, FrameSampler, to_frame
from .enrolment import (
    Action,
    EnrolmentPlan,
    PreparedImage,
    SkippedImage,
    Submission,
    Upload,
    WarningCode,
    nothing_enrolled_message,
    pair_with_ears,
    with_point,
)
from .folders import NameFrom, read_folder
from .names import caseless, clean_name, name_conflict_error

AnyImage = Decodable | str | PathLike[str] | bytearray | memoryview | BinaryIO
_MAX_COLOUR_CHANNELS = 4


class NamedCandidate(NamedTuple):
    identity: str
    distance: float


@dataclass(frozen=True)
class Answer:
    identity: str | None  # None for a stranger
    distance: float  # to the nearest enrolled image, in the model's space
    threshold: float  # the largest distance that gets a name
    candidates: list[NamedCandidate]  # the nearest people, whether or not one is named
    box: Box | None  # None for a crop
    score: float | None  # the detector's confidence
    quality: float | None


class EnrolmentWarning(NamedTuple):
    image: str
    code: WarningCode
    detail: str
    identity: str  # the person whom the image resembles, or else its owner


@dataclass(frozen=True)
class Enrolment:
    added: int
    already_enrolled: int
    skipped: list[SkippedImage]
    warnings: list[EnrolmentWarning] = field(default_factory=list)


@dataclass(frozen=True)
class Visit:
    """One person's stay in front of the camera."""

    id: str
    status: str  # "named", "unknown", or "undecided" for a face that was hardly seen
    identity: str | None
    distance: float | None  # from the pooled template to the nearest person; None while the face has not moved
    threshold: float | None
    box: Box  # where the face was last seen
    frames: int  # how many frames the template is pooled from
    first_seen: float  # in seconds from the first frame
    last_seen: float


def choose_pipeline(name: str | None, parameters: Mapping[str, Any], settings: Settings) -> Pipeline:
    """Build a named recipe's pipeline. Without a name, use the recipe that a server's new gallery would get."""
    recipe = recipe_named(name or default_recipe(has_networks=True).recipe, parameters)
    extractor = Extractor(settings)
    if recipe.needs_networks:
        cause = fetch_networks(settings)
        if not name and not extractor.has_networks:
            warnings.warn(
                f"{cause} So the recipe is kfda, which suits face crops but names few people from ordinary photos. "
                "Run `kernelface weights pull`, or ask for kfda by name.",
                stacklevel=3,
            )
            recipe = recipe_named(default_recipe(has_networks=False).recipe, parameters)
    pipeline = Pipeline.of(extractor, recipe)
    if advice := extractor.uncalibrated(pipeline.network):
        warnings.warn(advice, stacklevel=3)
    return pipeline


def settings_with(weights: str | PathLike[str] | None) -> Settings:
    return Settings() if weights is None else Settings(weights=Path(weights).expanduser())


def fetch_networks(settings: Settings) -> str:
    """Download the networks if they are missing. Return the message to show if they still cannot be loaded."""
    try:
        if weights.may_download() and weights.missing_weights(
            files := weights.required_weights(settings), settings.weights_folders
        ):
            print("kernelface: downloading the face networks (11 MB, once).", file=sys.stderr)
            weights.fetch_weights(files, settings)
    except KernelfaceError as error:
        return error.detail
    return "The face networks are missing."


def open_image(image: AnyImage) -> Decodable:
    if isinstance(image, bytes | np.ndarray | Image.Image):
        return image
    if isinstance(image, str | PathLike):
        return Path(image).expanduser().read_bytes()
    if isinstance(image, bytearray | memoryview):
        return bytes(image)
    if hasattr(image, "read"):
        return image.read()
    raise TypeError(f"An image is a path, bytes, a file, a NumPy array or a Pillow image, not {type(image).__name__}.")


def _as_list(images: AnyImage | Iterable[AnyImage]) -> list[AnyImage]:
    """Accept one image or many. A 3-D array is a stack of grey images, unless its last axis could be colours."""
    if isinstance(images, np.ndarray):
        stacked = images.ndim > 3 or (images.ndim == 3 and images.shape[2] > _MAX_COLOUR_CHANNELS)
        return list(images) if stacked else [images]
    if isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read"):
        return [images]  # type: ignore[list-item]
    return list(images) if isinstance(images, Iterable) else [images]


def to_answer(decision: Decision, names: Sequence[str]) -> Answer:
    candidates = [NamedCandidate(names[each.label], each.distance) for each in decision.candidates]
    nearest, face = candidates[0], decision.face
    return Answer(
        identity=nearest.identity if decision.accepted else None,
        distance=nearest.distance,
        threshold=decision.public_threshold,
        candidates=candidates,
        box=face.box if face else None,
        score=face.score if face else None,
        quality=face.quality if face else None,
    )


def to_uploads(images: AnyImage | Iterable[AnyImage]) -> list[Upload]:
    """Name each image by its path, or else by its index in the list."""
    return [
        Upload(str(image) if isinstance(image, str | PathLike) else f"image {index}", partial(open_image, image))
        for index, image in enumerate(_as_list(images))
    ]


def to_submissions(
    name: str | Iterable[str],
    images: AnyImage | Iterable[AnyImage],
    ears: AnyImage | Iterable[AnyImage] | None,
    point: Point | None,
) -> list[Submission]:
    faces = with_point(to_uploads(images), point)
    names = [name] * len(faces) if isinstance(name, str) or not isinstance(name, Iterable) else list(name)
    if others := [each for each in names if not isinstance(each, str)]:
        raise TypeError(f"The name comes first and is text, not {type(others[0]).__name__}. Use str() on a number.")
    if len(names) != len(faces):
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            f"There are {len(faces)} images and {len(names)} names. Give one name, or one for each.",
        )
    return pair_with_ears([clean_name(str(each)) for each in names], faces, None if ears is None else to_uploads(ears))


def check_name_from(name_from: NameFrom | None) -> None:
    if name_from not in (None, *get_args(NameFrom)):
        raise ValueError(f'name_from must be "folder" or "file", not {name_from!r}.')


def folder_submissions(folder: Path, name_from: NameFrom | None) -> tuple[list[Submission], list[SkippedImage]]:
    check_name_from(name_from)
    people, misplaced, reason = read_folder(folder, name_from)
    submissions = [Submission(name, upload) for name, paths in people.items() for upload in to_uploads(paths)]
    return submissions, [SkippedImage(str(path), Code.NO_PERSON_FOLDER, reason) for path in misplaced]


def check_names(
    images: Sequence[PreparedImage], enrolled: Sequence[str]
) -> tuple[list[PreparedImage], list[SkippedImage]]:
    """Skip images with invalid names. A name that differs from another only in case is taken for a typo."""
    spellings = {caseless(name): name for name in enrolled}
    kept, skipped = [], []
    for image in images:
        try:
            name = clean_name(image.person)
            if (known := spellings.setdefault(caseless(name), name)) != name:
                raise name_conflict_error(known)
            kept.append(image._replace(person=name))
        except KernelfaceError as error:
            skipped.append(SkippedImage(image.filename, error.code, error.detail))
    return kept, skipped


def to_enrolment(plan: EnrolmentPlan, skipped: list[SkippedImage]) -> Enrolment:
    """Report on a plan. Problems are also Python warnings, because callers often ignore the returned value."""
    skipped = skipped + plan.skipped
    if not plan.steps:
        raise KernelfaceError(Code.NO_USABLE_IMAGE, nothing_enrolled_message(skipped), skipped=skipped)
    if skipped:
        total, first = len(plan.steps) + len(skipped), skipped[0]
        warnings.warn(f"Skipped {len(skipped)} of {total} images. {first.image}: {first.detail}", stacklevel=4)
    warned = [EnrolmentWarning(image.filename, code, detail, name) for image, code, detail, name in plan.warnings]
    if warned:
        more = f" `warnings` has {len(warned) - 1} more." if warned[1:] else ""
        warnings.warn(f"Enrolled, but check {warned[0].image}: {warned[0].detail}{more}", stacklevel=4)
    added = len(plan.images(Action.ADD))
    return Enrolment(added, len(plan.steps) - added, skipped, warned)


def to_frames(images: Iterable[AnyImage], fps: float, sampler: FrameSampler | None = None) -> Iterator[Frame]:
    if isinstance(images, str | bytes):
        raise TypeError("Give an iterable of frames. `kernelface watch` reads a video file or a stream.")
    if not fps > 0:
        raise ValueError(f"fps must be above 0, not {fps}.")
    for index, image in enumerate(images):
        if sampler is None or sampler.keeps(index / fps):
            yield to_frame(partial(open_image, image), index / fps, index + 1)


def to_visits(visits: Iterable[tracker.VisitDecision], names: Sequence[str]) -> list[Visit]:
    return [_to_visit(visit, names) for visit in visits if not visit.is_ignored]


def _to_visit(visit: tracker.VisitDecision, names: Sequence[str]) -> Visit:
    decision = visit.decision
    return Visit(
        id=visit.id,
        status=visit.status,
        identity=names[decision.candidates[0].label] if decision and decision.accepted else None,
        distance=decision.candidates[0].distance if decision else None,
        threshold=decision.public_threshold if decision else None,
        box=visit.box,
        frames=visit.frames,
        first_seen=visit.first_seen,
        last_seen=visit.last_seen,
    )
