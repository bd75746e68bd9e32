"""Compare recipes on the same splits of a data set."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import median

from ..descriptors.describer import Describers
from ..recognition.recipes import Recipe
from ..recognition.samples import EAR, FACE, FUSED, View
from ..recognition.training import check_size
from .dataset import Dataset, Note
from .metrics import Confusion, Rate, confusions, cumulative_match, rate_of
from .mistakes import Mistake, worst_mistakes
from .progress import Track, untracked
from .protocols import Plan, Split
from .readings import take_readings
from .runs import Run, admit, run_split

_VIEW_NAMES = {FACE: "face", EAR: "ear", FUSED: "fused"}
_WARM_UP_IMAGES = 12


@dataclass(frozen=True)
class Result:
    """One recipe on one view, over all the splits."""

    label: str
    recipe: Recipe
    view: str
    runs: list[Run]
    rank1: Rate | None
    rank5: Rate | None
    members_named: Rate | None
    members_misnamed: Rate | None
    strangers_admitted: Rate | None
    cmc: list[float]
    confusions: list[Confusion]
    mistakes: list[Mistake]
    fit_seconds: float
    probe_seconds: float | None

    @property
    def title(self) -> str:
        return f"{self.label}, {self.view}" if "ear" in self.recipe.modalities else self.label


@dataclass(frozen=True)
class Comparison:
    dataset: Dataset
    plan: Plan
    results: list[Result]
    notes: list[Note]


def compare(
    dataset: Dataset,
    plan: Plan,
    recipes: Mapping[str, Recipe],
    describers: Describers,
    *,
    cropped: bool = False,
    track: Track = untracked,
) -> Comparison:
    # Whatever can refuse does so before the slow part.
    for recipe in recipes.values():
        check_size(recipe, max(len(split.gallery) for split in plan.splits))
    needed = {recipe.descriptor: describers[recipe.descriptor] for recipe in recipes.values()}

    notes = [*_identical(dataset, plan), *dataset.notes, *_never_probed(dataset, plan)]
    results = {}
    refusals: dict[str, list[Note]] = {}
    for descriptor, describer in needed.items():
        readings = take_readings(dataset, plan, describer, cropped=cropped, track=track)
        refusals[descriptor] = readings.notes
        splits = []
        for split in plan.splits:
            gallery, repeats = admit(dataset, split, readings)
            splits.append(replace(split, gallery=gallery))
            notes += repeats
        for label, recipe in recipes.items():
            if recipe.descriptor == descriptor:
                served = recipe.model_copy(update={"modalities": list(FUSED if dataset.has_ears else FACE)})
                # A first fit also loads libraries, which is no part of its time.
                run_split(served, dataset, Split(splits[0].gallery[:_WARM_UP_IMAGES], [], []), readings)
                by_split = [run_split(served, dataset, split, readings) for split in track(splits, f"Testing {label}")]
                results[label] = [
                    _result(label, served, view, [runs[view] for runs in by_split], dataset) for view in by_split[0]
                ]
    notes += _attributed(refusals)
    ordered = [result for label in recipes for result in results[label]]
    return Comparison(dataset, plan, ordered, list({(note.kind, note.subject): note for note in notes}.values()))


def _result(label: str, recipe: Recipe, view: View, runs: list[Run], dataset: Dataset) -> Result:
    members, strangers = [run.members for run in runs], [run.strangers for run in runs]
    timed = [run.probe_seconds for run in runs if run.probe_seconds is not None]
    return Result(
        label=label,
        recipe=recipe,
        view=_VIEW_NAMES[view],
        runs=runs,
        rank1=rate_of(members, lambda answer: answer.rank == 1, dataset),
        rank5=rate_of(members, lambda answer: answer.rank is not None and answer.rank <= 5, dataset),
        members_named=rate_of(members, lambda answer: answer.named and answer.rank == 1, dataset),
        members_misnamed=rate_of(members, lambda answer: answer.named and answer.rank != 1, dataset),
        strangers_admitted=rate_of(strangers, lambda answer: answer.named, dataset),
        cmc=cumulative_match(runs),
        confusions=confusions(runs, dataset),
        mistakes=worst_mistakes(runs, dataset),
        fit_seconds=median(run.fit_seconds for run in runs),
        probe_seconds=median(timed) if timed else None,
    )


def _attributed(refusals: Mapping[str, list[Note]]) -> list[Note]:
    """Descriptors do not all use one face detector, so one may refuse an image that another takes."""
    refusers = defaultdict(list)
    for descriptor, notes in refusals.items():
        for note in notes:
            refusers[note].append(descriptor)
    return [
        note
        if len(names) == len(refusals)
        else replace(note, detail=f"{note.detail} (Descriptor: {', '.join(names)}.)")
        for note, names in refusers.items()
    ]


def _identical(dataset: Dataset, plan: Plan) -> list[Note]:
    """Probes with the very pixels of an image that was enrolled in the same split."""
    twins = defaultdict(set)
    for split in plan.splits:
        enrolled = {dataset.images[row].digest: row for row in split.gallery}
        for row in split.members + split.strangers:
            if (digest := dataset.images[row].digest) in enrolled:
                twins[row].add(dataset.images[enrolled[digest]].name)
    return [
        Note("identical", dataset.images[row].name, f"The same as {', '.join(sorted(names))}.")
        for row, names in sorted(twins.items())
    ]


def _never_probed(dataset: Dataset, plan: Plan) -> list[Note]:
    enrolled = {dataset.images[row].person for split in plan.splits for row in split.gallery}
    probed = {dataset.images[row].person for split in plan.splits for row in split.members}
    return [Note("never_probed", person) for person in dataset.rows_by_person() if person in enrolled - probed]
