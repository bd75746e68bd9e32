"""What is known of a descriptor before any gallery is seen: its prior, its cohorts, and a network's record of both."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from io import BytesIO
from math import exp, log, log1p
from pathlib import Path
from statistics import NormalDist
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_serializer, model_validator

from ..arrays import Floats, Ints, Pixels, unit_rows
from ..errors import Code, KernelfaceError
from ..networks.weights import SFACE, SFACE_FLOAT, is_readable, sha256_of

_RADIUS_RATE = 0.01
# One person's pictures resemble each other, so n of them count as only n to this power unrelated ones.
_SIZE_EXPONENT = 0.75  # the median of the descriptors
SEVERAL = 4  # pictures of one person; more tell little more about who is not them

FEWEST_PICTURES = 15  # of a group
_AXES = 24  # of each covariance. Keeping all would widen the deviations by 3% more
_POOLED_PICTURES = 30  # the weight of all groups' covariance in each group's
_POINTS = 129  # the fewest that can have a covariance in 128 dimensions
# A crowded cohort's tail is heavier than a Gaussian's, since it mixes origins and cameras. So the mean squared distance
# from a face inside one is cut by a share, its allowance. That goes by the face's mean cosine with the cohort, above
# the most diverse cohort's own. It peaks near children of 10, and falls for toddlers, whose tail has little room.
_EXCESS, _ALLOWANCE = (0.06, 0.13, 0.35), (0.0, 0.24, 0.12)
# Only the far tail needs all of it.
_RARITY, _SHARE_OF_ALLOWANCE = (2.3, 3.6), (0.25, 1.0)
_LEAST_SHARE = 0.15  # of the mean squared distance to a cohort. A second photo of one sitting is nearer still

_OWN_REFUSED = 0.005  # half of the promised 1%
_RUINING_BLUR = 8  # pixels of an aligned face, which leaves no feature

Side = Annotated[int, Field(ge=16, le=1024)]
Positive = Annotated[float, Field(gt=0)]


SFACE_COHORTS = Path(__file__).with_name("sface_cohorts.npy")
LACKS_COHORTS = (
    "The network was calibrated without groups of people. Strangers of a group that it places close together, children "
    "above all, may get a name far more often than the gallery's rate. Run `kernelface weights calibrate` with "
    "`--groups FOLDER`."
)


# What is known of each descriptor's distances before any gallery is seen. `python -m benchmarks.priors` fits it.
#
# A distance is sqrt(2 - 2r), for the correlation r between two vectors. The chance that a stranger comes within a
# small one falls exponentially with its logarithm, and grows with the number of pictures to come near to.


class Prior(NamedTuple):
    radius: float  # 1 stranger in 100 comes this near to a picture, in the population whose faces are most alike
    tail: float  # the fall in log distance that makes a stranger e times rarer
    apart: float  # beyond this, two clear pictures are taken for different people
    people: float = 8  # a gallery of this many weighs as much as the prior
    decisive: bool = False  # whether `apart` is right often enough to refuse a picture by
    lowest_rate: float = 0.01  # of strangers named, at which it has been checked

    def at(self, rate: float, size: float = 1.0) -> float:
        """The distance within which this share of strangers come."""
        return self.radius * exp(self.tail * (tail_position(rate) - tail_position(_RADIUS_RATE) - log(size)))

    def among(self, size: float) -> "Prior":
        return self._replace(radius=self.at(_RADIUS_RATE, size))

    def apart_from(self, pictures: Ints | int) -> Floats:
        """A person's own picture comes nearer to the nearest of several."""
        return self.radius + (self.apart - self.radius) / np.sqrt(np.minimum(pictures, SEVERAL))


def tail_position(share: float) -> float:
    """Where a quantile lies, in tail lengths, in Gumbel's distribution of the minimum of many."""
    return log(-log1p(-share))


def effective_size(counts: Ints | int) -> float:
    """Of a gallery whose people have these numbers of pictures: how many unrelated pictures would match as often."""
    return float(np.sum(np.power(counts, _SIZE_EXPONENT)))


def picture_weights(labels: Ints) -> Floats:
    """Each picture's part of the effective size."""
    return np.power(np.bincount(labels)[labels], _SIZE_EXPONENT - 1)


TEXTURE = Prior(0.725, 0.032, 0.953)
# Framing makes faces more alike than crops are, and a studio's light and backdrop more alike still.
TEXTURE_OF_PHOTOS = Prior(0.568, 0.044, 1.231)
PIXELS = Prior(0.590, 0.068, 1.585)


# Where a network puts the strangers of each group of people, such as children of one age.
#
# A network places some groups close together, so a distance that is rare between two adults is usual between two
# toddlers. A cohort is a Gaussian fitted to one group's unit embeddings. It gives the mean and the deviation of the
# cosines between any face and that group's strangers, and so the radius that only a given share of them come within.
# Cohorts have no names, and hold nobody's embedding.


