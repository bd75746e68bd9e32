"""An evaluation as text, records, CSV, LaTeX and JSON."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from io import StringIO
from statistics import median
from typing import Any

import numpy as np

from ..recognition.recipes import Recipe
from ..subspace.kernels import ignored_by
from .comparison import FALLBACK, Evaluation, Result
from .dataset import Dataset, Note, NoteKind
from .metrics import RATES, Rate, confused_pairs, cumulative_match, measure_rate, open_set_curve, worst_mistakes
from .protocols import Split
from .runs import ProbeResult, Run

THRESHOLD_HEADINGS = ("Members named", "Wrong name", "Strangers admitted")
HEADINGS = ("Rank-1", "Rank-5", *THRESHOLD_HEADINGS, "Fit", "Probe")
_NOT_MEASURED = "-"
_NOTE_HEADINGS: dict[NoteKind, str] = {
    "identical": "Probes identical to an enrolled image, which distort the figures",
    "small_photo": "Small images treated as photos and reframed, which changes the figures if they are crops",
    "no_face": "Probes with no face found, counted as wrong for members and left out for strangers",
    "not_enrolled": "Images that enrolment skips",
    "unreadable": "Files that could not be read as images, left out",
    "no_person": "Files whose person is unknown, left out",
    "unpaired": "Faces with no ear to pair with, left out",
    "never_enrolled": "People in probe/ but not in enrol/, counted as strangers",
    "never_probed": "People enrolled but never probed, because they have too few images",
}
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # at the start of a row, [ and * would be arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "'": r"\textquotesingle{}", "±": r"$\pm$"}
)


def overview(evaluation: Evaluation) -> str:
    """Describe the data set and the protocol."""
    dataset, plan = evaluation.dataset, evaluation.plans[0]
    people, strangers = len(dataset.rows_by_person()), len(dataset.rows_on("stranger"))
    size = f"{len(dataset.images) - strangers:,} images of {people:,} {'person' if people == 1 else 'people'}"
    others = f", and {strangers:,} of strangers" if strangers else ""
    return f"{size}{others}. Protocol {plan.protocol}: {plan.description}."


def row_name(result: Result) -> str:
    return f"{result.title}, {FALLBACK}" if result.fallback else result.title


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
    lines = [_explain_spread(evaluation)]
    if any(isinstance(result.method, Recipe) for result in results):
        lines[0] += " Names are given at each model's own calibrated threshold."
        if not any(result.rates["strangers_admitted"] for result in results):
            lines.append("No strangers were tried. Add a strangers/ folder, or use --protocol open-set.")
    if not all(isinstance(result.method, Recipe) for result in results):
        lines.append("Estimators have no threshold, so they have only the ranks.")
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


def _explain_spread(evaluation: Evaluation) -> str:
    several = len(evaluation.plans[0].splits) > 1
    return f"Per cent ± the {'standard deviation between splits' if several else 'standard error over people'}."


def paired_test_lines(evaluation: Evaluation) -> list[str]:
    """Describe the paired tests: a heading, and then a line for each. One method alone has no lines."""
    lines = [
        f"{row_name(result)}: {100 * test['difference']:+.1f} ({100 * test['low']:+.1f} to {100 * test['high']:+.1f}), "
        + ("p < 0.001" if test["p_value"] < 0.001 else f"p = {test['p_value']:.3f}")
        for result, test in evaluation.paired_tests.items()
    ]
    adjustment = ", with Holm's adjustment" if len(lines) > 1 else ""
    baseline = row_name(evaluation.featured[0])
    heading = f"Rank-1 minus that of {baseline}, in points (95% interval). Paired test over people{adjustment}"
    return [heading, *lines] if lines else []


def _mixes_descriptors(results: Sequence[Result]) -> bool:
    by_method = defaultdict(set)
    for result in results:
        by_method[result.method_name].add(result.descriptor)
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
    small_photos = sum(note.kind == "small_photo" for note in evaluation.notes)
    figures = [_figures(result) | {"small_photos": small_photos} for result in evaluation.results]
    parameters = [_parameters(result) for result in evaluation.results]
    empty = {key: None for row in figures + parameters for key in row}
    return [empty | measured | chosen for measured, chosen in zip(figures, parameters, strict=True)]


def _figures(result: Result) -> dict[str, object]:
    row: dict[str, object] = {
        "recipe": result.label,
        "method": result.method_name,
        "descriptor": result.descriptor,
        "view": result.view,
        "enrol": result.plan.enrol,
        "answered_by": "; ".join(sorted({run.answering for run in result.runs})),
        "fallback": result.fallback,
    }
    for name, rate in result.rates.items():
        row |= {name: rate and rate.rate, f"{name}_spread": rate and rate.spread, f"{name}_total": rate and rate.total}
    return row | {"fit_seconds": result.fit_seconds, "probe_seconds": result.probe_seconds}


def _parameters(result: Result) -> dict[str, object]:
    """Return a recipe's parameters. An estimator's label already shows those that differ from its defaults."""
    if not isinstance(recipe := result.method, Recipe):
        return {}
    return recipe.model_dump(exclude={"recipe", "descriptor", "modalities", *ignored_by(recipe.kernel)})


def as_csv(evaluation: Evaluation) -> str:
    """Format the records as CSV."""
    records, text = as_records(evaluation), StringIO()
    writer = csv.DictWriter(text, list(records[0]))
    writer.writeheader()
    # The label is the user's own text. An apostrophe stops a spreadsheet from reading it as a formula.
    writer.writerows(record | {"recipe": re.sub(r"^(?=\s*[-+=@])", "'", record["recipe"])} for record in records)
    return text.getvalue()


def as_latex(evaluation: Evaluation, rates: Iterable[str] = RATES) -> str:
    """Format rates as a LaTeX table, which needs the package booktabs. A rate that no row has is left out."""
    results = evaluation.results
    titles = dict(zip(RATES, HEADINGS, strict=False))
    measured = [name for name in rates if any(result.rates[name] for result in results)]
    headings = [
        "Method",
        "Descriptor",
        *(r"\shortstack[r]{" + titles[name].replace(" ", r"\\") + "}" for name in measured),
    ]
    rows = [
        [
            # A long label may break after a colon, a comma or a bracket.
            re.sub(r"([:,(])(?=\S)", r"\1\\allowbreak{}", _escape_latex(result.title))
            + (r"$^\dagger$" if result.fallback else ""),
            _escape_latex(result.descriptor),
            *(_escape_latex(percentage(result.rates[name])) for name in measured),
        ]
        for result in results
    ]
    caption = _escape_latex(f"{overview(evaluation)} {_explain_spread(evaluation)}")
    if any(result.fallback for result in results):
        caption += rf" $^\dagger$Undefined for this gallery, and {FALLBACK}."
    if any(note.kind == "small_photo" for note in evaluation.notes):
        caption += " Small images were treated as photos, and reframed."
    # The label's column takes what the others leave of the text width, so that the table fits the page.
    label_width = 0.86 - 0.125 * len(measured)
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{caption}}}\smallskip",
        rf"\begin{{tabular}}{{p{{{min(label_width, 0.5):.2f}\linewidth}}l{'r' * len(measured)}}}",
        r"\toprule",
        " & ".join(headings) + r" \\",
        r"\midrule",
        *(r"\raggedright " + " & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_ESCAPES)


def as_document(evaluation: Evaluation) -> dict[str, Any]:
    """Return the whole evaluation, down to each probe's answer, in the types of JSON."""
    dataset, plan = evaluation.dataset, evaluation.plans[0]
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
            for each in evaluation.plans
            for split in each.splits
        ],
        "results": [
            _result_document(result) | {"first_split": evaluation.plans.index(result.plan) * len(plan.splits)}
            for result in evaluation.results
        ],
        "paired_tests": [
            {"first": result.title, "second": evaluation.featured[0].title, **test}
            for result, test in evaluation.paired_tests.items()
        ],
        "notes": [asdict(note) for note in evaluation.notes],
    }


def _result_document(result: Result) -> dict[str, Any]:
    dataset, runs, method = result.dataset, result.runs, result.method
    return {
        "recipe": result.label,
        "descriptor": result.descriptor,
        "view": result.view,
        "enrol": result.plan.enrol,
        "parameters": method.model_dump() if isinstance(method, Recipe) else {"estimator": repr(method.estimator)},
        "answering": sorted({run.answering for run in runs}),
        "fallback": result.fallback,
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
    thresholds = [run.threshold for run in runs if run.threshold is not None]
    return rates | {"threshold": median(thresholds) if thresholds else None}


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
