"""What an evaluation measured: each probe's trial, each split's run, each method's result, and their metrics."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import numpy as np

from ..arrays import Floats, Ints
from ..recognition.pipeline import Extractor
from .dataset import Dataset, Image, Note
from .methods import Method
from .protocols import Split, SplitProtocol

MAX_RANK = 20  # the length of the CMC curve
FALLBACK = "replaced by nearest neighbour"

_MAX_CONFUSED_PAIRS = 10
_MAX_MISTAKES_OF_A_KIND = 4


@dataclass(frozen=True)
class Trial:
    """A method's answer to one probe. The defaults describe a probe in which no face was found."""

    probe: Image
    rank: int | None = None  # of the probe's own person, or None beyond MAX_RANK
    nearest: Image | None = None  # in the gallery
    distance: float = np.inf  # as a multiple of the threshold, which differs from split to split
    refused: bool = True  # the probe gets no name at any threshold, for example because it is blank

    @property
    def named(self) -> bool:
        return not self.refused and self.distance <= 1


# Each rate's name, and whether a trial counts towards the rate.
RATES: dict[str, Callable[[Trial], bool]] = {
    "rank1": lambda trial: trial.rank == 1,
    "rank5": lambda trial: trial.rank is not None and trial.rank <= 5,
    "members_named": lambda trial: trial.named and trial.rank == 1,
    "members_misnamed": lambda trial: trial.named and trial.rank != 1,
    "strangers_admitted": lambda trial: trial.named,
}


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


@dataclass(frozen=True)
class Run:
    """One method's trials on one split."""

    split: Split
    members: list[Trial]
    strangers: list[Trial]
    answering: str  # the method that answered, in words
    fit_seconds: float
    probe_seconds: float | None
    view: str = "face"  # or ear, or fused
    threshold: float | None = None  # an estimator has none
    fallback: bool = False  # the method is undefined for this gallery, so the nearest descriptor answered
    ranked: bool = True  # false if the method names one person without ordering the others

    @property
    def people(self) -> int:
        return len({image.person for image in self.split.gallery})


