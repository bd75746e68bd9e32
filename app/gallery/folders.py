"""Find the person that each file of a folder or zip shows. Enrolment, evaluation and the console share this rule."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Generic, Literal, NamedTuple, TypeVar, get_args

File = TypeVar("File")
NameFrom = Literal["folder", "file"]
_Parts = Sequence[str]  # the parts of a relative path

_CLUTTER = re.compile(
    r"thumbs\.db|ehthumbs\.db|desktop\.ini|icon\r|(readme|licen[cs]e)(\.\w+)?|.*\.(txt|md|aae|xmp)", re.IGNORECASE
)
_CLUTTER_FOLDERS = {"__MACOSX", "@eaDir"}
PICTURE_SUFFIX = re.compile(r"\.(jpe?g|jfif|png|p[bgnp]m|bmp|tiff?|gif|webp|avif|hei[cf])$", re.IGNORECASE)
# How people number the shots of one person: 1, 007, a letter, a year or a time stamp.
_SHOT_NUMBER = re.compile(r"0*\d{1,2}|[a-z]|(19|20)\d\d|.*\d{4}[-_.]?\d\d[-_.]?\d\d.*")
# A plain word such as "front" can label one of a person's shots. More than five such words are probably first names.
_TAG, _MAX_TAGS = re.compile(r"[a-z]+"), 5
_COLLECTION_NAME = re.compile(
    r"(^|[\W_])(badges|employees|faces|headshots|images|members|people|photos|pictures|portraits|staff|students|team)"
    r"[\W\d_]*$",
    re.IGNORECASE,
)

NAME_FROM_FILE = "If each file is named after its person, use name_from=file (`--name-from file`)."
_MISPLACED = (
    "The file is beside the person folders, or below them. Keep one folder for each person, side by side, with no "
    "subfolders and no other folder of pictures."
)
_FLAT = (
    f"The pictures are not in a folder for each person. {NAME_FROM_FILE} If they all show one person, put them in a "
    "folder with that name, and use name_from=folder."
)
_REPEATED = "A file in another folder has the same name, and the two may show different people. Rename one."


class Layout(NamedTuple, Generic[File]):
    people: dict[str, list[File]]
    skipped: list[File]  # the files whose person is unknown
    reason: str  # why the files were skipped

    @property
    def is_flat(self) -> bool:
        """Whether all pictures are in one folder, so that only the user knows whom they show."""
        return self.reason == _FLAT

    def owners(self) -> dict[File, str]:
        return {file: person for person, files in self.people.items() for file in files}


def is_clutter(parts: _Parts) -> bool:
    """Whether a relative path is a hidden file, a system file or a text file, and so was never meant as a picture."""
    hidden = any(part.startswith(".") or part in _CLUTTER_FOLDERS for part in parts)
    return hidden or bool(_CLUTTER.fullmatch(parts[-1]))


def natural_key(name: str) -> tuple[str | int, ...]:
    """A sort key that puts 2.pgm before 10.pgm."""
    return tuple(int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d{1,18})", name)))


def files_in(folder: Path) -> list[Path]:
    """The files at any depth, without clutter, in natural order. A person's folder may be a link."""
    found = [path for entry in folder.iterdir() for path in (entry.rglob("*") if entry.is_dir() else [entry])]
    kept = [path for path in found if path.is_file() and not is_clutter(path.parts[len(folder.parts) :])]
    return sorted(kept, key=lambda path: natural_key(path.as_posix()))


def check_name_from(name_from: object) -> None:
    """Check the argument of a library function. The commands and the routes validate their own."""
    if name_from not in (None, *get_args(NameFrom)):
        raise ValueError(f'name_from must be "folder" or "file", not {name_from!r}.')


def read_folder(folder: Path, name_from: NameFrom | None = None, files: Sequence[Path] | None = None) -> Layout[Path]:
    """Group the files of a folder, or only the given `files`, by person."""
    files = files_in(folder) if files is None else files
    return read_layout({path: path.relative_to(folder).parts for path in files}, name_from)


