"""`kernelface evaluate` and `kernelface reproduce`."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from .terminal import plain, print_json, say, stdout, track

# Evaluation is imported inside the functions, so that `kernelface --help` does not load NumPy.
if TYPE_CHECKING:
    from ..arrays import Floats
    from ..evaluation.comparison import Evaluation
    from ..evaluation.dataset import Dataset

_DEFAULT_FIGURES_FOLDER = Path("figures")
_PAIRS_SHOWN, _NOTES_SHOWN = 3, 3
_PIPED_WIDTH = 160  # characters


def evaluate(
    folder: Annotated[
        Path,
        typer.Argument(
            exists=True,
            file_okay=False,
            help="A folder for each person, or files such as subject01_1.png, or enrol/ and probe/ with either inside. "
            "It may also have strangers/.",
        ),
    ],
    recipe: Annotated[
        list[str] | None,
        typer.Option(
            "--recipe",
            "-r",
            metavar="NAME",
            help="Recipes to compare, repeated or with commas: kfda,pca or kpca:degree=3,components=64 or all. "
            "Several values make a sweep: kpca:degree=1..7 or pca:components=10,20,40. The default is the recipe "
            "of a new gallery.",
        ),
    ] = None,
    descriptor: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Give every recipe the same descriptor: pixels, texture or neural. Several are tried in turn.",
        ),
    ] = None,
    protocol: Annotated[
        Literal["given", "first", "random", "leave-one-out", "open-set"] | None,
        typer.Option(
            metavar="NAME",
            help="How to divide the images: given, first, random, leave-one-out or open-set. Without it: given "
            "where there are enrol/ and probe/, random where there is strangers/, and otherwise open-set.",
        ),
    ] = None,
    enrol: Annotated[
        str | None,
        typer.Option(
            "--enrol",
            "-k",
            metavar="COUNT",
            help="Images of each person to enrol. Without it, half and at most 5. Several counts, as 1,2,3 or 1..5, "
            "give accuracy against the count.",
        ),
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
            help="Also write a file, by its ending: .html (everything), .csv or .tex (the table), .json, or the "
            "charts as .pdf, .svg or .png. May be repeated.",
        ),
    ] = None,
    plots: Annotated[
        Path | None,
        typer.Option(file_okay=False, writable=True, help="Also write each chart into this folder, as SVG and PDF."),
    ] = None,
) -> None:
    """Measure recipes on your own people, with the server's training code. No gallery is touched."""
    from ..evaluation.comparison import WITHOUT_NETWORKS, run_evaluation
    from ..evaluation.protocols import Options
    from ..evaluation.reports import prepare_outputs, write_outputs
    from ..evaluation.tables import as_document
    from ..recognition.pipeline import Extractor
    from ..settings import Settings

    try:
        options = Options(
            recipes=recipe or [],
            descriptors=descriptor or [],
            protocol=protocol,
            enrol=[] if enrol is None else _parse_counts(enrol),
            splits=splits,
            seed=seed,
            stranger_percent=stranger_percent,
            name_from=name_from,
            cropped=cropped,
            ears=ears,
        )
        prepare_outputs(report or [], plots)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    extractor = Extractor(Settings())
    if not (recipe or descriptor or extractor.has_networks):
        typer.echo(WITHOUT_NETWORKS, err=True)
    evaluation = run_evaluation(folder, options, extractor, track)

    # Write the files before printing, so that a closed pipe cannot lose them.
    write_outputs(evaluation, report or [], plots)
    for path in report or []:
        typer.echo(f"Wrote {path}", err=True)
    if plots:
        typer.echo(f"Wrote the charts in {plots}", err=True)
    if as_json:
        print_json(as_document(evaluation))
    else:
        _print_evaluation(evaluation)


def _parse_counts(text: str) -> list[int]:
    from ..evaluation.recipe_list import expand_range

    try:
        return [int(count) for word in text.split(",") for count in expand_range(word.strip())]
    except ValueError:
        raise ValueError(f"--enrol takes whole numbers, such as 5, 1,2,3 or 1..5, not {text!r}.") from None


