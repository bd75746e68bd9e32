"""Identify and verify. A probe is matched in memory, and is never stored."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..errors import Code, KernelfaceError
from ..images.geometry import Box
from ..library.recogniser import Scene
from ..matching.matcher import Match
from ..matching.probes import Probe
from ..matching.samples import View
from .names import Who
from .state.snapshot import Snapshot
from .state.store import Store

_PICTURES_AT_A_TIME = 8  # a face holds on to its whole photo until it is matched


class Verdict(NamedTuple):
    box: Box | None
    view: View
    match: Match | None  # None where a mismatch is withheld


def identify(
    store: Store, gallery: str, image: bytes | None, ear: bytes | None, *, cropped: bool, top_k: int
) -> tuple[Snapshot, Scene]:
    _require_probe(image, ear)
    snapshot = _answering(store, gallery)
    probes, omitted = snapshot.recogniser.look(image, ear, cropped=cropped)
    return snapshot, Scene(snapshot.recogniser.decide(probes, top_k=top_k, hidden=snapshot.roster.expired()), omitted)


def verify(
    store: Store, gallery: str, who: Who, image: bytes | None, ear: bytes | None, *, cropped: bool, discreet: bool
) -> tuple[Snapshot, Verdict]:
    """Only the largest face counts, so that someone in the background cannot vouch for the claim."""
    _require_probe(image, ear)
    snapshot = _answering(store, gallery)
    try:
        label = snapshot.roster.find(who)
    except KernelfaceError:
        if not discreet:
            raise
        label = None
    probes, _ = snapshot.recogniser.look(image, ear, cropped=cropped, most=1)
    return snapshot, verify_probes(snapshot, probes, label, discreet=discreet)[0]


def verify_probes(snapshot: Snapshot, probes: list[Probe], label: int | None, *, discreet: bool) -> list[Verdict]:
    """If `discreet`, nothing tells a mismatch from a claim that fits nobody, whose `label` is None."""
    withheld = [Verdict(probe.box, probe.view, None) for probe in probes]
    try:
        # A claim that fits nobody is matched all the same, so that it takes as long.
        sightings = snapshot.recogniser.decide(probes, only=label or 0)
    except KernelfaceError as error:
        if discreet and error.code is Code.EMPTY_GALLERY:  # the person has no ear enrolled
            return withheld
        raise
    return [
        Verdict(seen.box, seen.view, seen.match)
        if label is not None and (seen.match.accepted or not discreet)
        else blank
        for seen, blank in zip(sightings, withheld, strict=True)
    ]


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
