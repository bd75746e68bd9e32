"""What is known about a descriptor's distances before any gallery is seen.

- A `Prior` models impostor distances. A distance is sqrt(2 - 2r), for the correlation r of two vectors. The false
  match rate falls exponentially with the log of the distance, and grows with the size of the gallery.
- `Cohorts` model the impostors of each demographic group, for score normalisation.
- A `NetworkRecord` holds both for an embedding network, with its input format. No other code assumes its scale.

`python -m benchmarks.priors` fits the values here.
"""

import base64
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from io import BytesIO
from math import exp, log, log1p
from pathlib import Path
from statistics import NormalDist
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError, field_serializer, model_validator

from ..arrays import Floats, Ints, unit_rows
from ..errors import Code, KernelfaceError
from ..networks.weights import SFACE, SFACE_FLOAT, is_readable, sha256_of

RADIUS_RATE = 0.01  # the false match rate that defines a prior's radius
# One person's pictures are correlated, so n of them attract as many false matches as n to this power unrelated ones.
_SIZE_EXPONENT = 0.75  # the median over the descriptors
ENOUGH_PICTURES = 4  # pictures of one person, beyond which more add little evidence

_COHORT_AXES = 24  # principal axes kept of each covariance. Keeping all would widen the deviations by only 3%
_POOLED_PICTURES = 30  # each covariance is shrunk towards the pooled one, which weighs as much as this many pictures
_SYNTHETIC_POINTS = 129  # the fewest that can have a full-rank covariance in 128 dimensions
# A crowded cohort mixes origins and cameras, so its tail is heavier than a Gaussian's. To allow for that, a face's mean
# squared distance to the cohort is cut by a fraction. This allowance is interpolated from the face's mean cosine with
# the cohort, in excess of the most diverse cohort's own. It peaks near children of 10, and falls for toddlers, whose
# distances are already near zero.
_EXCESS_COSINE, _ALLOWANCE = (0.06, 0.13, 0.35), (0.0, 0.24, 0.12)
# The fraction of the allowance that applies at each z-score. Only the far tail needs all of it.
_Z_SCORE, _ALLOWANCE_FRACTION = (2.3, 3.6), (0.25, 1.0)
# The smallest squared radius, as a fraction of the mean squared distance. Two photos of one sitting are nearer still.
_MIN_RADIUS_FRACTION = 0.15

Side = Annotated[int, Field(ge=16, le=1024)]
Positive = Annotated[float, Field(gt=0)]

SFACE_COHORTS = Path(__file__).with_name("sface_cohorts.npy")
LACKS_COHORTS = (
    "The network was calibrated without groups of people. Strangers of a group that it places close together, children "
    "above all, may get a name far more often than the gallery's rate. Run `kernelface weights calibrate` with "
    "`--groups FOLDER`."
)


class Prior(NamedTuple):
    """A model of one descriptor's impostor distances. Its fields are also those of a `NetworkRecord`'s JSON."""

    radius: float  # the threshold for a 1% false match rate with one picture, in the most uniform population measured
    tail: float  # the tail length: the fall in log distance that makes a false match e times rarer
    apart: float  # beyond this distance, two clear pictures are taken to show different people
    people: float = 8  # the prior's weight, as the size of a gallery that would weigh as much
    decisive: bool = False  # whether `apart` is reliable enough to refuse a picture at enrolment
    lowest_rate: float = 0.01  # the lowest false match rate at which the prior has been checked

    def at(self, rate: float, size: float = 1.0) -> float:
        """Return the threshold for a false match `rate`, in a gallery of this effective `size`."""
        return self.radius * exp(self.tail * (tail_position(rate) - tail_position(RADIUS_RATE) - log(size)))

    def scaled_to(self, size: float) -> "Prior":
        """Scale the prior to a gallery of this effective size."""
        return self._replace(radius=self.at(RADIUS_RATE, size))

    def apart_for_nearest_of(self, pictures: Ints | int) -> Floats:
        """Return `apart` for the nearest of several pictures, which is nearer than a single picture would be."""
        return self.radius + (self.apart - self.radius) / np.sqrt(np.minimum(pictures, ENOUGH_PICTURES))