class Cosines(NamedTuple):
    """Between each of n faces and the strangers of each of K cohorts, as (n, K) arrays."""

    means: Floats
    deviations: Floats
    allowances: Floats

    def squared_radii(self, rarity: Floats | float) -> Floats:
        """For each face, the least squared distance that a cohort reaches, at so many deviations above its mean."""
        gaps = (1 - self.means) * (1 - self.allowances * np.interp(rarity, _RARITY, _SHARE_OF_ALLOWANCE))
        return 2 * np.maximum(gaps - self.deviations * rarity, _LEAST_SHARE * (1 - self.means)).min(axis=1)


def rarity_of(share: float) -> float:
    """The number of deviations above the mean beyond which this share of strangers lie."""
    return -NormalDist().inv_cdf(min(share, 0.5))


@dataclass(frozen=True, eq=False)
class Cohorts:
    parameters: Floats  # (K, 1 + axes, D): each mean, then the principal axes, scaled by their deviations

    @classmethod
    def fit(cls, groups: Sequence[Floats]) -> "Cohorts":
        """From each group's embeddings, mostly of different people."""
        units = [unit_rows(group.astype(np.float64)) for group in groups]
        pooled = np.cov(np.concatenate([rows - rows.mean(axis=0) for rows in units]).T)
        cohorts = []
        for rows in units:
            mean = rows.mean(axis=0)
            covariance = len(rows) * np.cov(rows.T) + _POOLED_PICTURES * pooled
            values, axes = np.linalg.eigh(covariance * (1 - mean @ mean) / covariance.trace())
            kept = min(_AXES, len(values) - 1)
            cohorts.append(np.vstack([mean, (axes[:, -kept:] * np.sqrt(values[-kept:] - values[:-kept].mean())).T]))
        return cls(np.array(cohorts, np.float32))

    def to_bytes(self) -> bytes:
        """As an .npy file."""
        np.save(buffer := BytesIO(), self.parameters.astype("<f2"))
        return buffer.getvalue()

    def cosines(self, embeddings: Floats) -> Cosines:
        count, rows, dimension = self.parameters.shape
        dots = (unit_rows(embeddings) @ self.parameters.reshape(-1, dimension).T).reshape(-1, count, rows)
        deviations = np.sqrt(np.vecdot(dots[..., 1:], dots[..., 1:]) + self._other_variance)
        return Cosines(dots[..., 0], deviations, self.allowances(embeddings))

    def allowances(self, embeddings: Floats) -> Floats:
        """(n, K), as shares of the mean squared distances."""
        means = self.parameters[:, 0]
        least = np.vecdot(means, means).min()  # near 0, unless the network packs all faces into a cone
        return np.interp((unit_rows(embeddings) @ means.T - least) / (1 - least), _EXCESS, _ALLOWANCE)

    @cached_property
    def points(self) -> Floats:
        """(K, points, D) made-up unit embeddings with each cohort's mean and covariance, for a model to project."""
        dimension = self.parameters.shape[2]
        noise = np.random.default_rng(0).normal(size=(_POINTS, dimension))
        left, _, right = np.linalg.svd(noise - noise.mean(axis=0), full_matrices=False)
        rank = min(_POINTS - 1, dimension)
        white = left[:, :rank] @ right[:rank] * np.sqrt(_POINTS * dimension / rank)
        points = []
        for (mean, *axes), other in zip(self.parameters, self._other_variance, strict=True):
            lengths = np.linalg.norm(axes, axis=1)
            directions = unit_rows(np.array(axes))
            along_axes = (white @ directions.T * (np.sqrt(lengths**2 + other) - np.sqrt(other))) @ directions
            points.append(unit_rows(mean + white * np.sqrt(other) + along_axes))
        return np.array(points, np.float32)

    @cached_property
    def _other_variance(self) -> Floats:
        """(K,) in every direction: what the mean and the axes leave of a unit vector's squared length."""
        return np.maximum(1 - (self.parameters**2).sum(axis=(1, 2)), 1e-6) / self.parameters.shape[2]


@lru_cache(maxsize=16)
def cohorts_in(text: str) -> Cohorts | None:
    """From a record, which holds the .npy file in base64, or nothing."""
    if not text:
        return None
    try:
        parameters = np.load(BytesIO(base64.b64decode(text, validate=True)), allow_pickle=False).astype(np.float32)
    except (EOFError, AttributeError) as error:
        raise ValueError("the cohorts are not an array") from error
    if parameters.ndim != 3 or not parameters.size or not np.isfinite(parameters).all():
        raise ValueError("the cohorts are not a mean and axes for each group")
    return Cohorts(parameters)


class Population(NamedTuple):
    """Pictures of people from one source."""

    distances: Floats  # (n, n)
    people: NDArray[np.str_]  # (n,)

    @property
    def own(self) -> Floats:
        """Between pictures of one person."""
        return self.distances[np.triu(self.people[:, None] == self.people, 1)]

    @property
    def others(self) -> Floats:
        return self.distances[np.triu(self.people[:, None] != self.people, 1)]


