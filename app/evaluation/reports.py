"""An evaluation as text, records, CSV, LaTeX, JSON and HTML, and the files that hold them."""

import json
import math
import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import Code, KernelfaceError
from ..imaging.codec import decode, encode_png
from ..imaging.face import find_faces, read_ear
from ..imaging.sample import take_sample
from ..spreadsheets import csv_lines
from ..subspace.feature_space import ignored_by
from .dataset import NOTE_HEADINGS, Image, Note
from .protocols import Split
from .results import FALLBACK, RATES, Evaluation, Rate, Result, Run, Trial

AnyPath = str | PathLike[str]

THRESHOLD_HEADINGS = ("Members named", "Wrong name", "Strangers admitted")
_RATE_HEADINGS = dict(zip(RATES, ("Rank-1", "Rank-5", *THRESHOLD_HEADINGS), strict=True))
_NOT_MEASURED = "-"
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # at the start of a row, [ and * would be arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "'": r"\textquotesingle{}", "±": r"$\pm$"}
)


def overview(evaluation: Evaluation) -> str:
    """Describe the data set and the protocol."""
    dataset, protocol = evaluation.dataset, evaluation.protocol
    people, strangers = len(dataset.people), len(dataset.on_side("stranger"))
    size = f"{len(dataset.images) - strangers:,} images of {people:,} {'person' if people == 1 else 'people'}"
    others = f", and {strangers:,} of strangers" if strangers else ""
    return f"{size}{others}. Protocol {protocol.name}: {protocol.describe(dataset)}."


def table_row(result: Result) -> dict[str, str]:
    """Format a result for the terminal and the page, by column heading."""
    return {
        "Recipe": _row_name(result),
        "Descriptor": result.descriptor,
        **{heading: percentage(result.rates[name]) for name, heading in _RATE_HEADINGS.items()},
        "Fit": _duration(result.median("fit_seconds")),
        "Probe": _duration(result.median("probe_seconds")),
    }


def _row_name(result: Result) -> str:
    return f"{result.title}, {FALLBACK}" if result.fallback else result.title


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
    if any(result.method.estimator is None for result in results):
        lines[0] += " Names are given at each model's own calibrated threshold."
        if not any(result.strangers for result in results):
            lines.append("No strangers were tried. Add a strangers/ folder, or use --protocol open-set.")
    if any(result.method.estimator is not None for result in results):
        lines.append("Estimators have no threshold, so they have only the ranks.")
    if all(run.people == 1 for result in results for run in result.runs):
        lines.append("Only one person is enrolled, so rank-1 and rank-5 are meaningless.")
    descriptors = defaultdict(set)
    for result in results:
        descriptors[result.method.name].add(result.descriptor)
    if len(set(map(frozenset, descriptors.values()))) > 1:
        lines.append("These methods have different descriptors. --descriptor compares them on the same one.")
    if evaluation.sweeps:
        lines.append("A sweep's best value was picked on these same probes, so its figures are optimistic.")
    for result in results:
        fallbacks = {run.answering for run in result.runs if run.fallback}
        lines += [f"{result.title} answered by {answering}." for answering in sorted(fallbacks)]
    return lines


def _explain_spread(evaluation: Evaluation) -> str:
    several = len(evaluation.results[0].runs) > 1
    return f"Per cent ± the {'standard deviation between splits' if several else 'standard error over people'}."


def paired_test_lines(evaluation: Evaluation) -> list[str]:
    """Describe the paired tests: a heading, and then a line for each. One method alone has no lines."""
    lines = []
    for result, test in evaluation.paired_tests.items():
        p_value = "p < 0.001" if test["p_value"] < 0.001 else f"p = {test['p_value']:.3f}"
        difference, low, high = (f"{100 * test[key]:+.1f}" for key in ("difference", "low", "high"))
        lines.append(f"{_row_name(result)}: {difference} ({low} to {high}), {p_value}")
    adjustment = ", with Holm's adjustment" if len(lines) > 1 else ""
    baseline = _row_name(evaluation.featured[0])
    heading = f"Rank-1 minus that of {baseline}, in points (95% interval). Paired test over people{adjustment}"
    return [heading, *lines] if lines else []


def note_groups(evaluation: Evaluation) -> dict[str, list[Note]]:
    """Group the notes under headings, the most serious first."""
    groups: dict[str, list[Note]] = {kind: [] for kind in NOTE_HEADINGS}
    for note in evaluation.notes:
        groups[note.kind].append(note)
    return {NOTE_HEADINGS[kind]: notes for kind, notes in groups.items() if notes}


