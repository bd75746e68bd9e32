"""What `kernelface evaluate` prints for a person to read."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from ..evaluation import tables
from ..evaluation.comparison import Evaluation
from .terminal import plain, say, stdout

_PAIRS_SHOWN, _NOTES_SHOWN = 3, 3
_PIPED_WIDTH = 160


def table_console() -> Console:
    """A pipe has no width to fit."""
    return stdout if stdout.is_terminal else Console(highlight=False, width=_PIPED_WIDTH)


def figures_table(word_headings: Iterable[str], figure_headings: Iterable[str]) -> Table:
    words = [Column(heading, overflow="fold") for heading in word_headings]
    figures = [Column(heading, justify="right", overflow="fold") for heading in figure_headings]
    return Table(*words, *figures, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


def print_comparison(comparison: Evaluation) -> None:
    console = table_console()
    console.print(plain(f"{comparison.dataset.name}: {tables.overview(comparison)}"))
    whole = _results_table(comparison, tables.HEADINGS)
    if console.measure(whole, options=console.options.update_width(_PIPED_WIDTH)).maximum <= console.width:
        console.print(whole)
    else:
        others = [heading for heading in tables.HEADINGS if heading not in tables.AT_THRESHOLD]
        console.print(_results_table(comparison, others), _results_table(comparison, tables.AT_THRESHOLD))
    for line in tables.footnotes(comparison):
        console.print(plain(line), style="dim")

    if confused := [result for result in tables.featured(comparison) if result.confusions]:
        console.print("\nMost confused pairs", style="bold")
        for result in confused:
            pairs = [f"{' and '.join(pair.people)} ({pair.count})" for pair in result.confusions[:_PAIRS_SHOWN]]
            say(f"  {tables.caption(result)}: {', '.join(pairs)}")

    for heading, notes in tables.note_groups(comparison):
        console.print(f"\n{heading}: {len(notes):,}", style="yellow")
        for note in notes[:_NOTES_SHOWN]:
            say(f"  {note.subject}  {note.detail}".rstrip())
        if len(notes) > _NOTES_SHOWN:
            console.print(f"  and {len(notes) - _NOTES_SHOWN:,} more, which --json and --report list", style="dim")


def _results_table(comparison: Evaluation, headings: Sequence[str]) -> Table:
    table = figures_table(["Recipe", "Descriptor"], [heading.replace(" ", "\n") for heading in headings])
    for result in comparison.results:
        cells = dict(zip(tables.HEADINGS, tables.cells(result), strict=True))
        table.add_row(plain(result.title), result.descriptor, *(cells[heading] for heading in headings))
    return table
