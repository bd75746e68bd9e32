"""Recognition rates, curves and the worst mistakes of a method's runs, and a paired test of two methods."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..arrays import Floats
from .dataset import Dataset
from .runs import MAX_RANK, ProbeResult, Run

MistakeKind = Literal["wrong_name", "stranger_named", "wrong_nearest", "not_named"]

# Each rate's name, and whether an answer counts towards the rate.
RATES: dict[str, Callable[[ProbeResult], bool]] = {
    "rank1": lambda answer: answer.rank == 1,
    "rank5": lambda answer: answer.rank is not None and answer.rank <= 5,
    "members_named": lambda answer: answer.named and answer.rank == 1,
    "members_misnamed": lambda answer: answer.named and answer.rank != 1,
    "strangers_admitted": lambda answer: answer.named,
}

_MAX_CONFUSED_PAIRS = 10
_MAX_MISTAKES_OF_A_KIND = 4


@dataclass(frozen=True)
class Rate:
    """A share of the probes of all splits.

    With several splits, `spread` is the standard deviation between them. With one split it is the standard error
    clustered by person, because one person's images succeed or fail together. One person in one split has no spread.
    """

    count: int
    total: int
    rate: float
    spread: float | None


def measure_rate(name: str, runs: Sequence[Run], dataset: Dataset) -> Rate | None:
    """Compute one of RATES, or return None if no probe tests it."""
    splits = [answers for answers in _trials(name, runs) if answers]
    if not splits:
        return None
    groups = splits if len(splits) > 1 else _group_by_person(splits[0], dataset)
    hits = np.array([sum(map(RATES[name], group)) for group in groups])
    sizes = np.array([len(group) for group in groups])
    rate = float(hits.sum() / sizes.sum())
    spread = None
    if len(groups) > 1:
        squares = np.square(hits - rate * sizes) * len(groups) / (len(groups) - 1)
        variance = (squares / sizes).sum() / sizes.sum() if len(splits) > 1 else squares.sum() / sizes.sum() ** 2
        spread = float(np.sqrt(variance))
    return Rate(int(hits.sum()), int(sizes.sum()), rate, spread)


def _trials(name: str, runs: Sequence[Run]) -> list[list[ProbeResult]]:
    """Return each split's answers over which a rate is measured. There are none if the method cannot give the rate."""
    needs_threshold = name not in ("rank1", "rank5")
    if any((needs_threshold and run.threshold is None) or (name == "rank5" and not run.ranked) for run in runs):
        return [[] for _ in runs]
    return [run.strangers if name == "strangers_admitted" else run.members for run in runs]


def _group_by_person(answers: Sequence[ProbeResult], dataset: Dataset) -> list[list[ProbeResult]]:
    groups = defaultdict(list)
    for answer in answers:
        groups[dataset.images[answer.row].identity].append(answer)
    return list(groups.values())


def paired_test(name: str, first: Sequence[Run], second: Sequence[Run], dataset: Dataset) -> dict[str, float] | None:
    """Test whether two methods differ in a rate on the same splits. Returns None if they share no trial.

    The unit is the person. An image is probed again in other splits, and one person's images succeed or fail together,
    so a test over probes (McNemar's) or over splits (Student's) would count the same evidence many times. Here each
    person contributes one number: their hits under the first method minus their hits under the second, in all splits.

    `p_value` is two-sided, from the exact sign-flip test on those numbers. With one probe for each person it equals
    the exact McNemar test. `low` and `high` are an approximate 95% interval, from the standard error clustered by
    person.
    """
    from scipy.special import stdtrit  # SciPy is slow to import

    leads: Counter[str] = Counter()
    trials: Counter[str] = Counter()
    for first_answers, second_answers in zip(_trials(name, first), _trials(name, second), strict=True):
        second_hits = {answer.row: RATES[name](answer) for answer in second_answers}
        for answer in first_answers:
            if answer.row in second_hits:
                person = dataset.images[answer.row].identity
                leads[person] += RATES[name](answer) - second_hits[answer.row]
                trials[person] += 1
    if not trials:
        return None
    people, difference = len(trials), leads.total() / trials.total()
    margin = 2.0  # one person gives no standard error, so the interval covers every difference
    if people > 1:
        squares = sum((leads[person] - difference * count) ** 2 for person, count in trials.items())
        margin = float(stdtrit(people - 1, 0.975) * np.sqrt(squares * people / (people - 1)) / trials.total())
    return {
        "difference": difference,
        "low": max(difference - margin, -1.0),
        "high": min(difference + margin, 1.0),
        "p_value": _sign_flip_p_value(list(leads.values())),
        "people": people,
        "trials": trials.total(),
    }


