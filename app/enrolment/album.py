"""A gallery that is held in memory, where the server has a database."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from ..arrays import Floats, Ints
from ..errors import Code, KernelfaceError
from ..faces.sample import Sample
from ..features.kinds import Channel
from ..features.parallel import in_parallel
from ..matching.pipeline import Pipeline
from ..matching.review.misfits import MOST_COMPARED
from ..matching.samples import RECENT, Samples, Vectors, kinds_for, number_people
from .offers import Offer
from .plan import Action, EnrolmentPlan, Holder


class Album:
    """Its images keep the order of their enrolment. A person goes by their name."""

    def __init__(self, pipeline: Pipeline, images: Iterable[tuple[str, Sample, Vectors]] = ()) -> None:
        self.pipeline = pipeline
        self.names: list[str] = []  # by label
        self.people: list[str] = []  # by row, as are the next two
        self.samples: list[Sample] = []
        self.vectors: list[Vectors] = []
        self._rows_of: dict[str, list[int]] = {}
        self._row_with: dict[str, int] = {}  # by digest
        for image in images:
            self._append(*image)

    @property
    def image_count(self) -> int:
        return len(self.samples)

    def name_of(self, person: str) -> str:
        return person

    def holders(self, digests: Collection[str]) -> Mapping[str, Holder]:
        rows = {digest: self._row_with[digest] for digest in digests if digest in self._row_with}
        return {digest: Holder(self.people[row], self.samples[row].ear is not None) for digest, row in rows.items()}

    def vectors_of(self, person: str) -> list[Floats]:
        channel = self.pipeline.main_kind.channel
        return [self.vectors[row][channel] for row in self._rows_of.get(person, [])[-MOST_COMPARED:]]

    def shortlist(self, offers: Sequence[Offer]) -> list[tuple[str, Floats]]:
        channel = self.pipeline.main_kind.channel
        return [(name, vectors[channel]) for name, vectors in zip(self.people, self.vectors, strict=True)]

    def apply(self, plan: EnrolmentPlan) -> None:
        added = plan.offers(Action.ADD)
        self.pipeline.recipe.check_size(len(self.samples) + len(added))
        for offer in added:
            self._append(offer.person, offer.sample, offer.vectors)
        for offer in plan.offers(Action.ATTACH):
            row = self._row_with[offer.sample.digest]
            self.samples[row], self.vectors[row] = offer.sample, offer.vectors

    def without(self, name: str) -> "Album":
        if name not in self._rows_of:
            raise KernelfaceError(Code.IDENTITY_NOT_FOUND, f'Nobody is enrolled as "{name}".')
        images = zip(self.people, self.samples, self.vectors, strict=True)
        return Album(self.pipeline, (image for image in images if image[0] != name))

    def training_samples(self) -> Samples:
        kinds = self.pipeline.kinds
        return Samples(
            number_people(self.people),
            kinds_for(kinds, [sample.box is not None for sample in self.samples[-RECENT:]]),
            {"ear": np.array([sample.ear is not None for sample in self.samples], bool)},
            self._fetch,
        )

    def _fetch(self, channel: Channel, rows: Ints) -> Floats:
        """What an image lacks is computed, and kept with its other vectors."""
        lacking = [row for row in rows.tolist() if channel not in self.vectors[row]]
        extracted = in_parallel(partial(self.pipeline.extract_stored, self.samples[row], [channel]) for row in lacking)
        for row, vectors in zip(lacking, extracted, strict=True):
            self.vectors[row] = {**self.vectors[row], **vectors}
        return np.array([self.vectors[row][channel] for row in rows.tolist()])

    def _append(self, name: str, sample: Sample, vectors: Vectors) -> None:
        if name not in self._rows_of:
            self.names.append(name)
        self._rows_of.setdefault(name, []).append(len(self.samples))
        self._row_with[sample.digest] = len(self.samples)
        self.people.append(name)
        self.samples.append(sample)
        self.vectors.append(vectors)
