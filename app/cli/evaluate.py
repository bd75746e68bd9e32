"""`kernelface evaluate` and `kernelface reproduce`."""

import json
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..errors import Code, KernelfaceError
from ..evaluation.protocol_name import ProtocolName
from .terminal import print_json, track

if TYPE_CHECKING:
    from ..arrays import Floats
    from ..evaluation.comparison import Evaluation
    from ..evaluation.dataset import Dataset
    from ..evaluation.reproduction import TableOne
    from ..recognition.pipeline import Extractor

_PAGES = ("html", "htm", "")
_PICTURES = ("pdf", "svg", "png")
_DATA = ("csv", "json")

_USUAL_OUTPUT = Path("figures")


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
        from ..evaluation.charts import all_charts, write_charts

        write_charts(all_charts(comparison), plots)
        typer.echo(f"Wrote the charts in {plots}", err=True)


def _content(comparison: "Evaluation", file_format: str, extractor: "Extractor", cropped: bool) -> bytes:
    if file_format == "json":
        from ..evaluation.tables import as_document

        return json.dumps(as_document(comparison)).encode()
    if file_format == "csv":
        from ..evaluation.tables import as_csv

        return as_csv(comparison).encode()
    if file_format in _PICTURES:
        from ..evaluation.charts import all_charts, draw

        return draw(all_charts(comparison), file_format)
    from ..evaluation.report import render_report

    return render_report(comparison, extractor, cropped=cropped).encode()


def _format_of(report: Path) -> str:
    return report.suffix.lower().removeprefix(".")


def evaluate(
    folder: Annotated[
        Path,
        typer.Argument(
            exists=True,
            file_okay=False,
            help="A folder per person, or enrol/ and probe/ that each hold one. Either may have strangers/.",
        ),
    ],
    recipe: Annotated[
        list[str] | None,
        typer.Option(
            "--recipe",
            "-r",
            metavar="NAME",
            help="Recipes to compare, repeated or with commas: kfda,pca or kpca:degree=3,components=64 or all. "
            "Several values make a sweep: kpca:degree=1..7 or pca:components=10,20,40. Without it, what a new "
            "gallery gets.",
        ),
    ] = None,
    descriptor: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Compare like with like: give the recipes pixels, texture or neural, or each of several in turn.",
        ),
    ] = None,
    protocol: Annotated[
        ProtocolName | None,
        typer.Option(
            metavar="NAME",
            help="How to divide the images: given, first, random, leave-one-out or open-set. Without it: given "
            "where there are enrol/ and probe/, random where there is strangers/, and otherwise open-set.",
        ),
    ] = None,
    enrol: Annotated[
        int | None,
        typer.Option("--enrol", "-k", min=1, help="Images of each person to enrol. Without it, half and at most 5."),
    ] = None,
    splits: Annotated[int, typer.Option(min=1, max=1000, help="Repeats of the random and open-set protocols.")] = 10,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same splits.")] = 0,
    stranger_percent: Annotated[
        int, typer.Option(min=1, max=99, help="The share of people whom open-set keeps out as strangers.")
    ] = 25,
    name_from: Annotated[
        Literal["folder", "file"] | None,
        typer.Option(help="`file` takes each file's name as its person, as `enrol` does.", show_default=False),
    ] = None,
    cropped: Annotated[bool, typer.Option("--cropped", help="The images are face crops, whatever their size.")] = False,
    ears: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="Ears laid out like the faces and paired by order. Reports face, ear and fused.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    report: Annotated[
        list[Path] | None,
        typer.Option(
            dir_okay=False,
            writable=True,
            help="Also write a file, by its ending: .html (everything), .csv (the table), .json, or the charts as "
            ".pdf, .svg or .png. May be repeated.",
        ),
    ] = None,
    plots: Annotated[
        Path | None,
        typer.Option(file_okay=False, writable=True, help="Also write each chart into this folder, as SVG and PDF."),
    ] = None,
) -> None:
    """Measure recipes on your own people, with the server's training code. No gallery is touched."""
    from ..evaluation.comparison import WITHOUT_NETWORKS, evaluate_folder
    from ..evaluation.tables import as_document
    from ..recognition.pipeline import Extractor
    from ..settings import Settings
    from .evaluation_tables import print_comparison

    extractor = Extractor(Settings())
    if not (recipe or descriptor or extractor.has_networks):
        typer.echo(WITHOUT_NETWORKS, err=True)
    check_outputs(report or [], plots)
    comparison = evaluate_folder(
        folder,
        extractor,
        recipes=recipe or [],
        descriptors=descriptor or [],
        protocol=protocol,
        enrol=enrol,
        splits=splits,
        seed=seed,
        stranger_percent=stranger_percent,
        name_from=name_from,
        cropped=cropped,
        ears=ears,
        track=track,
    )

    # The files come first, so that a closed pipe cannot lose them.
    write_outputs(comparison, report or [], plots, extractor, cropped=cropped)
    if as_json:
        print_json(as_document(comparison))
    else:
        print_comparison(comparison)


