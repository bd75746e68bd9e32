"""Say who comes before a camera."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ...errors import Code, KernelfaceError
from ...service import visits as use_cases
from ...service.names import DEFAULT_GALLERY
from ...visits.frames import FRAMES_A_SECOND
from ...visits.tracker import LEAST_MIN_FACE
from ..auth.caller import Caller
from ..auth.guard import Guarded
from ..auth.policy import MIB, Policy, Queue, Role
from ..params.forms import Field, Form, Part
from ..params.options import Gallery
from ..params.times import TimeText
from ..problems import IMAGE_CODES, MODEL_CODES, documented
from ..schemas.visits import FramesIdentification
from ..server.allowance import allowance_for
from ..server.backend import Backend
from ..server.recording import check_in

router = APIRouter(tags=["identification"], route_class=Guarded)

_LATEST_SECONDS = 1e11  # room for POSIX times
_FRAMES = Form(
    "FramesForm",
    may_use_disk=False,
    images=Field("One camera's frames, in time order.", repeated=True),
    times=Field(
        f"Each frame's time in seconds, with commas between. Without it, {FRAMES_A_SECOND} frames make a second.",
        required=False,
        text_example="0,0.2,0.4",
    ),
    state=Field("From the answer to the frames before these. It implies `follow`.", required=False, text_example="-"),
)


@router.post(
    "/identify/frames",
    openapi_extra=_FRAMES.openapi,
    responses=documented(
        Code.EMPTY_GALLERY,
        Code.TOO_MANY_FILES,
        Code.TOO_MUCH_WORK,
        Code.PHOTO_CHECK_UNAVAILABLE,
        *IMAGE_CODES,
        *MODEL_CODES,
    ),
)
@Policy(Role.IDENTIFY, Queue.PROBE, max_body=256 * MIB)
async def identify_frames(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    checkin: Annotated[bool, Query(description="Record each named person, if the gallery's log is on.")] = False,
    follow: Annotated[bool, Query(description="More frames will follow, so the answer has a `state`.")] = False,
    min_face: Annotated[
        int | None,
        Query(
            ge=LEAST_MIN_FACE,
            le=10_000,
            description="A face that is narrower, in pixels, is a passer-by's. By default a tenth of the frame's short "
            "side, and at least 70.",
        ),
    ] = None,
    start: Annotated[
        TimeText,
        Query(
            max_length=64,
            description="For a recording: the time at which `times` was 0, from which check-ins are dated. Without a "
            "zone, it is in the gallery's `time_zone`. It takes a key that may manage the gallery.",
            examples=["2026-03-01T08:00:00Z"],
        ),
    ] = None,
) -> FramesIdentification:
    """Follow every face through the frames, pool each one's frames, and name it or not. Nothing of them is stored."""
    backend, caller = Backend.of(request), Caller.of(request)
    if start is not None:
        caller.require_role(Role.MANAGE)
    async with _FRAMES.read(request) as form, allowance_for(request) as allowance:
        state = _text(form["state"])
        outcome = await backend.read(
            use_cases.identify_frames,
            gallery,
            [part.read for part in form["images"]],
            _seconds(_text(form["times"])),
            allowance,
            use_cases.FrameOptions(checkin, min_face, start),
            follow=follow or bool(state),
            state=state,
        )
    for visit in outcome.visits:
        if visit.is_news:
            backend.metrics.count_visit(gallery, named=visit.status == "named")
    checkins = await check_in(request, outcome.snapshot, list(outcome.reports.values()))
    return FramesIdentification.of(outcome, checkins, sees_everyone=caller.sees_everyone)


def _text(parts: list[Part]) -> str | None:
    return parts[0].text() if parts and parts[0].size else None


def _seconds(times: str | None) -> list[float] | None:
    if times is None:
        return None
    try:
        seconds = [float(time) for time in times.split(",", 10_000)]
    except ValueError:
        seconds = [-1]
    if not all(0 <= time <= _LATEST_SECONDS for time in seconds):
        raise KernelfaceError(Code.INVALID_REQUEST, "Send `times` as seconds with commas between, such as 0,0.2,0.4.")
    return seconds
