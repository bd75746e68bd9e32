"""Face sets as descriptors, for the sections that fit many galleries and so cannot go through HTTP."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from kernelface.arrays import number_people
from kernelface.errors import KernelfaceError
from kernelface.imaging.sample import take_sample
from kernelface.process import in_parallel
from kernelface.recognition.calibration import HeldOut, calibrate
from kernelface.recognition.descriptors import EMBEDDING, FACE, Channel, Samples, kind_of
from kernelface.recognition.label_errors import LabelSurvey
from kernelface.recognition.model import parse_recipe
from kernelface.recognition.pipeline import Extractor, Pipeline
from kernelface.recognition.priors import effective_size
from kernelface.recognition.spaces import Matcher
from kernelface.settings import Settings

from . import faces
from .faces import People
from .page import Run

TEXTURE, PIXELS = Channel("face", "texture"), Channel("face", "pixels")
COSINE = "plain cosine"


@dataclass(frozen=True)
class Picture:
    """One picture's embedding. `compute` extracts any other descriptor on demand, and caches it."""

    embedding: np.ndarray
    compute: Callable[[Channel], np.ndarray]


@dataclass(frozen=True)
class Described:
    names: np.ndarray
    pictures: np.ndarray
    network: str
    photos: bool

    def __getitem__(self, chosen: np.ndarray | Sequence[int]) -> "Described":
        return replace(self, names=self.names[chosen], pictures=self.pictures[chosen])

    def __add__(self, other: "Described") -> "Described":
        return replace(
            self, names=np.append(self.names, other.names), pictures=np.append(self.pictures, other.pictures)
        )

    def vectors(self, channel: Channel, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.array(
            [own.embedding if channel == EMBEDDING else own.compute(channel) for own in self.pictures[rows]]
        )

    def half(self, second: bool) -> "Described":
        """The first half of the people is for fitting constants, and the second for reporting."""
        people = list(self.by_person())
        return self[np.isin(self.names, people[: len(people) // 2]) != second]

    def first(self, images: int) -> "Described":
        return self[[row for rows in self.by_person().values() for row in rows[:images]]]

    def by_person(self) -> dict[str, np.ndarray]:
        return {name: np.flatnonzero(self.names == name) for name in dict.fromkeys(self.names.tolist())}

    def fit(self, name: str, **parameters: object) -> Matcher:
        if name == COSINE:
            return self._cosine()
        recipe = parse_recipe({"recipe": name} | parameters)
        kinds = {channel: kind_of(channel, self.network) for channel in recipe.channels}
        kinds = {channel: kind.of_photos() if self.photos else kind for channel, kind in kinds.items()}
        return recipe.fit(
            Samples(number_people(self.names), kinds, np.zeros(len(self.names), bool), self.vectors), FACE
        )

    def _cosine(self) -> Matcher:
        """Match the nearest embedding, with a threshold calibrated in the same way as the default recipe's."""
        recipe, kind = parse_recipe({"recipe": "neural"}), kind_of(EMBEDDING, self.network)
        rows, labels, vectors = np.arange(len(self.names)), number_people(self.names), self.vectors(EMBEDDING)
        space = recipe.plain_space(
            Samples.of(labels, {EMBEDDING: kind}, {EMBEDDING: vectors}), {EMBEDDING: vectors}, rows
        )
        (term,), size = space.terms, effective_size(labels)
        survey = LabelSurvey(term, len(rows) ** 2)
        held_out = HeldOut.of(rows, labels, 2 - 2 * term.cosines(vectors), survey.mislabelled(), survey.duplicates)
        threshold = calibrate(held_out, recipe.false_accept_rate, size, kind.prior.scaled_to(size))
        return Matcher("exact", COSINE, rows, labels, len(rows), space, held_out, threshold)


class Outcome(NamedTuple):
    """The lowest threshold that names each probe. It is infinite for a member who is nearest to someone else."""

    members: np.ndarray
    strangers: np.ndarray


@cache
def pipeline_of(run: Run) -> Pipeline:
    return Pipeline.of(Extractor(Settings(weights=run.weights)))


@cache
def picture_of(run: Run, image: bytes, enrolled: bool) -> Picture | None:
    """Extract a picture's descriptors, as for enrolment or as for a probe. Returns None if it is refused."""
    pipeline = pipeline_of(run)

    def extract(channel: Channel) -> np.ndarray:
        face = sample.restore_face() if enrolled else pipeline.detect(image)[0]
        pixels = pipeline.extractor.embedder(pipeline.network).align(face) if channel.from_network else face.crop
        return pipeline.extractor.extract(channel, pipeline.network, [pixels])[0]

    try:
        sample = take_sample(image, pipeline.extractor.detector, cropped=False) if enrolled else None
        return Picture(extract(EMBEDDING), cache(extract))
    except KernelfaceError:
        return None


def describe_people(run: Run, people: People, *, enrolled: bool, photos: bool = True) -> Described:
    """Refused pictures are left out."""
    names, images = zip(*faces.labelled(people), strict=True)
    found = np.array(list(in_parallel(partial(picture_of, run, image, enrolled) for image in images)))
    return Described(np.array(names), found, pipeline_of(run).network, photos)[found.astype(bool)]


def described(run: Run, path: str, *, enrolled: bool = False) -> Described:
    """Extract a folder's descriptors: as for enrolment if `enrolled` or an enrol/ folder, else as probes."""
    people = faces.orl(run) if path == "orl" else faces.folder(run, path)
    photos = not path.startswith(("orl", "yaleb"))
    return describe_people(run, people, enrolled=enrolled or "enrol" in path, photos=photos)


def draw(everyone: Described, people: int, each: int, chance: np.random.Generator) -> tuple[Described, Described]:
    """Split the pictures into a random gallery and the rest."""
    able = [rows for rows in everyone.by_person().values() if len(rows) >= each]
    chosen = np.concatenate(
        [chance.permutation(able[person])[:each] for person in chance.permutation(len(able))[:people]]
    )
    return everyone[chosen], everyone[np.setdiff1d(np.arange(len(everyone.names)), chosen)]


def nearest(matcher: Matcher, gallery: Described, probes: Described) -> tuple[np.ndarray, np.ndarray]:
    """Return each probe's nearest name, and its distance."""
    channel = matcher.space.terms[0].kind.channel
    found = [match.candidates[0] for match in matcher.match({channel: probes.vectors(channel)})]
    return gallery.names[[each.row for each in found]], np.array([each.distance for each in found])


def outcome(matcher: Matcher, gallery: Described, probes: Described) -> Outcome:
    names, distances = nearest(matcher, gallery, probes)
    enrolled = np.isin(probes.names, gallery.names)
    return Outcome(np.where(names == probes.names, distances, np.inf)[enrolled], distances[~enrolled])


def named(recipe: str, gallery: Described, probes: Described) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the members who are named correctly, and of the strangers who get any name."""
    matcher = gallery.fit(recipe)
    members, strangers = outcome(matcher, gallery, probes)
    return members <= matcher.threshold.distance, strangers <= matcher.threshold.distance
