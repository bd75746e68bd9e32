"""The layout "one folder per person", on disk or in a zip, with the clutter that real folders hold."""

import re
from collections.abc import Sequence
from pathlib import Path

_CLUTTER = re.compile(
    r"thumbs\.db|ehthumbs\.db|desktop\.ini|icon\r|(readme|licen[cs]e)(\.\w+)?|.*\.(txt|md|aae|xmp)", re.IGNORECASE
)
_CLUTTER_FOLDERS = {"__MACOSX", "@eaDir"}


def is_clutter(parts: Sequence[str]) -> bool:
    """Whether a relative path was left by a system or is a note, and so was never meant as a picture."""
    hidden = any(part.startswith(".") or part in _CLUTTER_FOLDERS for part in parts)
    return hidden or bool(_CLUTTER.fullmatch(parts[-1]))


def natural_key(name: str) -> tuple[str | int, ...]:
    """Sorts 2.pgm before 10.pgm."""
    return tuple(int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d{1,18})", name)))


def people_in(folder: Path) -> dict[str, list[Path]]:
    """Each subfolder's name, with the files at any depth below it. Both are in natural order."""
    people = {}
    for person in sorted(folder.iterdir(), key=lambda path: natural_key(path.name)):
        if person.is_dir():
            files = [p for p in person.rglob("*") if p.is_file() and not is_clutter(p.relative_to(folder).parts)]
            if files:
                people[person.name] = sorted(files, key=lambda path: natural_key(path.as_posix()))
    return people
