"""CompreFace's use cases, on this service's people and faces."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...errors import Code, KernelfaceError
from ...gallery.enrolment import PreparedImage, Submission, Upload
from ...gallery.names import clean_name
from ...imaging.codec import decode
from ...imaging.face import MAX_FACES, Face
from ...imaging.geometry import Box
from ...imaging.photo_check import PhotoCheck
from ...recognition.descriptors import Template
from ...recognition.pipeline import Pipeline, compare
from ...recognition.spaces import Decision
from ...store.roster import Roster, image_not_found_error
from ...store.rows import images_by_digest
from ...store.snapshot import Snapshot
from ...store.store import Change, Store
from ..checkins.recording import photo_check_of
from ..identify.service import comparison_pipeline, identify_probes, verify_probes
from ..people.enrolment import add_person, enrol
from ..people.merging import merge
from ..people.service import edit_person, erase_images, erase_people, owners_of


class Example(NamedTuple):
    image_id: str
    subject: str


def list_subjects(store: Store, gallery: str) -> list[str]:
    return list(dict.fromkeys(entry.name for entry in store.reader.current(gallery).roster.alphabetical))


def add_subject(store: Store, gallery: str, name: str) -> str:
    if store.reader.current(gallery).roster.namesakes(name):
        raise KernelfaceError(Code.NAME_CONFLICT, "This subject already exists.")
    return add_person(store, gallery, name, {}).name


def rename_subject(store: Store, gallery: str, old: str, new: str) -> bool:
    """Rename a subject, or merge it into the subject that has the new name. Return whether the name changed."""
    new = clean_name(new)
    with store.changing(gallery) as change:
        roster = change.before.roster
        source, target = _label_of_subject(roster, old), _label_of_subject(roster, new)
        if source is None:
            raise _no_such_subject()
        if new == old:
            return False
        if target is None or target == source:
            edit_person(change, roster.identity_ids[source], {"name": new})
        else:
            merge(change, roster.identity_ids[target], roster.identity_ids[source])
            change.apply()
    return True


def delete_subject(store: Store, gallery: str, name: str) -> None:
    with store.changing(gallery) as change:
        roster = change.before.roster
        if (label := _label_of_subject(roster, name)) is None:
            raise _no_such_subject()
        erase_people(change, [roster.identity_ids[label]], "delete_identity")


def delete_subjects(store: Store, gallery: str) -> int:
    """Erase everyone in one transaction, and return the count. The gallery and its keys stay."""
    with store.changing(gallery) as change:
        everyone = list(change.before.roster.identity_ids)
        erase_people(change, everyone, "delete_identity")
    return len(everyone)


def add_example(store: Store, gallery: str, name: str, face: Upload) -> Example:
    """Enrol one picture. If it is skipped, raise the reason as the error."""
    roster = store.reader.current(gallery).roster
    label = _label_of_subject(roster, name)
    submission = Submission(clean_name(name if label is None else roster.person(label).name), face)
    try:
        enrolled = enrol(store, gallery, [submission], cropped=False, replacing=_same_pictures).enrolled[0]
    except KernelfaceError as error:
        if isinstance(skipped := error.extra.get("skipped"), list):
            raise KernelfaceError(skipped[0]["code"], skipped[0]["detail"]) from error
        raise
    return Example(enrolled.image_id, name)


def _same_pictures(change: Change, offers: Sequence[PreparedImage]) -> Iterable[int]:
    """Select stored copies of the pictures. Double Take relabels a picture by adding it again under another name."""
    copies = images_by_digest(change.connection, change.gallery_id(), [offer.sample.digest for offer in offers])
    return change.before.roster.rows_of_images(copy.id for copy in copies.values())


def list_examples(store: Store, gallery: str, name: str | None, start: int, count: int) -> tuple[list[Example], int]:
    """Return a page of examples in enrolment order, and their total number."""
    roster = store.reader.current(gallery).roster
    labels = range(len(roster.identity_ids)) if name is None else roster.namesakes(name)
    rows = np.flatnonzero(np.isin(roster.labels, labels))
    return [_example(roster, row) for row in rows[start : start + count]], len(rows)


def delete_examples(store: Store, gallery: str, image_ids: Sequence[str]) -> list[Example]:
    """Erase the examples that exist, with one refit."""
    with store.changing(gallery) as change:
        return _erase(change, change.before.roster.rows_of_images(image_ids))


def delete_examples_of(store: Store, gallery: str, name: str) -> int:
    """Erase a subject's examples and keep the person. Double Take calls this before it enrols the person again."""
    with store.changing(gallery) as change:
        label = _label_of_subject(change.before.roster, name)
        return 0 if label is None else len(_erase(change, change.before.roster.rows_of(label).tolist()))


