"""Calibrate a user's embedding network on a folder of people, for `kernelface weights calibrate`.

1. Read the input's size and layout from the ONNX file. Try the common pixel ranges and channel orders, and keep the
   combination that best separates these people.
2. Fit the distance prior and the quality scale, with the code that fitted them for SFace.
3. Correct for the folder. SFace's constants were fitted on five data sets, some with harder faces than a single folder
   has. So SFace is measured on this folder too, and each new constant is multiplied by the ratio of SFace's shipped
   constant to the value that SFace gets here.
4. If a folder of demographic groups is given, fit a cohort to each group.
"""

import base64
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Pixels
from ..errors import Code, KernelfaceError
from ..gallery.folders import read_folder
from ..gallery.recogniser import open_image
from ..imaging import cv2
from ..imaging.codec import Decodable
from ..imaging.sample import take_sample
from ..networks.onnx import Network, report_load_errors
from ..networks.weights import sha256_of
from ..process import in_parallel
from ..recognition.descriptors import EMBEDDING, Channel, kind_of
from ..recognition.embedding import ALIGNED_SIZE, Embedder
from ..recognition.priors import LACKS_COHORTS, SFACE_RECORD, Cohorts, NetworkInput, NetworkRecord, Prior, tail_position
from .dataset import Dataset, Image, Item, ShowProgress, no_progress

Sources = Mapping[str, Sequence[Path | Decodable]]  # pictures, by person or by group
Faces = Mapping[str, Sequence[Pixels]]  # aligned faces, by person or by group

# The usual ranges of pixel values, as a mean and a deviation for red, green and blue.
# Commoner ranges come first, and win a near tie.
PIXEL_RANGES = {
    "0 to 255": ((0.0,) * 3, (1.0,) * 3),
    "-1 to 1": ((127.5,) * 3, (127.5,) * 3),
    "0 to 1": ((0.0,) * 3, (255.0,) * 3),
    "ImageNet's mean and deviation": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "-128 to 127": ((127.5,) * 3, (1.0,) * 3),
}
# People with at least two pictures. Twenty people make 190 pairs, of which two lie below the 1% quantile.
_MIN_PEOPLE, _ENOUGH_PEOPLE = 20, 50
_MAX_FACES, _MAX_FACES_EACH = 600, 8
_INPUT_TRIAL_FACES, _DEGRADED_FACES = 120, 40
_MIN_GROUP_SIZE, _MAX_GROUP_SIZE, _MAX_GROUPS = 15, 300, 32
_NEAR_TIE = 1.02  # a ratio of separations
_MIN_SEPARATION = 2.0  # as d'. SFace has about 5 on news photos, and raw pixels under 1
_FALSE_OUTLIER_RATE = 0.005  # of genuine pairs that lie beyond a prior's `apart`: half of the documented 1%
_DEGRADING_BLUR = 8  # a Gaussian's sigma, in pixels of an aligned face. It leaves no facial feature
# An embedding's length measures quality if degraded faces give less than this share of the median length.
_DEGRADED_LENGTH_RATIO = 0.8


class Population:
    """The vectors of faces from one source, with the distances between them."""

    def __init__(self, vectors: Floats, people: ArrayLike, channel: Channel = EMBEDDING) -> None:
        self.vectors, self.people = vectors, np.asarray(people)
        self.distances = kind_of(channel).distances(vectors, vectors)
        self.same_person = self.people[:, None] == self.people
        self.genuine = self.distances[np.triu(self.same_person, 1)]
        self.impostor = self.distances[np.triu(~self.same_person, 1)]

    def separation(self) -> float:
        """Compute d': the gap between the mean genuine and impostor distances, in pooled standard deviations."""
        deviation = np.sqrt((self.genuine.var() + self.impostor.var()) / 2 + 1e-8)
        return max(float(np.nan_to_num((self.impostor.mean() - self.genuine.mean()) / deviation)), 0)

    def rank1(self) -> float:
        """Compute leave-one-out rank-1, over the people who have at least two pictures."""
        nearest = (self.distances + np.diag(np.full(len(self.people), np.inf))).argmin(axis=1)
        return float(np.mean((self.people[nearest] == self.people)[self.same_person.sum(axis=1) > 1]))

    def true_match_rate(self, false_match_rate: float) -> float:
        return float(np.mean(self.genuine < np.quantile(self.impostor, false_match_rate)))


