"""CompreFace's routes: subjects and their examples, recognition, detection and verification."""

from typing import Annotated, Any

from fastapi import Body as JsonBody
from fastapi import Depends, Query, Request, Response
from pydantic import BaseModel

from ...errors import Code, KernelfaceError
from ...gallery.enrolment import Upload
from ...imaging.face import Face
from ...recognition.spaces import Decision, Refusal
from ...store.roster import image_not_found_error
from ..checkins.doors import door_name
from ..checkins.recording import foreground_sightings
from ..checkins.routes import check_in
from ..checkins.schemas import PhotoCheck
from ..http.roles import Caller, Role
from ..http.workers import Backend, Queue
from ..people.service import get_image
from . import service
from .service import FaceFilter
from .wire import MAX_BODY, Body, CompreFaceError, Fault, gallery_of, new_router

collection_router = new_router("/recognition", role=Role.MANAGE)
recognition_router = new_router("", role=Role.IDENTIFY, max_body=MAX_BODY)

_MAX_PAGE = 2_000  # as in Spring, on which CompreFace is built
_MAX_PREDICTIONS = 1_000
_NOBODY = {"subject": "unknown", "similarity": 0.0}  # Double Take and Viseron both reserve this name for strangers
# Clients' thresholds were chosen for CompreFace's detector, whose scores are near 1 and whose default is 0.8.
# Our scores are mapped to the range from 0.8 to 1, so that the default keeps every face that our own API finds.
_MIN_PROBABILITY = 0.8


class Subject(BaseModel):
    subject: str


@collection_router.get("/subjects")
async def list_subjects(request: Request) -> dict[str, list[str]]:
    return {"subjects": await Backend.of(request).read(service.list_subjects, gallery_of(request))}


@collection_router.post("/subjects", status_code=201)
async def add_subject(request: Request, body: Subject) -> Subject:
    return Subject(subject=await Backend.of(request).write(service.add_subject, gallery_of(request), body.subject))


@collection_router.put("/subjects/{name:path}")
async def rename_subject(request: Request, name: str, body: Annotated[Subject | str, JsonBody()]) -> dict[str, bool]:
    new_name = body if isinstance(body, str) else body.subject  # the .NET SDK sends the bare string
    return {"updated": await Backend.of(request).write(service.rename_subject, gallery_of(request), name, new_name)}


@collection_router.delete("/subjects/{name:path}")
async def delete_subject(request: Request, name: str) -> Subject:
    await Backend.of(request).write(service.delete_subject, gallery_of(request), name)
    return Subject(subject=name)


@collection_router.delete("/subjects")
async def delete_subjects(request: Request) -> dict[str, int]:
    return {"deleted": await Backend.of(request).write(service.delete_subjects, gallery_of(request))}


@collection_router.post("/faces", status_code=201, max_body=MAX_BODY)
async def add_example(request: Request, subject: str | None = None) -> dict[str, str]:
    body = await Body.of(request)
    if (name := body.text("subject") if subject is None else subject) is None:
        raise CompreFaceError(Fault.MISSING_PARAMETER, "Say whose face this is, with the parameter `subject`.")
    # CompreFace refuses any second face too, and its answer has no place for a warning.
    face = Upload(body.file("file").filename, body.file("file").read, only_face=True)
    return (await Backend.of(request).write(service.add_example, gallery_of(request), name, face))._asdict()


