"""Identify and verify. A probe is matched in memory, and is never stored."""

from collections.abc import Callable, Sequence

from ..errors import Code, KernelfaceError
from ..recognition.probes import Probe
from ..recognition.recogniser import Scene, Sighting
from .names import clean_name
from .roster import no_such_identity
from .snapshot import Snapshot
from .store import Store

_PICTURES_AT_A_TIME = 8  # a face holds on to its whole photo until it is matched


def identify(
    store: Store, gallery: str, image: bytes | None, ear: bytes | None, *, cropped: bool, top_k: int
) -> tuple[Snapshot, Scene]:
    _require_probe(image, ear)
    snapshot = _answering(store, gallery)
    return snapshot, snapshot.recogniser.identify(
        image, ear, cropped=cropped, top_k=top_k, hidden=snapshot.roster.expired()
    )


def verify(
    store: Store, gallery: str, name: str, image: bytes | None, ear: bytes | None, *, cropped: bool
) -> tuple[Snapshot, Sighting]:
    """Only the largest face counts, so that someone in the background cannot vouch for the claim."""
    _require_probe(image, ear)
    snapshot = _answering(store, gallery)
    label = snapshot.roster.label_named(clean_name(name))
    if label is None:
        raise no_such_identity()
    return snapshot, snapshot.recogniser.identify(image, ear, cropped=cropped, only=label).sightings[0]


def identify_batch(
    store: Store, gallery: str, uploads: Sequence[Callable[[], bytes]], *, cropped: bool, top_k: int
) -> tuple[Snapshot, list[Scene | KernelfaceError]]:
    """The images share their matrix products. One that cannot be used gets its error in its place."""
    snapshot = _answering(store, gallery)
    recogniser = snapshot.recogniser
    recogniser.require_networks()

    def look(read: Callable[[], bytes]) -> tuple[list[Probe], int] | KernelfaceError:
        try:
            return recogniser.look(read(), cropped=cropped)
        except KernelfaceError as error:
            return KernelfaceError(error.code, error.detail)  # without the traceback, which holds pixels

    results: list[Scene | KernelfaceError] = []
    for start in range(0, len(uploads), _PICTURES_AT_A_TIME):
        looks = [look(read) for read in uploads[start : start + _PICTURES_AT_A_TIME]]
        probes = [probe for seen in looks if isinstance(seen, tuple) for probe in seen[0]]
        sightings = iter(recogniser.decide(probes, top_k=top_k, hidden=snapshot.roster.expired()))
        results += [
            Scene([next(sightings) for _ in seen[0]], seen[1]) if isinstance(seen, tuple) else seen for seen in looks
        ]
    return snapshot, results


def _answering(store: Store, gallery: str) -> Snapshot:
    snapshot = store.fitted(gallery)
    snapshot.require_model()
    return snapshot


def _require_probe(image: bytes | None, ear: bytes | None) -> None:
    if image is None and ear is None:
        raise KernelfaceError(Code.INVALID_REQUEST, "Send the face as a multipart file named `image`.")
