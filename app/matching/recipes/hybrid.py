"""A kernel Fisher discriminant on a face network's embedding, fitted with or without altered views."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from ...arrays import Ints
from ...features.kinds import ALTERED_VIEWS, EMBEDDING, MIRROR, Channel
from ..calibration.held_out import Trials
from ..matcher import Matcher
from ..review.findings import trusted
from ..review.survey import survey
from ..samples import FACE, Samples, View
from ..spaces.embedding import FusedSpace
from ..spaces.embedding_fit import fit_and_calibrate, held_out_positions
from ..spaces.support import Support
from .kfda import FisherRecipe

_SURVEYED_PAIRS = 1_000_000  # every pair of 1,000 images, in about 15 ms
_MOST_CLEANINGS = 2  # where two people's pictures were swapped, the first finds only one side


class _NetworkRecipe(FisherRecipe):
    """An ear alone is matched as under `kfda`, since a face network cannot describe it."""

    descriptor: Literal["neural"] = Field("neural", description="Always the face network.")
    exact_limit: int = Field(3_000, ge=50, le=6_000, description="As in kfda, for the model of ears alone.")
    dimension: int = Field(256, ge=8, le=384, description="As in kfda, for the model of ears alone.")

    def fit(self, samples: Samples, view: View, earlier: Matcher | None = None) -> Matcher:
        if "face" not in view:
            return super().fit(samples, view, earlier)
        everyone = samples.rows_of(view)
        support, mislabelled = self._without_misfiled(samples, everyone)
        rows, labels = support.rows, samples.labels[support.rows]

        tried = held_out_positions(labels)
        findings = replace(
            survey(support.part(tried).terms[0], labels[tried], len(tried) ** 2), mislabelled=mislabelled
        )
        face, held_out, threshold = fit_and_calibrate(
            samples, support, findings, self.regularisation, self.false_accept_rate
        )

        ears = [channel for channel in samples.channels_of(view) if channel.source == "ear"]
        space = face if view == FACE else FusedSpace(self._support(samples, ears, rows), face, self.ear_weight)
        answering = self.title if np.ptp(labels) > 0 else "nearest descriptor, as there is one person"
        return Matcher("bounded", answering, rows, labels, len(everyone), space, held_out, threshold)

    def extend(self, matcher: Matcher, samples: Samples, view: View) -> Matcher | None:
        return None if "face" in view else super().extend(matcher, samples, view)

    def member_trials(self, samples: Samples, view: View) -> Trials:
        return self.fit(samples, FACE).held_out.members

    def _without_misfiled(self, samples: Samples, rows: Ints) -> tuple[Support, Trials]:
        """The images that the model should answer with, and all those that are unlike their person."""
        channels, left_out = [channel for channel in (EMBEDDING, MIRROR) if channel in samples.kinds], list[Trials]()
        while True:
            support, labels = self._support(samples, channels, rows), samples.labels[rows]
            findings = survey(support.terms[0], labels, _SURVEYED_PAIRS)
            kept = trusted(rows, labels, findings)
            if kept.all() or len(left_out) == _MOST_CLEANINGS:
                return support, Trials.joined([*left_out, findings.mislabelled])
            left_out.append(findings.mislabelled[np.isin(findings.mislabelled.rows, rows[~kept])])
            rows = rows[kept]

    def _support(self, samples: Samples, channels: list[Channel], rows: Ints) -> Support:
        """A term for each channel, with no weights between them."""
        alone = (self.support(samples.kinds, samples.vectors([channel], rows), rows) for channel in channels)
        return Support(tuple(support.terms[0] for support in alone))


class HybridRecipe(_NetworkRecipe):
    """The default, for ordinary photos: kernel Fisher on a face network, fitted on altered views of the faces."""

    title: ClassVar[str] = "kernel Fisher discriminant on the embedding, fitted on altered views"

    recipe: Literal["hybrid"]

    @property
    def face_channels(self) -> list[Channel]:
        return [EMBEDDING, MIRROR, ALTERED_VIEWS]


class NeuralRecipe(_NetworkRecipe):
    """The same model, fitted on the enrolled pictures' plain embeddings alone."""

    title: ClassVar[str] = "kernel Fisher discriminant on the embedding"

    recipe: Literal["neural"]
