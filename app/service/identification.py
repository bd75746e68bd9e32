"""Identify and verify. A probe is matched in memory, and is never stored."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..errors import Code, KernelfaceError
from ..imaging.decode import stated_size
from ..imaging.ears import read_ear
from ..imaging.faces import Face, find_faces
from ..imaging.framing import CROP_SIZE
from ..imaging.geometry import Box
from ..recognition.decisions import decide
from ..recognition.matcher import Match
from ..recognition.samples import FACE, View
from .names import clean_name
from .roster import no_such_identity
from .snapshot import Snapshot
from .store import Store

_PHOTOS_AT_A_TIME = 8
_QUICK_BYTES = 32_000
_QUICK_MODEL_BYTES = 48_000_000


class Sighting(NamedTuple):
    """One face or ear of a probe, and its match."""

    box: Box | None
    view: View
    match: Match


def identify(
    store: Store, gallery: str, image: bytes | None, ear: bytes | None, *, cropped: bool, top_k: int
) -> tuple[Snapshot, list[Sighting]]:
    """The faces come largest first."""
    snapshot = store.fitted(gallery)
    return snapshot, _sight(store, snapshot, image, ear, cropped, top_k, None)


def identify_at_once(store: Store, gallery: str, image: bytes, top_k: int) -> tuple[Snapshot, list[Sighting]] | None:
    """The same answer, if it takes about a millisecond and no waiting: less than handing it to a thread."""
    if len(image) > _QUICK_BYTES or stated_size(image) != CROP_SIZE:
        return None
    snapshot = store.reader.at_once(gallery)
    if not snapshot or not snapshot.model or snapshot.recipe.descriptor == "neural":
        return None
    if snapshot.model.matchers[FACE].bytes_per_match > _QUICK_MODEL_BYTES:
        return None
    return snapshot, _sight(store, snapshot, image, None, True, top_k, None)


def verify(
    store: Store, gallery: str, name: str, image: bytes | None, ear: bytes | None, *, cropped: bool
) -> tuple[Snapshot, Sighting]:
    """Only the largest face counts, so that someone in the background cannot vouch for the claim."""
    snapshot = store.fitted(gallery)
    snapshot.require_model()
    label = snapshot.roster.label_named(clean_name(name))
    if label is None:
        raise no_such_identity()
    return snapshot, _sight(store, snapshot, image, ear, cropped, 1, label)[0]


def identify_batch(
    store: Store, gallery: str, uploads: Sequence[Callable[[], bytes]], *, cropped: bool, top_k: int
) -> tuple[Snapshot, list[list[Sighting] | KernelfaceError]]:
    """The images share their matrix products. One that cannot be used gets its error in its place."""
    snapshot = store.fitted(gallery)
    model, describer = snapshot.require_model(), snapshot.describer(store.describers)
    results: list[list[Sighting] | KernelfaceError] = []
    waiting: list[tuple[list[Sighting], Face]] = []
    photos = 0
    for number, read in enumerate(uploads, 1):
        try:
            faces = find_faces(read(), describer.finder, cropped=cropped)
        except KernelfaceError as error:
            results.append(KernelfaceError(error.code, error.detail))  # without the traceback, which holds pixels
        else:
            sightings: list[Sighting] = []
            results.append(sightings)
            waiting += [(sightings, face) for face in faces]
            photos += faces[0].source is not None
        # A face holds on to its whole photo until it is described.
        if waiting and (photos == _PHOTOS_AT_A_TIME or number == len(uploads)):
            _, matches = decide(model, describer, [face for _, face in waiting], top_k=top_k)
            for (sightings, face), match in zip(waiting, matches, strict=True):
                sightings.append(Sighting(face.box, FACE, match))
            waiting, photos = [], 0
    return snapshot, results


def _sight(
    store: Store,
    snapshot: Snapshot,
    image: bytes | None,
    ear: bytes | None,
    cropped: bool,
    top_k: int,
    only: int | None,
) -> list[Sighting]:
    if image is None and ear is None:
        raise KernelfaceError(Code.INVALID_REQUEST, "Send the face as a multipart file named `image`.")
    model, describer = snapshot.require_model(), snapshot.describer(store.describers)
    faces = [] if image is None else find_faces(image, describer.finder, cropped=cropped)
    ears = [] if ear is None else [read_ear(ear)]
    if ears or only is not None:
        faces = faces[:1]
    view, matches = decide(model, describer, faces, ears, top_k=top_k, only=only)
    return [Sighting(faces[index].box if faces else None, view, match) for index, match in enumerate(matches)]
