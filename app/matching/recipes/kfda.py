"""The regularised kernel Fisher discriminant: exact up to a limit, and bounded beyond it."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from ...arrays import Floats, Ints
from ...features.kinds import Kind
from ...features.priors import effective_size
from ..calibration.held_out import HeldOut, Trials
from ..calibration.threshold import ENOUGH_PEOPLE, Threshold, calibrate
from ..matcher import Matcher
from ..samples import Samples, View, spread_sample
from ..spaces.bounded import NystromFit, extended_space
from ..spaces.fisher import train_fisher
from ..spaces.space import Space
from .recipe import REGULARISATIONS, Descriptor, Grid, Recipe, Regularisation, Width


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
        description="With more images than this, a bounded model with at most this many Nyström centres answers.",
    )
    dimension: int = Field(256, ge=8, le=384, description="The most axes that the bounded model keeps.")

    def fit(self, samples: Samples, view: View, earlier: Matcher | None = None) -> Matcher:
        (rows, bounded), channels = self.rows_to_fit(samples, view), samples.channels_of(view)
        space: Space
        if bounded:
            fit = NystromFit(self, samples, channels, rows)
            space, held_out, prior = fit.space(), fit.held_out(), None
        else:
            support = self.support(samples.kinds, samples.vectors(channels, rows), rows)
            known = [earlier.space] if earlier else []
            space, held_out = train_fisher(support, samples.labels[rows], self.regularisation, known)
            rows, prior = space.support.rows, space.prior()
        threshold = calibrate(
            held_out, self.false_accept_rate, effective_size(np.bincount(samples.labels[rows])), prior
        )
        return self.matcher(samples, view, rows, space, held_out, threshold)

    def extend(self, matcher: Matcher, samples: Samples, view: View) -> Matcher | None:
        """A larger gallery also gets a tighter threshold."""
        rows = samples.rows_of(view)
        if (space := extended_space(matcher.space, samples, rows, self.dimension)) is None:
            return None
        size = effective_size(np.bincount(samples.labels[rows]))
        threshold = calibrate(matcher.held_out, self.false_accept_rate, size, None)
        return self.matcher(samples, view, rows, space, matcher.held_out, threshold)

    def rows_to_fit(self, samples: Samples, view: View) -> tuple[Ints, bool]:
        """And whether they take Nyström centres. A few people do not: they need the descriptors to reject strangers."""
        rows = samples.rows_of(view)
        if len(rows) <= self.exact_limit or len(np.unique(samples.labels[rows])) >= ENOUGH_PEOPLE:
            return rows, len(rows) > self.exact_limit
        return rows[spread_sample(samples.labels[rows], self.exact_limit, 1)], False

    def matcher(
        self, samples: Samples, view: View, rows: Ints, space: Space, held_out: HeldOut, threshold: Threshold
    ) -> Matcher:
        seen, labels = len(samples.rows_of(view)), samples.labels[rows]
        bounded, people = seen > self.exact_limit, len(np.unique(labels))
        answering = self.title if "face" in view else FisherRecipe.title
        if people == 1:
            answering = "nearest descriptor, as there is one person"
        if bounded:
            answering += ", on Nyström centres" if people >= ENOUGH_PEOPLE else f", on a sample of {len(rows)} images"
        return Matcher("bounded" if bounded else "exact", answering, rows, labels, seen, space, held_out, threshold)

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
