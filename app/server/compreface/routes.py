"""CompreFace's routes: subjects and their examples, recognition, detection and verification.

A subject is a person, known by name. An example is one of the person's pictures.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from fastapi import Body as JsonBody
from fastapi import Depends, Query, Request, Response
from pydantic import BaseModel, BeforeValidator, Field

from ...errors import Code, KernelfaceError
from ...gallery.enrolment import Upload
from ...gallery.names import clean_name
from ...imaging.codec import decode
from ...imaging.face import MAX_FACES, Face
from ...imaging.geometry import Box
from ...imaging.photo_check import PhotoChecker
from ...recognition.descriptors import Template
from ...recognition.pipeline import Pipeline, compare
from ...recognition.spaces import Decision, Refusal
from ...store.roster import Roster, image_not_found_error
from ...store.snapshot import Snapshot
from ...store.store import Change, Store
from ..checkins.doors import door_name
from ..checkins.photo_check import photo_check_of
from ..checkins.recording import check_in, foreground_sightings
from ..http.roles import Caller, Role
from ..http.workers import Backend, Queue
from ..identify.pictures import comparison_pipeline, disclosed, identify_probes, verify_probes
from ..people.enrolment import EnrolOptions, enrol
from ..people.identities import NewIdentity, create_identity
from ..people.images import fetch_image
from ..people.merging import merge
from ..people.records import edit_person, erase_images, erase_people
from .wire import Body, CompreFaceError, Fault, KeyGallery, new_router

_MAX_BODY = 32 * 2**20  # CompreFace takes 5 MB for a picture
_MAX_PAGE = 2_000  # as in Spring, on which CompreFace is built
_MAX_PREDICTIONS = 1_000
_NOBODY = {"subject": "unknown", "similarity": 0.0}  # Double Take and Viseron both reserve this name for strangers
# Clients' thresholds were chosen for CompreFace's detector, whose scores are near 1 and whose default is 0.8.
# Our scores are mapped to the range from 0.8 to 1, so that the default keeps every face that our own API finds.
_MIN_PROBABILITY = 0.8

collection_router = new_router("/recognition", role=Role.MANAGE)
recognition_router = new_router("", role=Role.IDENTIFY, max_body=_MAX_BODY)

_Body = Annotated[Body, Depends(Body.of)]
# The body is {"subject": NAME}, but the .NET SDK sends the bare name.
_SUBJECT_OF_BODY = BeforeValidator(lambda body: body.get("subject") if isinstance(body, dict) else body)
_NewName = Annotated[str, _SUBJECT_OF_BODY, JsonBody()]


@collection_router.get("/subjects")
def list_subjects(store: Store, gallery: KeyGallery) -> dict[str, list[str]]:
    names = (person.name for person in store.reader.current(gallery).roster.alphabetical)
    return {"subjects": list(dict.fromkeys(names))}


@collection_router.post("/subjects", status_code=201)
def add_subject(store: Store, gallery: KeyGallery, subject: Annotated[str, JsonBody(embed=True)]) -> dict[str, str]:
    if store.reader.current(gallery).roster.namesakes(subject):
        raise KernelfaceError(Code.NAME_CONFLICT, "This subject already exists.")
    return {"subject": create_identity(store, NewIdentity(name=subject), gallery).name}


@collection_router.put("/subjects/{name:path}")
def rename_subject(store: Store, gallery: KeyGallery, name: str, body: _NewName) -> dict[str, bool]:
    """Rename a subject, or merge it into the subject that has the new name."""
    new_name = clean_name(body)
    with store.changing(gallery) as change:
        roster = change.before.roster
        source, target = _label_of(roster, name), _find_label(roster, new_name)
        if target is not None and target != source:
            merge(change, roster.identity_ids[target], roster.identity_ids[source])
            change.apply()
        elif new_name != name:
            edit_person(change, roster.identity_ids[source], {"name": new_name})
    return {"updated": new_name != name}


@collection_router.delete("/subjects/{name:path}")
def delete_subject(store: Store, gallery: KeyGallery, name: str) -> dict[str, str]:
    with store.changing(gallery) as change:
        roster = change.before.roster
        erase_people(change, [roster.identity_ids[_label_of(roster, name)]], "delete_identity")
    return {"subject": name}


@collection_router.delete("/subjects")
def delete_subjects(store: Store, gallery: KeyGallery) -> dict[str, int]:
    """Erase everyone in one transaction. The gallery and its keys stay."""
    with store.changing(gallery) as change:
        everyone = list(change.before.roster.identity_ids)
        erase_people(change, everyone, "delete_identity")
    return {"deleted": len(everyone)}


@collection_router.post("/faces", status_code=201, max_body=_MAX_BODY)
def add_example(store: Store, gallery: KeyGallery, body: _Body, subject: str | None = None) -> dict[str, str]:
    if subject is None and "subject" not in body:
        raise CompreFaceError(Fault.MISSING_PARAMETER, "Say whose face this is, with the parameter `subject`.")
    subject = subject or body["subject"].text()
    roster = store.reader.current(gallery).roster
    label = _find_label(roster, subject)
    name = clean_name(subject if label is None else roster.person(label).name)
    # CompreFace refuses any second face too, and its answer has no place for a warning. Double Take relabels a picture
    # by adding it again under another name.
    options = EnrolOptions(only_face=True, take_over=True)
    try:
        enrolled = enrol(store, gallery, [Upload(body["file"].filename, body["file"].read, name)], options).enrolled[0]
    except KernelfaceError as error:
        if isinstance(skipped := error.extra.get("skipped"), list):
            raise KernelfaceError(skipped[0].code, skipped[0].detail) from error
        raise
    return {"image_id": enrolled.image_id, "subject": subject}


@collection_router.get("/faces")
def list_examples(
    store: Store, gallery: KeyGallery, subject: str = "", page: Annotated[int, Query(lt=2**31)] = 0, size: int = 20
) -> dict[str, Any]:
    page, size = max(page, 0), min(size, _MAX_PAGE) if size > 0 else 20
    roster = store.reader.current(gallery).roster
    labels = roster.namesakes(subject) if subject else range(len(roster.identity_ids))
    rows = np.flatnonzero(np.isin(roster.labels, labels))
    return {
        "faces": [_example(roster, row) for row in rows[page * size : (page + 1) * size]],
        "page_number": page,
        "page_size": size,
        "total_pages": -(-len(rows) // size),
        "total_elements": len(rows),
    }


@collection_router.delete("/faces")
def delete_examples_of_subject(store: Store, gallery: KeyGallery, subject: str = "") -> dict[str, int]:
    """Erase a subject's examples and keep the person. Double Take calls this before it enrols the person again."""
    if not subject.strip():  # an unset variable in a client would erase everyone
        raise CompreFaceError(Fault.MISSING_PARAMETER, "Name the `subject`. To erase everyone, use DELETE /subjects.")
    with store.changing(gallery) as change:
        label = _find_label(change.before.roster, subject)
        rows = [] if label is None else change.before.roster.rows_of(label).tolist()
        return {"deleted": len(_erase_examples(change, rows))}


