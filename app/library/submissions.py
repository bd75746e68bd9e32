"""What a Python program hands over to be enrolled, and what it is told."""

import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import get_args

from ..enrolment.folders import NameFrom, read_folder
from ..enrolment.names import caseless, clean_name, name_conflict
from ..enrolment.offers import Offer, Skipped, Submission, Upload, nothing_enrolled, paired, pointed
from ..enrolment.plan import Action, EnrolmentPlan
from ..errors import Code, KernelfaceError
from ..faces.sample import Point
from .outcomes import Enrolment, Warned
from .pictures import AnyImage, listed, opened


def uploads_of(images: AnyImage | Iterable[AnyImage]) -> list[Upload]:
    """Each goes by its path, or else by its place in the list."""
    return [
        Upload(str(image) if isinstance(image, str | PathLike) else f"image {index}", partial(opened, image))
        for index, image in enumerate(listed(images))
    ]


def submissions_of(
    name: str | Iterable[str],
    images: AnyImage | Iterable[AnyImage],
    ears: AnyImage | Iterable[AnyImage] | None,
    point: Point | None,
) -> list[Submission]:
    faces = pointed(uploads_of(images), point)
    names = [name] * len(faces) if isinstance(name, str) or not isinstance(name, Iterable) else list(name)
    if others := [each for each in names if not isinstance(each, str)]:
        raise TypeError(f"The name comes first and is text, not {type(others[0]).__name__}. Use str() on a number.")
    if len(names) != len(faces):
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            f"There are {len(faces)} images and {len(names)} names. Give one name, or one for each.",
        )
    return paired([clean_name(str(each)) for each in names], faces, None if ears is None else uploads_of(ears))


def check_name_from(name_from: NameFrom | None) -> None:
    if name_from not in (None, *get_args(NameFrom)):
        raise ValueError(f'name_from must be "folder" or "file", not {name_from!r}.')


def submissions_in(folder: Path, name_from: NameFrom | None) -> tuple[list[Submission], list[Skipped]]:
    check_name_from(name_from)
    people, misplaced, reason = read_folder(folder, name_from)
    submissions = [Submission(name, upload) for name, paths in people.items() for upload in uploads_of(paths)]
    return submissions, [Skipped(str(path), Code.NO_PERSON_FOLDER, reason) for path in misplaced]


def well_named(offers: Sequence[Offer], enrolled: Sequence[str]) -> tuple[list[Offer], list[Skipped]]:
    """A name that differs from another only in its case is taken for a typing mistake."""
    spellings = {caseless(name): name for name in enrolled}
    kept, skipped = [], []
    for offer in offers:
        try:
            name = clean_name(offer.person)
            if (known := spellings.setdefault(caseless(name), name)) != name:
                raise name_conflict(known)
            kept.append(offer._replace(person=name))
        except KernelfaceError as error:
            skipped.append(Skipped(offer.image, error.code, error.detail))
    return kept, skipped


def reported(plan: EnrolmentPlan, skipped: list[Skipped]) -> Enrolment:
    """A loop of enrolments seldom looks at what they return, so what needs a look is also a Python warning."""
    skipped = skipped + plan.skipped
    if not plan.steps:
        raise KernelfaceError(Code.NO_USABLE_IMAGE, nothing_enrolled(skipped), skipped=skipped)
    if skipped:
        total, first = len(plan.steps) + len(skipped), skipped[0]
        warnings.warn(f"Skipped {len(skipped)} of {total} images. {first.image}: {first.detail}", stacklevel=4)
    warned = [Warned(offer.image, code, detail, name) for offer, code, detail, name in plan.warnings]
    if warned:
        more = f" `warnings` has {len(warned) - 1} more." if warned[1:] else ""
        warnings.warn(f"Enrolled, but check {warned[0].image}: {warned[0].detail}{more}", stacklevel=4)
    added = len(plan.offers(Action.ADD))
    return Enrolment(added, len(plan.steps) - added, skipped, warned)
