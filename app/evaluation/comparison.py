"""Run several methods on the same splits of a data set, and gather the results into an `Evaluation`."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, count, groupby, product
from statistics import median
from typing import Any

import numpy as np

from ..arrays import Floats
from ..imaging.alignment import CROP_SIZE
from ..recognition.descriptors import FACE, Channel, Modalities
from ..recognition.model import default_recipe
from ..recognition.pipeline import Extractor, Pipeline
from ..recognition.recipes import Recipe
from .dataset import Data, Dataset, Note, ShowProgress, is_matrix, no_progress, read_dataset, read_features
from .metrics import RATES, Rate, holm_adjusted, measure_rate, paired_test
from .protocols import Options, Split, SplitPlan, plan_splits
from .recipe_list import Sweep, parse_recipes
from .runs import ExtractedImages, Run, enrollable_rows, estimator_name, extract_images, run_estimator, run_recipe

WITHOUT_NETWORKS = "The face networks are missing, so this measures kfda. `kernelface weights pull` downloads them."

FALLBACK = "replaced by nearest neighbour"

_WARM_UP_IMAGES = 12


@dataclass(frozen=True, eq=False)
class EstimatorMethod:
    """A scikit-learn estimator. Its input is the descriptor of the recipe `reader`, or else the rows of X."""

    estimator: Any
    reader: Recipe | None


Method = Recipe | EstimatorMethod


@dataclass(frozen=True, eq=False)
class Result:
    """One row of the table: one method's runs on all the splits of a plan."""

    label: str
    method: Method
    descriptor: str
    view: str  # face, ear or fused
    dataset: Dataset
    plan: SplitPlan
    runs: list[Run]
    title_suffix: str = ""  # the count of enrolled images, if the evaluation has several

    @property
    def name(self) -> str:
        return f"{self.label}, {self.view}" if self.dataset.has_ears else self.label

    @property
    def title(self) -> str:
        """A name that is unique within the evaluation."""
        return self.name + self.title_suffix

    @property
    def fallback(self) -> bool:
        """Whether the method was undefined in some split, so that a nearest neighbour answered instead."""
        return any(run.fallback for run in self.runs)

    @property
    def caption(self) -> str:
        """Say what was measured, for a legend or a heading."""
        return f"{self.title} ({self.descriptor})" + (f", {FALLBACK}" if self.fallback else "")

    @property
    def method_name(self) -> str:
        return self.method.recipe if isinstance(self.method, Recipe) else estimator_name(self.method.estimator)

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
    plans: Sequence[SplitPlan]  # one for each count of enrolled images, in rising order
    results: list[Result]
    notes: list[Note]
    extractor: Extractor
    cropped: bool
    sweeps: Sequence[Sweep] = ()

    @cached_property
    def sweep_lines(self) -> dict[str, dict[str, dict[str, Result]]]:
        """The results of the sweeps, by parameter, then by a line's caption, then by the parameter's value."""
        results = {(result.label, result.view, result.plan.enrol): result for result in self.results}
        views = dict.fromkeys(result.view for result in self.results)
        lines: dict[str, dict[str, dict[str, Result]]] = defaultdict(dict)
        for sweep, view, plan in product(self.sweeps, views, self.plans):
            line = {value: results[label, view, plan.enrol] for value, label in sweep.labels.items()}
            first = next(iter(line.values()))
            title = sweep.title + first.title.removeprefix(first.label)
            descriptor = "" if sweep.parameter == "descriptor" else f" ({first.descriptor})"
            lines[sweep.parameter].setdefault(title + descriptor, {}).update(line)
        return dict(lines)

    @cached_property
    def featured(self) -> list[Result]:
        """The results to show in detail: those with the most images enrolled, and of a sweep only the best."""
        hidden: set[Result] = set()
        for lines in self.sweep_lines.values():
            for line in lines.values():
                hidden |= set(line.values()) - {max(line.values(), key=_correct_counts)}
        return [result for result in self.results if result.plan is self.plans[-1] and result not in hidden]

    @cached_property
    def paired_tests(self) -> dict[Result, dict[str, float]]:
        """The rank-1 of each featured result, tested against the first. The p-values have Holm's adjustment."""
        baseline, *others = self.featured
        tests = {
            result: test
            for result in others
            if (test := paired_test("rank1", result.runs, baseline.runs, self.dataset))
        }
        adjusted = holm_adjusted([test["p_value"] for test in tests.values()])
        return {result: tests[result] | {"p_value": p} for result, p in zip(tests, adjusted, strict=True)}