@dataclass(frozen=True)
class Calibration:
    record: NetworkRecord
    own: Population  # the folder's faces, as the user's network embeds them
    sface: Population
    summary: str
    warnings: list[str]


def calibrate(
    path: Path, dataset: Dataset, sface: Embedder, groups: Path | None = None, track: ShowProgress = no_progress
) -> Calibration:
    pictures = choose_pictures(dataset.images)
    faces = {person: own for person, own in align_faces(pictures, sface, dataset.cropped, track).items() if own}
    group_faces = read_groups(group_files(groups), sface, dataset.cropped, track) if groups else {}
    repeated_people = sum(len(own) > 1 for own in faces.values())
    if repeated_people < _MIN_PEOPLE:
        raise KernelfaceError(
            Code.TOO_FEW_IMAGES,
            f"These faces are too few: {repeated_people} people have two usable pictures or more. Calibration needs "
            f"{_MIN_PEOPLE}, and {_ENOUGH_PEOPLE} are better.",
        )
    pixel_range, embedder = _find_input(Embedder(path, sface.detector, _read_input_shape(path)), faces, track)
    own, reference = measure(embedder, faces, track, path.name), measure(sface, faces, track, "SFace")
    if reference.separation() < _MIN_SEPARATION:
        advice = "SFace cannot tell these people apart. Check that each folder holds one person's pictures."
        raise KernelfaceError(Code.INVALID_DATASET, advice)
    if own.separation() < _MIN_SEPARATION:
        advice = f"{path} cannot tell these people apart with any usual input. Is it a face embedding?"
        raise KernelfaceError(Code.WEIGHTS_INVALID, advice)
    record = NetworkRecord(
        file=path.name,
        sha256=sha256_of(path),
        input=embedder.wants,
        prior=_corrected_prior(own, reference),
        lengths=_corrected_lengths(own, fit_lengths(embedder, faces, own), fit_lengths(sface, faces, reference)),
        cohorts=base64.b64encode(fit_cohorts(embedder, group_faces, track).to_bytes()).decode() if groups else "",
    )
    unusable = len(_flatten(pictures)) - len(own.people)
    width, height = record.input.size
    summary = (
        f"{len(own.people):,} faces of {len(faces):,} people; {unusable:,} pictures were unusable.\n"
        f"{path.name} takes {width}x{height}, {record.input.channels}, {pixel_range}."
    )
    return Calibration(record, own, reference, summary, list(_warnings(record, faces, repeated_people)))


def _warnings(record: NetworkRecord, faces: Faces, repeated: int) -> Iterable[str]:
    if repeated < _ENOUGH_PEOPLE:
        yield f"These faces are few: {repeated} people have two pictures or more, and {_ENOUGH_PEOPLE} would be better."
    if not _in_colour(faces):
        yield "The faces are grey, so RGB is assumed. If the network may want BGR, use colour photos."
    if not record.lengths:
        yield "The lengths of the network's vectors do not measure a face's quality, so answers have no `quality`."
    if not record.prior.decisive:
        yield "The network is too inaccurate to refuse a picture as `not_same_person`, so enrolment will only warn."
    if not record.cohorts:
        yield LACKS_COHORTS


def choose_pictures(images: Iterable[Image]) -> Sources:
    """Choose a limited number of distinct pictures. People with several pictures come first."""
    by_person = defaultdict(list)
    for image in {image.digest: image for image in images if image.person}.values():
        by_person[image.person].append(image.source)
    people = sorted(by_person, key=lambda person: (len(by_person[person]) == 1, person))
    return _first({person: by_person[person] for person in people}, _MAX_FACES, _MAX_FACES_EACH)


