"""Face sets as descriptors, for the sections that fit thousands of galleries and so cannot go through HTTP."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from kernelface.errors import KernelfaceError
from kernelface.faces.sample import take_sample
from kernelface.features.extractor import Extractor
from kernelface.features.kinds import Channel, kind_of
from kernelface.features.parallel import in_parallel
from kernelface.matching.matcher import Matcher
from kernelface.matching.pipeline import Pipeline
from kernelface.matching.recipes.catalogue import parse_recipe
from kernelface.matching.samples import FACE, Samples
from kernelface.settings import Settings

from . import faces
from .page import Run

EMBEDDING, TEXTURE, PIXELS = (Channel("face", descriptor) for descriptor in ("neural", "texture", "pixels"))


@dataclass(frozen=True)
class Described:
    names: np.ndarray
    vectors: dict[Channel, np.ndarray]
    network: str
    photos: bool

    def __getitem__(self, chosen: np.ndarray | Sequence[int]) -> "Described":
        return replace(
            self, names=self.names[chosen], vectors={key: rows[chosen] for key, rows in self.vectors.items()}
        )

    def __add__(self, other: "Described") -> "Described":
        vectors = {key: np.concatenate([self.vectors[key], other.vectors[key]]) for key in (EMBEDDING, TEXTURE)}
        return replace(self, names=np.concatenate([self.names, other.names]), vectors=vectors)

    def half(self, second: bool) -> "Described":
        """The first half of the people is for fitting constants, and the second for reporting."""
        people = list(self.by_person())
        return self[np.isin(self.names, people[: len(people) // 2]) != second]

    def first(self, images: int) -> "Described":
        return self[[row for rows in self.by_person().values() for row in rows[:images]]]

    def by_person(self) -> dict[str, np.ndarray]:
        return {name: np.flatnonzero(self.names == name) for name in dict.fromkeys(self.names.tolist())}

    def fit(self, name: str, **parameters: object) -> Matcher:
        recipe = parse_recipe({"recipe": name} | parameters)
        kinds = {channel: kind_of(channel, self.network) for channel in recipe.channels}
        kinds = {channel: kind.of_photos() if self.photos else kind for channel, kind in kinds.items()}
        return recipe.fit(Samples.of(self.names.tolist(), kinds, {key: self.vectors[key] for key in kinds}), FACE)


class Outcome(NamedTuple):
    """Distances at which probes are named: infinite for a member whose nearest person is someone else."""

    members: np.ndarray
    strangers: np.ndarray


@cache
def described(run: Run, path: str, *, enrolled: bool = False) -> Described:
    """As probes, or as enrolment describes them, which an enrol/ folder always is. Refused pictures are left out."""
    extractor = Extractor(Settings(weights=run.weights))
    pipeline = Pipeline.of(extractor)

    def describe(image: bytes) -> dict[Channel, np.ndarray] | None:
        try:
            if enrolled or "enrol" in path:
                sample = take_sample(image, extractor.detector, cropped=False)
                return pipeline.extract_stored(sample, [EMBEDDING, TEXTURE, PIXELS])
            face = pipeline.detect(image)[0]
            return {key: extractor.describe(key, pipeline.network, [face])[0] for key in (EMBEDDING, TEXTURE, PIXELS)}
        except KernelfaceError:
            return None

    names, images = zip(*faces.labelled(faces.orl(run) if path == "orl" else faces.folder(run, path)), strict=True)
    found = list(in_parallel(partial(describe, image) for image in images))
    kept = [vectors for vectors in found if vectors]
    channels = [
        channel
        for channel in kept[0]
        if channel != PIXELS or path in ("orl", "yaleb/enrol", "london/enrol", "lfw/enrol")
    ]
    return Described(
        np.array([name for name, vectors in zip(names, found, strict=True) if vectors]),
        {channel: np.array([vectors[channel] for vectors in kept]) for channel in channels},
        pipeline.network,
        not path.startswith(("orl", "yaleb")),
    )


def draw(everyone: Described, people: int, each: int, chance: np.random.Generator) -> tuple[Described, Described]:
    """A random gallery, and all the other pictures."""
    able = [rows for rows in everyone.by_person().values() if len(rows) >= each]
    chosen = np.concatenate(
        [chance.permutation(able[person])[:each] for person in chance.permutation(len(able))[:people]]
    )
    return everyone[chosen], everyone[np.setdiff1d(np.arange(len(everyone.names)), chosen)]


def outcome(matcher: Matcher, gallery: Described, probes: Described) -> Outcome:
    nearest = [match.candidates[0] for match in matcher.match(probes.vectors)]
    distances = np.array([candidate.distance for candidate in nearest])
    right = gallery.names[[candidate.row for candidate in nearest]] == probes.names
    enrolled = np.isin(probes.names, gallery.names)
    return Outcome(np.where(right, distances, np.inf)[enrolled], distances[~enrolled])