def _erase(change: Change, rows: Sequence[int]) -> list[Example]:
    if rows:
        erase_images(change, owners_of(change.before.roster, rows))
        change.apply(erasure=True)
    return [_example(change.before.roster, row) for row in rows]


def _label_of_subject(roster: Roster, name: str) -> int | None:
    labels = roster.namesakes(name)
    if len(labels) > 1:
        raise KernelfaceError(
            Code.AMBIGUOUS_NAME, f"{len(labels)} people have this name. Use kernelface's own API, which goes by id."
        )
    return labels[0] if labels else None


def _example(roster: Roster, row: int) -> Example:
    return Example(roster.image_ids[row], roster.person(roster.labels[row]).name)


def _no_such_subject() -> KernelfaceError:
    return KernelfaceError(Code.IDENTITY_NOT_FOUND, "There is no such subject.")


class FaceFilter(NamedTuple):
    """The options that select which detected faces are answered."""

    max_faces: int | None
    min_score: float
    cropped: bool


def detect(store: Store, image: bytes, face_filter: FaceFilter) -> list[Face]:
    return [_with_box(face, image) for face in _faces(Pipeline.of(store.extractor), image, face_filter)]


def identify_all(
    store: Store, gallery: str, image: bytes, face_filter: FaceFilter, top_k: int
) -> tuple[Snapshot, list[Decision]]:
    snapshot = store.fitted(gallery)
    check = photo_check_of(store, snapshot.gallery) if snapshot.gallery.compreface_checkins else None
    return snapshot, identify_probes(snapshot, _probes(snapshot.pipeline, image, face_filter, check), top_k, check)


def verify_all(
    store: Store, gallery: str, image_id: str, image: bytes, face_filter: FaceFilter, *, discreet: bool
) -> tuple[str | None, list[Decision]]:
    """Verify each face against the owner of an enrolled image. Return that person's name and the decisions."""
    snapshot = store.fitted(gallery)
    roster = snapshot.roster
    label = int(roster.labels[roster.rows_by_id[image_id]]) if image_id in roster.rows_by_id else None
    if label in roster.expired():
        label = None
    if label is None and not discreet:
        raise image_not_found_error()
    decisions = verify_probes(snapshot, _probes(snapshot.pipeline, image, face_filter), label, discreet=discreet)
    return None if label is None else roster.person(label).name, decisions


def compare_all(store: Store, source: bytes, target: bytes, face_filter: FaceFilter) -> tuple[Face, list[Decision]]:
    """Compare each face of the target with the source's only face."""
    pipeline = comparison_pipeline(store.extractor)
    face, *others = _faces(pipeline, source, face_filter._replace(max_faces=None))
    if others:
        raise KernelfaceError(Code.SEVERAL_FACES, "The source shows more than one face. Crop it to one.")
    return _with_box(face, source), compare(
        pipeline, pipeline.extract([face])[0], _probes(pipeline, target, face_filter)
    )


def _probes(
    pipeline: Pipeline, image: bytes, face_filter: FaceFilter, check: PhotoCheck | None = None
) -> list[Template]:
    faces = _faces(pipeline, image, face_filter)
    probes = pipeline.extract([check.scored(face) for face in faces] if check else faces)
    return [replace(probe, face=probe.face and _with_box(probe.face, image)) for probe in probes]


def _faces(pipeline: Pipeline, image: bytes, face_filter: FaceFilter) -> list[Face]:
    faces = [
        face for face in pipeline.detect(image, cropped=face_filter.cropped)[:MAX_FACES] if _passes(face, face_filter)
    ]
    if not faces:
        raise KernelfaceError(Code.NO_FACE, "No face was found.")
    return faces[: face_filter.max_faces]


def _passes(face: Face, face_filter: FaceFilter) -> bool:
    if face.score is None:  # treated as a crop, because the caller said so or because of its size
        return face_filter.cropped or not face.featureless
    return face.score >= face_filter.min_score


def _with_box(face: Face, image: bytes) -> Face:
    """Give a crop the whole picture as its box."""
    if face.box:
        return face
    picture = decode(image)
    return replace(face, box=Box(0, 0, picture.width, picture.height))
