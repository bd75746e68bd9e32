"""The kinds of descriptor, a face's template, and the samples that a model trains on."""

import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Mask, batch_slices, number_people, unit_rows
from ..imaging.face import NO_FACE, Face
from . import embedding, priors, texture
from .priors import Cohorts, NetworkInput, decode_cohorts, record_of, z_score_of

Modality = Literal["face", "ear"]
DescriptorName = Literal["pixels", "texture", "neural"]
Modalities = tuple[Modality, ...]  # the modalities that a probe or a matcher covers
FACE: Modalities = ("face",)
EAR: Modalities = ("ear",)

# A face with a lower clarity (from 0 to 1) is too poor to be evidence of a wrong label.
MIN_CLARITY = 0.75
RECENT_IMAGES = 20  # the latest images, by which a gallery is judged to hold photos or crops

# Raise this with any change to a network's input, such as the alignment. Stored embeddings are then extracted again.
_NEURAL_VERSION = 2
# A face is indistinct if, at this false match rate, some cohort's impostors come within this fraction of the prior's
# distance. Another photo of the same person is then seldom near enough to match.
_INDISTINCT_RATE, _INDISTINCT_RADIUS = 0.001, 0.9
_BATCH_ROWS = 2_000  # bounds the memory that cohort cosines take


class Channel(NamedTuple):
    """A modality, and the descriptor that turns it into a vector."""

    modality: Modality
    descriptor: DescriptorName | Literal["mirror", "views"]

    @property
    def from_network(self) -> bool:
        return self.descriptor not in ("pixels", "texture")

    @property
    def lazy(self) -> bool:
        """Whether the channel is extracted only when a fit asks for it, because few images need it."""
        return self == ALTERED_VIEWS


EMBEDDING = Channel("face", "neural")
MIRROR = Channel("face", "mirror")  # the embedding of the mirror image
ALTERED_VIEWS = Channel("face", "views")  # the embeddings of the altered views, concatenated

Vectors = Mapping[Channel, Floats]


@dataclass(frozen=True)
class DescriptorKind:
    """A channel together with the version of its extractor, and what is known about its distances.

    Vectors are stored under `name`, so vectors of two kinds are never compared.
    """

    channel: Channel
    name: str
    prior: priors.Prior
    # The vector norms at clarity 0 and 1, for a network whose norm reflects a face's quality.
    lengths: tuple[float, float] | None = None
    cohorts: Cohorts | None = None

    @property
    def stored_as(self) -> str:
        """The dtype of stored vectors."""
        return "<f4" if self.unit_length else "u1"

    @property
    def unit_length(self) -> bool:
        """Whether vectors are compared by direction alone."""
        return self.channel.descriptor != "pixels"

    def of_photos(self) -> "DescriptorKind":
        """Return this kind with the prior for faces detected in photos, as opposed to ready-made crops."""
        return replace(self, prior=priors.TEXTURE_OF_PHOTOS) if self.channel == Channel("face", "texture") else self

    def comparable(self, vectors: Floats) -> Floats:
        """Normalise embeddings for comparison. They are stored unnormalised, because the norm gives the clarity."""
        return unit_rows(vectors) if self.channel == EMBEDDING else vectors

    def distances(self, first: Floats, second: Floats) -> Floats:
        """Return the (n_first, n_second) distances sqrt(2 - 2r), where r is the correlation of two rows."""
        if not self.unit_length:
            first, second = (rows - rows.mean(axis=1, keepdims=True) for rows in (first, second))
        lengths = np.outer(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1))
        correlations = first @ second.T / np.maximum(lengths, 1e-12)
        return np.sqrt(np.maximum(2 - 2 * correlations, 0))

    def radii(self, vectors: Floats, rate: float, size: float = 1.0) -> Floats:
        """Return each row's threshold for a false match `rate` in every cohort, in a gallery of effective `size`."""
        radii = np.full(len(vectors), self.prior.at(rate, size))
        if self.cohorts:
            for part in batch_slices(len(vectors), _BATCH_ROWS):
                squared = self.cohorts.cosines(vectors[part]).squared_radii(z_score_of(rate / size))
                radii[part] = np.minimum(radii[part], np.sqrt(squared))
        return radii

    def indistinct(self, vectors: Floats) -> Mask:
        """Mask the faces that lie so near to many impostors that another photo of the same person will seldom match."""
        return self.radii(vectors, _INDISTINCT_RATE) < _INDISTINCT_RADIUS * self.prior.at(_INDISTINCT_RATE)

    def clarity(self, vectors: Floats) -> Floats:
        """Estimate each face's quality, from 0 to 1, by the norm of its vector.

        The result is always 1 for a descriptor whose norm says nothing about quality.
        """
        if self.lengths is None:
            return np.ones(len(vectors), np.float32)
        return np.asarray(np.interp(np.sqrt(np.vecdot(vectors, vectors)), self.lengths, (0, 1)), np.float32)