def tail_position(fraction: float) -> float:
    """Return a quantile's position, in tail lengths, in the Gumbel distribution of a minimum."""
    return log(-log1p(-fraction))


def effective_size(labels: Ints) -> float:
    """Return how many pictures of unrelated people would attract as many false matches as this gallery's pictures."""
    people = np.bincount(np.bincount(labels))  # by their number of pictures, so a large gallery needs few powers
    return float(people @ np.arange(len(people)) ** _SIZE_EXPONENT)


def picture_weights(labels: Ints) -> Floats:
    """Return each picture's contribution to the effective size."""
    return np.power(np.bincount(labels)[labels], _SIZE_EXPONENT - 1)


TEXTURE = Prior(0.725, 0.032, 0.953)
# Faces framed by the detector are more alike than ready-made crops, especially under one studio's light and backdrop.
TEXTURE_OF_PHOTOS = Prior(0.568, 0.044, 1.231)
PIXELS = Prior(0.590, 0.068, 1.585)


class Cosines(NamedTuple):
    """The distribution of cosines between faces and each cohort's impostors, as (n_faces, n_cohorts) arrays."""

    means: Floats
    deviations: Floats
    allowances: Floats  # for heavy tails, as described at `_ALLOWANCE`

    def squared_radii(self, z_score: Floats | float) -> Floats:
        """Return each face's squared radius: how near any cohort comes, `z_score` deviations inside the mean."""
        gaps = (1 - self.means) * (1 - self.allowances * np.interp(z_score, _Z_SCORE, _ALLOWANCE_FRACTION))
        return 2 * np.maximum(gaps - self.deviations * z_score, _MIN_RADIUS_FRACTION * (1 - self.means)).min(axis=1)

    def z_scores(self, weights: Floats, rate: float) -> Floats:
        """Return, for each cohort, the z-score that a match must reach for the cohort's false match rate to be `rate`.

        The faces are a sample of a gallery, and `weights` gives the effective size that each face stands for.

        An impostor can only match the members who lie near their own cohort. So ten children among a thousand adults
        divide the children's rate by ten, just as ten children alone would.
        """
        size = float(weights.sum())
        strictest = z_score_of(rate / size)
        cosine_needed = (self.means + self.deviations * strictest).max(axis=1, keepdims=True)
        margins = (cosine_needed - self.means) / self.deviations
        # Count each face by its chance of a false match in this cohort, relative to the cohort where that is highest.
        counts = weights @ np.exp((strictest**2 - margins**2) / 2)
        counts = counts.clip(max(weights.max(), 1), max(size, 1))
        return np.array([z_score_of(rate / count) for count in counts], np.float32)


def z_score_of(fraction: float) -> float:
    """Return the z-score that this fraction of a normal distribution exceeds."""
    return -NormalDist().inv_cdf(min(fraction, 0.5))