@dataclass(frozen=True, eq=False)
class Result:
    """One row of the table: a method's runs with one view and one count of enrolled images."""

    method: Method
    runs: list[Run]
    name: str  # the method's label, and the view if there are ears
    title: str  # the name, and the count of enrolled images if there are several

    @property
    def enrol(self) -> int | None:
        return self.runs[0].split.enrol

    @property
    def view(self) -> str:
        return self.runs[0].view

    @property
    def descriptor(self) -> str:
        """The descriptors by which this view's probes are matched, or X for the rows of a matrix."""
        if not (recipe := self.method.recipe):
            return "X"
        face, ear = recipe.descriptor, recipe.ear_channel.descriptor
        if self.view == "fused" and face != ear:
            return f"{face}+{ear}"
        return ear if self.view == "ear" else face

    @property
    def fallback(self) -> bool:
        return any(run.fallback for run in self.runs)

    @property
    def caption(self) -> str:
        """Say what was measured, for a legend or a heading."""
        return f"{self.title} ({self.descriptor})" + (f", {FALLBACK}" if self.fallback else "")

    @property
    def members(self) -> list[Trial]:
        return [trial for run in self.runs for trial in run.members]

    @property
    def strangers(self) -> list[Trial]:
        return [trial for run in self.runs for trial in run.strangers]

    def median(self, field: str) -> float | None:
        """Return the median of a field of the runs, such as `fit_seconds`, or None if no run has a value."""
        values = [value for run in self.runs if (value := getattr(run, field)) is not None]
        return median(values) if values else None

    @cached_property
    def rates(self) -> dict[str, Rate | None]:
        """Each of RATES, or None where no probe tests it."""
        return {name: _measure_rate(self._trials(name), is_hit) for name, is_hit in RATES.items()}

    def _trials(self, rate: str) -> list[list[Trial]]:
        """Return each split's trials over which a rate is measured. There are none if the method cannot give it."""
        if rate == "rank5" and not all(run.ranked for run in self.runs):
            return []
        if rate not in ("rank1", "rank5") and self.runs[0].threshold is None:
            return []
        return [run.strangers if rate == "strangers_admitted" else run.members for run in self.runs]

    def cumulative_match(self) -> list[float]:
        """Compute the CMC curve: the share of members whose own person is among the nearest 1, 2, 3... people."""
        ranks = np.array([trial.rank or np.inf for trial in self.members])
        last_rank = min(MAX_RANK, max(run.people for run in self.runs)) if all(run.ranked for run in self.runs) else 1
        return [float(np.mean(ranks <= rank)) for rank in range(1, last_rank + 1)]

    def open_set_curve(self) -> tuple[Floats, Floats, Floats]:
        """Compute the share of strangers admitted and the share of members named, as the threshold rises.

        Each point has the highest threshold that admits no further stranger. The third array holds those thresholds, as
        multiples of the calibrated threshold.
        """
        correct = np.sort([trial.distance for trial in self.members if trial.rank == 1 and not trial.refused])
        thresholds = np.append(np.sort([trial.distance for trial in self.strangers if not trial.refused]), np.inf)
        admitted = np.arange(len(thresholds)) / len(self.strangers)
        return admitted, np.searchsorted(correct, thresholds) / len(self.members), thresholds

    def confused_pairs(self) -> list[tuple[tuple[str, ...], int]]:
        """List the most confused pairs of people, counting members ranked wrongly and strangers who got a name."""
        pairs: Counter[tuple[str, ...]] = Counter()
        for run in self.runs:
            misranked = [trial for trial in run.members if trial.rank != 1]
            for trial in misranked + [trial for trial in run.strangers if trial.named]:
                if trial.nearest:
                    pairs[tuple(sorted([trial.probe.identity, trial.nearest.identity]))] += 1
        return pairs.most_common(_MAX_CONFUSED_PAIRS)

    def worst_mistakes(self) -> list[tuple[str, Trial]]:
        """List mistakes with their kinds, the most serious first. A pair of people appears once in each kind."""
        members = sorted(self.members, key=lambda trial: trial.distance)
        strangers = sorted(self.strangers, key=lambda trial: trial.distance)
        kinds = {
            "wrong_name": [trial for trial in members if trial.named and trial.rank != 1],
            "stranger_named": [trial for trial in strangers if trial.named],
            "wrong_nearest": [trial for trial in members if not trial.named and trial.rank != 1],
            "not_named": [trial for trial in reversed(members) if not trial.named and trial.rank == 1],
        }
        mistakes = []
        for kind, trials in kinds.items():
            by_pair: dict[tuple[str, str], Trial] = {}
            for trial in trials:
                if trial.nearest and trial.distance < np.inf:  # an estimator gives no distances
                    by_pair.setdefault((trial.probe.identity, trial.nearest.person), trial)
            mistakes += [(kind, trial) for trial in by_pair.values()][:_MAX_MISTAKES_OF_A_KIND]
        return mistakes

    def paired_test(self, other: "Result", rate: str = "rank1") -> dict[str, float] | None:
        """Test whether two methods differ in a rate on the same splits. Returns None if they share no trial.

        The unit is the person. An image is probed again in other splits, and one person's images succeed or fail
        together, so a test over probes (McNemar's) or over splits (Student's) would count the same evidence many times.
        Here each person contributes one lead: their hits under this method minus their hits under the other.

        `p_value` is two-sided, from the exact sign-flip test on the leads. With one probe for each person it equals the
        exact McNemar test. `low` and `high` are an approximate 95% interval, from the standard error clustered by
        person.
        """
        from scipy.special import stdtrit  # SciPy is slow to import

        leads = defaultdict(list)  # 1, 0 or -1 for each of a person's trials
        for trials, other_trials in zip(self._trials(rate), other._trials(rate), strict=False):
            other_hits = {trial.probe: RATES[rate](trial) for trial in other_trials}
            for trial in trials:
                if trial.probe in other_hits:
                    leads[trial.probe.identity].append(RATES[rate](trial) - other_hits[trial.probe])
        if not leads:
            return None
        sums, sizes = _sums_and_sizes(leads.values())
        difference = float(sums.sum() / sizes.sum())
        # One person gives no standard error, so the interval then covers every difference.
        margin = float(stdtrit(len(leads) - 1, 0.975) * _clustered_error(sums, sizes)) if len(leads) > 1 else 2.0
        return {
            "difference": difference,
            "low": max(difference - margin, -1.0),
            "high": min(difference + margin, 1.0),
            "p_value": _sign_flip_p_value(sums),
            "people": len(leads),
            "trials": int(sizes.sum()),
        }