def kind_of(channel: Channel, network: str = "") -> DescriptorKind:
    """Return a channel's current kind. `network` identifies the embedding network, as `record_of` expects."""
    prefix = "" if channel.modality == "face" else f"{channel.modality}-"
    if channel.descriptor == "pixels":
        return DescriptorKind(channel, f"{prefix}pixels", priors.PIXELS)
    if channel.descriptor == "texture":
        return DescriptorKind(channel, f"{prefix}texture-{texture.VERSION}", priors.TEXTURE)
    record = record_of(network)
    name = f"neural-{_NEURAL_VERSION}-{record.sha256}"
    if record.input != NetworkInput():  # the same file then gives other vectors
        name += f"-{zlib.crc32(record.input.model_dump_json().encode()):08x}"
    if channel != EMBEDDING:
        name = f"{channel.descriptor}-{embedding.VERSION}-{name}"
    return DescriptorKind(channel, name, record.prior, record.lengths, decode_cohorts(record.cohorts))


@dataclass(frozen=True, eq=False)
class Template:
    """The descriptors of one probe, and the face that they came from. It holds no photo."""

    vectors: Vectors
    face: Face = NO_FACE
    blank: Modalities = ()  # the images that are blank, or noise
    mirror: Callable[[], Floats] | None = None  # embeds the mirror image; called only near the threshold

    @property
    def modalities(self) -> Modalities:
        return tuple(dict.fromkeys(channel.modality for channel in self.vectors))

    def with_mirror(self) -> "Template":
        """Average the embedding with that of the mirror image."""
        if self.mirror is None:
            return self
        both = (self.vectors[EMBEDDING] + self.mirror()) / 2
        return replace(self, vectors={**self.vectors, EMBEDDING: both}, mirror=None)

    def showing(self, modalities: Modalities) -> "Template":
        """Keep only these modalities."""
        vectors = {channel: vector for channel, vector in self.vectors.items() if channel.modality in modalities}
        return replace(self, vectors=vectors)


@dataclass(frozen=True, eq=False)
class Samples:
    """A training set, in enrolment order. Descriptors are fetched on demand, as they may not all fit in memory."""

    labels: Ints  # people, numbered from 0 in order of first appearance
    kinds: Mapping[Channel, DescriptorKind]
    has_ear: Mask  # a mask of rows. Every row has a face
    fetch: Callable[[Channel, Ints], Floats]  # the float32 descriptors of some rows

    @classmethod
    def of(
        cls, people: Sequence[Hashable] | Ints, kinds: Mapping[Channel, DescriptorKind], vectors: Vectors
    ) -> "Samples":
        """Wrap arrays that are in memory. Label i is the i-th distinct entry of `people`."""
        present = {channel: kinds[channel] for channel in vectors}
        has_ear = np.full(len(people), any(channel.modality == "ear" for channel in vectors))
        return cls(number_people(people), present, has_ear, lambda channel, rows: vectors[channel][rows])

    @property
    def modality_sets(self) -> list[Modalities]:
        """The combinations of modalities that need a matcher."""
        has_ears = any(channel.modality == "ear" for channel in self.kinds) and self.has_ear.any()
        return [FACE, EAR, FACE + EAR] if has_ears else [FACE]

    def rows_of(self, modalities: Modalities) -> Ints:
        return np.flatnonzero(self.has_ear) if "ear" in modalities else np.arange(len(self.labels))

    def vectors(self, modalities: Modalities, rows: Ints) -> Vectors:
        """Fetch every channel of these modalities, except a lazy one."""
        channels = [channel for channel in self.kinds if channel.modality in modalities and not channel.lazy]
        return {channel: self.fetch(channel, rows) for channel in channels}


def mostly_photos(detected: Sequence[bool]) -> bool:
    """Return whether at least half of the images were photos in which a face was detected, and not crops."""
    return 2 * sum(detected) >= len(detected) > 0


def kinds_for(kinds: Mapping[Channel, DescriptorKind], detected: Sequence[bool]) -> Mapping[Channel, DescriptorKind]:
    """Give the kinds their priors for photos, if the images are `mostly_photos`."""
    return {channel: kind.of_photos() for channel, kind in kinds.items()} if mostly_photos(detected) else kinds
