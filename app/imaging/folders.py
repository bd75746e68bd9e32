"""The layout "one folder per person", on disk or in a zip, with the clutter that real folders hold."""

import re
from collections.abc import Sequence
from pathlib import Path

_CLUTTER = re.compile(
    r"thumbs\.db|ehthumbs\.db|desktop\.ini|icon\r|(readme|licen[cs]e)(\.\w+)?|.*\.(txt|md|aae|xmp)", re.IGNORECASE
)
_CLUTTER_FOLDERS = {"__MACOSX", "@eaDir"}
_PICTURE = re.compile(r"\.(jpe?g|jfif|png|p[bgnp]m|bmp|tiff?|gif|webp|avif|hei[cf])$", re.IGNORECASE)

MISPLACED = (
    "The file is beside the person folders, or below them. Keep one folder for each person, side by side, with no "
    "subfolders and no other folder of pictures."
)


def is_clutter(parts: Sequence[str]) -> bool:
    """Whether a relative path was left by a system or is a note, and so was never meant as a picture."""
    hidden = any(part.startswith(".") or part in _CLUTTER_FOLDERS for part in parts)
    return hidden or bool(_CLUTTER.fullmatch(parts[-1]))


def natural_key(name: str) -> tuple[str | int, ...]:
    """Sorts 2.pgm before 10.pgm."""
    return tuple(int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d{1,18})", name)))


def files_in(folder: Path) -> list[Path]:
    """The files at any depth, without clutter, in natural order. A person's folder may be a link."""
    found = [path for entry in folder.iterdir() for path in (entry.rglob("*") if entry.is_dir() else [entry])]
    kept = [path for path in found if path.is_file() and not is_clutter(path.parts[len(folder.parts) :])]
    return sorted(kept, key=lambda path: natural_key(path.as_posix()))


def people_in(folder: Path) -> dict[str, list[Path]]:
    """Each subfolder's name, with the files at any depth below it."""
    people: dict[str, list[Path]] = {}
    for path in files_in(folder):
        if path.parent != folder:
            people.setdefault(path.parts[len(folder.parts)], []).append(path)
    return people


def owners(paths: Sequence[Sequence[str]]) -> list[str | None]:
    """The person folder that each path lies directly in, after any folders that only wrap all the others.

    None for a file beside the person folders or below them: in `staff/Ann/1.jpg` and `Ann/2024/1.jpg`
    either folder could be the person, and a guess could enrol many people as one.
    """
    # A consent form or a list of members says nothing about the layout.
    pictures = [parts for parts in paths if _PICTURE.search(parts[-1])] or paths
    wrappers: list[str] = []
    inside = [parts for parts in pictures if len(parts) > 1]
    while len({parts[0] for parts in inside}) == 1:
        deeper = [parts[1:] for parts in inside if len(parts) > 2]
        # A wrapper may hold a stray picture, but pictures beside a single subfolder are one person's.
        holds_people = len({parts[0] for parts in deeper}) > 1 and 2 * len(deeper) > len(inside)
        if len(deeper) < len(inside) and not holds_people:
            break
        wrappers, inside = [*wrappers, inside[0][0]], deeper
    return [parts[-2] if len(parts) > 1 and list(parts[:-2]) == wrappers else None for parts in paths]
