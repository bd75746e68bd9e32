"""Find misfiled pictures, and people who are enrolled twice, by their descriptors alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints
from ...features.priors import Prior, effective_size
from ..calibration.held_out import NOBODY, Findings, Trials
from ..calibration.threshold import anchor_rate

# Two people are taken for one only so far out in the tail that real strangers are this share of the calibration's.
_DUPLICATE_SHARE = 0.05
# One face is nearer to itself than this share of the distance between two. The prior alone would call everyone the
# same where pictures have much in common, such as their background.
_SAME_OF_APART = 0.8
# A picture that is unlike its own person shows another member if only this share of strangers come as near to one.
_BY_CHANCE = 0.05
_TYPICAL_ROWS, _TYPICAL_COLUMNS = 200, 10_000


@dataclass(frozen=True, eq=False)
class Neighbours:
    others: Trials  # each image's nearest other person
    own: Floats  # and the distance to its own person's nearest other image; NaN where that is no evidence
    typical: float  # between different people

    @classmethod
    def of(cls, rows: Ints, labels: Ints, squared: Floats, column_labels: Ints) -> "Neighbours":
        """From the squared distances to images or people, in which an image is infinitely far from itself."""
        same = labels[:, None] == column_labels
        own = np.sqrt(np.maximum(squared.min(axis=1, where=same, initial=np.inf), 0))
        others = np.where(same, np.inf, squared)
        some = np.s_[:: 1 + len(rows) // _TYPICAL_ROWS, :: 1 + len(column_labels) // _TYPICAL_COLUMNS]
        between = others[some][~same[some]]
        typical = float(np.median(between).clip(0) ** 0.5) if len(between) else np.inf
        return cls(Trials.of(rows, labels, others, column_labels), np.where(own < np.inf, own, np.nan), typical)

    @classmethod
    def joined(cls, parts: list["Neighbours"]) -> "Neighbours":
        typical = float(np.median([part.typical for part in parts]))
        return cls(Trials.joined([part.others for part in parts]), np.concatenate([p.own for p in parts]), typical)


def examine(neighbours: Neighbours, prior: Prior, counts: Ints) -> Findings:
    """`counts` has the number of images of each label."""
    others, own = neighbours.others, neighbours.own
    rate = _DUPLICATE_SHARE * anchor_rate(int(np.count_nonzero(counts)))
    # Where most of the names are one person's, what is typical between them is no distance between people.
    typical = max(neighbours.typical, prior.apart) if prior.decisive else neighbours.typical
    same_face = min(prior.at(rate, effective_size(counts)), _SAME_OF_APART * typical)

    shows_other = others.distances < np.minimum(prior.at(_BY_CHANCE, effective_size(counts)), _SAME_OF_APART * own)
    misfiled = _odder_side(others, own, shows_other & (own > prior.radius))
    return Findings(others[misfiled], others[others.distances < same_face])


def trusted(rows: Ints, labels: Ints, findings: Findings) -> NDArray[np.bool_]:
    """Which rows a model should learn from: not those that show another member, unless a person has no others."""
    kept = ~np.isin(rows, findings.mislabelled.rows[findings.mislabelled.nearest != NOBODY])
    return kept | (np.bincount(labels, kept)[labels] == 0)


def _odder_side(others: Trials, own: Floats, suspects: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A misfiled picture and its rightly filed twin point at each other. The one less like its own person is wrong."""
    pairs, kept = others.pairs, suspects.copy()
    for pair in np.unique(pairs[suspects]):
        between = np.flatnonzero(suspects & (pairs == pair))
        kept[between] = others.labels[between] == others.labels[between[own[between].argmax()]]
    return kept