@collection_router.delete("/faces/{image_id}")
def delete_example(store: Store, gallery: KeyGallery, image_id: str) -> dict[str, str]:
    with store.changing(gallery) as change:
        return _erase_examples(change, [change.before.roster.row_of(image_id)])[0]


@collection_router.post("/faces/delete")
def delete_examples(store: Store, gallery: KeyGallery, ids: Annotated[list[str], JsonBody()]) -> list[dict[str, str]]:
    """Erase the examples that exist, with one refit."""
    with store.changing(gallery) as change:
        return _erase_examples(change, change.before.roster.rows_of_images(ids))


@collection_router.get("/faces/{image_id}/img")
def get_example(store: Store, gallery: KeyGallery, image_id: str) -> Response:
    try:
        image = fetch_image(store, gallery, image_id)
    except KernelfaceError as error:
        if error.code is not Code.IMAGE_NOT_FOUND:
            raise
        return Response(media_type="application/octet-stream")  # CompreFace answers with an empty body
    return Response(image.region or image.crop, media_type="image/jpeg" if image.region else "image/png")


def _erase_examples(change: Change, rows: Sequence[int]) -> list[dict[str, str]]:
    if rows:
        erase_images(change, [change.before.roster.image_ids[row] for row in rows])
        change.apply(erasure=True)
    return [_example(change.before.roster, row) for row in rows]