def fit_prior(populations: Sequence[Population], *, decisive: bool) -> Prior:
    """The radius is that of the population whose faces are most alike, and the tail is the median one.

    `apart` lies halfway between catching 90% of a median population's other people, and refusing anyone's own.
    """
    rare, radius, common = np.array([np.quantile(faces.others, [0.002, 0.01, 0.1]) for faces in populations]).T
    tails = np.log(common / rare) / (tail_position(0.1) - tail_position(0.002))
    own = max(np.quantile(faces.own, 1 - _OWN_REFUSED) for faces in populations if len(faces.own))
    # A warning that is often wrong is ignored, so only a decisive descriptor gives up any of people's own pictures.
    apart = (own + np.median(common)) / 2 if decisive else own
    return Prior(float(radius.min()), float(np.median(tails)), float(apart), decisive=decisive)


def fit_lengths(clear: Sequence[Floats], ruined: Sequence[Floats]) -> tuple[float, float]:
    """From each population's embeddings: the usual length of a ruined face's, and one that 99% of faces reach."""
    worthless = np.median([np.median(np.linalg.norm(rows, axis=1)) for rows in ruined])
    return float(worthless), float(np.median([np.quantile(np.linalg.norm(rows, axis=1), 0.01) for rows in clear]))


def degrade(aligned: Pixels) -> Pixels:
    from ..imaging.opencv import cv2

    return np.asarray(cv2.GaussianBlur(aligned, (0, 0), _RUINING_BLUR), np.uint8)


# Everything that is known of an embedding network, as one record. Nothing else depends on a network's scale.
#
# A gallery names its network by a string: the file's SHA-256 or, if it was calibrated, the whole record. So replicas
# cannot disagree about it, and a gallery can be fitted again, to erase someone, on a server that lacks the file.


class _Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Input(_Value):
    """The network is given (level - mean) / deviation for each of its channels, where levels run from 0 to 255."""

    size: tuple[Side, Side] = (112, 112)  # width and height
    channels: Literal["RGB", "BGR"] = "RGB"
    channels_last: bool = False
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    deviation: tuple[Positive, Positive, Positive] = (1.0, 1.0, 1.0)


class Record(_Value):
    file: str
    sha256: str
    input: Input
    prior: Prior
    # The lengths of a worthless and of a clear face's vector, if the length says that.
    lengths: tuple[Positive, Positive] | None
    cohorts: str = Field("", repr=False)  # as `cohorts_in` reads them. Empty if no groups of people were measured

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        radius, tail, apart, people, _, lowest_rate = self.prior
        if not (0 < radius <= apart <= 2 and 0.001 <= tail <= 1 and people >= 0 and 0 < lowest_rate < 1):
            raise ValueError("the prior is out of range")
        if self.lengths and self.lengths[0] >= self.lengths[1]:
            raise ValueError("the lengths must rise")
        cohorts_in(self.cohorts)
        return self

    @field_serializer("prior")
    def _with_names(self, prior: Prior) -> dict[str, float | bool]:
        return prior._asdict()

    @property
    def calibrated(self) -> bool:
        return self.prior != _UNCALIBRATED


# `python -m benchmarks.priors` measures SFace, with the code that calibrates any network.
SFACE_RECORD = Record(
    file=SFACE.filename,
    sha256=SFACE.sha256,
    input=Input(),
    prior=Prior(1.076, 0.025, 1.181, people=24, decisive=True, lowest_rate=0.001),
    lengths=(5.8, 9.9),
    cohorts=base64.b64encode(SFACE_COHORTS.read_bytes()).decode(),
)
_PUBLISHED = {
    file.sha256: SFACE_RECORD.model_copy(update={"file": file.filename, "sha256": file.sha256})
    for file in (SFACE, SFACE_FLOAT)
}
# Any other network may, like dlib's, pack all faces into a narrow cone. No distance is sure to be two people's.
_UNCALIBRATED = Prior(0.34, 0.05, 2.0, people=2, lowest_rate=0.5)


@lru_cache(maxsize=64)
def record_of(network: str) -> Record:
    if network.startswith("{"):
        return _parse(network, "The gallery's record of its network")
    return _PUBLISHED.get(network) or Record(file="", sha256=network, input=Input(), prior=_UNCALIBRATED, lengths=None)


def network_in(path: Path) -> str:
    """The string by which a gallery names this file's network. A record of an earlier file there does not count."""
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


def _parse(text: str | bytes, what: str) -> Record:
    try:
        return Record.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        raise KernelfaceError(
            Code.WEIGHTS_INVALID,
            f"{what} is not valid ({'.'.join(map(str, fault['loc'])) or 'as a whole'}: {fault['msg']}). "
            "`kernelface weights calibrate` writes it anew.",
        ) from None
