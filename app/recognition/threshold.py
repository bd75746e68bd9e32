"""Choose the distance beyond which a face is a stranger's.

1. Training distances are near zero and say nothing about strangers, so the evidence is each person held out in
   turn, and each person counts once.
2. A few people show no 1% quantile. It is read where enough of them lie below, and extended along the exponential
   tail that the minimum of many distances has.
3. The result is shrunk to a prior, which decides for one person and fades as people are added.

`python -m benchmarks.priors` fits the constants.
"""

from dataclasses import dataclass
from math import exp, inf, log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..descriptors.priors import Prior, tail_position
from .held_out import HeldOut, Trials

# With fewer people than this, held-out strangers cannot stand without a prior.
ENOUGH_PEOPLE = 8

_USUAL_TAIL = 0.1  # where there is no prior
_FLOOR = 1e-3  # rounding leaves a repeat of an enrolled image this far from itself


class Rule(NamedTuple):
    anchor_people: int  # lie below the quantile that is read
    prior_people: int  # the prior's radius weighs as much as this many
    tail_people: int  # and its tail, which takes more people to measure, this many
    largest_pull: int  # in tail lengths: a prior that is farther off describes some other population
    largest_lift: float  # and the same for one that would loosen the threshold
    aim: float  # of the rate: a threshold that errs both ways admits more than it saves

    def anchor(self, people: int) -> float:
        return min(self.anchor_people / people, 0.5)


RULE = Rule(anchor_people=10, prior_people=8, tail_people=40, largest_pull=3, largest_lift=1, aim=0.8)


@dataclass(frozen=True)
class Threshold:
    distance: float
    rests_on: str
    lowest_rate: float  # that the evidence can show; a lower one is extrapolated
    screen: float = inf  # a probe whose descriptor is farther than this from the nearest person's gets no name

    def admits(self, trials: Trials) -> NDArray[np.bool_]:
        return (trials.distances <= self.distance) & (trials.gaps <= self.screen)


def calibrate(held_out: HeldOut, rate: float, chances: float, prior: Prior | None, rule: Rule = RULE) -> Threshold:
    """The threshold for a gallery that gives a stranger these `chances`, and for which `prior` is scaled."""
    strangers = held_out.true_strangers
    people = len(np.unique(strangers.labels))
    if not people:
        distance = prior.at(rate) if prior else _FLOOR
        return Threshold(
            distance, "the descriptor's prior: there are no held-out strangers", prior.lowest_rate if prior else 0.5
        )

    anchor = max(rule.anchor(people), rate)
    upper = (1 + anchor) / 2
    at_anchor, at_upper = _quantiles(strangers, [anchor, upper])
    seen_tail = (at_upper - at_anchor) / (tail_position(upper) - tail_position(anchor))
    usual_tail = prior.tail if prior else _USUAL_TAIL
    tail = seen_tail + (usual_tail - seen_tail) * rule.tail_people / (rule.tail_people + people)
    # A stranger has more chances against the whole gallery than a held-out person had against the rest.
    estimate = at_anchor + tail * (
        tail_position(rule.aim * rate) - tail_position(anchor) + log(held_out.chances / chances)
    )

    pull = np.clip(
        log(prior.at(rate)) - estimate if prior else -inf, -rule.largest_pull * tail, rule.largest_lift * tail
    )
    distance = exp(estimate + pull * rule.prior_people / (rule.prior_people + people - 1))

    evidence = f"{len(strangers)} held-out images of {people} people" + (
        ", and the descriptor's prior" if prior else ""
    )
    if left_out := len(np.unique(held_out.doubts.twins.pairs)):
        evidence += f", without {left_out} of the look-alike pairs, which seem to share a face"
    return Threshold(max(distance, _FLOOR), evidence, min(1 / people, prior.lowest_rate if prior else 0.5))


def _quantiles(trials: Trials, shares: list[float]) -> list[float]:
    """Of the log distances."""
    trials = trials[trials.distances.argsort()]
    weights = trials.person_weights
    below = (np.cumsum(weights) - weights / 2) / weights.sum()
    return np.interp(shares, below, np.log(np.maximum(trials.distances, _FLOOR))).tolist()
