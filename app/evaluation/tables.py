"""An evaluation as text, records, CSV and JSON."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from io import StringIO
from statistics import median
from typing import Any

import numpy as np

from ..subspace.kernels import ignored_by
from .comparison import Evaluation, Result
from .dataset import Dataset, Note, NoteKind
from .metrics import RATES, Rate, confused_pairs, cumulative_match, measure_rate, open_set_curve, worst_mistakes
from .protocols import Split
from .runs import ProbeResult, Run

THRESHOLD_HEADINGS = ("Members named", "Wrong name", "Strangers admitted")
HEADINGS = ("Rank-1", "Rank-5", *THRESHOLD_HEADINGS, "Fit", "Probe")
_NOT_MEASURED = "-"
_NOTE_HEADINGS: dict[NoteKind, str] = {
    "identical": "Probes identical to an enrolled image, which distort the figures",
    "no_face": "Probes with no face found, counted as wrong for members and left out for strangers",
    "not_enrolled": "Images that enrolment skips",
    "unreadable": "Files that could not be read as images, left out",
    "no_person": "Files whose person is unknown, left out",
    "unpaired": "Faces with no ear to pair with, left out",
    "never_enrolled": "People in probe/ but not in enrol/, counted as strangers",
    "never_probed": "People enrolled but never probed, because they have too few images",
}


def overview(evaluation: Evaluation) -> str:
    """Describe the data set and the protocol."""
    dataset, plan = evaluation.dataset, evaluation.plan
    people, strangers = len(dataset.rows_by_person()), len(dataset.rows_on("stranger"))
    size = f"{len(dataset.images) - strangers:,} images of {people:,} {'person' if people == 1 else 'people'}"
    others = f", and {strangers:,} of strangers" if strangers else ""
    return f"{size}{others}. Protocol {plan.protocol}: {plan.description}."


def cells(result: Result) -> dict[str, str]:
    """Format a result's figures, by heading."""
    figures = [*map(percentage, result.rates.values()), _duration(result.fit_seconds), _duration(result.probe_seconds)]
    return dict(zip(HEADINGS, figures, strict=True))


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


def footnotes(evaluation: Evaluation) -> list[str]:
    """Explain how to read the table."""
    results = evaluation.results
    spread = "standard deviation between splits" if len(results[0].runs) > 1 else "standard error over people"
    lines = [f"Per cent ± the {spread}. Names are given at each model's own calibrated threshold."]
    if not any(result.rates["strangers_admitted"] for result in results):
        lines.append("No strangers were tried. Add a strangers/ folder, or use --protocol open-set.")
    if all(run.people == 1 for result in results for run in result.runs):
        lines.append("Only one person is enrolled, so rank-1 and rank-5 are meaningless.")
    if _mixes_descriptors(results):
        lines.append("These methods have different descriptors. --descriptor compares them on the same one.")
    if evaluation.sweeps:
        lines.append("A sweep's best value was picked on these same probes, so its figures are optimistic.")
    for result in results:
        fallbacks = {run.answering for run in result.runs if run.fallback}
        lines += [f"{result.title} answered by {answering}." for answering in sorted(fallbacks)]
    return lines


def _mixes_descriptors(results: Sequence[Result]) -> bool:
    by_method = defaultdict(set)
    for result in results:
        by_method[result.recipe.recipe].add(result.descriptor)
    return len({frozenset(descriptors) for descriptors in by_method.values()}) > 1


def note_groups(evaluation: Evaluation) -> dict[str, list[Note]]:
    """Group the notes under headings, the most serious first."""
    return {
        heading: notes
        for kind, heading in _NOTE_HEADINGS.items()
        if (notes := [note for note in evaluation.notes if note.kind == kind])
    }