def as_records(evaluation: Evaluation, *, details: bool = False) -> list[dict[str, Any]]:
    """Return a dictionary for each result. All have the same keys, with None for a parameter that is absent.

    The dictionaries are flat, unless `details` adds the other fields of the JSON report.
    """
    small_photos = sum(note.kind == "small_photo" for note in evaluation.notes)
    rows = [_figures(result) | {"small_photos": small_photos} | _parameters(result) for result in evaluation.results]
    empty: dict[str, Any] = {key: None for row in rows for key in row}
    records = [empty | row for row in rows]
    if details:
        notes = [asdict(note) for note in evaluation.notes]
        for record, result in zip(records, evaluation.results, strict=True):
            extra = _details(result)
            splits = [split for split in evaluation.splits if split.enrol == result.enrol]
            for run, split in zip(extra["splits"], splits, strict=True):
                run["images"] = _image_names(split)
            record.update(extra, notes=notes)
    return records


def _figures(result: Result) -> dict[str, Any]:
    row: dict[str, Any] = {
        "recipe": result.method.label,
        "method": result.method.name,
        "descriptor": result.descriptor,
        "view": result.view,
        "enrol": result.enrol,
        "answered_by": "; ".join(sorted({run.answering for run in result.runs})),
        "fallback": result.fallback,
    }
    for name, rate in result.rates.items():
        row |= {name: rate and rate.rate, f"{name}_spread": rate and rate.spread, f"{name}_total": rate and rate.total}
    return row | {name: result.median(name) for name in ("fit_seconds", "probe_seconds")}


def _parameters(result: Result) -> dict[str, Any]:
    """Return a recipe's parameters. An estimator's label already shows those that differ from its defaults."""
    recipe = result.method.recipe
    if not recipe or result.method.estimator is not None:
        return {}
    return recipe.model_dump(exclude={"recipe", "descriptor", "modalities", *ignored_by(recipe.kernel)})


def as_csv(evaluation: Evaluation) -> str:
    """Format the records as CSV."""
    records = as_records(evaluation)
    headings = list(records[0])
    return csv_lines([headings, *([record[heading] for heading in headings] for record in records)])


def as_latex(evaluation: Evaluation, rates: Iterable[str] = RATES) -> str:
    """Format rates as a LaTeX table, which needs the package booktabs. A rate that no row has is left out."""
    results = evaluation.results
    measured = [name for name in rates if any(result.rates[name] for result in results)]
    headings = [r"\shortstack[r]{" + _RATE_HEADINGS[name].replace(" ", r"\\") + "}" for name in measured]
    rows = []
    for result in results:
        # A long label may break after a colon, a comma or a bracket.
        label = re.sub(r"([:,(])(?=\S)", r"\1\\allowbreak{}", _escape_latex(result.title))
        figures = [_escape_latex(percentage(result.rates[name])) for name in measured]
        rows.append([label + (r"$^\dagger$" if result.fallback else ""), _escape_latex(result.descriptor), *figures])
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
        " & ".join(["Method", "Descriptor", *headings]) + r" \\",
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
    dataset, protocol = evaluation.dataset, evaluation.protocol
    split_count = len(evaluation.results[0].runs)
    return {
        "dataset": {
            "name": dataset.name,
            "people": len(dataset.people),
            "images": len(dataset.images),
            "stranger_images": len(dataset.on_side("stranger")),
        },
        "protocol": {"name": protocol.name, "description": protocol.describe(dataset), "splits": split_count},
        "splits": [_image_names(split) for split in evaluation.splits],
        "results": [_result_document(result, evaluation.splits) for result in evaluation.results],
        "paired_tests": [
            {"first": result.title, "second": evaluation.featured[0].title, **test}
            for result, test in evaluation.paired_tests.items()
        ],
        "notes": [asdict(note) for note in evaluation.notes],
    }


def _image_names(split: Split) -> dict[str, list[str]]:
    sides = {"gallery": split.gallery, "members": split.members, "strangers": split.strangers}
    return {side: [image.name for image in images] for side, images in sides.items()}


def _result_document(result: Result, splits: list[Split]) -> dict[str, Any]:
    recipe, estimator = result.method.recipe, result.method.estimator
    shared = ("recipe", "descriptor", "view", "enrol", "fallback", "fit_seconds", "probe_seconds")
    return {
        **{key: value for key, value in _figures(result).items() if key in shared},
        "parameters": recipe.model_dump() if recipe and estimator is None else {"estimator": repr(estimator)},
        **{name: rate and asdict(rate) for name, rate in result.rates.items()},
        **_details(result),
        "first_split": [split.enrol for split in splits].index(result.enrol),
    }


def _details(result: Result) -> dict[str, Any]:
    return {
        "answering": sorted({run.answering for run in result.runs}),
        "threshold": result.median("threshold"),
        "cmc": result.cumulative_match(),
        "open_set": _open_set_corners(result) if result.strangers else None,
        "confused_pairs": [{"people": people, "count": count} for people, count in result.confused_pairs()],
        "mistakes": [
            {
                "kind": kind,
                "probe": trial.probe.name,
                "nearest": trial.nearest and trial.nearest.name,
                "distance_over_threshold": trial.distance,
            }
            for kind, trial in result.worst_mistakes()
        ],
        "splits": [_run_document(run, replace(result, runs=[run]).rates) for run in result.runs],
    }


