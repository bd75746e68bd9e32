"""A face to be matched, an ear, or both. Each descriptor is computed when a model first asks for it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..arrays import Floats
from ..faces.ears import Ear
from ..faces.face import Face
from ..features.kinds import Channel, Source
from ..images.geometry import Box
from .samples import View

Describe = Callable[[Channel, Sequence[Face | Ear]], Floats]


@dataclass(frozen=True, eq=False)
class Probe:
    featureless: Mapping[Source, bool]  # of each source that it shows: whether that is blank or noise
    box: Box | None
    score: float | None
    subjects: Mapping[Source, Face | Ear]
    vectors: dict[Channel, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, face: Face | None, ear: Ear | None) -> "Probe":
        given: dict[Source, Face | Ear | None] = {"face": face, "ear": ear}
        subjects = {source: subject for source, subject in given.items() if subject}
        featureless = {source: subject.featureless for source, subject in subjects.items()}
        return cls(featureless, face.box if face else None, face.score if face else None, subjects)

    @property
    def view(self) -> View:
        return tuple(self.featureless)

    def showing(self, view: View) -> "Probe":
        return replace(self, featureless={source: self.featureless[source] for source in view})


class ProbeVectors(Mapping[Channel, Floats]):
    """The descriptors of some probes, a row for each."""

    def __init__(self, probes: Sequence[Probe], channels: Sequence[Channel], describe: Describe) -> None:
        self._probes, self._channels, self._describe = probes, channels, describe

    def __getitem__(self, channel: Channel) -> Floats:
        if lacking := [probe for probe in self._probes if channel not in probe.vectors]:
            vectors = self._describe(channel, [probe.subjects[channel.source] for probe in lacking])
            for probe, vector in zip(lacking, vectors, strict=True):
                probe.vectors[channel] = vector
        return np.array([probe.vectors[channel] for probe in self._probes])

    def __iter__(self) -> Iterator[Channel]:
        return iter(self._channels)

    def __len__(self) -> int:
        return len(self._channels)