def as_records(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Return a flat dictionary for each result. All have the same keys, with None for a parameter that is absent."""
    figures = [_figures(result) for result in evaluation.results]
    parameters = [_parameters(result) for result in evaluation.results]
    empty = {key: None for row in figures + parameters for key in row}
    return [empty | measured | chosen for measured, chosen in zip(figures, parameters, strict=True)]


def _figures(result: Result) -> dict[str, object]:
    row: dict[str, object] = {
        "recipe": result.label,
        "method": result.recipe.recipe,
        "descriptor": result.descriptor,
        "view": result.view,
    }
    for name, rate in result.rates.items():
        row |= {name: rate and rate.rate, f"{name}_spread": rate and rate.spread, f"{name}_total": rate and rate.total}
    return row | {"fit_seconds": result.fit_seconds, "probe_seconds": result.probe_seconds}


def _parameters(result: Result) -> dict[str, object]:
    return result.recipe.model_dump(exclude={"recipe", "descriptor", "modalities", *ignored_by(result.recipe.kernel)})


def as_csv(evaluation: Evaluation) -> str:
    """Format the records as CSV. No cell holds a person's or a file's name, so none can be taken for a formula."""
    records, text = as_records(evaluation), StringIO()
    writer = csv.DictWriter(text, list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def as_document(evaluation: Evaluation) -> dict[str, Any]:
    """Return the whole evaluation, down to each probe's answer, in the types of JSON."""
    dataset, plan = evaluation.dataset, evaluation.plan
    return {
        "dataset": {
            "name": dataset.name,
            "people": len(dataset.rows_by_person()),
            "images": len(dataset.images),
            "stranger_images": len(dataset.rows_on("stranger")),
        },
        "protocol": {"name": plan.protocol, "description": plan.description, "splits": len(plan.splits)},
        "splits": [
            {side: [dataset.images[row].name for row in rows] for side, rows in asdict(split).items()}
            for split in plan.splits
        ],
        "results": [_result_document(result) for result in evaluation.results],
        "notes": [asdict(note) for note in evaluation.notes],
    }


def _result_document(result: Result) -> dict[str, Any]:
    dataset, runs = result.dataset, result.runs
    return {
        "recipe": result.label,
        "descriptor": result.descriptor,
        "view": result.view,
        "parameters": result.recipe.model_dump(),
        "answering": sorted({run.answering for run in runs}),
        **_scores(runs, dataset),
        "fit_seconds": result.fit_seconds,
        "probe_seconds": result.probe_seconds,
        "cmc": cumulative_match(runs),
        "open_set": _open_set_corners(result),
        "confused_pairs": [{"people": people, "count": count} for people, count in confused_pairs(runs, dataset)],
        "mistakes": [
            {
                "kind": kind,
                "probe": dataset.images[answer.row].name,
                "nearest": dataset.images[answer.nearest].name,
                "distance_over_threshold": answer.distance,
            }
            for kind, answer in worst_mistakes(runs, dataset)
            if answer.nearest is not None
        ],
        "splits": [_run_document(run, split, dataset) for run, split in zip(runs, result.plan.splits, strict=True)],
    }


def _scores(runs: Sequence[Run], dataset: Dataset) -> dict[str, Any]:
    rates = {name: (rate := measure_rate(name, runs, dataset)) and asdict(rate) for name in RATES}
    return rates | {"threshold": median(run.threshold for run in runs)}


def _run_document(run: Run, split: Split, dataset: Dataset) -> dict[str, Any]:
    """List the answers in the order of the split's files, so that two recipes can be compared probe by probe."""
    answered = {answer.row: answer for answer in run.strangers}
    strangers = [answered.get(row, ProbeResult(row)) for row in split.strangers]
    return {
        **_scores([run], dataset),
        "fit_seconds": run.fit_seconds,
        "members": {"rank": [answer.rank for answer in run.members], **_answer_lists(run.members)},
        "strangers": _answer_lists(strangers),
    }


def _answer_lists(answers: Sequence[ProbeResult]) -> dict[str, Any]:
    return {
        "distance_over_threshold": _without_infinity(answer.distance for answer in answers),
        "named": [answer.named for answer in answers],
    }


def _open_set_corners(result: Result) -> dict[str, Any] | None:
    if not (result.rates["strangers_admitted"] and result.rates["members_named"]):
        return None
    admitted, named, thresholds = open_set_curve(result.runs)
    corners = np.diff(named, prepend=-1) > 0
    corners[-1] = True
    curve = {"strangers_admitted": admitted, "members_named": named, "below": thresholds}
    return {name: _without_infinity(values[corners].tolist()) for name, values in curve.items()}


def _without_infinity(numbers: Iterable[float]) -> list[float | None]:
    """Replace infinity, which JSON lacks, with None."""
    return [number if math.isfinite(number) else None for number in numbers]
