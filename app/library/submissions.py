"""What a Python program hands over to be enrolled, and what it is told."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple, get_args

from ..enrolment.admission import Entry
from ..enrolment.folders import NameFrom, read_folder
from ..enrolment.names import clean_name
from ..errors import Code, KernelfaceError
from ..features.parallel import in_parallel
from ..images.decode import Decodable
from .album import Offer
from .outcomes import Enrolment, Skipped
from .pictures import AnyImage, listed, opened


class Submission(NamedTuple):
    title: str
    name: str
    face: AnyImage
    ear: AnyImage | None = None


def submissions_of(
    name: str | Iterable[str], images: AnyImage | Iterable[AnyImage], ears: AnyImage | Iterable[AnyImage] | None
) -> list[Submission]:
    faces = listed(images)
    names = [name] * len(faces) if isinstance(name, str) or not isinstance(name, Iterable) else list(name)
    if others := [each for each in names if not isinstance(each, str)]:
        raise TypeError(f"The name comes first and is text, not {type(others[0]).__name__}. Use str() on a number.")
    if len(names) != len(faces):
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            f"There are {len(faces)} images and {len(names)} names. Give one name, or one for each.",
        )
    sides = [None] * len(faces) if ears is None else listed(ears)
    if len(sides) != len(faces):
        raise KernelfaceError(
            Code.UNPAIRED_EARS,
            f"Ears pair with faces by order, but there are {len(faces)} images and {len(sides)} ears.",
        )
    return [
        Submission(str(face) if isinstance(face, str | PathLike) else f"image {index}", clean_name(str(own)), face, ear)
        for index, (own, face, ear) in enumerate(zip(names, faces, sides, strict=True))
    ]


def submissions_in(folder: Path, name_from: NameFrom | None) -> tuple[list[Submission], list[Skipped]]:
    if name_from not in (None, *get_args(NameFrom)):
        raise ValueError(f'name_from must be "folder" or "file", not {name_from!r}.')
    people, misplaced, reason = read_folder(folder, name_from)
    submissions = [Submission(str(path), name, path) for name, paths in people.items() for path in paths]
    return submissions, [Skipped(str(path), Code.NO_PERSON_FOLDER, reason) for path in misplaced]


def studied(
    submissions: Sequence[Submission], study: Callable[[Decodable, Decodable | None], Entry]
) -> tuple[list[Offer], list[Skipped]]:
    def attempt(title: str, name: str, face: Decodable, ear: Decodable | None) -> Offer | Skipped:
        try:
            return Offer(title, clean_name(name), study(face, ear))
        except KernelfaceError as error:
            return Skipped(title, error.code, error.detail)

    outcomes = list(
        in_parallel(
            partial(attempt, title, name, opened(face), None if ear is None else opened(ear))
            for title, name, face, ear in submissions
        )
    )
    offers = [outcome for outcome in outcomes if isinstance(outcome, Offer)]
    return offers, [outcome for outcome in outcomes if isinstance(outcome, Skipped)]


def reported(enrolment: Enrolment) -> Enrolment:
    """A loop of enrolments seldom looks at what they return, so a skipped image is also a warning."""
    skipped = enrolment.skipped
    first = f"{skipped[0].image}: {skipped[0].detail}" if skipped else "There are no images."
    if not (enrolment.added or enrolment.already_enrolled):
        raise KernelfaceError(Code.NO_USABLE_IMAGE, f"Nothing was enrolled. {first}", skipped=skipped)
    if skipped:
        total = enrolment.added + enrolment.already_enrolled + len(skipped)
        warnings.warn(f"Skipped {len(skipped)} of {total} images. {first}", stacklevel=4)
    return enrolment
