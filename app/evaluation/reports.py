"""`kernelface.evaluate`, and the report files that it and the command write."""

import json
import warnings
from base64 import b64encode
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from ..errors import Code, KernelfaceError
from ..gallery.arguments import settings_with
from ..gallery.folders import NameFrom
from ..imaging.codec import decode_png, encode_png
from ..imaging.face import find_faces, read_ear
from ..imaging.sample import take_sample
from ..recognition.pipeline import Extractor
from . import metrics, tables
from .comparison import WITHOUT_NETWORKS, Evaluation, Result, run_evaluation
from .dataset import Image
from .protocols import Options, ProtocolName

_PAGE_SUFFIXES = (".html", ".htm", "")
_CHART_SUFFIXES = (".pdf", ".svg", ".png")
_TEXT_SUFFIXES = (".csv", ".json")
_DETAIL_KEYS = ("answering", "threshold", "cmc", "open_set", "confused_pairs", "mistakes")


def evaluate(
    folder: str | PathLike[str],
    recipe: str | Iterable[str] = (),
    *,
    descriptor: str | Iterable[str] = (),
    protocol: ProtocolName | None = None,
    enrol: int | None = None,
    splits: int = 10,
    seed: int = 0,
    stranger_percent: float = 25,
    name_from: NameFrom | None = None,
    cropped: bool = False,
    ears: str | PathLike[str] | None = None,
    weights: str | PathLike[str] | None = None,
    details: bool = False,
) -> list[dict[str, Any]]:
    """Measure recipes on a folder of people. The arguments are the options of `kernelface evaluate`.

        pandas.DataFrame(evaluate("people/", ["kfda", "kpca:degree=1..3"]))

    Returns the rows of the command's CSV report. `details` adds the other fields of the JSON report to each row.
    """
    options = Options(
        recipes=_as_list(recipe),
        descriptors=_as_list(descriptor),
        protocol=protocol,
        enrol=enrol,
        splits=splits,
        seed=seed,
        stranger_percent=stranger_percent,
        name_from=name_from,
        cropped=cropped,
        ears=None if ears is None else _existing_folder(ears),
    )
    extractor = Extractor(settings_with(weights))
    if not (options.recipes or options.descriptors or extractor.has_networks):
        warnings.warn(WITHOUT_NETWORKS, stacklevel=2)
    evaluation = run_evaluation(_existing_folder(folder), options, extractor)
    records = tables.as_records(evaluation)
    if details:
        _add_details(records, tables.as_document(evaluation))
    elif notes := evaluation.notes:
        first = f"{notes[0].kind}, {notes[0].subject}. {notes[0].detail}".strip()
        warnings.warn(f"details=True lists {len(notes)} note(s) on the images. The first: {first}", stacklevel=2)
    return records


def _as_list(words: str | Iterable[str]) -> list[str]:
    return [words] if isinstance(words, str) else list(words)


def _existing_folder(path: str | PathLike[str]) -> Path:
    if not (folder := Path(path).expanduser()).is_dir():
        raise NotADirectoryError(f"There is no folder {folder}.")
    return folder


def _add_details(records: list[dict[str, Any]], document: dict[str, Any]) -> None:
    for record, result in zip(records, document["results"], strict=True):
        splits = [run | {"images": images} for run, images in zip(result["splits"], document["splits"], strict=True)]
        record.update({key: result[key] for key in _DETAIL_KEYS}, splits=splits, notes=document["notes"])


def has_plots() -> bool:
    return bool(find_spec("matplotlib") and find_spec("jinja2"))


def require_plots() -> None:
    if not has_plots():
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            'Charts need the extra `plots`. Install it, as in pip install ".[plots]". JSON and CSV work without it.',
        )


def prepare_outputs(reports: Sequence[Path], plots: Path | None) -> None:
    """Check the output paths and create the charts' folder, before an evaluation that may take an hour."""
    for report in reports:
        if report.suffix.lower() not in _PAGE_SUFFIXES + _CHART_SUFFIXES + _TEXT_SUFFIXES:
            raise ValueError(f"The report {report.name} should end in .html, .csv, .json, .pdf, .svg or .png.")
        if not report.parent.is_dir() and report.parent != plots:
            raise ValueError(f"The report's folder, {report.parent}, does not exist.")
    if plots or any(report.suffix.lower() not in _TEXT_SUFFIXES for report in reports):
        require_plots()
    if plots:
        plots.mkdir(parents=True, exist_ok=True)


def write_outputs(evaluation: Evaluation, reports: Sequence[Path], plots: Path | None) -> None:
    """Write each report in the format that its suffix names, and each chart into the folder `plots`."""
    for report in reports:
        suffix = report.suffix.lower()
        content = _render(evaluation, suffix)
        if suffix in (*_PAGE_SUFFIXES, ".json"):
            report.touch(mode=0o600)  # both formats hold names, and the page holds faces
        report.write_bytes(content)
    if plots:
        from . import charts

        charts.write_charts(charts.all_charts(evaluation), plots)


def _render(evaluation: Evaluation, suffix: str) -> bytes:
    if suffix == ".json":
        return json.dumps(tables.as_document(evaluation)).encode()
    if suffix == ".csv":
        return tables.as_csv(evaluation).encode()
    if suffix in _CHART_SUFFIXES:
        from . import charts

        return charts.draw(charts.all_charts(evaluation), suffix.removeprefix("."))
    return _render_page(evaluation).encode()


def _render_page(evaluation: Evaluation) -> str:
    """Render one HTML page that needs no other file and no network."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from . import charts

    def model_inputs(result: Result, probe: Image, enrolled: Image) -> list[str]:
        """Return two images as the model saw them, which also reveals bad framing."""
        if result.view == "ear":
            crops = [read_ear(image.ear.read_bytes()).crop for image in (probe, enrolled) if image.ear]
        else:
            detector, cropped = evaluation.extractor.detector, evaluation.cropped
            crops = [
                find_faces(probe.path.read_bytes(), detector, cropped=cropped)[0].crop,
                decode_png(take_sample(enrolled.path.read_bytes(), detector, cropped=cropped).crop),
            ]
        return [_data_url(encode_png(crop), "image/png") for crop in crops]

    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["svg"] = lambda chart: _data_url(charts.draw([chart]), "image/svg+xml")
    return environment.get_template("report.html").render(
        evaluation=evaluation, tables=tables, charts=charts, metrics=metrics, model_inputs=model_inputs
    )


def _data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{b64encode(data).decode()}"