@collection_router.get("/faces")
async def list_examples(
    request: Request, subject: str = "", page: Annotated[int, Query(lt=2**31)] = 0, size: int = 20
) -> dict[str, Any]:
    page, size = max(page, 0), min(size, _MAX_PAGE) if size > 0 else 20
    examples, total = await Backend.of(request).read(
        service.list_examples, gallery_of(request), subject or None, page * size, size
    )
    return {
        "faces": [example._asdict() for example in examples],
        "page_number": page,
        "page_size": size,
        "total_pages": -(-total // size),
        "total_elements": total,
    }


@collection_router.delete("/faces")
async def delete_examples_of_subject(request: Request, subject: str = "") -> dict[str, int]:
    if not subject.strip():  # an unset variable in a client would erase everyone
        raise CompreFaceError(Fault.MISSING_PARAMETER, "Name the `subject`. To erase everyone, use DELETE /subjects.")
    return {"deleted": await Backend.of(request).write(service.delete_examples_of, gallery_of(request), subject)}


@collection_router.delete("/faces/{image_id}")
async def delete_example(request: Request, image_id: str) -> dict[str, str]:
    deleted = await Backend.of(request).write(service.delete_examples, gallery_of(request), [image_id])
    if not deleted:
        raise image_not_found_error()
    return deleted[0]._asdict()


@collection_router.post("/faces/delete")
async def delete_examples(request: Request, image_ids: Annotated[list[str], JsonBody()]) -> list[dict[str, str]]:
    deleted = await Backend.of(request).write(service.delete_examples, gallery_of(request), image_ids)
    return [example._asdict() for example in deleted]


@collection_router.get("/faces/{image_id}/img")
async def get_example(request: Request, image_id: str) -> Response:
    try:
        image = await Backend.of(request).read(get_image, gallery_of(request), image_id)
    except KernelfaceError as error:
        if error.code is not Code.IMAGE_NOT_FOUND:
            raise
        return Response(media_type="application/octet-stream")
    return Response(image.region or image.crop, media_type="image/jpeg" if image.region else "image/png")


async def _face_filter(
    limit: Annotated[int, Query(ge=0)] = 0,
    det_prob_threshold: Annotated[float, Query(ge=0, le=1)] = 0,
    detect_faces: bool = True,
) -> FaceFilter:
    min_score = (det_prob_threshold - _MIN_PROBABILITY) / (1 - _MIN_PROBABILITY)
    return FaceFilter(max_faces=limit or None, min_score=min_score, cropped=not detect_faces)


_Filter = Annotated[FaceFilter, Depends(_face_filter)]


@recognition_router.post("/recognition/recognize")
async def recognise(request: Request, face_filter: _Filter, prediction_count: int = 1) -> dict[str, Any]:
    if prediction_count < 1 and prediction_count != -1:
        raise CompreFaceError(Fault.PREDICTION_COUNT, "`prediction_count` must be at least 1, or -1 for everyone.")
    top_k = _MAX_PREDICTIONS if prediction_count == -1 else min(prediction_count, _MAX_PREDICTIONS)
    backend, image = Backend.of(request), (await Body.of(request)).file("file").read()
    snapshot, decisions = await backend.read_model(service.identify_all, gallery_of(request), image, face_filter, top_k)
    backend.metrics.count_identification(decisions[0])
    if snapshot.gallery.compreface_checkins:
        for sighting in foreground_sightings(snapshot, decisions, door_name(Caller.of(request), None)):
            await check_in(request, sighting)
    result, sees_everyone = [], Caller.of(request).sees_everyone
    for decision in decisions:
        subjects = [
            {"subject": snapshot.roster.person(candidate.label).name, "similarity": _similarity(decision, rank)}
            for rank, candidate in enumerate(decision.candidates)
        ]
        if decision.refusal is Refusal.PHOTO_CHECK or (subjects and not sees_everyone):
            subjects = subjects[:1] if decision.accepted else [_NOBODY]
        result.append(_face(decision.face) | {"subjects": subjects})
        if verdict := PhotoCheck.of(decision, sees_everyone=sees_everyone):
            result[-1]["photo_check"] = verdict.model_dump()
    return {"result": result}


@recognition_router.post("/recognition/faces/{image_id}/verify")
async def verify_against_example(request: Request, image_id: str, face_filter: _Filter) -> dict[str, Any]:
    image, discreet = (await Body.of(request)).file("file").read(), not Caller.of(request).sees_everyone
    name, decisions = await Backend.of(request).read_model(
        service.verify_all, gallery_of(request), image_id, image, face_filter, discreet=discreet
    )
    return {
        "result": [
            _face(decision.face)
            | ({"subject": name, "similarity": _similarity(decision)} if decision.candidates else _NOBODY)
            for decision in decisions
        ]
    }


@recognition_router.post("/detection/detect")
async def detect(request: Request, face_filter: _Filter) -> dict[str, Any]:
    image = (await Body.of(request)).file("file").read()
    return {"result": [_face(face) for face in await Backend.of(request).read(service.detect, image, face_filter)]}


@recognition_router.post("/verification/verify")
async def verify_two_pictures(request: Request, face_filter: _Filter) -> dict[str, Any]:
    body = await Body.of(request)
    source, decisions = await Backend.of(request).read(
        service.compare_all, body.file("source_image").read(), body.file("target_image").read(), face_filter
    )
    matches = [_face(decision.face) | {"similarity": _similarity(decision)} for decision in decisions]
    return {"result": [{"source_image_face": _face(source), "face_matches": matches}]}


@recognition_router.route(["GET", "POST", "PUT", "DELETE"], "/{path:path}", role=Role.ANYONE, queue=Queue.NONE)
async def refuse_the_rest() -> None:
    raise CompreFaceError(Fault.NOT_SERVED, "kernelface does not serve this part of CompreFace's API.")


def _face(face: Face | None) -> dict[str, Any]:
    assert face and face.box
    x, y, width, height = face.box
    probability = 1.0 if face.score is None else _MIN_PROBABILITY + (1 - _MIN_PROBABILITY) * face.score
    box = {"probability": round(probability, 5), "x_min": x, "y_min": y, "x_max": x + width, "y_max": y + height}
    return {"box": box}


def _similarity(decision: Decision, rank: int = 0) -> float:
    """Return five decimal places, as CompreFace does, rounded down so that no stranger reaches 0.5."""
    return int(decision.similarity(decision.candidates[rank]) * 1e5) / 1e5
