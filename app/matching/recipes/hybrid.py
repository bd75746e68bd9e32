"""Kernel Fisher discriminants on a face network's embedding, alone or with texture."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from ...arrays import Ints
from ...features.kinds import Channel, DescriptorName
from ...features.priors import chances_of
from ..calibration.held_out import HeldOut
from ..calibration.threshold import Threshold, calibrate
from ..matcher import Matcher
from ..samples import Samples, View
from ..spaces.bounded import LandmarkFit, extended_space
from ..spaces.embedding import EmbeddingSpace, hold_out, without_misfiled
from ..spaces.fisher import fit_fisher
from ..spaces.space import ScoringSpace
from ..spaces.support import Support
from .kfda import FisherRecipe

_EMBEDDING = Channel("face", "neural")


class _NetworkRecipe(FisherRecipe):
    descriptor: Literal["neural"] = Field("neural", description="Always the face network.")

    def fit(self, samples: Samples, view: View, earlier: Matcher | None = None) -> Matcher:
        if "face" not in view:
            return super().fit(samples, view, earlier)
        rows, bounded = self.rows_to_fit(samples, view)
        everyone = self.support(samples.kinds, samples.vectors([_EMBEDDING], rows), rows)
        support, survey, doubts = without_misfiled(everyone, samples.labels[rows])
        rows, labels = support.rows, samples.labels[support.rows]

        known = earlier.space.rankers if earlier and isinstance(earlier.space, EmbeddingSpace) else ()
        others = [channel for channel in samples.channels_of(view) if channel.source != "face"]
        rankers: list[ScoringSpace] = []
        for descriptor in self.face_descriptors:
            channels = [Channel("face", descriptor), *others]
            if bounded:
                rankers.append(LandmarkFit(self, samples, channels, rows).space())
            else:
                own = self.support(samples.kinds, samples.vectors(channels, rows), rows)
                rankers.append(fit_fisher(own, labels, self.regularisation, known))
        space = EmbeddingSpace(support, tuple(rankers))
        held_out = hold_out(space, survey, labels, doubts)
        return self.matcher(samples, view, rows, space, held_out, self._threshold(support, held_out, labels))

    def extend(self, matcher: Matcher, samples: Samples, view: View) -> Matcher | None:
        space = matcher.space
        if not isinstance(space, EmbeddingSpace):
            return super().extend(matcher, samples, view)
        added = samples.rows_of(view)[matcher.seen :]
        rows = np.concatenate([matcher.rows, added])
        rankers = [extended_space(ranker, samples, rows, self.dimension) for ranker in space.rankers]
        if not all(rankers):
            return None
        (term,) = space.support.terms
        vectors = np.concatenate([term.vectors, samples.fetch(_EMBEDDING, added)])
        support = Support((replace(term, vectors=vectors, rows=rows),))
        space = EmbeddingSpace(support, tuple(filter(None, rankers)))
        threshold = self._threshold(support, matcher.held_out, samples.labels[rows])
        return self.matcher(samples, view, rows, space, matcher.held_out, threshold)

    def _threshold(self, support: Support, held_out: HeldOut, labels: Ints) -> Threshold:
        chances = chances_of(np.bincount(labels))
        return calibrate(held_out, self.false_accept_rate, chances, support.prior.among(chances))


class HybridRecipe(_NetworkRecipe):
    """The default, for ordinary photos: kernel Fisher on a face network and on texture, by the probe's quality."""

    title: ClassVar[str] = "kernel Fisher discriminants on the embedding and on texture"

    recipe: Literal["hybrid"]
    dimension: int = Field(128, ge=8, le=192, description="The most axes that each of the two bounded models keeps.")

    @property
    def face_descriptors(self) -> list[DescriptorName]:
        return ["neural", "texture"]


class NeuralRecipe(_NetworkRecipe):
    """Kernel Fisher on a face network's embedding alone."""

    recipe: Literal["neural"]