def read_layout(paths: Mapping[File, _Parts], name_from: NameFrom | None = None) -> Layout[File]:
    """Assign each file to the person whom its folder names. Folders that only wrap all the others are ignored.

    A file beside the person folders or below them has no person: in `staff/Ann/1.jpg` and `Ann/2024/1.jpg`
    either folder could name the person, and a guess could enrol many people as one. For the same reason
    a lone folder that seems to hold many people is taken for a person only with `name_from="folder"`.
    """
    # A consent form or a list of members says nothing about the layout.
    pictures = [parts for parts in paths.values() if PICTURE_SUFFIX.search(parts[-1])] or list(paths.values())
    if name_from == "file":
        folders_with = Counter(stem for _, stem in {(tuple(parts[:-1]), _stem(parts)) for parts in pictures})
        return _group(paths, lambda parts: None if folders_with[_stem(parts)] > 1 else _stem(parts), _REPEATED)
    wrappers = _wrapper_folders(pictures)
    placed = [parts for parts in pictures if _person_folder(parts, wrappers)]
    folders = {parts[-2] for parts in placed}
    all_loose = {len(parts) for parts in pictures} == {1}
    if all_loose or (name_from is None and len(folders) == 1 and _seems_many_people([*map(_stem, placed)], *folders)):
        return Layout({}, list(paths), _FLAT)
    return _group(paths, lambda parts: _person_folder(parts, wrappers), _MISPLACED)


def _group(paths: Mapping[File, _Parts], person_of: Callable[[_Parts], str | None], reason: str) -> Layout[File]:
    layout = Layout[File]({}, [], reason)
    for file, parts in paths.items():
        if (person := person_of(parts)) is None:
            layout.skipped.append(file)
        else:
            layout.people.setdefault(person, []).append(file)
    return layout


def _wrapper_folders(pictures: Sequence[_Parts]) -> list[str]:
    """Return the leading folders that contain all the person folders, such as ["export", "photos"]."""
    wrappers: list[str] = []
    inside = [parts for parts in pictures if len(parts) > 1]
    while len({parts[len(wrappers)] for parts in inside}) == 1:
        depth = len(wrappers)
        deeper = [parts for parts in inside if len(parts) > depth + 2]
        subfolders, loose = {parts[depth + 1] for parts in deeper}, len(inside) - len(deeper)
        # A wrapper may hold stray pictures. Beside a single subfolder such as "old", they are one person's.
        holds_people = len(subfolders) > 1 and len(deeper) > loose
        holds_a_person = loose == 1 and any(
            not (_SHOT_NUMBER.fullmatch(name) or _TAG.fullmatch(name)) for name in subfolders
        )
        if loose and not holds_people and not holds_a_person:
            break
        wrappers.append(inside[0][depth])
        inside = deeper
    return wrappers


def _person_folder(parts: _Parts, wrappers: list[str]) -> str | None:
    return parts[-2] if len(parts) > 1 and list(parts[:-2]) == wrappers else None


def _stem(parts: _Parts) -> str:
    return PurePosixPath(parts[-1]).stem


def _seems_many_people(stems: Sequence[str], folder: str) -> bool:
    """Whether a folder is named like a collection, or most of its files are named by person or member number.

    The shots of one person usually repeat the folder's name, or a word such as IMG.
    """
    words = [re.sub(r"[\W\d_]", "", stem) for stem in stems]
    repeats = Counter(word for word in words if len(word) > 2)
    labels = [
        stem
        for stem, word in zip(stems, words, strict=True)
        if not _SHOT_NUMBER.fullmatch(stem) and repeats[word] < 2 and folder.casefold() not in stem.casefold()
    ]
    if len(labels) <= _MAX_TAGS:
        labels = [stem for stem in labels if not _TAG.fullmatch(stem)]
    return len(labels) > max(1, len(stems) / 2) or bool(_COLLECTION_NAME.search(folder))
