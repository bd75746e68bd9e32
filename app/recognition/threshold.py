"""Choose the distance beyond which a face is a stranger's.

Training distances are near zero and say nothing about strangers, so the evidence is each person held out in
turn. Their plain 1% quantile admits far too many strangers when there are few people. So the quantile is
read where several people lie below it, and extended from there along an exponential tail, which is how the
minimum of many distances behaves.

That gives an estimate, and a lower bound that widens as the people get fewer. A prior, where the recipe has
one, picks a value between the two: it decides for one person, and ceases to matter as the gallery grows.
"""

from dataclasses import dataclass
from math import inf, log, log1p, sqrt

import numpy as np

from ..arrays import Floats, Ints
from .held_out import HeldOut, Trials

# With fewer people than this, held-out strangers cannot stand without a prior.
ENOUGH_PEOPLE = 8

_PEOPLE_BELOW_ANCHOR = 5
_HIGHEST_ANCHOR = 0.15
# A few people often happen to be equally far apart. A tail shorter than the usual one, in log distance, is
# pulled towards it with the weight of this many people.
_USUAL_TAIL, _USUAL_TAIL_PEOPLE = 0.05, 8
_TAIL_WIDENING = 4.0  # in tail lengths, over the square root of the evidence
_FEW_PEOPLE_WIDENING = 0.45  # in log distance, over the number of other people
_BELOW_CLOSEST = 0.7
_PRIOR_RATE = 0.01
_PRIOR_RATE_EXPONENT = 0.05
# Rounding leaves a repeat of an enrolled image this far from itself.
_FLOOR = 1e-3
# Strangers hardly ever come within these shares of the prior and of their own upper quartile, and most
# pictures of one person do. With no prior to agree, the share is smaller.
_SAME_OF_PRIOR, _SAME_OF_QUARTILE, _SAME_OF_QUARTILE_ALONE = 0.75, 0.6, 0.4
_MOST_MIX_UPS = 3  # more would cut real look-alikes out of a large gallery's tail


@dataclass(frozen=True)
class Threshold:
    distance: float
    rests_on: str
    screen: float = inf  # a probe whose descriptor is farther than this from the nearest person's gets no name


def calibrate(held_out: HeldOut, rate: float, rows: Ints, labels: Ints, prior: float | None) -> Threshold:
    """The threshold at which `rate` of strangers match one of the ascending `rows`. `prior` is for a rate of 1%."""
    distances, mix_ups = _without_mix_ups(held_out.strangers, labels[rows.searchsorted(held_out.strangers.rows)], prior)
    lowest, estimate = _interval(held_out, distances, rate, len(rows))
    evidence = f"{len(distances)} held-out images of {held_out.people} people"
    if mix_ups:
        evidence += f", without {mix_ups} of the look-alike pairs, which seem to share a face"
    if prior is not None:
        for_rate = (rate / _PRIOR_RATE) ** _PRIOR_RATE_EXPONENT
        prior *= for_rate
        if estimate == inf:
            return Threshold(prior, "the descriptor's prior: one person gives no held-out strangers")
        if prior > lowest:
            # One close pair among a few people stretches the tail to far below anything that was seen.
            estimate = max(estimate, for_rate * _BELOW_CLOSEST * float(distances.min()))
            return Threshold(max(min(prior, estimate), _FLOOR), f"the descriptor's prior, within {evidence}")
    return Threshold(max(lowest, _FLOOR), evidence)


def _without_mix_ups(strangers: Trials, own: Ints, prior: float | None) -> tuple[Floats, int]:
    """The distances that are really between strangers, and how many pairs of people were left out.

    One person under two names, or one misfiled picture, would otherwise drag a small gallery's threshold so low
    that nobody is named.
    """
    distances, nearest = strangers.distances, strangers.nearest
    if not len(distances):
        return distances, 0
    quartile = np.quantile(distances, 0.75)
    same = min(_SAME_OF_PRIOR * prior, _SAME_OF_QUARTILE * quartile) if prior else _SAME_OF_QUARTILE_ALONE * quartile
    pairs = np.minimum(own, nearest) << 32 | np.maximum(own, nearest)
    mix_ups = 0
    while mix_ups < _MOST_MIX_UPS and distances.min() < same:
        kept = (pairs != pairs[distances.argmin()]) | (distances >= quartile)
        distances, pairs, mix_ups = distances[kept], pairs[kept], mix_ups + 1
    return distances, mix_ups


def _interval(held_out: HeldOut, distances: Floats, rate: float, images: int) -> tuple[float, float]:
    people = held_out.people
    if people < 2:
        return 0.0, inf
    # A stranger has more chances against the whole gallery than a held-out person had against the rest.
    wanted = _tail_position(rate) + log(held_out.images / images)
    anchor = min(_HIGHEST_ANCHOR, max(rate, _PEOPLE_BELOW_ANCHOR / people))
    logs = np.log(np.maximum(distances, _FLOOR))
    at_anchor, median = np.quantile(logs, [anchor, 0.5])
    tail = float(median - at_anchor) / (_tail_position(0.5) - _tail_position(anchor))
    tail = max(tail, (people * tail + _USUAL_TAIL_PEOPLE * _USUAL_TAIL) / (people + _USUAL_TAIL_PEOPLE))
    estimate = median + tail * (wanted - _tail_position(0.5))
    evidence = sqrt(people * len(logs))  # one person's images are worth more than one, and less than all
    margin = _TAIL_WIDENING * tail / sqrt(evidence) + _FEW_PEOPLE_WIDENING / (people - 1)
    return float(np.exp(estimate - margin)), float(np.exp(estimate))


def _tail_position(share: float) -> float:
    return log(-log1p(-share))