def reproduce(
    orl_folder: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="The ORL faces: s1/ to s40/, with ten images each.")
    ],
    output: Annotated[
        Path | None,
        typer.Option(file_okay=False, help=f"The folder for figures 3 and 4. Without it, {_USUAL_OUTPUT}/."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print only Table 1, as JSON. Figures are drawn only with --output.")
    ] = False,
) -> None:
    """Recompute Table 1 and figures 3 and 4 of Yang (2008), and compare all the methods."""
    from ..evaluation.dataset import read_dataset
    from ..evaluation.reproduction import orl_vectors, table_one

    if output:
        require_plots()
    dataset = read_dataset(orl_folder, track=track)
    vectors = orl_vectors(dataset)
    if output or (has_plots() and not as_json):
        _draw_figures(vectors, output or _USUAL_OUTPUT)
    elif not as_json:
        typer.echo("Figures 3 and 4 are left out: they need the extra `plots`.", err=True)
    table = table_one(vectors, track)
    if as_json:
        typer.echo(json.dumps(asdict(table)))
    else:
        _print_table_one(table)
        _print_methods(dataset)


def _draw_figures(vectors: "Floats", folder: Path) -> None:
    from ..evaluation.charts import paper_figures, write_charts
    from ..evaluation.reproduction import sweep_components

    folder.mkdir(parents=True, exist_ok=True)
    write_charts(paper_figures(sweep_components(vectors, track)), folder)
    typer.echo(f"Wrote figures 3 and 4 in {folder}", err=True)


def _print_table_one(table: "TableOne") -> None:
    from ..evaluation.reproduction import CHOICES, COMPONENTS, DEGREES, PUBLISHED
    from .evaluation_tables import figures_table, table_console

    rows = figures_table(["Degree"], map(str, DEGREES))
    rows.add_row("Published", *map(str, PUBLISHED))
    rows.add_row(f"Mean of all {len(CHOICES)} splits", *(f"{mean:.1f}" for mean in table.mean_of_splits))
    rows.add_row("Files 1-5 enrolled", *map(str, table.first_five))
    table_console().print(f"Table 1: correct of 200, with a polynomial kernel and {COMPONENTS} components", rows)


def _print_methods(dataset: "Dataset") -> None:
    from ..evaluation.dataset import CREDIT
    from ..evaluation.reproduction import RANDOM_SPLITS, compare_methods
    from ..evaluation.tables import percentage
    from ..recognition.pipeline import Extractor
    from ..settings import Settings
    from .evaluation_tables import figures_table, table_console

    rows = figures_table(["Recipe", "Descriptor"], ["Files 1-5", f"{RANDOM_SPLITS} random splits"])
    for row in compare_methods(dataset, Extractor(Settings()), track):
        rows.add_row(row.recipe, row.descriptor, f"{100 * row.first_five.rate:.1f}", percentage(row.random_splits))
    table_console().print("All methods: rank-1 in per cent, with five images enrolled", rows, CREDIT)
