"""Whose picture each file is, in a folder or a zip. Enrolment, evaluation and the console share this one rule."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

NameFrom = Literal["folder", "file"]
Parts = Sequence[str]  # of a relative path

_CLUTTER = re.compile(
    r"thumbs\.db|ehthumbs\.db|desktop\.ini|icon\r|(readme|licen[cs]e)(\.\w+)?|.*\.(txt|md|aae|xmp)", re.IGNORECASE
)
_CLUTTER_FOLDERS = {"__MACOSX", "@eaDir"}
_PICTURE = re.compile(r"\.(jpe?g|jfif|png|p[bgnp]m|bmp|tiff?|gif|webp|avif|hei[cf])$", re.IGNORECASE)
# How people number the shots of one person: 1, 007, a letter, a year or a time stamp.
_SHOT = re.compile(r"0*\d{1,2}|[a-z]|(19|20)\d\d|.*\d{4}[-_.]?\d\d[-_.]?\d\d.*")
# A few plain words tag shots, as "front" does. More than the five that a person needs may be first names.
_TAG, _MOST_TAGS = re.compile(r"[a-z]+"), 5
_COLLECTION = re.compile(
    r"(^|[\W_])(badges|employees|faces|headshots|images|members|people|photos|pictures|portraits|staff|students|team)"
    r"[\W\d_]*$",
    re.IGNORECASE,
)

NAME_FROM_FILE = "If each file is named after its person, say so with name_from=file (`--name-from file`)."
_MISPLACED = (
    "The file is beside the person folders, or below them. Keep one folder for each person, side by side, with no "
    "subfolders and no other folder of pictures."
)
_FLAT = (
    f"The pictures are not in a folder for each person. {NAME_FROM_FILE} If they all show one person, put them in a "
    "folder with that name, and say name_from=folder."
)
_REPEATED = "A file in another folder has the same name, and the two may show different people. Rename one."


class Layout(NamedTuple):
    people: list[str | None]  # for each path, and None where its person would be a guess
    reason: str  # for those
    flat: bool = False  # the pictures lie together, and only the user can say whose they are


class Folder(NamedTuple):
    people: dict[str, list[Path]]
    skipped: list[Path]
    reason: str


def is_clutter(parts: Parts) -> bool:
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


def read_folder(folder: Path, name_from: NameFrom | None = None, files: Sequence[Path] | None = None) -> Folder:
    """The layout of all the files in a folder, or of the given `files` alone."""
    files = files_in(folder) if files is None else files
    layout = read_layout([path.relative_to(folder).parts for path in files], name_from)
    found = Folder({}, [], layout.reason)
    for path, person in zip(files, layout.people, strict=True):
        (found.skipped if person is None else found.people.setdefault(person, [])).append(path)
    return found


def read_layout(paths: Sequence[Parts], name_from: NameFrom | None = None) -> Layout:
    """A file belongs to the folder that it lies directly in, after any folders that only wrap all the others.

    A file beside the person folders or below them has no person: in `staff/Ann/1.jpg` and `Ann/2024/1.jpg`
    either folder could be the one, and a guess could enrol many people as one. For the same reason a lone
    folder that seems to hold many people is taken for a person only with `name_from="folder"`.
    """
    # A consent form or a list of members says nothing about the layout.
    pictures = [parts for parts in paths if _PICTURE.search(parts[-1])] or paths
    if name_from == "file":
        folders_with = Counter(stem for _, stem in {(tuple(parts[:-1]), _stem(parts)) for parts in pictures})
        return Layout([None if folders_with[_stem(parts)] > 1 else _stem(parts) for parts in paths], _REPEATED)
    wrappers = _wrappers(pictures)
    placed = [parts for parts in pictures if _folder_of(parts, wrappers)]
    folders = {parts[-2] for parts in placed}
    all_loose = {len(parts) for parts in pictures} == {1}
    if all_loose or (name_from is None and len(folders) == 1 and _seems_many_people([*map(_stem, placed)], *folders)):
        return Layout([None] * len(paths), _FLAT, flat=True)
    return Layout([_folder_of(parts, wrappers) for parts in paths], _MISPLACED)


def _wrappers(pictures: Sequence[Parts]) -> list[str]:
    wrappers: list[str] = []
    inside = [parts for parts in pictures if len(parts) > 1]
    while len({parts[len(wrappers)] for parts in inside}) == 1:
        depth = len(wrappers)
        deeper = [parts for parts in inside if len(parts) > depth + 2]
        subfolders, loose = {parts[depth + 1] for parts in deeper}, len(inside) - len(deeper)
        # A wrapper may hold stray pictures. Beside a single subfolder such as "old", they are one person's.
        holds_people = len(subfolders) > 1 and len(deeper) > loose
        holds_a_person = loose == 1 and any(not (_SHOT.fullmatch(name) or _TAG.fullmatch(name)) for name in subfolders)
        if loose and not holds_people and not holds_a_person:
            break
        wrappers.append(inside[0][depth])
        inside = deeper
    return wrappers


def _folder_of(parts: Parts, wrappers: list[str]) -> str | None:
    return parts[-2] if len(parts) > 1 and list(parts[:-2]) == wrappers else None


def _stem(parts: Parts) -> str:
    return PurePosixPath(parts[-1]).stem


def _seems_many_people(stems: Sequence[str], folder: str) -> bool:
    """By the folder's name, or because most files have names or member numbers.

    Shots of one person repeat the folder's name, or a word like IMG.
    """
    words = [re.sub(r"[\W\d_]", "", stem) for stem in stems]
    repeats = Counter(word for word in words if len(word) > 2)
    labels = [
        stem
        for stem, word in zip(stems, words, strict=True)
        if not _SHOT.fullmatch(stem) and repeats[word] < 2 and folder.casefold() not in stem.casefold()
    ]
    if len(labels) <= _MOST_TAGS:
        labels = [stem for stem in labels if not _TAG.fullmatch(stem)]
    return len(labels) > max(1, len(stems) / 2) or bool(_COLLECTION.search(folder))
