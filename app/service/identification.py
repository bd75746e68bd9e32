"""Identify and verify. A probe is matched in memory, and is never stored."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, islice
from math import nan
from typing import NamedTuple

from ..errors import Code, KernelfaceError
from ..faces.face import MAX_FACES, Face
from ..faces.photo_check import PhotoCheck
from ..features.template import Template
from ..images.large import sparing_memory
from ..matching.decision import Decision, Refusal
from ..matching.probes import decide
from .allowance import Allowance
from .names import Who
from .photo_check import photo_check_of
from .state.snapshot import Snapshot
from .state.store import Store


class Scene(NamedTuple):
    decisions: list[Decision]  # the subject's first
    omitted: int  # faces beyond MAX_FACES


def identify(
    store: Store,
    gallery: str,
    image: bytes | None,
    ear: bytes | None,
    *,
    cropped: bool,
    top_k: int,
    checkin: bool = False,
) -> tuple[Snapshot, Scene]:
    """A probe that is to check someone in goes through the gallery's photo check."""
    _require_probe(image, ear)
    snapshot = ready_to_answer(store, gallery)
    check = photo_check_of(store, snapshot.gallery) if checkin else None
    probes, omitted = snapshot.pipeline.probes(image, ear, cropped=cropped, check=check)
    return snapshot, Scene(identify_probes(snapshot, probes, top_k, check), omitted)


def ready_to_answer(store: Store, gallery: str) -> Snapshot:
    snapshot = store.fitted(gallery)
    snapshot.require_model()
    snapshot.pipeline.require_networks()
    return snapshot


def identify_several(
    snapshot: Snapshot, uploads: Sequence[Callable[[], bytes]], allowance: Allowance, *, cropped: bool, top_k: int
) -> list[Scene | KernelfaceError]:
    """The images share their matrix products. One that cannot be used gets its error in its place."""
    pipeline = snapshot.pipeline

    def prepare(read: Callable[[], bytes]) -> tuple[Face | list[Template], int] | KernelfaceError:
        """A photo is extracted at once, to let its pixels go. Crops wait, and take half the time together."""
        try:
            with allowance.picture():
                faces = pipeline.detect(read(), cropped=cropped)
                allowance.count_faces(len(faces[:MAX_FACES]))
                found = faces[0] if faces[0].source is None else pipeline.extract(faces[:MAX_FACES])
        except KernelfaceError as error:
            return KernelfaceError(error.code, error.detail)  # without the traceback, which holds pixels
        return found, len(faces[MAX_FACES:])

    pictures = [sparing_memory(partial(prepare, read)) for read in uploads]
    usable = [picture for picture in pictures if isinstance(picture, tuple)]
    crops = [found for found, _ in usable if isinstance(found, Face)]
    of_crops = iter(pipeline.extract(crops) if crops else [])
    probes = [[next(of_crops)] if isinstance(found, Face) else found for found, _ in usable]
    decisions = iter(identify_probes(snapshot, list(chain.from_iterable(probes)), top_k))
    scenes = (
        Scene(list(islice(decisions, len(own))), omitted) for own, (_, omitted) in zip(probes, usable, strict=True)
    )
    return [next(scenes) if isinstance(picture, tuple) else picture for picture in pictures]


def identify_probes(
    snapshot: Snapshot, probes: Sequence[Template], top_k: int, check: PhotoCheck | None = None
) -> list[Decision]:
    """Match probes with everyone who has a picture and has not expired. With nobody left, all are strangers."""
    if not snapshot.has_candidates:
        return [Decision([], nan, Refusal.NOBODY_ENROLLED, probe.face) for probe in probes]
    decisions = decide(snapshot.model, probes, top_k=top_k, hidden=snapshot.roster.expired())
    return [decision.under(check) for decision in decisions]


def verify(
    store: Store, gallery: str, who: Who, image: bytes | None, ear: bytes | None, *, cropped: bool, discreet: bool
) -> tuple[Snapshot, Decision]:
    """Only the subject counts, so that someone in the background cannot vouch for the claim."""
    _require_probe(image, ear)
    snapshot = ready_to_answer(store, gallery)
    try:
        if (label := snapshot.roster.find(who)) >= snapshot.roster.pictured:
            raise KernelfaceError(Code.NO_PICTURE, "This person has no picture to compare with. Enrol one.")
    except KernelfaceError:
        if not discreet:
            raise
        label = None
    probe = snapshot.pipeline.probe(image, ear, cropped=cropped)
    return snapshot, verify_probes(snapshot, [probe], label, discreet=discreet)[0]


def verify_probes(
    snapshot: Snapshot, probes: Sequence[Template], label: int | None, *, discreet: bool
) -> list[Decision]:
    """If `discreet`, nothing tells a mismatch from a claim that fits nobody, whose `label` is None."""
    withheld = [Decision([], nan, Refusal.WITHHELD, probe.face, probe.view) for probe in probes]
    try:
        # A claim that fits nobody is matched all the same, so that it takes as long.
        decisions = decide(snapshot.model, probes, only=label or 0)
    except KernelfaceError as error:
        if discreet and error.code is Code.EMPTY_GALLERY:  # the person has no ear enrolled
            return withheld
        raise
    return [
        decision if label is not None and (decision.accepted or not discreet) else silence
        for decision, silence in zip(decisions, withheld, strict=True)
    ]


def _require_probe(image: bytes | None, ear: bytes | None) -> None:
    if image is None and ear is None:
        raise KernelfaceError(Code.INVALID_REQUEST, "Send the face as a multipart file named `image`.")