def _example(roster: Roster, row: int) -> dict[str, str]:
    return {"image_id": roster.image_ids[row], "subject": roster.person(roster.labels[row]).name}


def _find_label(roster: Roster, name: str) -> int | None:
    labels = roster.namesakes(name)
    if len(labels) > 1:
        detail = f"{len(labels)} people have this name. Use kernelface's own API, which goes by id."
        raise KernelfaceError(Code.AMBIGUOUS_NAME, detail)
    return labels[0] if labels else None


def _label_of(roster: Roster, name: str) -> int:
    if (label := _find_label(roster, name)) is None:
        raise KernelfaceError(Code.IDENTITY_NOT_FOUND, "There is no such subject.")
    return label


class FaceFilter(BaseModel):
    """The query parameters that select which of a picture's faces are answered."""

    limit: int = Field(0, ge=0)  # 0 means all
    det_prob_threshold: float = Field(0, ge=0, le=1)
    detect_faces: bool = True

    def faces(self, pipeline: Pipeline, image: bytes) -> list[Face]:
        faces = list(filter(self._accepts, pipeline.detect(image, cropped=not self.detect_faces)[:MAX_FACES]))
        if not faces:
            raise KernelfaceError(Code.NO_FACE, "No face was found.")
        return faces[: self.limit or None]

    def probes(self, pipeline: Pipeline, image: bytes, check: PhotoChecker | None = None) -> list[Template]:
        faces = self.faces(pipeline, image)
        probes = pipeline.extract([check.scored(face) for face in faces] if check else faces)
        return [replace(probe, face=_with_box(probe.face, image)) for probe in probes]

    def _accepts(self, face: Face) -> bool:
        if face.score is None:  # treated as a crop, because the caller said so or because of its size
            return not (self.detect_faces and face.featureless)
        return _probability(face) >= self.det_prob_threshold


_Filter = Annotated[FaceFilter, Query()]


@recognition_router.post("/recognition/recognize")
async def recognise(
    request: Request, gallery: KeyGallery, body: _Body, face_filter: _Filter, prediction_count: int = 1
) -> dict[str, Any]:
    if prediction_count < 1 and prediction_count != -1:
        raise CompreFaceError(Fault.PREDICTION_COUNT, "`prediction_count` must be at least 1, or -1 for everyone.")
    top_k = _MAX_PREDICTIONS if prediction_count == -1 else min(prediction_count, _MAX_PREDICTIONS)
    backend, caller, image = Backend.of(request), Caller.of(request), body["file"].read()

    def identify(store: Store, gallery: str) -> tuple[Snapshot, list[Decision]]:
        snapshot = store.fitted(gallery)
        check = photo_check_of(store, snapshot.gallery) if snapshot.gallery.compreface_checkins else None
        return snapshot, identify_probes(snapshot, face_filter.probes(snapshot.pipeline, image, check), top_k, check)

    snapshot, decisions = await backend.read_model(identify, gallery)
    backend.metrics.count_identification(decisions[0])
    if snapshot.gallery.compreface_checkins:
        for sighting in foreground_sightings(snapshot, decisions, door_name(caller, None)):
            await check_in(request, sighting)
    return {"result": [_recognised_face(snapshot.roster, disclosed(decision, caller)) for decision in decisions]}