def _print_evaluation(evaluation: "Evaluation") -> None:
    from ..evaluation import tables
    from ..evaluation.metrics import confused_pairs

    console = _table_console()
    console.print(plain(f"{evaluation.dataset.name}: {tables.overview(evaluation)}"))
    whole = _results_table(evaluation, tables.HEADINGS)
    if console.measure(whole, options=console.options.update_width(_PIPED_WIDTH)).maximum <= console.width:
        console.print(whole)
    else:
        others = [heading for heading in tables.HEADINGS if heading not in tables.THRESHOLD_HEADINGS]
        console.print(_results_table(evaluation, others), _results_table(evaluation, tables.THRESHOLD_HEADINGS))
    for line in tables.footnotes(evaluation):
        console.print(plain(line), style="dim")

    if lines := tables.paired_test_lines(evaluation):
        console.print(plain(f"\n{lines[0]}"), style="bold")
        for line in lines[1:]:
            say(f"  {line}")

    confused = {
        result: pairs for result in evaluation.featured if (pairs := confused_pairs(result.runs, result.dataset))
    }
    if confused:
        console.print("\nMost confused pairs", style="bold")
    for result, pairs in confused.items():
        shown = [f"{' and '.join(people)} ({count})" for people, count in pairs[:_PAIRS_SHOWN]]
        say(f"  {result.caption}: {', '.join(shown)}")

    for heading, notes in tables.note_groups(evaluation).items():
        console.print(f"\n{heading}: {len(notes):,}", style="yellow")
        for note in notes[:_NOTES_SHOWN]:
            say(f"  {note.subject}  {note.detail}".rstrip())
        if len(notes) > _NOTES_SHOWN:
            console.print(f"  and {len(notes) - _NOTES_SHOWN:,} more, which --json and --report list", style="dim")


def _results_table(evaluation: "Evaluation", headings: Sequence[str]) -> Table:
    from ..evaluation.tables import cells, row_name

    table = _figures_table(["Recipe", "Descriptor"], [heading.replace(" ", "\n") for heading in headings])
    for result in evaluation.results:
        figures = cells(result)
        table.add_row(plain(row_name(result)), result.descriptor, *(figures[heading] for heading in headings))
    return table


def _figures_table(word_headings: Iterable[str], figure_headings: Iterable[str]) -> Table:
    words = [Column(heading, overflow="fold") for heading in word_headings]
    figures = [Column(heading, justify="right", overflow="fold") for heading in figure_headings]
    return Table(*words, *figures, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


def _table_console() -> Console:
    """Return a console that fits the terminal, or a wide one for piped output."""
    return stdout if stdout.is_terminal else Console(highlight=False, width=_PIPED_WIDTH)


def reproduce(
    orl_folder: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="The ORL faces: s1/ to s40/, with ten images each.")
    ],
    output: Annotated[
        Path | None,
        typer.Option(file_okay=False, help=f"The folder for figures 3 and 4. Without it, {_DEFAULT_FIGURES_FOLDER}/."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print only Table 1, as JSON. Figures are drawn only with --output.")
    ] = False,
) -> None:
    """Recompute Table 1 and figures 3 and 4 of Yang (2008), and compare all the methods."""
    from ..evaluation.dataset import read_dataset
    from ..evaluation.reports import has_plots, require_plots
    from ..evaluation.reproduction import orl_vectors, table_one

    if output:
        require_plots()
    dataset = read_dataset(orl_folder, track=track)
    vectors = orl_vectors(dataset)
    if output or (has_plots() and not as_json):
        _draw_figures(vectors, output or _DEFAULT_FIGURES_FOLDER)
    elif not as_json:
        typer.echo("Figures 3 and 4 are left out: they need the extra `plots`.", err=True)
    table = table_one(vectors, track)
    if as_json:
        typer.echo(json.dumps(table))
    else:
        _print_table_one(table)
        _print_methods(dataset)


def _draw_figures(vectors: "Floats", folder: Path) -> None:
    from ..evaluation.charts import paper_charts, write_charts
    from ..evaluation.reproduction import sweep_components

    folder.mkdir(parents=True, exist_ok=True)
    write_charts(paper_charts(*sweep_components(vectors, track)), folder)
    typer.echo(f"Wrote figures 3 and 4 in {folder}", err=True)


def _print_table_one(table: dict[str, list[float]]) -> None:
    from ..evaluation.reproduction import CHOICES, COMPONENTS, DEGREES, PUBLISHED

    rows = _figures_table(["Degree"], map(str, DEGREES))
    rows.add_row("Published", *map(str, PUBLISHED))
    rows.add_row(f"Mean of all {len(CHOICES)} splits", *(f"{mean:.1f}" for mean in table["mean_of_splits"]))
    rows.add_row("Files 1-5 enrolled", *map(str, table["first_five"]))
    _table_console().print(f"Table 1: correct of 200, with a polynomial kernel and {COMPONENTS} components", rows)


def _print_methods(dataset: "Dataset") -> None:
    from ..evaluation.dataset import CREDIT
    from ..evaluation.reproduction import RANDOM_SPLITS, compare_methods
    from ..evaluation.tables import percentage
    from ..recognition.pipeline import Extractor
    from ..settings import Settings

    rows = _figures_table(["Recipe", "Descriptor"], ["Files 1-5", f"{RANDOM_SPLITS} random splits"])
    for label, descriptor, first_five, random_splits in compare_methods(dataset, Extractor(Settings()), track):
        rows.add_row(label, descriptor, f"{100 * first_five.rate:.1f}", percentage(random_splits))
    _table_console().print("All methods: rank-1 in per cent, with five images enrolled", rows, CREDIT)