class Cohorts:
    """A Gaussian fitted to the unit embeddings of each group of people, such as children of one age.

    A network places some groups close together, so a distance that is rare between two adults is common between two
    toddlers. A cohort predicts the mean and deviation of the cosines between any face and that group's impostors.
    Cohorts have no names, and hold nobody's embedding.
    """

    def __init__(self, parameters: Floats) -> None:
        # (n_cohorts, 1 + n_axes, n_features): the mean, then axes S whose S'S is most of the covariance.
        self.parameters = parameters
        # (n_cohorts,): the isotropic variance that is needed besides, for embeddings of unit length.
        self._residual_variance = np.maximum(1 - (parameters**2).sum(axis=(1, 2)), 1e-6) / parameters.shape[2]

    @classmethod
    def fit(cls, groups: Sequence[Floats]) -> "Cohorts":
        """Fit a cohort to each group's (n, n_features) embeddings, which should mostly be of different people."""
        units = [unit_rows(group.astype(np.float64)) for group in groups]
        pooled = np.cov(np.concatenate([rows - rows.mean(axis=0) for rows in units]).T)
        cohorts = []
        for rows in units:
            mean = rows.mean(axis=0)
            covariance = len(rows) * np.cov(rows.T) + _POOLED_PICTURES * pooled
            values, axes = np.linalg.eigh(covariance * (1 - mean @ mean) / covariance.trace())
            kept = min(_COHORT_AXES, len(values) - 1)
            cohorts.append(np.vstack([mean, (axes[:, -kept:] * np.sqrt(values[-kept:] - values[:-kept].mean())).T]))
        return cls(np.array(cohorts, np.float32))

    def to_bytes(self) -> bytes:
        """Serialise the parameters as a float16 .npy file."""
        np.save(buffer := BytesIO(), self.parameters.astype("<f2"))
        return buffer.getvalue()

    def projected(self, project: Callable[[Floats], Floats]) -> "Cohorts":
        """Return the same groups' Gaussians in a model's space. `project` maps unit embeddings to unit points."""
        points = project(self.points)
        means = points.mean(axis=1, keepdims=True)
        return Cohorts(np.hstack([means, (points - means) / _SYNTHETIC_POINTS**0.5]))

    def cosines(self, faces: Floats, allowances: Floats | None = None) -> Cosines:
        """Predict the cosines with each cohort's impostors. Projected cohorts need the embeddings' `allowances`."""
        count, rows, dimension = self.parameters.shape
        dots = (unit_rows(faces) @ self.parameters.reshape(-1, dimension).T).reshape(-1, count, rows)
        deviations = np.sqrt(np.vecdot(dots[..., 1:], dots[..., 1:]) + self._residual_variance)
        return Cosines(dots[..., 0], deviations, self.allowances(faces) if allowances is None else allowances)

    def allowances(self, embeddings: Floats) -> Floats:
        """Return the (n_faces, n_cohorts) allowances for heavy tails, as fractions of the mean squared distance."""
        means = self.parameters[:, 0]
        least = np.vecdot(means, means).min()  # near 0, unless the network packs all faces into a cone
        return np.interp((unit_rows(embeddings) @ means.T - least) / (1 - least), _EXCESS_COSINE, _ALLOWANCE)

    @cached_property
    def points(self) -> Floats:
        """(n_cohorts, n_points, n_features) synthetic unit embeddings, with each cohort's mean and covariance."""
        dimension = self.parameters.shape[2]
        noise = np.random.default_rng(0).normal(size=(_SYNTHETIC_POINTS, dimension))
        left, _, right = np.linalg.svd(noise - noise.mean(axis=0), full_matrices=False)
        rank = min(_SYNTHETIC_POINTS - 1, dimension)
        # Noise whose sample mean is exactly 0, and whose sample covariance is as near to the identity as it can be.
        white = left[:, :rank] @ right[:rank] * np.sqrt(_SYNTHETIC_POINTS * dimension / rank)
        points = []
        for (mean, *axes), residual in zip(self.parameters, self._residual_variance, strict=True):
            lengths = np.linalg.norm(axes, axis=1)
            directions = unit_rows(np.array(axes))
            along_axes = (white @ directions.T * (np.sqrt(lengths**2 + residual) - np.sqrt(residual))) @ directions
            points.append(unit_rows(mean + white * np.sqrt(residual) + along_axes))
        return np.array(points, np.float32)


@lru_cache(maxsize=16)
def decode_cohorts(text: str) -> Cohorts | None:
    """Decode a record's cohorts from a base64 .npy file. An empty string gives None."""
    if not text:
        return None
    try:
        parameters = np.load(BytesIO(base64.b64decode(text, validate=True)), allow_pickle=False).astype(np.float32)
    except (EOFError, AttributeError) as error:
        raise ValueError("the cohorts are not an array") from error
    if parameters.ndim != 3 or not parameters.size or not np.isfinite(parameters).all():
        raise ValueError("the cohorts are not a mean and axes for each group")
    return Cohorts(parameters)


