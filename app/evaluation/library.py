"""`kernelface evaluate`, for a script or a notebook."""

import warnings
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from ..gallery.arguments import check_name_from, settings_with
from ..gallery.folders import NameFrom
from ..recognition.pipeline import Extractor
from .comparison import WITHOUT_NETWORKS, evaluate_folder
from .protocol_name import ProtocolName
from .tables import as_document, as_records

_DETAILS = ("answering", "threshold", "cmc", "open_set", "confused_pairs", "mistakes")


def evaluate(
    folder: str | PathLike[str],
    recipe: str | Iterable[str] = (),
    *,
    descriptor: str | Iterable[str] = (),
    protocol: str | None = None,
    enrol: int | None = None,
    splits: int = 10,
    seed: int = 0,
    stranger_percent: float = 25,
    name_from: NameFrom | None = None,
    cropped: bool = False,
    ears: str | PathLike[str] | None = None,
    weights: str | PathLike[str] | None = None,
    details: bool = False,
) -> list[dict[str, Any]]:
    """Measure recipes on a folder of people. The arguments are the command's options: see docs/evaluation.md.

        pandas.DataFrame(evaluate("people/", ["kfda", "kpca:degree=1..3"]))

    Returns the rows of the command's CSV report. `details` adds to each what its JSON holds besides.
    """
    check_name_from(name_from)
    if protocol not in (None, *ProtocolName):
        raise ValueError(f"protocol must be one of {', '.join(ProtocolName)}, not {protocol!r}.")
    if splits < 1 or seed < 0 or (enrol is not None and enrol < 1) or not 0 < stranger_percent < 100:
        raise ValueError("splits and enrol start at 1 and seed at 0, and stranger_percent lies between 0 and 100.")
    extractor, recipes, descriptors = Extractor(settings_with(weights)), _listed(recipe), _listed(descriptor)
    if not (recipes or descriptors or extractor.has_networks):
        warnings.warn(WITHOUT_NETWORKS, stacklevel=2)
    evaluation = evaluate_folder(
        _folder(folder),
        extractor,
        recipes=recipes,
        descriptors=descriptors,
        protocol=None if protocol is None else ProtocolName(protocol),
        enrol=enrol,
        splits=splits,
        seed=seed,
        stranger_percent=stranger_percent,
        name_from=name_from,
        cropped=cropped,
        ears=None if ears is None else _folder(ears),
    )
    records = as_records(evaluation)
    if details:
        document = as_document(evaluation)
        for record, result in zip(records, document["results"], strict=True):
            by_split = [
                own | {"images": images} for own, images in zip(result["splits"], document["splits"], strict=True)
            ]
            record.update({key: result[key] for key in _DETAILS}, splits=by_split, notes=document["notes"])
    elif notes := evaluation.notes:
        first = f"{notes[0].kind}, {notes[0].subject}. {notes[0].detail}".strip()
        warnings.warn(f"details=True lists {len(notes)} note(s) on the images. The first: {first}", stacklevel=2)
    return records


def _listed(words: str | Iterable[str]) -> list[str]:
    return [words] if isinstance(words, str) else list(words)


def _folder(path: str | PathLike[str]) -> Path:
    if not (folder := Path(path).expanduser()).is_dir():
        raise NotADirectoryError(f"There is no folder {folder}.")
    return folder
