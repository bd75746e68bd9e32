"""`kernelface evaluate` and `kernelface reproduce`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from .client import CroppedOption
from .terminal import note, plain, print_json, say, stdout, track

# Evaluation is imported inside the functions, so that `kernelface --help` does not load NumPy.
if TYPE_CHECKING:
    from ..evaluation.results import Evaluation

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
    cropped: CroppedOption = False,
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
    from ..evaluation import dataset, methods, protocols, reports, runs
    from ..recognition.pipeline import Extractor
    from ..settings import Settings

    try:
        counts = [] if enrol is None else protocols.parse_counts(enrol)
        splitter = protocols.SplitProtocol(protocol, counts, splits, seed, stranger_percent)
        outputs = reports.Outputs(report or [], plots)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    extractor = Extractor(Settings())
    has_networks = extractor.has_networks
    if not (recipe or descriptor or has_networks):
        note(methods.WITHOUT_NETWORKS)
    compared = methods.parse_methods(recipe or [], descriptor or [], has_networks=has_networks, has_ears=bool(ears))
    images = dataset.read_dataset(folder, ears, name_from, cropped, track)
    evaluation = runs.compare(images, compared, splitter, extractor, track)

    # Write the files before printing, so that a closed pipe cannot lose them.
    outputs.write(evaluation)
    for path in outputs.reports:
        note(f"Wrote {path}")
    if plots:
        note(f"Wrote the charts in {plots}")
    if as_json:
        print_json(reports.as_document(evaluation))
    else:
        _print_evaluation(evaluation)


def _print_evaluation(evaluation: "Evaluation") -> None:
    from ..evaluation import reports

    console = _table_console()
    console.print(plain(f"{evaluation.dataset.name}: {reports.overview(evaluation)}"))
    rows = [reports.table_row(result) for result in evaluation.results]
    tables = [_table(rows)]
    if console.measure(tables[0], options=console.options.update_width(_PIPED_WIDTH)).maximum > console.width:
        others = [heading for heading in rows[0] if heading not in reports.THRESHOLD_HEADINGS]
        tables = [_table(rows, others), _table(rows, ["Recipe", "Descriptor", *reports.THRESHOLD_HEADINGS])]
    console.print(*tables)
    for line in reports.footnotes(evaluation):
        console.print(plain(line), style="dim")

    def print_section(heading: str, lines: list[str], style: str = "bold") -> None:
        console.print(plain(f"\n{heading}"), style=style)
        for line in lines:
            say(f"  {line}".rstrip())

    if lines := reports.paired_test_lines(evaluation):
        print_section(lines[0], lines[1:])
    confusions = []
    for result in evaluation.featured:
        if pairs := [f"{' and '.join(people)} ({count})" for people, count in result.confused_pairs()]:
            confusions.append(f"{result.caption}: {', '.join(pairs[:_PAIRS_SHOWN])}")
    if confusions:
        print_section("Most confused pairs", confusions)
    for heading, notes in reports.note_groups(evaluation).items():
        lines = [f"{each.subject}  {each.detail}" for each in notes[:_NOTES_SHOWN]]
        if len(notes) > _NOTES_SHOWN:
            lines.append(f"and {len(notes) - _NOTES_SHOWN:,} more, which --json and --report list")
        print_section(f"{heading}: {len(notes):,}", lines, "yellow")


def _table(rows: list[dict[str, str]], headings: Sequence[str] = ()) -> Table:
    """Tabulate the rows under the given headings, or else under all their keys. Figures are aligned to the right."""
    headings = headings or list(rows[0])
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in headings:
        is_text = heading in ("Recipe", "Descriptor", "Degree")
        table.add_column("\n".join(heading.rsplit(" ", 1)), justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*(plain(row[heading]) for heading in headings))
    return table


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
    from ..evaluation import reports, reproduction
    from ..evaluation.dataset import CREDIT, read_dataset
    from ..recognition.pipeline import Extractor
    from ..settings import Settings

    if output:
        reports.require_plots()
    dataset = read_dataset(orl_folder, track=track)
    vectors = reproduction.orl_vectors(dataset)
    if output or (reports.has_plots() and not as_json):
        reproduction.write_figures(vectors, output or _DEFAULT_FIGURES_FOLDER, track)
        note(f"Wrote figures 3 and 4 in {output or _DEFAULT_FIGURES_FOLDER}")
    elif not as_json:
        note("Figures 3 and 4 are left out: they need the extra `plots`.")
    counts = reproduction.table_one(vectors, reproduction.CHOICES, track)
    if as_json:
        typer.echo(json.dumps(counts))
        return
    console = _table_console()
    title = f"Table 1: correct of 200, with a polynomial kernel and {reproduction.COMPONENTS} components"
    console.print(title, _table(reproduction.table_one_rows(counts)))
    rows = reproduction.compare_methods(dataset, Extractor(Settings()), track)
    console.print("All methods: rank-1 in per cent, with five images enrolled", _table(rows), CREDIT)