def _sign_flip_p_value(leads: Sequence[int]) -> float:
    """Return the probability that the leads, each given a random sign, add up to at least as far from zero."""
    # The distribution of the sum of the positive leads, built one person at a time.
    chances = np.ones(1)
    for size in filter(None, map(abs, leads)):
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    sums = 2 * np.arange(len(chances)) - (len(chances) - 1)
    return min(float(chances[np.abs(sums) >= abs(sum(leads))].sum()), 1.0)


def holm_adjusted(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values for being tested together, by Holm's method."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def cumulative_match(runs: Sequence[Run]) -> list[float]:
    """Compute the CMC curve: the share of members whose own person is among the nearest 1, 2, 3... people."""
    ranks = np.array([answer.rank or np.inf for run in runs for answer in run.members])
    last_rank = min(MAX_RANK, max(run.people for run in runs)) if all(run.ranked for run in runs) else 1
    return [float(np.mean(ranks <= rank)) for rank in range(1, last_rank + 1)]


def open_set_curve(runs: Sequence[Run]) -> tuple[Floats, Floats, Floats]:
    """Compute the share of strangers admitted and the share of members named, as the threshold rises.

    Each point has the highest threshold that admits no further stranger. The third array holds those thresholds, as
    multiples of the calibrated threshold.
    """
    members = [answer for run in runs for answer in run.members]
    strangers = [answer for run in runs for answer in run.strangers]
    correct = np.sort([answer.distance for answer in members if answer.rank == 1 and not answer.refused])
    thresholds = np.append(np.sort([answer.distance for answer in strangers if not answer.refused]), np.inf)
    return np.arange(len(thresholds)) / len(strangers), np.searchsorted(correct, thresholds) / len(members), thresholds


def confused_pairs(runs: Sequence[Run], dataset: Dataset) -> list[tuple[tuple[str, str], int]]:
    """List the most confused pairs of people, counting members ranked wrongly and strangers who got a name."""
    pairs: Counter[tuple[str, str]] = Counter()
    for run in runs:
        misranked = [answer for answer in run.members if answer.rank != 1]
        for answer in misranked + [answer for answer in run.strangers if answer.named]:
            if answer.nearest is not None:
                first, second = sorted(dataset.images[row].identity for row in (answer.row, answer.nearest))
                pairs[first, second] += 1
    return pairs.most_common(_MAX_CONFUSED_PAIRS)


def worst_mistakes(runs: Sequence[Run], dataset: Dataset) -> list[tuple[MistakeKind, ProbeResult]]:
    """List mistakes, the most serious kind first. A pair of people appears at most once in each kind."""
    members = sorted((answer for run in runs for answer in run.members), key=lambda answer: answer.distance)
    strangers = sorted((answer for run in runs for answer in run.strangers), key=lambda answer: answer.distance)
    kinds: dict[MistakeKind, list[ProbeResult]] = {
        "wrong_name": [answer for answer in members if answer.named and answer.rank != 1],
        "stranger_named": [answer for answer in strangers if answer.named],
        "wrong_nearest": [answer for answer in members if not answer.named and answer.rank != 1],
        "not_named": [answer for answer in reversed(members) if not answer.named and answer.rank == 1],
    }
    mistakes = []
    for kind, answers in kinds.items():
        by_pair: dict[tuple[str, str], ProbeResult] = {}
        for answer in answers:
            if answer.nearest is not None and answer.distance < np.inf:  # an estimator gives no distances
                by_pair.setdefault((dataset.images[answer.row].identity, dataset.images[answer.nearest].person), answer)
        mistakes += [(kind, answer) for answer in by_pair.values()][:_MAX_MISTAKES_OF_A_KIND]
    return mistakes
