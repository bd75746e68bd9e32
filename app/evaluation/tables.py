"""A comparison as text, JSON and CSV."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from io import StringIO
from itertools import product
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from ..subspace.kernels import ignored_by
from .comparison import Evaluation, Result
from .dataset import Dataset, Note, NoteKind
from .metrics import RATES, Rate, open_set_curve, rates_of
from .protocols import Split
from .runs import ProbeResult, Run

AT_THRESHOLD = ("Members named", "Wrong name", "Strangers admitted")
HEADINGS = ("Rank-1", "Rank-5", *AT_THRESHOLD, "Fit", "Probe")
_NOT_MEASURED = "-"
_NOTE_HEADINGS: dict[NoteKind, str] = {
    "identical": "Probes identical to an enrolled image, which distort the figures",
    "no_face": "Probes with no face found, counted as wrong for members and left out for strangers",
    "not_enrolled": "Images that enrolment skips",
    "unreadable": "Files that could not be read as images, left out",
    "no_person": "Files that belong to nobody, left out",
    "unpaired": "Faces with no ear to pair with, left out",
    "never_enrolled": "People in probe/ but not in enrol/, counted as strangers",
    "never_probed": "People enrolled but never probed, for want of images",
}


class NoteGroup(NamedTuple):
    heading: str
    notes: list[Note]


class SummaryLine(NamedTuple):
    """A sweep's results on one view."""

    parameter: str
    caption: str
    results: dict[str, Result]  # by the parameter's value


def caption(result: Result) -> str:
    """For a legend or a heading, where no column shows the descriptor."""
    return f"{result.title} ({result.descriptor})"


def sweep_lines(comparison: Evaluation) -> list[SummaryLine]:
    results = {(result.label, result.view): result for result in comparison.results}
    views = dict.fromkeys(view for _, view in results)
    lines = []
    for sweep, view in product(comparison.sweeps, views):
        own = {value: results[label, view] for value, label in sweep.labels.items()}
        title = f"{sweep.title}, {view}" if len(views) > 1 else sweep.title
        descriptor = "" if sweep.parameter == "descriptor" else f" ({next(iter(own.values())).descriptor})"
        lines.append(SummaryLine(sweep.parameter, title + descriptor, own))
    return lines


def featured(comparison: Evaluation) -> list[Result]:
    """The results to show in detail. Of a sweep that is only the best, or its curves would bury the others."""
    passed_over = set()
    for line in sweep_lines(comparison):
        ranked = sorted(line.results.values(), key=_merit, reverse=True)
        passed_over |= {result.title for result in ranked[1:]}
    return [result for result in comparison.results if result.title not in passed_over]


def _merit(result: Result) -> list[int]:
    return [rate.count for rate in (result.rank1, result.members_named) if rate]


def overview(comparison: Evaluation) -> str:
    dataset, plan = comparison.dataset, comparison.plan
    people, strangers = len(dataset.rows_by_person()), len(dataset.rows_on("stranger"))
    size = f"{len(dataset.images) - strangers:,} images of {people:,} {'person' if people == 1 else 'people'}"
    others = f", and {strangers:,} of strangers" if strangers else ""
    return f"{size}{others}. Protocol {plan.protocol}: {plan.description}."


def cells(result: Result) -> list[str]:
    """One for each of HEADINGS."""
    rates = result.rank1, result.rank5, result.members_named, result.members_misnamed, result.strangers_admitted
    return [*map(percentage, rates), _duration(result.fit_seconds), _duration(result.probe_seconds)]


def footnotes(comparison: Evaluation) -> list[str]:
    spread = "standard deviation between splits" if len(comparison.plan.splits) > 1 else "standard error over people"
    lines = [f"Per cent ± the {spread}. Names are given at each model's own calibrated threshold."]
    if not any(result.strangers_admitted for result in comparison.results):
        lines.append("No strangers were tried. Add a strangers/ folder, or use --protocol open-set.")
    if all(run.people == 1 for result in comparison.results for run in result.runs):
        lines.append("Only one person is enrolled, so rank-1 and rank-5 say nothing.")
    if _mixes_descriptors(comparison):
        lines.append("These methods have different descriptors. --descriptor gives one to all that can take it.")
    if comparison.sweeps:
        lines.append("A sweep's best value was picked on these same probes, which flatters it.")
    for result in comparison.results:
        stand_ins = {run.answering for run in result.runs if run.stood_in}
        lines += [f"{result.title} answered by {answering}." for answering in sorted(stand_ins)]
    return lines


def _mixes_descriptors(comparison: Evaluation) -> bool:
    tried = defaultdict(set)
    for result in comparison.results:
        tried[result.recipe.recipe].add(result.descriptor)
    return len({frozenset(descriptors) for descriptors in tried.values()}) > 1


def note_groups(comparison: Evaluation) -> list[NoteGroup]:
    groups = [
        NoteGroup(heading, [note for note in comparison.notes if note.kind == kind])
        for kind, heading in _NOTE_HEADINGS.items()
    ]
    return [group for group in groups if group.notes]


