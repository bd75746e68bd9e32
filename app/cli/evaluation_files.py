"""The files that `kernelface evaluate` writes."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from ..errors import Code, KernelfaceError

if TYPE_CHECKING:
    from ..evaluation.comparison import Evaluation
    from ..features.extractor import Extractor

_PAGES = ("html", "htm", "")
_PICTURES = ("pdf", "svg", "png")
_DATA = ("csv", "json")


def has_plots() -> bool:
    return bool(find_spec("matplotlib") and find_spec("jinja2"))


def require_plots() -> None:
    if not has_plots():
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            'Charts need the extra `plots`. Install it, as in pip install ".[plots]". JSON and CSV work without it.',
        )


def check_outputs(reports: list[Path], plots: Path | None) -> None:
    """So that nobody learns of a mistake after an hour's work."""
    for report in reports:
        if _format_of(report) not in _PAGES + _PICTURES + _DATA:
            raise typer.BadParameter(
                f"{report.name} should end in .html, .csv, .json, .pdf, .svg or .png.", param_hint="--report"
            )
        if not report.parent.is_dir() and report.parent != plots:
            raise typer.BadParameter(f"The folder {report.parent} does not exist.", param_hint="--report")
    if plots or any(_format_of(report) not in _DATA for report in reports):
        require_plots()
    if plots:
        plots.mkdir(parents=True, exist_ok=True)


def write_outputs(
    comparison: "Evaluation", reports: list[Path], plots: Path | None, extractor: "Extractor", *, cropped: bool
) -> None:
    for report in reports:
        file_format = _format_of(report)
        content = _content(comparison, file_format, extractor, cropped)
        if file_format in (*_PAGES, "json"):
            report.touch(mode=0o600)  # they hold names, and the page holds faces
        report.write_bytes(content)
        typer.echo(f"Wrote {report}", err=True)
    if plots:
        from ..evaluation.figures import all_charts, write_charts

        write_charts(all_charts(comparison), plots)
        typer.echo(f"Wrote the charts in {plots}", err=True)


def _content(comparison: "Evaluation", file_format: str, extractor: "Extractor", cropped: bool) -> bytes:
    if file_format == "json":
        from ..evaluation.document import as_document

        return json.dumps(as_document(comparison)).encode()
    if file_format == "csv":
        from ..evaluation.spreadsheet import as_csv

        return as_csv(comparison).encode()
    if file_format in _PICTURES:
        from ..evaluation.canvas import draw
        from ..evaluation.figures import all_charts

        return draw(all_charts(comparison), file_format)
    from ..evaluation.report import render_report

    return render_report(comparison, extractor, cropped=cropped).encode()


def _format_of(report: Path) -> str:
    return report.suffix.lower().removeprefix(".")
