"""Find every face of a picture, each with a box, and match it against a gallery, a person or another picture."""

from collections.abc import Sequence
from typing import NamedTuple

from ..errors import Code, KernelfaceError
from ..images.decode import decode
from ..images.geometry import Box
from ..library.recogniser import Recogniser
from ..matching.matcher import Match
from ..matching.probes import Probe
from ..service.comparison import comparer
from ..service.identification import verify_probes
from ..service.state.roster import Roster, no_such_image
from ..service.state.store import Store


class Search(NamedTuple):
    """Which faces count."""

    most: int | None  # of the largest
    least_score: float
    cropped: bool


class Spot(NamedTuple):
    box: Box  # the whole picture, for a crop
    score: float | None
    match: Match | None = None


def detect(store: Store, image: bytes, search: Search) -> list[Spot]:
    return _find(Recogniser.new(store.extractor), image, search)[1]


def identify_all(store: Store, gallery: str, image: bytes, search: Search, top_k: int) -> tuple[Roster, list[Spot]]:
    """Where nobody is enrolled, the faces have no match."""
    snapshot = store.fitted(gallery)
    roster, expired = snapshot.roster, snapshot.roster.expired()
    probes, spots = _find(snapshot.recogniser, image, search)
    if len(expired) == len(roster.identity_ids):
        return roster, spots
    sightings = snapshot.recogniser.decide(probes, top_k=top_k, hidden=expired)
    return roster, _matched(spots, [sighting.match for sighting in sightings])


def verify_all(
    store: Store, gallery: str, image_id: str, image: bytes, search: Search, *, discreet: bool
) -> tuple[str | None, list[Spot]]:
    """Against the person whom an enrolled image shows, and whose name comes back. See `verify_probes`."""
    snapshot = store.fitted(gallery)
    roster = snapshot.roster
    label = int(roster.labels[roster.rows_by_id[image_id]]) if image_id in roster.rows_by_id else None
    if label in roster.expired():
        label = None
    if label is None and not discreet:
        raise no_such_image()
    probes, spots = _find(snapshot.recogniser, image, search)
    verdicts = verify_probes(snapshot, probes, label, discreet=discreet)
    return None if label is None else roster.names[label], _matched(spots, [verdict.match for verdict in verdicts])


def compare_all(store: Store, source: bytes, target: bytes, search: Search) -> tuple[Spot, list[Spot]]:
    """Each face of the target against the source's only face."""
    recogniser = comparer(store.extractor)
    references, (reference, *others) = _find(recogniser, source, search._replace(most=None))
    if others:
        raise KernelfaceError(Code.SEVERAL_FACES, "The source shows more than one face. Crop it to one.")
    probes, spots = _find(recogniser, target, search)
    return reference, _matched(spots, [sighting.match for sighting in recogniser.compare(references[0], probes)])


def _find(recogniser: Recogniser, image: bytes, search: Search) -> tuple[list[Probe], list[Spot]]:
    probes, _ = recogniser.look(image, cropped=search.cropped)
    probes = [probe for probe in probes if _counts(probe, search)][: search.most]
    if not probes:
        raise KernelfaceError(Code.NO_FACE, "No face was found.")
    return probes, [Spot(probe.box or _whole(image), probe.score) for probe in probes]


def _counts(probe: Probe, search: Search) -> bool:
    if probe.score is None:  # taken for a crop, on the caller's word or by its size alone
        return search.cropped or not probe.featureless["face"]
    return probe.score >= search.least_score


def _whole(image: bytes) -> Box:
    picture = decode(image)
    return Box(0, 0, picture.width, picture.height)


def _matched(spots: list[Spot], matches: Sequence[Match | None]) -> list[Spot]:
    return [spot._replace(match=match) for spot, match in zip(spots, matches, strict=True)]
