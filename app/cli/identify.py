"""`kernelface identify`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .batches import file_batches, read_upload
from .client import CroppedOption, GalleryOption, JsonOption, UrlOption, connect
from .terminal import print_json, print_table

_FILES_PER_REQUEST = 500


def identify(
    images: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, help="Photos or face crops.")],
    gallery: GalleryOption = None,
    cropped: CroppedOption = False,
    reject_unknown: Annotated[bool, typer.Option(help="Answer unknown for a stranger.")] = True,
    top_k: Annotated[int, typer.Option(min=1, max=100, help="How many candidates --json lists.")] = 3,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whose faces are in the images. Exits with 1 if an image cannot be used."""
    options = {"cropped": cropped, "reject_unknown": reject_unknown, "top_k": top_k}
    items = []
    with connect(gallery, url, adds=False) as client:
        for batch in file_batches(images, _FILES_PER_REQUEST):
            files = [("images", ("image", read_upload(path))) for path in batch]
            items += client.call("POST", "/identify/batch", params=options, files=files)["items"]
    answers = [
        {"file": str(path)} | (item["result"] or {"error": item["error"]})
        for path, item in zip(images, items, strict=True)
    ]
    if as_json:
        print_json(answers)
    else:
        print_table(
            ["file", "identity", "distance", "threshold", "note"], [row for answer in answers for row in _rows(answer)]
        )
    if any("error" in answer for answer in answers):
        raise typer.Exit(1)


def _rows(answer: dict[str, Any]) -> list[list[object]]:
    if "error" in answer:
        return [[answer["file"], "", "", "", answer["error"]["detail"]]]
    rows: list[list[object]] = []
    for face in answer["faces"]:
        notes = ["{width}x{height} at {x},{y}".format(**face["box"])] if face["box"] else []
        if face["identity"] is None and face["candidates"]:  # an identify key is shown neither these nor a distance
            notes.append(f"nearest is {face['candidates'][0]['identity']}")
        if face["lapsed"]:
            notes.append("lapsed")
        numbers = ["" if face[name] is None else f"{face[name]:.3f}" for name in ("distance", "threshold")]
        rows.append([answer["file"], face["identity"] or "(unknown)", *numbers, "; ".join(notes)])
    return rows