def _recognised_face(roster: Roster, decision: Decision) -> dict[str, Any]:
    subjects = [_match(roster, decision, rank) for rank in range(len(decision.candidates))]
    if not subjects and decision.refusal is not Refusal.NOBODY_ENROLLED:
        subjects = [_NOBODY]
    result = {"box": _box(decision.face), "subjects": subjects}
    return result | {"photo_check": decision.photo_check} if decision.photo_check else result


@recognition_router.post("/recognition/faces/{image_id}/verify")
async def verify_against_example(
    request: Request, gallery: KeyGallery, image_id: str, body: _Body, face_filter: _Filter
) -> dict[str, Any]:
    """Verify each face against the person who has this example."""
    image, caller = body["file"].read(), Caller.of(request)

    def verify(store: Store, gallery: str) -> list[dict[str, Any]]:
        snapshot = store.fitted(gallery)
        roster = snapshot.roster
        label = int(roster.labels[roster.rows_by_id[image_id]]) if image_id in roster.rows_by_id else None
        if label in roster.expired():
            label = None
        if label is None and caller.sees_everyone:
            raise image_not_found_error()
        decisions = verify_probes(snapshot, face_filter.probes(snapshot.pipeline, image), label, caller)
        return [{"box": _box(each.face)} | (_match(roster, each) if each.candidates else _NOBODY) for each in decisions]

    return {"result": await Backend.of(request).read_model(verify, gallery)}


@recognition_router.post("/detection/detect")
def detect(store: Store, body: _Body, face_filter: _Filter) -> dict[str, Any]:
    image = body["file"].read()
    faces = face_filter.faces(Pipeline.of(store.extractor), image)
    return {"result": [{"box": _box(_with_box(face, image))} for face in faces]}


@recognition_router.post("/verification/verify")
def verify_two_pictures(store: Store, body: _Body, face_filter: _Filter) -> dict[str, Any]:
    """Compare each face of the target with the source's only face."""
    source, target = body["source_image"].read(), body["target_image"].read()
    pipeline = comparison_pipeline(store.extractor)
    face, *others = face_filter.model_copy(update={"limit": 0}).faces(pipeline, source)
    if others:
        raise KernelfaceError(Code.SEVERAL_FACES, "The source shows more than one face. Crop it to one.")
    decisions = compare(pipeline, pipeline.extract([face])[0], face_filter.probes(pipeline, target))
    matches = [{"box": _box(decision.face), "similarity": _similarity(decision)} for decision in decisions]
    return {"result": [{"source_image_face": {"box": _box(_with_box(face, source))}, "face_matches": matches}]}


@recognition_router.route(["GET", "POST", "PUT", "DELETE"], "/{path:path}", role=Role.ANYONE, queue=Queue.NONE)
async def refuse_the_rest() -> None:
    raise CompreFaceError(Fault.NOT_SERVED, "kernelface does not serve this part of CompreFace's API.")


def _with_box(face: Face, image: bytes) -> Face:
    """Give a crop the whole picture as its box."""
    if face.box:
        return face
    picture = decode(image)
    return replace(face, box=Box(0, 0, picture.width, picture.height))


def _box(face: Face) -> dict[str, float]:
    assert face.box
    x, y, width, height = face.box
    probability = round(_probability(face), 5)
    return {"probability": probability, "x_min": x, "y_min": y, "x_max": x + width, "y_max": y + height}


def _probability(face: Face) -> float:
    return 1.0 if face.score is None else _MIN_PROBABILITY + (1 - _MIN_PROBABILITY) * face.score


def _match(roster: Roster, decision: Decision, rank: int = 0) -> dict[str, Any]:
    return {"subject": roster.person(decision.candidates[rank].label).name, "similarity": _similarity(decision, rank)}


def _similarity(decision: Decision, rank: int = 0) -> float:
    """Return five decimal places, as CompreFace does, rounded down so that no stranger reaches 0.5."""
    return int(decision.similarity(decision.candidates[rank]) * 1e5) / 1e5
