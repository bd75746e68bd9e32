"""Compare recipes on the same splits of a data set."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from ..gallery.folders import NameFrom
from ..recognition.descriptors import View
from ..recognition.model import default_recipe
from ..recognition.pipeline import Extractor, Pipeline
from ..recognition.recipes import Recipe
from .dataset import Dataset, Note, ShowProgress, no_progress, read_dataset
from .metrics import Confusion, Mistake, Rate, confusions, cumulative_match, rates_of, worst_mistakes
from .protocol_name import ProtocolName
from .protocols import Split, SplitPlan, plan_splits
from .recipe_list import Sweep, parse_recipes
from .runs import Run, admitted, extract_images, run_split

_WARM_UP_IMAGES = 12

WITHOUT_NETWORKS = "The networks are not here, so this measures kfda. `kernelface weights pull` gets them."


@dataclass(frozen=True)
class Result:
    """One recipe on one view, over all the splits."""

    label: str
    recipe: Recipe
    descriptor: str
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
class Evaluation:
    dataset: Dataset
    plan: SplitPlan
    results: list[Result]
    notes: list[Note]
    sweeps: Sequence[Sweep]


def compare(
    dataset: Dataset,
    plan: SplitPlan,
    recipes: Mapping[str, Recipe],
    extractor: Extractor,
    *,
    sweeps: Sequence[Sweep] = (),
    cropped: bool = False,
    track: ShowProgress = no_progress,
) -> Evaluation:
    # Whatever can refuse does so before the slow part.
    sources = ["face", "ear"] if dataset.has_ears else ["face"]
    by_descriptor: dict[str, dict[str, Pipeline]] = defaultdict(dict)
    for label, recipe in recipes.items():
        recipe.check_size(max(len(split.gallery) for split in plan.splits))
        pipeline = Pipeline.of(extractor, recipe.model_copy(update={"modalities": sources}))
        by_descriptor["+".join(channel.descriptor for channel in recipe.face_channels)][label] = pipeline

    notes = [*_identical(dataset, plan), *dataset.notes, *_never_probed(dataset, plan)]
    results = {}
    refusals: dict[str, list[Note]] = {}
    for descriptor, pipelines in by_descriptor.items():
        reader = next(iter(pipelines.values()))
        readings = extract_images(dataset, plan, reader, cropped=cropped, track=track)
        refusals[descriptor] = list(readings.notes)
        splits = []
        for split in plan.splits:
            gallery, refused = admitted(reader, split, readings)
            splits.append(replace(split, gallery=gallery))
            refusals[descriptor] += refused
        for label, pipeline in pipelines.items():
            # A first fit also loads libraries, which is no part of its time.
            run_split(pipeline, dataset, Split(splits[0].gallery[:_WARM_UP_IMAGES], [], []), readings)
            by_split = [run_split(pipeline, dataset, split, readings) for split in track(splits, f"Testing {label}")]
            results[label] = [
                _result(label, pipeline.recipe, view, [runs[view] for runs in by_split], dataset)
                for view in by_split[0]
            ]
    notes += _attributed(refusals)
    ordered = [result for label in recipes for result in results[label]]
    distinct = {(note.kind, note.subject): note for note in notes}
    return Evaluation(dataset, plan, ordered, list(distinct.values()), sweeps)


def _result(label: str, recipe: Recipe, view: View, runs: list[Run], dataset: Dataset) -> Result:
    channels = [channel for channel in recipe.channels if channel.source in view and channel.of_probes]
    descriptors = dict.fromkeys(channel.descriptor for channel in channels)
    timed = [run.probe_seconds for run in runs if run.probe_seconds is not None]
    return Result(
        label=label,
        recipe=recipe,
        descriptor="+".join(descriptors),
        view=view[0] if len(view) == 1 else "fused",
        runs=runs,
        **rates_of(runs, dataset),
        cmc=cumulative_match(runs),
        confusions=confusions(runs, dataset),
        mistakes=worst_mistakes(runs, dataset),
        fit_seconds=median(run.fit_seconds for run in runs),
        probe_seconds=median(timed) if timed else None,
    )


def _attributed(refusals: Mapping[str, list[Note]]) -> list[Note]:
    """One descriptor may refuse an image that another takes."""
    refusers = defaultdict(list)
    for descriptor, notes in refusals.items():
        for note in dict.fromkeys(notes):
            refusers[note].append(descriptor)
    return [
        note
        if len(names) == len(refusals)
        else replace(note, detail=f"{note.detail} (Descriptor: {', '.join(names)}.)")
        for note, names in refusers.items()
    ]


def _identical(dataset: Dataset, plan: SplitPlan) -> list[Note]:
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


def _never_probed(dataset: Dataset, plan: SplitPlan) -> list[Note]:
    enrolled = {dataset.images[row].person for split in plan.splits for row in split.gallery}
    probed = {dataset.images[row].person for split in plan.splits for row in split.members}
    return [Note("never_probed", person) for person in dataset.rows_by_person() if person in enrolled - probed]


def evaluate_folder(
    folder: Path,
    extractor: Extractor,
    *,
    recipes: Sequence[str],
    descriptors: Sequence[str],
    protocol: ProtocolName | None,
    enrol: int | None,
    splits: int,
    seed: int,
    stranger_percent: float,
    name_from: NameFrom | None,
    cropped: bool,
    ears: Path | None,
    track: ShowProgress = no_progress,
) -> Evaluation:
    # With the networks, the usual recipe has no choice of descriptor.
    usual = default_recipe(has_networks=extractor.has_networks and not descriptors).recipe
    chosen, sweeps = parse_recipes(recipes or [usual], descriptors=descriptors, has_networks=extractor.has_networks)
    dataset = read_dataset(folder, ears, track, name_from)
    plan = plan_splits(dataset, protocol, enrol=enrol, splits=splits, seed=seed, stranger_share=stranger_percent / 100)
    return compare(dataset, plan, chosen, extractor, sweeps=sweeps, cropped=cropped, track=track)
