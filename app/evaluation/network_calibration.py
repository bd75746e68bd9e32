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
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Pixels
from ..errors import Code, KernelfaceError
from ..gallery.folders import read_folder
from ..gallery.recogniser import open_image
from ..imaging.codec import Decodable
from ..imaging.sample import take_sample
from ..networks.onnx import Network, report_load_errors
from ..networks.weights import sha256_of
from ..process import in_parallel
from ..recognition.descriptors import Channel, kind_of
from ..recognition.embedding import ALIGNED_SIZE, Embedder
from ..recognition.priors import (
    MIN_COHORT_PICTURES,
    SFACE_RECORD,
    Cohorts,
    NetworkInput,
    NetworkRecord,
    Population,
    Prior,
    degrade,
    fit_lengths,
    fit_prior,
)
from .dataset import Dataset, ShowProgress, no_progress

# A mean and a deviation for red, green and blue. Commoner ranges come first, and win a near tie.
LEVELS = {
    "0 to 255": ((0.0,) * 3, (1.0,) * 3),
    "-1 to 1": ((127.5,) * 3, (127.5,) * 3),
    "0 to 1": ((0.0,) * 3, (255.0,) * 3),
    "ImageNet's mean and deviation": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "-128 to 127": ((127.5,) * 3, (1.0,) * 3),
}
# People with at least two pictures. Twenty people make 190 pairs, of which two lie below the 1% quantile.
_MIN_PEOPLE, ENOUGH_PEOPLE = 20, 50
_MAX_FACES, _MAX_FACES_EACH = 600, 8
_TRIAL_FACES, _DEGRADED_FACES = 120, 40
_MAX_GROUP_SIZE, _MAX_GROUPS = 300, 32
_NEAR_TIE = 1.02  # a ratio of separations
_MIN_SEPARATION = 2.0  # as d'. SFace has about 5 on news photos, and raw pixels under 1
# An embedding's length measures quality if degraded faces give less than this share of the median length.
_DEGRADED_LENGTH_RATIO = 0.8


@dataclass(frozen=True)
class Faces:
    people: NDArray[np.str_]
    aligned: list[Pixels]
    unusable: int = 0

    def first(self, count: int, each: int) -> "Faces":
        """Take up to `count` faces, with at most `each` of one person."""
        chosen = _first_of_each(self.people.tolist(), count, each)
        return Faces(self.people[chosen], list(compress(self.aligned, chosen)))

    @property
    def repeated_people(self) -> int:
        return sum(count > 1 for count in Counter(self.people.tolist()).values())

    @property
    def in_colour(self) -> bool:
        return 2 * sum(face.ndim == 3 for face in self.aligned) > len(self.aligned)


class Measured(NamedTuple):
    """One network's embeddings of a folder's faces. `ruined` holds the embeddings of degraded copies."""

    population: Population
    vectors: Floats
    ruined: Floats

    @property
    def rank_1(self) -> float:
        """Leave-one-out rank-1, over the people who have at least two pictures."""
        distances, people = self.population
        nearest = (distances + np.diag(np.full(len(people), np.inf))).argmin(axis=1)
        return float(np.mean((people[nearest] == people)[(people[:, None] == people).sum(axis=1) > 1]))

    def matched(self, false_match_rate: float) -> float:
        """Return the share of genuine pairs that match at the given false match rate."""
        return float(np.mean(self.population.own < np.quantile(self.population.others, false_match_rate)))


class Calibration(NamedTuple):
    record: NetworkRecord
    levels: str
    own: Measured
    sface: Measured


