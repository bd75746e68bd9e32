"""Run several recipes on the same splits of a data set, and gather the results into an `Evaluation`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from statistics import median

from ..recognition.descriptors import View
from ..recognition.model import default_recipe
from ..recognition.pipeline import Extractor, Pipeline
from ..recognition.recipes import Recipe
from .dataset import Dataset, Note, ShowProgress, no_progress, read_dataset
from .metrics import RATES, Rate, measure_rate
from .protocols import Options, Split, SplitPlan, plan_splits
from .recipe_list import RecipeList, Sweep, parse_recipes
from .runs import Run, enrollable_rows, extract_images, run_recipe

WITHOUT_NETWORKS = "The face networks are missing, so this measures kfda. `kernelface weights pull` downloads them."

_WARM_UP_IMAGES = 12


@dataclass(frozen=True, eq=False)
class Result:
    """One row of the table: one method's runs on all the splits of a plan."""

    label: str
    recipe: Recipe
    descriptor: str
    view: str  # face, ear or fused
    dataset: Dataset
    plan: SplitPlan
    runs: list[Run]

    @property
    def title(self) -> str:
        """A name that is unique within the evaluation."""
        return f"{self.label}, {self.view}" if self.dataset.has_ears else self.label

    @property
    def caption(self) -> str:
        """The title with the descriptor, for a legend or a heading."""
        return f"{self.title} ({self.descriptor})"

    @cached_property
    def rates(self) -> dict[str, Rate | None]:
        return {name: measure_rate(name, self.runs, self.dataset) for name in RATES}

    @property
    def fit_seconds(self) -> float:
        return median(run.fit_seconds for run in self.runs)

    @property
    def probe_seconds(self) -> float | None:
        seconds = [run.probe_seconds for run in self.runs if run.probe_seconds is not None]
        return median(seconds) if seconds else None


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Everything that was measured. Every table, chart and report is made from this object alone."""

    dataset: Dataset
    plan: SplitPlan
    results: list[Result]
    notes: list[Note]
    sweeps: Sequence[Sweep]
    extractor: Extractor
    cropped: bool

    @cached_property
    def sweep_lines(self) -> dict[str, dict[str, dict[str, Result]]]:
        """The results of the sweeps, by parameter, then by a line's caption, then by the parameter's value."""
        results = {(result.label, result.view): result for result in self.results}
        views = dict.fromkeys(view for _, view in results)
        lines: dict[str, dict[str, dict[str, Result]]] = defaultdict(dict)
        for sweep, view in product(self.sweeps, views):
            line = {value: results[label, view] for value, label in sweep.labels.items()}
            title = f"{sweep.title}, {view}" if len(views) > 1 else sweep.title
            descriptor = "" if sweep.parameter == "descriptor" else f" ({next(iter(line.values())).descriptor})"
            lines[sweep.parameter].setdefault(title + descriptor, {}).update(line)
        return dict(lines)

    @cached_property
    def featured(self) -> list[Result]:
        """The results to show in detail. A sweep contributes only its best, so that it does not crowd the charts."""
        hidden: set[Result] = set()
        for lines in self.sweep_lines.values():
            for line in lines.values():
                hidden |= set(line.values()) - {max(line.values(), key=_correct_counts)}
        return [result for result in self.results if result not in hidden]


def _correct_counts(result: Result) -> list[int]:
    return [rate.count for name in ("rank1", "members_named") if (rate := result.rates[name])]


def run_evaluation(
    folder: Path, options: Options, extractor: Extractor, track: ShowProgress = no_progress
) -> Evaluation:
    """Read a data set, split it, and compare the recipes that the options name."""
    # The default recipe with the networks has no choice of descriptor, so --descriptor alone means kfda.
    default = default_recipe(has_networks=extractor.has_networks and not options.descriptors).recipe
    recipes = parse_recipes(
        options.recipes or [default], descriptors=options.descriptors, has_networks=extractor.has_networks
    )
    dataset = read_dataset(folder, options.ears, track, options.name_from)
    return compare(dataset, plan_splits(dataset, options), recipes, extractor, cropped=options.cropped, track=track)


def compare(
    dataset: Dataset,
    plan: SplitPlan,
    recipes: RecipeList,
    extractor: Extractor,
    *,
    cropped: bool = False,
    track: ShowProgress = no_progress,
) -> Evaluation:
    """Run every recipe on every split. Recipes with the same descriptor share one extraction of the images."""
    # Build every pipeline first, so that a recipe which cannot run fails before the slow part.
    modalities = ["face", "ear"] if dataset.has_ears else ["face"]
    by_descriptor: dict[str, dict[str, Pipeline]] = defaultdict(dict)
    for label, recipe in recipes.recipes.items():
        recipe.check_size(max(len(split.gallery) for split in plan.splits))
        pipeline = Pipeline.of(extractor, recipe.model_copy(update={"modalities": modalities}))
        by_descriptor["+".join(channel.descriptor for channel in recipe.face_channels)][label] = pipeline

    results: dict[str, list[Result]] = defaultdict(list)
    refusals: dict[str, list[Note]] = {}
    for descriptor, pipelines in by_descriptor.items():
        reader = next(iter(pipelines.values()))
        extracted = extract_images(dataset, plan.splits, reader, cropped=cropped, track=track)
        refusals[descriptor] = list(extracted.notes)
        splits = []
        for split in plan.splits:
            gallery, refused = enrollable_rows(reader, split, extracted)
            splits.append(replace(split, gallery=gallery))
            refusals[descriptor] += refused
        for label, pipeline in pipelines.items():
            # The first fit also loads libraries, which should not count towards its time.
            run_recipe(pipeline, dataset, Split(splits[0].gallery[:_WARM_UP_IMAGES], [], []), extracted)
            by_split = [run_recipe(pipeline, dataset, split, extracted) for split in track(splits, f"Testing {label}")]
            for view in by_split[0]:
                recipe, runs = pipeline.recipe, [by_view[view] for by_view in by_split]
                view_name = view[0] if len(view) == 1 else "fused"
                results[label].append(Result(label, recipe, _descriptors(recipe, view), view_name, dataset, plan, runs))

    notes = [*_identical_probes(dataset, plan.splits), *dataset.notes, *_never_probed(dataset, plan.splits)]
    distinct_notes = {(note.kind, note.subject): note for note in notes + _merge_refusals(refusals)}
    ordered = [result for label in recipes.recipes for result in results[label]]
    return Evaluation(dataset, plan, ordered, list(distinct_notes.values()), recipes.sweeps, extractor, cropped)


def _descriptors(recipe: Recipe, view: View) -> str:
    """Name the descriptors that a probe of this view is matched by."""
    channels = [channel for channel in recipe.channels if channel.source in view and channel.of_probes]
    return "+".join(dict.fromkeys(channel.descriptor for channel in channels))


def _merge_refusals(refusals: Mapping[str, list[Note]]) -> list[Note]:
    """Merge the descriptors' notes. A note that does not apply to every descriptor names those it applies to."""
    descriptors = defaultdict(list)
    for descriptor, notes in refusals.items():
        for note in dict.fromkeys(notes):
            descriptors[note].append(descriptor)
    return [
        note
        if len(names) == len(refusals)
        else replace(note, detail=f"{note.detail} (Descriptor: {', '.join(names)}.)")
        for note, names in descriptors.items()
    ]


def _identical_probes(dataset: Dataset, splits: Sequence[Split]) -> list[Note]:
    """Note each probe that has the same pixels as an image enrolled in the same split."""
    copies = defaultdict(set)
    for split in splits:
        enrolled = {dataset.images[row].digest: row for row in split.gallery}
        for row in split.members + split.strangers:
            if (digest := dataset.images[row].digest) in enrolled:
                copies[row].add(dataset.images[enrolled[digest]].name)
    return [
        Note("identical", dataset.images[row].name, f"The same as {', '.join(sorted(names))}.")
        for row, names in sorted(copies.items())
    ]


def _never_probed(dataset: Dataset, splits: Sequence[Split]) -> list[Note]:
    enrolled = {dataset.images[row].person for split in splits for row in split.gallery}
    unprobed = enrolled - {dataset.images[row].person for split in splits for row in split.members}
    return [Note("never_probed", person) for person in dataset.rows_by_person() if person in unprobed]
