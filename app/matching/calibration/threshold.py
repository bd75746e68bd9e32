"""Choose the distance beyond which a face is a stranger's.

1. Training distances are near zero and say nothing about strangers, so the evidence is each person held out in
   turn, and each person counts once.
2. A few people show no 1% quantile. It is read where enough of them lie below, and extended along the exponential
   tail that the minimum of many distances has.
3. If a prior is stricter, the result is shrunk to it. It decides for one person, and fades as people are added.

`python -m benchmarks.priors` fits the constants.
"""

from dataclasses import dataclass
from math import exp, inf, log

import numpy as np
from numpy.typing import NDArray

from ...features.priors import Prior, tail_position
from .held_out import HeldOut, Trials

# With fewer people than this, held-out strangers cannot stand without a prior.
ENOUGH_PEOPLE = 8

# Lie below the quantile that is read. They come in pairs, and with fewer than five of those it jumps with each one.
_ANCHOR_PEOPLE = 10
_TAIL_PEOPLE = 2  # in the tail sample show it as well as the prior does
_USUAL_TAIL, _CAUTION = 0.1, 4  # where there is no prior: about that of the Fisher outputs, and a margin of them
_FLOOR = 1e-3  # rounding leaves a repeat of an enrolled image this far from itself


@dataclass(frozen=True)
class Threshold:
    distance: float
    rests_on: str
    lowest_rate: float  # that the evidence can show; a lower one is extrapolated
    tail: float  # the usual one of such distances, by which a similarity is scaled
    screen: float = inf  # a probe whose descriptor is farther than this from the nearest person's gets no name

    def admits(self, trials: Trials) -> NDArray[np.bool_]:
        return (trials.distances <= self.distance) & (trials.screened <= self.screen)


def calibrate(
    held_out: HeldOut, rate: float, size: float, prior: Prior | None, tail_people: int = _TAIL_PEOPLE
) -> Threshold:
    """The threshold for a gallery of this effective `size`, for which `prior` is scaled."""
    strangers = held_out.true_strangers
    people = len(np.unique(strangers.labels))
    lowest_rate = prior.lowest_rate if prior else 0.5
    usual_tail = prior.tail if prior else _USUAL_TAIL
    if not people:
        basis = "the descriptor's prior, as there are no held-out strangers"
        return Threshold(prior.at(rate) if prior else _FLOOR, basis, lowest_rate, usual_tail)

    anchor = max(anchor_rate(people), rate)
    at_anchor, median = _quantiles(strangers, [anchor, 0.5])
    tail = usual_tail
    # Only those between the anchor and the median show the tail: the far half is spread by poor pictures.
    if tail_sample := people * (0.5 - anchor):
        seen_tail = (median - at_anchor) / (tail_position(0.5) - tail_position(anchor))
        tail += (seen_tail - tail) * tail_sample / (tail_sample + tail_people)
    # A stranger meets the whole gallery, and a held-out person met only the rest.
    wanted = tail_position(rate) + log(held_out.size / size)
    estimate = at_anchor + tail * (wanted - tail_position(anchor))

    # Where there is no prior, a stricter threshold stands in for one. The evidence is in pairs of people.
    shrinkage, prior_people = (
        (log(prior.at(rate)) - estimate, prior.people) if prior else (-_CAUTION * tail, ENOUGH_PEOPLE)
    )
    distance = exp(estimate + min(shrinkage, 0) * prior_people**2 / (prior_people**2 + people * (people - 1)))

    evidence = f"{len(strangers)} held-out images of {people} people"
    if prior and shrinkage < 0:
        evidence += ", and the descriptor's prior"
    if left_out := len(np.unique(held_out.findings.duplicates.pairs)):
        evidence += f", without {left_out} of the look-alike pairs, which seem to share a face"
    return Threshold(max(distance, _FLOOR), evidence, min(1 / people, lowest_rate), usual_tail)


def anchor_rate(people: int) -> float:
    return min(_ANCHOR_PEOPLE / people, 0.5)


def _quantiles(trials: Trials, shares: list[float]) -> list[float]:
    """Of the log distances."""
    trials = trials[trials.distances.argsort()]
    weights = trials.person_weights
    below = (np.cumsum(weights) - weights / 2) / weights.sum()
    return np.interp(shares, below, np.log(np.maximum(trials.distances, _FLOOR))).tolist()