def align_faces(sources: Sources, sface: Embedder, cropped: bool = False, track: ShowProgress = no_progress) -> Faces:
    """Align the faces that enrolment would accept, and drop the other pictures."""

    def align(source: Path | Decodable) -> Pixels | None:
        try:
            return sface.align(take_sample(open_image(source), sface.detector, cropped=cropped).restore_face())
        except KernelfaceError:
            return None

    found = in_parallel(partial(align, source) for source in track(_flatten(sources), "Finding faces"))
    faces: dict[str, list[Pixels]] = {name: [] for name in sources}
    for name, face in zip(_names(sources), found, strict=True):
        if face is not None:
            faces[name].append(face)
    return faces


def group_files(folder: Path) -> Mapping[str, Sequence[Path]]:
    groups = read_folder(folder, "folder").people
    if not 0 < len(groups) <= _MAX_GROUPS:
        raise KernelfaceError(
            Code.INVALID_DATASET,
            f"{folder} has {len(groups)} folders of pictures. Give it one for each group of people, such as children "
            f"of 4 to 7, and at most {_MAX_GROUPS}.",
        )
    return groups


def read_groups(groups: Sources, sface: Embedder, cropped: bool = False, track: ShowProgress = no_progress) -> Faces:
    """Align the faces of each group, or an even sample of a large group."""
    sampled = {name: paths[:: 1 + len(paths) // _MAX_GROUP_SIZE] for name, paths in groups.items()}
    aligned = align_faces(sampled, sface, cropped, track)
    for name, faces in aligned.items():
        if len(faces) < _MIN_GROUP_SIZE:
            raise KernelfaceError(
                Code.TOO_FEW_IMAGES,
                f"The group {name} has {len(faces)} usable pictures. Each needs {_MIN_GROUP_SIZE}, of different "
                "people, and 100 are better.",
            )
    return aligned


def _read_input_shape(path: Path) -> NetworkInput:
    with report_load_errors(path, "an ONNX network that reads one colour picture", "Export it with one float32 input."):
        _, *shape = Network(path).input_shape or [1, 3, None, None]
        channels_last = shape[-1] == 3
        height, width = (
            side if isinstance(side, int) and side > 0 else ALIGNED_SIZE[0]
            for side in (shape[:-1] if channels_last else shape[1:])
        )
        return NetworkInput(size=(width, height), channels_last=channels_last)


def _find_input(embedder: Embedder, faces: Faces, track: ShowProgress) -> tuple[str, Embedder]:
    """Return the pixel range that best separates the people, and the embedder with that range and channel order."""
    trial = _first(faces, _INPUT_TRIAL_FACES, 3)

    def with_input(pixel_range: str, channels: str) -> Embedder:
        mean, deviation = (values[:: 1 if channels == "RGB" else -1] for values in PIXEL_RANGES[pixel_range])
        changed = copy(embedder)
        changed.wants = embedder.wants.model_copy(update={"mean": mean, "deviation": deviation, "channels": channels})
        return changed

    ranges = track(list(PIXEL_RANGES), "Trying inputs")
    separations = {name: measure(with_input(name, "RGB"), trial).separation() for name in ranges}
    best = next(name for name in PIXEL_RANGES if _NEAR_TIE * separations[name] >= max(separations.values()))
    swapped = _in_colour(trial) and measure(with_input(best, "BGR"), trial).separation() > separations[best]
    return best, with_input(best, "BGR" if swapped else "RGB")


def measure(embedder: Embedder, faces: Faces, track: ShowProgress = no_progress, name: str = "") -> Population:
    return Population(_embed(embedder, track(_flatten(faces), f"Running {name}")), _names(faces))


def fit_prior(populations: Sequence[Population], *, decisive: bool) -> Prior:
    """Fit a prior with the smallest radius of any population, and the median tail length.

    For a `decisive` descriptor, `apart` lies halfway between the distance that 90% of impostor pairs exceed and the
    distance that almost no genuine pair exceeds.
    """
    # The distances below which 0.2%, 1% and 10% of each population's impostor pairs lie.
    rare, radius, common = np.array([np.quantile(faces.impostor, [0.002, 0.01, 0.1]) for faces in populations]).T
    tails = np.log(common / rare) / (tail_position(0.1) - tail_position(0.002))
    genuine = max(np.quantile(faces.genuine, 1 - _FALSE_OUTLIER_RATE) for faces in populations if len(faces.genuine))
    # Users ignore a warning that is often wrong, so a weaker descriptor warns only beyond almost every genuine pair.
    apart = (genuine + np.median(common)) / 2 if decisive else genuine
    return Prior(float(radius.min()), float(np.median(tails)), float(apart), decisive=decisive)


def _corrected_prior(own: Population, sface: Population) -> Prior:
    """Fit the network's prior, and scale it by how SFace's published prior differs from SFace's fit to this folder."""
    published = SFACE_RECORD.prior
    fitted, sface_fitted = fit_prior([own], decisive=True), fit_prior([sface], decisive=True)
    radius = round(fitted.radius * published.radius / sface_fitted.radius, 4)
    tail = round(fitted.tail * published.tail / sface_fitted.tail, 4)
    apart = round(fitted.apart * published.apart / sface_fitted.apart, 4)
    # The network may refuse a picture as another person's only if it refuses about as few genuine pictures as SFace
    # does, and at least half of the impostors.
    keeps_genuine = np.mean(own.genuine > apart) <= np.mean(sface.genuine > published.apart) + 0.01
    return published._replace(
        radius=radius,
        tail=tail,
        apart=min(max(apart, radius), 2),
        decisive=bool(keeps_genuine and np.mean(own.impostor > apart) >= 0.5),
        # A rate cannot be measured below the share that two pairs of these people make.
        lowest_rate=round(max(published.lowest_rate, 4 / len(set(own.people)) ** 2), 4),
    )


def fit_lengths(embedder: Embedder, faces: Faces, clear: Population) -> list[float]:
    """Return the median length of degraded faces' embeddings, and the length that 99% of the clear faces reach."""
    blurred = [cv2.GaussianBlur(face, (0, 0), _DEGRADING_BLUR) for face in _flatten(_first(faces, _DEGRADED_FACES, 1))]
    degraded_lengths = np.linalg.norm(_embed(embedder, blurred), axis=1)
    return [float(np.median(degraded_lengths)), float(np.quantile(np.linalg.norm(clear.vectors, axis=1), 0.01))]


def _corrected_lengths(own: Population, fitted: list[float], sface_fitted: list[float]) -> tuple[float, float] | None:
    """Scale the lengths as the prior is scaled. Returns None if the network's lengths do not measure quality."""
    assert SFACE_RECORD.lengths
    degraded, clear = (float(f"{value:.4g}") for value in np.multiply(fitted, SFACE_RECORD.lengths) / sface_fitted)
    measures_quality = fitted[0] < _DEGRADED_LENGTH_RATIO * np.median(np.linalg.norm(own.vectors, axis=1))
    return (degraded, clear) if measures_quality and 0 < degraded < clear else None


def fit_cohorts(embedder: Embedder, groups: Faces, track: ShowProgress = no_progress) -> Cohorts:
    return Cohorts.fit([_embed(embedder, faces) for faces in track(list(groups.values()), "Measuring groups")])


def _embed(embedder: Embedder, aligned: Iterable[Any]) -> Floats:
    return np.concatenate(list(in_parallel(partial(embedder.embed, [face]) for face in aligned)))


def _in_colour(faces: Faces) -> bool:
    return np.mean([face.ndim == 3 for face in _flatten(faces)]).item() > 0.5


def _first(pictures: Mapping[str, Sequence[Item]], count: int, each: int) -> dict[str, Sequence[Item]]:
    """Take the first `count` pictures, with at most `each` of one person."""
    chosen = {}
    for person, own in pictures.items():
        chosen[person] = own[: min(each, count)]
        count -= len(chosen[person])
    return chosen


def _flatten(pictures: Mapping[str, Sequence[Item]]) -> list[Item]:
    return [picture for own in pictures.values() for picture in own]


def _names(pictures: Sources) -> list[str]:
    """Return the name that goes with each picture of `_flatten`."""
    return [name for name, own in pictures.items() for _ in own]