class NetworkInput(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The network is given (level - mean) / deviation for each of its channels, where levels run from 0 to 255."""

    size: tuple[Side, Side] = (112, 112)  # width and height
    channels: Literal["RGB", "BGR"] = "RGB"
    channels_last: bool = False
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    deviation: tuple[Positive, Positive, Positive] = (1.0, 1.0, 1.0)


class NetworkRecord(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """What calibration has measured of an embedding network. It is saved as JSON beside the network's file."""

    file: str
    sha256: str
    input: NetworkInput
    prior: Prior
    # The vector norms at clarity 0 and 1, for a network whose norm reflects a face's quality.
    lengths: tuple[Positive, Positive] | None
    cohorts: str = Field("", repr=False)  # as `decode_cohorts` reads them. Empty if no groups of people were measured

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        radius, tail, apart, people, _, lowest_rate = self.prior
        if not (0 < radius <= apart <= 2 and 0.001 <= tail <= 1 and people >= 0 and 0 < lowest_rate < 1):
            raise ValueError("the prior is out of range")
        if self.lengths and self.lengths[0] >= self.lengths[1]:
            raise ValueError("the lengths must rise")
        decode_cohorts(self.cohorts)
        return self

    @field_serializer("prior")
    def _with_names(self, prior: Prior) -> dict[str, float | bool]:
        return prior._asdict()

    @property
    def calibrated(self) -> bool:
        return self.prior != _UNCALIBRATED


# `python -m benchmarks.priors` fitted these values, with the code that calibrates any network. The tail and the clear
# length rest on extreme quantiles, so they move with the pictures that enrolment accepts: a refit gives 0.026 and 10.0.
SFACE_RECORD = NetworkRecord(
    file=SFACE.filename,
    sha256=SFACE.sha256,
    input=NetworkInput(),
    prior=Prior(1.076, 0.025, 1.181, people=24, decisive=True, lowest_rate=0.001),
    lengths=(5.8, 9.9),
    cohorts=base64.b64encode(SFACE_COHORTS.read_bytes()).decode(),
)
_PUBLISHED = {
    file.sha256: SFACE_RECORD.model_copy(update={"file": file.filename, "sha256": file.sha256})
    for file in (SFACE, SFACE_FLOAT)
}
# An unknown network may pack all faces into a narrow cone, as dlib's does. No distance is sure to mean two people.
_UNCALIBRATED = Prior(0.34, 0.05, 2.0, people=2, lowest_rate=0.5)


@lru_cache(maxsize=64)
def record_of(network: str) -> NetworkRecord:
    """Return the record for the string that a gallery stores: a file's SHA-256, or a calibrated record as JSON.

    Storing the whole record keeps replicas in agreement, and lets a server that lacks the file refit after an erasure.
    """
    if network.startswith("{"):
        return _parse(network, "The gallery's record of its network")
    return _PUBLISHED.get(network) or NetworkRecord(
        file="", sha256=network, input=NetworkInput(), prior=_UNCALIBRATED, lengths=None
    )


def network_in(path: Path) -> str:
    """Return the string that a gallery stores for this file. A record that belongs to another file is ignored."""
    sha256 = sha256_of(path)
    if is_readable(beside := record_path(path)):
        record = _parse(beside.read_bytes().removeprefix(b"\xef\xbb\xbf"), str(beside))
        if record.sha256 == sha256:
            return record.model_dump_json()
    return sha256


def record_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def how_to_calibrate(path: Path | None) -> str:
    return (
        f"{path or 'The network'} is not calibrated. Its input and its scale are guesses, so it may name few people, "
        f"or the wrong ones. Run `kernelface weights calibrate {path or 'NETWORK.onnx'} --faces FOLDER`."
    )


def _parse(text: str | bytes, what: str) -> NetworkRecord:
    try:
        return NetworkRecord.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        raise KernelfaceError(
            Code.WEIGHTS_INVALID,
            f"{what} is not valid ({'.'.join(map(str, fault['loc'])) or 'as a whole'}: {fault['msg']}). "
            "`kernelface weights calibrate` writes it anew.",
        ) from None