def read_faces(dataset: Dataset, sface: Embedder, *, cropped: bool = False, track: ShowProgress = no_progress) -> Faces:
    """Align the faces that enrolment would accept. People with several pictures come first."""
    images = list({image.digest: image for image in dataset.images if image.person}.values())
    counts = Counter(image.person for image in images)
    images.sort(key=lambda image: (counts[image.person] == 1, image.person))
    images = list(compress(images, _first_of_each([image.person for image in images], _MAX_FACES, _MAX_FACES_EACH)))

    found = _align_images(track([image.source for image in images], "Finding faces"), sface, cropped)
    people = [image.person for image, face in zip(images, found, strict=True) if face is not None]
    return Faces(np.array(people, str), [face for face in found if face is not None], len(found) - len(people))


def group_files(folder: Path) -> Mapping[str, Sequence[Path]]:
    groups = read_folder(folder, "folder").people
    if not 0 < len(groups) <= _MAX_GROUPS:
        raise KernelfaceError(
            Code.INVALID_DATASET,
            f"{folder} has {len(groups)} folders of pictures. Give it one for each group of people, such as children "
            f"of 4 to 7, and at most {_MAX_GROUPS}.",
        )
    return groups


def read_groups(
    groups: Mapping[str, Sequence[Path]], sface: Embedder, *, cropped: bool = False, track: ShowProgress = no_progress
) -> list[list[Pixels]]:
    """Align the faces of each group."""
    found = []
    for name, paths in groups.items():
        faces = _align_images(
            track(paths[:: 1 + len(paths) // _MAX_GROUP_SIZE], f"Finding faces in {name}"), sface, cropped
        )
        found.append([face for face in faces if face is not None])
        if len(found[-1]) < MIN_COHORT_PICTURES:
            raise KernelfaceError(
                Code.TOO_FEW_IMAGES,
                f"The group {name} has {len(found[-1])} usable pictures. Each needs {MIN_COHORT_PICTURES}, of "
                "different people, and 100 are better.",
            )
    return found


def _align_images(sources: Iterable[Path | Decodable], sface: Embedder, cropped: bool) -> list[Pixels | None]:
    def align(source: Path | Decodable) -> Pixels | None:
        try:
            return sface.align(take_sample(open_image(source), sface.detector, cropped=cropped).restore_face())
        except KernelfaceError:
            return None

    return list(in_parallel(partial(align, source) for source in sources))


def fit_cohorts(embedder: Embedder, groups: Sequence[Sequence[Pixels]], track: ShowProgress = no_progress) -> Cohorts:
    return Cohorts.fit([_embed(embedder, faces) for faces in track(groups, "Measuring groups")])


def calibrate(
    path: Path,
    faces: Faces,
    sface: Embedder,
    track: ShowProgress = no_progress,
    groups: Sequence[Sequence[Pixels]] = (),
) -> Calibration:
    if faces.repeated_people < _MIN_PEOPLE:
        raise KernelfaceError(
            Code.TOO_FEW_IMAGES,
            f"These faces are too few: {faces.repeated_people} people have two usable pictures or more. Calibration "
            f"needs {_MIN_PEOPLE}, and {ENOUGH_PEOPLE} are better.",
        )
    levels, embedder = _find_input(Embedder(path, sface.detector, _read_input_shape(path)), faces, track)
    own, reference = measure(embedder, faces, track, path.name), measure(sface, faces, track, "SFace")
    for measured, fault in (
        (reference, "SFace cannot tell these people apart. Check that each folder holds one person's pictures."),
        (own, f"{path} cannot tell these people apart with any usual input. Is it a face embedding?"),
    ):
        if _separation(measured.population) < _MIN_SEPARATION:
            raise KernelfaceError(Code.INVALID_DATASET if measured is reference else Code.WEIGHTS_INVALID, fault)
    prior, lengths = _prior(own.population, reference.population), _lengths(own, reference)
    cohorts = base64.b64encode(fit_cohorts(embedder, groups, track).to_bytes()).decode() if groups else ""
    record = NetworkRecord(
        file=path.name, sha256=sha256_of(path), input=embedder.wants, prior=prior, lengths=lengths, cohorts=cohorts
    )
    return Calibration(record, levels, own, reference)


def measure(embedder: Embedder, faces: Faces, track: ShowProgress = no_progress, name: str = "") -> Measured:
    vectors = _embed(embedder, track(faces.aligned, f"Running {name}"))
    ruined = _embed(embedder, [degrade(face) for face in faces.first(_DEGRADED_FACES, 1).aligned])
    return Measured(_population(vectors, faces), vectors, ruined)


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
    trial = faces.first(_TRIAL_FACES, 3)

    def with_input(levels: str, channels: str) -> Embedder:
        mean, deviation = (values[:: 1 if channels == "RGB" else -1] for values in LEVELS[levels])
        changed = copy(embedder)
        changed.wants = embedder.wants.model_copy(update={"mean": mean, "deviation": deviation, "channels": channels})
        return changed

    def separation(levels: str, channels: str = "RGB") -> float:
        return _separation(_population(_embed(with_input(levels, channels), trial.aligned), trial))

    scores = {levels: separation(levels) for levels in track(list(LEVELS), "Trying inputs")}
    levels = next(levels for levels, score in scores.items() if _NEAR_TIE * score >= max(scores.values()))
    swapped = trial.in_colour and separation(levels, "BGR") > scores[levels]
    return levels, with_input(levels, "BGR" if swapped else "RGB")


def _prior(own: Population, sface: Population) -> Prior:
    here, sface_here = (fit_prior([faces], decisive=True) for faces in (own, sface))
    radius, tail, apart = (
        round(value * published / measured, 4)
        for value, published, measured in zip(here[:3], SFACE_RECORD.prior[:3], sface_here[:3], strict=True)
    )
    # The network may refuse a picture as another person's only if it refuses about as few genuine pictures as SFace
    # does, and at least half of the impostors.
    keeps_genuine = np.mean(own.own > apart) <= np.mean(sface.own > SFACE_RECORD.prior.apart) + 0.01
    people = len(set(own.people.tolist()))
    return SFACE_RECORD.prior._replace(
        radius=radius,
        tail=tail,
        apart=min(max(apart, radius), 2),
        decisive=bool(keeps_genuine and np.mean(own.others > apart) >= 0.5),
        lowest_rate=round(max(SFACE_RECORD.prior.lowest_rate, 4 / people**2), 4),  # two pairs of people
    )


def _lengths(own: Measured, sface: Measured) -> tuple[float, float] | None:
    assert SFACE_RECORD.lengths
    here, sface_here = (fit_lengths([measured.vectors], [measured.ruined]) for measured in (own, sface))
    worthless, clear = (float(f"{value:.4g}") for value in np.multiply(here, SFACE_RECORD.lengths) / sface_here)
    measures_quality = here[0] < _DEGRADED_LENGTH_RATIO * np.median(np.linalg.norm(own.vectors, axis=1))
    return (worthless, clear) if measures_quality and 0 < worthless < clear else None


def _separation(faces: Population) -> float:
    """Compute d': the gap between the mean genuine and impostor distances, in pooled standard deviations."""
    own, others = faces.own, faces.others
    return max(float(np.nan_to_num((others.mean() - own.mean()) / np.sqrt((own.var() + others.var()) / 2 + 1e-8))), 0)


def _embed(embedder: Embedder, aligned: Iterable[Pixels]) -> Floats:
    return np.concatenate(list(in_parallel(partial(embedder.embed, [face]) for face in aligned)))


def _population(vectors: Floats, faces: Faces) -> Population:
    return Population(kind_of(Channel("face", "neural")).distances(vectors, vectors), faces.people)


def _first_of_each(people: Sequence[str], count: int, each: int) -> NDArray[np.bool_]:
    seen: Counter[str] = Counter()
    chosen = np.zeros(len(people), bool)
    for index, person in enumerate(people):
        seen[person] += 1
        chosen[index] = seen[person] <= each
    return chosen & (chosen.cumsum() <= count)