def _correct_counts(result: Result) -> list[int]:
    return [rate.count for name in ("rank1", "members_named") if (rate := result.rates[name])]


def run_evaluation(data: Data, options: Options, extractor: Extractor, track: ShowProgress = no_progress) -> Evaluation:
    """Read a data set, split it, and compare the methods that the options name."""
    methods, sweeps = _parse_methods(options, has_networks=extractor.has_networks, has_features=is_matrix(data))
    if isinstance(data, tuple) and not any(map(_reader_of, methods.values())):
        dataset = read_features(data)
    else:
        dataset = read_dataset(data, options.ears, track, options.name_from)
    cropped = options.cropped
    if cropped is None:
        cropped = isinstance(data, tuple) and all(image.is_small for image in dataset.images)
    evaluation = compare(dataset, plan_splits(dataset, options), methods, extractor, cropped=cropped, track=track)
    return replace(evaluation, sweeps=sweeps)


def _parse_methods(
    options: Options, *, has_networks: bool, has_features: bool
) -> tuple[dict[str, Method], list[Sweep]]:
    """Return the requested methods by label, in the order given, and the sweeps among them."""
    # The default recipe with the networks has no choice of descriptor, so --descriptor alone means kfda.
    requests = options.recipes or [default_recipe(has_networks=has_networks and not options.descriptors).recipe]
    parse = partial(parse_recipes, descriptors=options.descriptors, has_networks=has_networks)
    methods: dict[str, Method] = {}
    sweeps: list[Sweep] = []
    for is_text, group in groupby(requests, lambda request: isinstance(request, str)):
        if is_text:
            listed = parse(list(group))
            methods |= listed.recipes
            sweeps += listed.sweeps
            continue
        for request in group:
            label, method = request if isinstance(request, tuple) else (_estimator_label(request, methods), request)
            if isinstance(method, str):
                recipe, *others = parse([method]).recipes.values()
                if others:
                    raise ValueError(f"The label {label!r} stands for several recipes. Give sweeps in a list.")
                methods[label] = recipe
            elif has_features and not options.descriptors:
                methods[label] = EstimatorMethod(_checked_estimator(method), None)
            else:  # `pca` takes every descriptor, and starts on pixels
                for name, reader in parse(["pca"]).recipes.items():
                    methods[label + name.removeprefix("pca")] = EstimatorMethod(_checked_estimator(method), reader)
    return methods, sweeps


def _checked_estimator(estimator: Any) -> Any:
    fits = hasattr(estimator, "fit") and hasattr(estimator, "get_params") and not isinstance(estimator, type)
    if not (fits and (hasattr(estimator, "predict") or hasattr(estimator, "transform"))):
        raise TypeError(
            f'A method is a recipe such as "kfda", or a scikit-learn classifier or transformer such as SVC(), not '
            f"{estimator!r}."
        )
    return estimator


def _estimator_label(estimator: Any, taken: Container[str]) -> str:
    """Label an estimator by its repr. scikit-learn shortens a long repr, so two labels may need numbering."""
    label = estimator_name(_checked_estimator(estimator), lambda step: " ".join(repr(step).split()))
    return next(name for name in chain([label], (f"{label} #{number}" for number in count(2))) if name not in taken)


def _reader_of(method: Method) -> Recipe | None:
    """Return the recipe whose pipeline turns images into this method's input."""
    return method if isinstance(method, Recipe) else method.reader