def _run_document(run: Run, rates: dict[str, Rate | None]) -> dict[str, Any]:
    """List the answers in the order of the split's files, so that two recipes can be compared probe by probe."""
    tried = {trial.probe: trial for trial in run.strangers}
    return {
        **{name: rate and asdict(rate) for name, rate in rates.items()},
        "threshold": run.threshold,
        "fit_seconds": run.fit_seconds,
        "members": {"rank": [trial.rank for trial in run.members], **_answers(run.members)},
        "strangers": _answers([tried.get(image, Trial(image)) for image in run.split.strangers]),
    }


def _answers(trials: list[Trial]) -> dict[str, Any]:
    distances = _without_infinity(trial.distance for trial in trials)
    return {"distance_over_threshold": distances, "named": [trial.named for trial in trials]}


def _open_set_corners(result: Result) -> dict[str, Any]:
    admitted, named, thresholds = result.open_set_curve()
    corners = np.diff(named, prepend=-1) > 0
    corners[-1] = True
    curve = {"strangers_admitted": admitted, "members_named": named, "below": thresholds}
    return {name: _without_infinity(values[corners].tolist()) for name, values in curve.items()}


def _without_infinity(numbers: Iterable[float]) -> list[float | None]:
    """Replace infinity, which JSON lacks, with None."""
    return [number if math.isfinite(number) else None for number in numbers]


def as_page(evaluation: Evaluation) -> str:
    """Render one HTML page that needs no other file and no network."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from . import charts

    def model_inputs(view: str, probe: Image, enrolled: Image) -> list[str]:
        """Return two images as the model saw them, which also reveals bad framing."""
        if view == "ear":
            crops = [read_ear(image.ear.read()) for image in (probe, enrolled) if image.ear]
        else:
            detector, cropped = evaluation.extractor.detector, evaluation.dataset.cropped
            crops = [
                find_faces(probe.read(), detector, cropped=cropped)[0].crop,
                decode(take_sample(enrolled.read(), detector, cropped=cropped).crop).pixels,
            ]
        return [_data_url(encode_png(crop), "image/png") for crop in crops]

    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        evaluation=evaluation,
        overview=overview(evaluation),
        rows={result: table_row(result) for result in evaluation.results},
        footnotes=footnotes(evaluation),
        paired_tests=paired_test_lines(evaluation),
        note_groups=note_groups(evaluation),
        charts=charts,
        svg=lambda paint, *data: _data_url(charts.render([partial(paint, *data)], "svg"), "image/svg+xml"),
        model_inputs=model_inputs,
    )


def _data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{b64encode(data).decode()}"


def has_plots() -> bool:
    return bool(find_spec("matplotlib") and find_spec("jinja2"))


def require_plots() -> None:
    if not has_plots():
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            'Charts need the extra `plots`. Install it, as in pip install ".[plots]". CSV, LaTeX and JSON do not.',
        )


# The reports that need no charts, and so work without the extra `plots`.
_PLAIN_FORMATS: dict[str, Callable[[Evaluation], str]] = {
    ".csv": as_csv,
    ".tex": as_latex,
    ".json": lambda evaluation: json.dumps(as_document(evaluation)),
}
_PAGE_SUFFIXES = (".html", ".htm", "")
_CHART_SUFFIXES = (".pdf", ".svg", ".png")


def _render(evaluation: Evaluation, suffix: str) -> bytes:
    if suffix in _CHART_SUFFIXES:
        from .charts import all_charts, render

        return render(list(all_charts(evaluation).values()), suffix.removeprefix("."))
    return _PLAIN_FORMATS.get(suffix, as_page)(evaluation).encode()


class Outputs:
    """The reports to write, and the folder for charts. They are checked before an evaluation that may take an hour."""

    def __init__(self, reports: Iterable[AnyPath], plots: AnyPath | None) -> None:
        self.reports = [Path(report).expanduser() for report in reports]
        self.plots = None if plots is None else Path(plots).expanduser()
        for report in self.reports:
            if report.suffix.lower() not in (*_PLAIN_FORMATS, *_PAGE_SUFFIXES, *_CHART_SUFFIXES):
                raise ValueError(f"{report.name} should end in .html, .csv, .tex, .json, .pdf, .svg or .png.")
            if not report.parent.is_dir() and report.parent != self.plots:
                raise ValueError(f"The report's folder, {report.parent}, does not exist.")
        if self.plots or any(report.suffix.lower() not in _PLAIN_FORMATS for report in self.reports):
            require_plots()
        if self.plots:
            self.plots.mkdir(parents=True, exist_ok=True)

    def write(self, evaluation: Evaluation) -> None:
        """Write each report in the format that its suffix names, and each chart into the folder."""
        for report in self.reports:
            content = _render(evaluation, report.suffix.lower())
            if report.suffix.lower() in (*_PAGE_SUFFIXES, ".json"):
                report.touch(mode=0o600)  # both formats hold names, and the page holds faces
            report.write_bytes(content)
        if self.plots:
            from .charts import all_charts, write_charts

            write_charts(all_charts(evaluation), self.plots)