Lines = dict[str, dict[str, Result]]  # a chart's lines by caption, each with a result for each value on the x axis


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Everything that was measured. Every table, chart and report is made from this object alone."""

    dataset: Dataset
    protocol: SplitProtocol
    splits: list[Split]
    methods: Sequence[Method]  # a recipe that lies on two sweeps is listed twice
    results: list[Result]
    notes: list[Note]
    extractor: Extractor

    @cached_property
    def sweeps(self) -> dict[str, Lines]:
        """The results of the sweeps, by the parameter on the x axis."""
        sweeps: dict[str, Lines] = {}
        for method in self.methods:
            for result in self.results:
                if method.swept and result.method.label == method.label:
                    caption = method.sweep_label + result.title.removeprefix(method.label)
                    if method.swept != "descriptor":
                        caption += f" ({result.descriptor})"
                    line = sweeps.setdefault(method.swept, {}).setdefault(caption, {})
                    line[method.parameters[method.swept]] = result
        return sweeps

    @cached_property
    def featured(self) -> list[Result]:
        """The results to show in detail: those with the most images enrolled, and of a sweep only the best."""
        hidden: set[Result] = set()
        for lines in self.sweeps.values():
            for line in lines.values():
                hidden |= set(line.values()) - {max(line.values(), key=_correct_counts)}
        return [result for result in self.results if result.enrol == self.splits[-1].enrol and result not in hidden]

    @cached_property
    def paired_tests(self) -> dict[Result, dict[str, float]]:
        """The rank-1 of each featured result, tested against the first. The p-values have Holm's adjustment."""
        baseline, *others = self.featured
        tests = {result: test for result in others if (test := result.paired_test(baseline))}
        adjusted = holm_adjusted([test["p_value"] for test in tests.values()])
        return {result: tests[result] | {"p_value": p} for result, p in zip(tests, adjusted, strict=True)}


def _correct_counts(result: Result) -> list[int]:
    return [rate.count for name in ("rank1", "members_named") if (rate := result.rates[name])]


def _measure_rate(splits: list[list[Trial]], is_hit: Callable[[Trial], bool]) -> Rate | None:
    several_splits = sum(map(bool, splits)) > 1
    groups = defaultdict(list)  # the hits of each split, or with one split of each person
    for number, trials in enumerate(splits):
        for trial in trials:
            groups[number if several_splits else trial.probe.identity].append(is_hit(trial))
    if not groups:
        return None
    hits, sizes = _sums_and_sizes(groups.values())
    spread = None
    if several_splits:  # a split's weight is its number of probes
        variance = np.cov(hits / sizes, aweights=sizes, ddof=0) * len(groups) / (len(groups) - 1)
        spread = float(np.sqrt(variance))
    elif len(groups) > 1:
        spread = _clustered_error(hits, sizes)
    return Rate(int(hits.sum()), int(sizes.sum()), float(hits.sum() / sizes.sum()), spread)


def _sums_and_sizes(groups: Collection[Sequence[int]]) -> tuple[Ints, Ints]:
    return np.array([sum(group) for group in groups]), np.array([len(group) for group in groups])


def _clustered_error(sums: Ints, sizes: Ints) -> float:
    """Compute the standard error of a mean over trials, from each person's sum and number of trials."""
    residuals = sums - sizes * sums.sum() / sizes.sum()
    return float(np.std(residuals, ddof=1) * np.sqrt(len(sums)) / sizes.sum())


def _sign_flip_p_value(leads: Ints) -> float:
    """Return the probability that the leads, each given a random sign, add up to at least as far from zero."""
    # The distribution of the sum of the positive leads, built one person at a time. SciPy's permutation test lists
    # every combination of signs, so it could be exact only for about twenty people.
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