def compare(
    dataset: Dataset,
    plans: Sequence[SplitPlan],
    methods: Mapping[str, Method],
    extractor: Extractor,
    *,
    cropped: bool = False,
    track: ShowProgress = no_progress,
) -> Evaluation:
    """Run every method on every split. Methods with the same descriptor share one extraction of the images."""
    all_splits = [split for plan in plans for split in plan.splits]
    # Build every pipeline first, so that a recipe which cannot run fails before the slow part.
    modalities = ["face", "ear"] if dataset.has_ears else ["face"]
    by_descriptor: dict[str, dict[str, Pipeline]] = defaultdict(dict)
    for label, method in methods.items():
        if isinstance(method, Recipe):
            method.check_size(max(len(split.gallery) for split in all_splits))
        if recipe := _reader_of(method):
            pipeline = Pipeline.of(extractor, recipe.model_copy(update={"modalities": modalities}))
            by_descriptor["+".join(channel.descriptor for channel in recipe.face_channels)][label] = pipeline

    results: dict[str, list[Result]] = defaultdict(list)

    def add_result(
        label: str, method: Method, descriptor: str, view: Modalities, plan: SplitPlan, runs: list[Run]
    ) -> None:
        view_name = view[0] if len(view) == 1 else "fused"
        suffix = f", {plan.enrol} enrolled" if len(plans) > 1 else ""
        results[label].append(Result(label, method, descriptor, view_name, dataset, plan, runs, suffix))

    refusals: dict[str, list[Note]] = {}
    for descriptor, pipelines in by_descriptor.items():
        reader = next(iter(pipelines.values()))
        extracted = extract_images(dataset, all_splits, reader, cropped=cropped, track=track)
        refusals[descriptor] = list(extracted.notes)
        for plan in plans:
            splits = []
            for split in plan.splits:
                gallery, refused = enrollable_rows(reader, split, extracted)
                splits.append(replace(split, gallery=gallery))
                refusals[descriptor] += refused
            for label, pipeline in pipelines.items():
                method, tracked = methods[label], track(splits, f"Testing {label}")
                if isinstance(method, EstimatorMethod):
                    runs = _run_on_descriptors(method.estimator, pipeline, dataset, tracked, extracted)
                    add_result(label, method, descriptor, FACE, plan, runs)
                    continue
                # The first fit also loads libraries, which should not count towards its time.
                run_recipe(pipeline, dataset, Split(splits[0].gallery[:_WARM_UP_IMAGES], [], []), extracted)
                by_split = [run_recipe(pipeline, dataset, split, extracted) for split in tracked]
                for view in by_split[0]:
                    runs = [by_view[view] for by_view in by_split]
                    add_result(label, pipeline.recipe, _descriptors(pipeline.recipe, view), view, plan, runs)
    for (label, method), plan in product(methods.items(), plans):
        if isinstance(method, EstimatorMethod) and method.reader is None:
            add_result(label, method, "X", FACE, plan, _run_on_features(method.estimator, dataset, plan.splits))

    notes = [*_identical_probes(dataset, all_splits), *dataset.notes, *([] if cropped else _small_photos(dataset))]
    notes += [note for plan in plans for note in _never_probed(dataset, plan.splits)]
    distinct_notes = {(note.kind, note.subject): note for note in notes + _merge_refusals(refusals)}
    ordered = [result for label in methods for result in results[label]]
    return Evaluation(dataset, plans, ordered, list(distinct_notes.values()), extractor, cropped)


def _run_on_descriptors(
    estimator: Any, pipeline: Pipeline, dataset: Dataset, splits: Iterable[Split], extracted: ExtractedImages
) -> list[Run]:
    """Run an estimator on the same face descriptors that a recipe gets."""
    kind = pipeline.main_kind

    def as_input(vectors: Mapping[Channel, Floats]) -> Floats:
        return kind.comparable(vectors[kind.channel][None].astype(np.float64))[0]

    probes = {row: as_input(template.vectors) for row, template in extracted.probes.items()}
    runs = []
    for split in splits:
        gallery = np.array([as_input(extracted.enrolled[row].vectors) for row in split.gallery])
        run = run_estimator(estimator, dataset, split, gallery, probes)
        runs.append(replace(run, probe_seconds=run.probe_seconds and run.probe_seconds + median(extracted.seconds)))
    return runs


def _run_on_features(estimator: Any, dataset: Dataset, splits: Iterable[Split]) -> list[Run]:
    """Run an estimator on the rows of X as they were given."""
    rows = np.array([np.asarray(image.source).ravel() for image in dataset.images])
    return [run_estimator(estimator, dataset, split, rows[split.gallery], dict(enumerate(rows))) for split in splits]


def _descriptors(recipe: Recipe, view: Modalities) -> str:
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


def _small_photos(dataset: Dataset) -> list[Note]:
    """Note the small images that are searched for a face and reframed, although they are probably crops already."""
    detail = "It is {}x{} and was treated as a photo. If it is a face crop, add --cropped (in Python, cropped=True)."
    small = [image for image in dataset.images if image.is_small and image.size != CROP_SIZE]
    return [Note("small_photo", image.name, detail.format(*image.size)) for image in small]


def _never_probed(dataset: Dataset, splits: Sequence[Split]) -> list[Note]:
    enrolled = {dataset.images[row].person for split in splits for row in split.gallery}
    unprobed = enrolled - {dataset.images[row].person for split in splits for row in split.members}
    return [Note("never_probed", person) for person in dataset.rows_by_person() if person in unprobed]
