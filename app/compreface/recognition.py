"""The routes that look at a picture: recognise, verify against an example, detect, and verify two pictures."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request

from ..api.auth.caller import Caller
from ..api.auth.policy import Policy, Queue, Role
from ..api.schemas.photo_check import PhotoCheckJson
from ..api.server.backend import Backend
from ..api.server.recording import check_in
from ..faces.face import Face
from ..matching.decision import Decision, Refusal
from ..service.checkins.recording import Report
from . import spotting
from .bodies import MAX_BODY, Body
from .errors import CompreFaceError, Fault
from .routing import gallery_of, new_router
from .spotting import Search

router = new_router("")

_PROBE = Policy(Role.IDENTIFY, Queue.PROBE, max_body=MAX_BODY)
_MAX_PREDICTIONS = 1_000
_NOBODY = {"subject": "unknown", "similarity": 0.0}  # Double Take and Viseron both keep this name for strangers
# Clients' thresholds were chosen for CompreFace's detector, whose scores are near 1 and whose default is 0.8.
# Ours are spread from there up, so that the default loses no face that our own API would find.
_LEAST_PROBABILITY = 0.8


async def _search(
    limit: Annotated[int, Query(ge=0)] = 0,
    det_prob_threshold: Annotated[float, Query(ge=0, le=1)] = 0,
    detect_faces: bool = True,
) -> Search:
    least_score = (det_prob_threshold - _LEAST_PROBABILITY) / (1 - _LEAST_PROBABILITY)
    return Search(most=limit or None, least_score=least_score, cropped=not detect_faces)


Wanted = Annotated[Search, Depends(_search)]


@router.post("/recognition/recognize")
@_PROBE
async def recognise(request: Request, search: Wanted, prediction_count: int = 1) -> dict[str, Any]:
    if prediction_count < 1 and prediction_count != -1:
        raise CompreFaceError(Fault.PREDICTION_COUNT, "`prediction_count` must be at least 1, or -1 for everyone.")
    top_k = _MAX_PREDICTIONS if prediction_count == -1 else min(prediction_count, _MAX_PREDICTIONS)
    backend, image = Backend.of(request), (await Body.of(request)).file("file").read()
    snapshot, decisions = await backend.read(spotting.identify_all, gallery_of(request), image, search, top_k)
    backend.metrics.count_identification(decisions[0])
    if snapshot.gallery.compreface_checkins:
        reports = [Report.of(snapshot, decision) for decision in decisions if decision.accepted or decision.photo_check]
        await check_in(request, snapshot, reports)
    result, sees_everyone = [], Caller.of(request).sees_everyone
    for decision in decisions:
        subjects = [
            {"subject": snapshot.roster.names[candidate.label], "similarity": _similarity(decision, rank)}
            for rank, candidate in enumerate(decision.candidates)
        ]
        if decision.refusal is Refusal.PHOTO_CHECK or (subjects and not sees_everyone):
            subjects = subjects[:1] if decision.accepted else [_NOBODY]
        result.append(_face(decision.face) | {"subjects": subjects})
        if verdict := PhotoCheckJson.of(decision, sees_everyone=sees_everyone):
            result[-1]["photo_check"] = verdict.model_dump()
    return {"result": result}


@router.post("/recognition/faces/{image_id}/verify")
@_PROBE
async def verify_against_example(request: Request, image_id: str, search: Wanted) -> dict[str, Any]:
    image, discreet = (await Body.of(request)).file("file").read(), not Caller.of(request).sees_everyone
    name, decisions = await Backend.of(request).read(
        spotting.verify_all, gallery_of(request), image_id, image, search, discreet=discreet
    )
    return {
        "result": [
            _face(decision.face)
            | ({"subject": name, "similarity": _similarity(decision)} if decision.candidates else _NOBODY)
            for decision in decisions
        ]
    }


@router.post("/detection/detect")
@_PROBE
async def detect(request: Request, search: Wanted) -> dict[str, Any]:
    image = (await Body.of(request)).file("file").read()
    return {"result": [_face(face) for face in await Backend.of(request).read(spotting.detect, image, search)]}


@router.post("/verification/verify")
@_PROBE
async def verify_two_pictures(request: Request, search: Wanted) -> dict[str, Any]:
    body = await Body.of(request)
    source, decisions = await Backend.of(request).read(
        spotting.compare_all, body.file("source_image").read(), body.file("target_image").read(), search
    )
    matches = [_face(decision.face) | {"similarity": _similarity(decision)} for decision in decisions]
    return {"result": [{"source_image_face": _face(source), "face_matches": matches}]}


@router.api_route("/{path:path}", methods=["GET", "POST", "PUT", "DELETE"])
@Policy(Role.ANYONE, Queue.NONE)
async def refuse_the_rest() -> None:
    raise CompreFaceError(Fault.NOT_SERVED, "kernelface does not serve this part of CompreFace's API.")


def _face(face: Face | None) -> dict[str, Any]:
    assert face and face.box
    x, y, width, height = face.box
    probability = 1.0 if face.score is None else _LEAST_PROBABILITY + (1 - _LEAST_PROBABILITY) * face.score
    box = {"probability": round(probability, 5), "x_min": x, "y_min": y, "x_max": x + width, "y_max": y + height}
    return {"box": box}


def _similarity(decision: Decision, rank: int = 0) -> float:
    """To five places, as CompreFace gives it, and rounded down so that no stranger reaches 0.5."""
    return int(decision.similarity(decision.candidates[rank]) * 1e5) / 1e5
