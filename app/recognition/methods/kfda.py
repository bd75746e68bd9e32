"""The regularised kernel Fisher discriminant: exact up to a limit, and bounded beyond it."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from ...arrays import Floats
from ...descriptors.kinds import Kind
from ..bounded_training import extend_bounded, train_bounded
from ..fisher_training import train_fisher
from ..held_out import Trials
from ..matcher import Matcher
from ..recipe import REGULARISATIONS, Descriptor, Grid, Recipe, Regularisation, Width
from ..samples import Samples, View, spread_sample
from ..threshold import ENOUGH_PEOPLE


class FisherRecipe(Recipe):
    title: ClassVar[str] = "kernel Fisher discriminant"
    image_limit: ClassVar[int] = 250_000  # the bounded model's points must fit in one database value
    tuning_limit: ClassVar[int] = 1_000

    width: Width = 2.0
    regularisation: Regularisation = 0.005
    exact_limit: int = Field(
        3_000,
        ge=50,
        le=6_000,
        description="With more images than this, a bounded model with at most this many landmarks answers.",
    )
    dimension: int = Field(256, ge=8, le=384, description="The most axes that the bounded model keeps.")

    def fit(self, samples: Samples, view: View, earlier: Matcher | None = None) -> Matcher:
        rows, channels = samples.rows_of(view), samples.channels_of(view)
        sampled = len(rows) > self.exact_limit
        if sampled and len(np.unique(samples.labels[rows])) >= ENOUGH_PEOPLE:
            return train_bounded(self, samples, channels, rows)
        if sampled:  # so few people need the descriptors to reject strangers, and have images to spare
            rows, earlier = rows[spread_sample(samples.labels[rows], self.exact_limit, 1)], None
        support = self.support(samples.kinds, samples.vectors(channels, rows), rows)
        known = earlier.space if earlier else None
        matcher = train_fisher(support, samples.labels[rows], self.regularisation, self.false_accept_rate, known)
        if sampled:
            return replace(matcher, mode="bounded", answering=f"{matcher.answering}, on a sample of {len(rows)} images")
        return matcher

    def extend(self, matcher: Matcher, samples: Samples, view: View) -> Matcher | None:
        return extend_bounded(self, matcher, samples, samples.rows_of(view))

    def member_trials(self, samples: Samples, view: View) -> Trials:
        return self.model_copy(update={"exact_limit": len(samples.labels)}).fit(samples, view).held_out.members

    def grid(self, images: int, people: int) -> Grid:
        return super().grid(images, people) | REGULARISATIONS

    def _scaled(self, kind: Kind, vectors: Floats) -> tuple[Floats, float, float]:
        """A scale that ignores the gallery lets the solver add images without starting again."""
        return (vectors, 1.0, 1.0) if kind.unit_length else super()._scaled(kind, vectors)


class KfdaRecipe(FisherRecipe):
    """For face crops, and where there are no networks: a kernel Fisher discriminant on lighting-normalised texture."""

    recipe: Literal["kfda"]
    descriptor: Descriptor = "texture"


class NeuralRecipe(FisherRecipe):
    """The same discriminant on a face network's embedding. Needs weights."""

    recipe: Literal["neural"]
    descriptor: Literal["neural"] = Field("neural", description="Always the face network.")
