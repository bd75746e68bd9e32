"""The faces of a picture that CompreFace's parameters select, each with a box, on the service's own path."""

from dataclasses import replace
from typing import NamedTuple

from ..errors import Code, KernelfaceError
from ..faces.face import MAX_FACES, Face
from ..faces.photo_check import PhotoCheck
from ..features.template import Template
from ..images.decode import decode
from ..images.geometry import Box
from ..matching.decision import Decision
from ..matching.pipeline import Pipeline
from ..matching.probes import compare
from ..service.comparison import comparer
from ..service.identification import identify_probes, verify_probes
from ..service.photo_check import photo_check_of
from ..service.state.roster import no_such_image
from ..service.state.snapshot import Snapshot
from ..service.state.store import Store


class Search(NamedTuple):
    """Which faces count."""

    most: int | None
    least_score: float
    cropped: bool


def detect(store: Store, image: bytes, search: Search) -> list[Face]:
    return [_boxed(face, image) for face in _faces(Pipeline.of(store.extractor), image, search)]


def identify_all(
    store: Store, gallery: str, image: bytes, search: Search, top_k: int
) -> tuple[Snapshot, list[Decision]]:
    snapshot = store.fitted(gallery)
    check = photo_check_of(store, snapshot.gallery) if snapshot.gallery.compreface_checkins else None
    return snapshot, identify_probes(snapshot, _probes(snapshot.pipeline, image, search, check), top_k, check)


def verify_all(
    store: Store, gallery: str, image_id: str, image: bytes, search: Search, *, discreet: bool
) -> tuple[str | None, list[Decision]]:
    """Against the person whom an enrolled image shows, and whose name comes back. See `verify_probes`."""
    snapshot = store.fitted(gallery)
    roster = snapshot.roster
    label = int(roster.labels[roster.rows_by_id[image_id]]) if image_id in roster.rows_by_id else None
    if label in roster.expired():
        label = None
    if label is None and not discreet:
        raise no_such_image()
    decisions = verify_probes(snapshot, _probes(snapshot.pipeline, image, search), label, discreet=discreet)
    return None if label is None else roster.names[label], decisions


def compare_all(store: Store, source: bytes, target: bytes, search: Search) -> tuple[Face, list[Decision]]:
    """Each face of the target against the source's only face."""
    pipeline = comparer(store.extractor)
    face, *others = _faces(pipeline, source, search._replace(most=None))
    if others:
        raise KernelfaceError(Code.SEVERAL_FACES, "The source shows more than one face. Crop it to one.")
    return _boxed(face, source), compare(pipeline, pipeline.extract([face])[0], _probes(pipeline, target, search))


def _probes(pipeline: Pipeline, image: bytes, search: Search, check: PhotoCheck | None = None) -> list[Template]:
    faces = _faces(pipeline, image, search)
    probes = pipeline.extract([check.scored(face) for face in faces] if check else faces)
    return [replace(probe, faces=(_boxed(probe.faces[0], image),)) for probe in probes]


def _faces(pipeline: Pipeline, image: bytes, search: Search) -> list[Face]:
    faces = [face for face in pipeline.detect(image, cropped=search.cropped)[:MAX_FACES] if _counts(face, search)]
    if not faces:
        raise KernelfaceError(Code.NO_FACE, "No face was found.")
    return faces[: search.most]


def _counts(face: Face, search: Search) -> bool:
    if face.score is None:  # taken for a crop, on the caller's word or by its size alone
        return search.cropped or not face.featureless
    return face.score >= search.least_score


def _boxed(face: Face, image: bytes) -> Face:
    """A crop's box is the whole picture."""
    if face.box:
        return face
    picture = decode(image)
    return replace(face, box=Box(0, 0, picture.width, picture.height))
