"""`kernelface evaluate`: how well recipes work on the user's own people."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ..evaluation.protocol_name import ProtocolName
from .evaluation_files import check_outputs, write_outputs
from .evaluation_progress import track
from .terminal import print_json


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
    from ..evaluation.document import as_document
    from ..evaluation.folder import WITHOUT_NETWORKS, evaluate_folder
    from ..features.extractor import Extractor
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
