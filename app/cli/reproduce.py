"""`kernelface reproduce`: the first paper's experiments, and every method side by side, on ORL."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .evaluation_files import has_plots, require_plots
from .evaluation_progress import track

if TYPE_CHECKING:
    from ..arrays import Floats
    from ..evaluation.dataset import Dataset
    from ..evaluation.reproduction import TableOne

_USUAL_OUTPUT = Path("figures")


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
    from ..evaluation.figures import write_charts
    from ..evaluation.paper_figures import paper_figures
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
    from ..evaluation.method_table import RANDOM_SPLITS, compare_methods
    from ..evaluation.orl import CREDIT
    from ..evaluation.summary import percentage
    from ..features.extractor import Extractor
    from ..settings import Settings
    from .evaluation_tables import figures_table, table_console

    rows = figures_table(["Recipe", "Descriptor"], ["Files 1-5", f"{RANDOM_SPLITS} random splits"])
    for row in compare_methods(dataset, Extractor(Settings()), track):
        rows.add_row(row.recipe, row.descriptor, f"{100 * row.first_five.rate:.1f}", percentage(row.random_splits))
    table_console().print("All methods: rank-1 in per cent, with five images enrolled", rows, CREDIT)