def percentage(rate: Rate | None) -> str:
    if rate is None:
        return _NOT_MEASURED
    return f"{100 * rate.rate:.1f}" + ("" if rate.spread is None else f" ±{100 * rate.spread:.1f}")


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return _NOT_MEASURED
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{1000 * seconds:.{1 if seconds < 0.01 else 0}f} ms"


def as_document(comparison: Evaluation) -> dict[str, Any]:
    dataset, plan = comparison.dataset, comparison.plan
    return {
        "dataset": {
            "name": dataset.name,
            "people": len(dataset.rows_by_person()),
            "images": len(dataset.images),
            "stranger_images": len(dataset.rows_on("stranger")),
        },
        "protocol": {"name": plan.protocol.value, "description": plan.description, "splits": len(plan.splits)},
        "splits": [
            {side: [dataset.images[row].name for row in rows] for side, rows in asdict(split).items()}
            for split in plan.splits
        ],
        "results": [_result(result, comparison) for result in comparison.results],
        "notes": [asdict(note) for note in comparison.notes],
    }


def _result(result: Result, comparison: Evaluation) -> dict[str, Any]:
    dataset, splits = comparison.dataset, comparison.plan.splits
    return {
        "recipe": result.label,
        "descriptor": result.descriptor,
        "view": result.view,
        "parameters": result.recipe.model_dump(),
        "answering": sorted({run.answering for run in result.runs}),
        **_scores(result.runs, dataset),
        "fit_seconds": result.fit_seconds,
        "probe_seconds": result.probe_seconds,
        "cmc": result.cmc,
        "open_set": _open_set(result),
        "confused_pairs": [asdict(confusion) for confusion in result.confusions],
        "mistakes": [
            {
                "kind": mistake.kind,
                "probe": mistake.probe.name,
                "nearest": mistake.nearest.name,
                "distance_over_threshold": mistake.distance,
            }
            for mistake in result.mistakes
        ],
        "splits": [_split(run, split, dataset) for run, split in zip(result.runs, splits, strict=True)],
    }


def _scores(runs: Sequence[Run], dataset: Dataset) -> dict[str, Any]:
    rates = {name: rate and asdict(rate) for name, rate in rates_of(runs, dataset).items()}
    return rates | {"threshold": median(run.threshold for run in runs)}


def _split(run: Run, split: Split, dataset: Dataset) -> dict[str, Any]:
    """Every recipe's lists follow the split's, so that two recipes can be compared probe by probe."""
    tried = {answer.row: answer for answer in run.strangers}
    strangers = [tried.get(row, ProbeResult(row)) for row in split.strangers]
    return {
        **_scores([run], dataset),
        "fit_seconds": run.fit_seconds,
        "members": {"rank": [answer.rank for answer in run.members], **_answers(run.members)},
        "strangers": _answers(strangers),
    }


def _answers(answers: Sequence[ProbeResult]) -> dict[str, Any]:
    return {
        "distance_over_threshold": _finite(answer.distance for answer in answers),
        "named": [answer.named for answer in answers],
    }


def _open_set(result: Result) -> dict[str, Any] | None:
    if not (result.strangers_admitted and result.members_named):
        return None
    curve = open_set_curve(result.runs)
    corners = np.diff(curve.members_named, prepend=-1) > 0
    corners[-1] = True
    return {name: _finite(values[corners].tolist()) for name, values in curve._asdict().items()}


def _finite(numbers: Iterable[float]) -> list[float | None]:
    """JSON has no infinity."""
    return [number if math.isfinite(number) else None for number in numbers]


def as_records(comparison: Evaluation) -> list[dict[str, Any]]:
    """All have the same keys. A parameter that a recipe lacks is None."""
    results = comparison.results
    figures, parameters = [_figures(result) for result in results], [_parameters(result) for result in results]
    empty = {key: None for row in figures + parameters for key in row}
    return [empty | own | chosen for own, chosen in zip(figures, parameters, strict=True)]


def as_csv(comparison: Evaluation) -> str:
    """It holds no name of a person or a file, so no cell can be taken for a formula."""
    records, text = as_records(comparison), StringIO()
    writer = csv.DictWriter(text, list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def _figures(result: Result) -> dict[str, object]:
    row: dict[str, object] = {
        "recipe": result.label,
        "method": result.recipe.recipe,
        "descriptor": result.descriptor,
        "view": result.view,
    }
    for name in RATES:
        rate = getattr(result, name)
        row |= {name: rate and rate.rate, f"{name}_spread": rate and rate.spread, f"{name}_total": rate and rate.total}
    return row | {"fit_seconds": result.fit_seconds, "probe_seconds": result.probe_seconds}


def _parameters(result: Result) -> dict[str, object]:
    return result.recipe.model_dump(exclude={"recipe", "descriptor", "modalities", *ignored_by(result.recipe.kernel)})
