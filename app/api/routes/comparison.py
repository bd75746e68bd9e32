"""Say whether two pictures show one person."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ...errors import Code
from ...images.decode import MAX_IMAGE_BYTES
from ...service import comparison
from ..auth.guard import Guarded
from ..auth.policy import MIB, Policy, Queue, Role
from ..params.forms import Field, Form
from ..params.options import Cropped
from ..problems import IMAGE_CODES, documented
from ..schemas.identification import Comparison, box_of
from ..server.backend import Backend

router = APIRouter(tags=["identification"], route_class=Guarded)

_PAIR = Form(
    "CompareForm",
    may_use_disk=False,
    first=Field("A photo, or a 92x112 face crop."),
    second=Field("The one to compare it with."),
)
FalseMatchRate = Annotated[
    float, Query(ge=1e-4, le=0.1, description="The most that may match, of pairs of different people.")
]


@router.post(
    "/compare",
    openapi_extra=_PAIR.openapi,
    responses=documented(*IMAGE_CODES, Code.WEIGHTS_MISSING, Code.WEIGHTS_INVALID, Code.NETWORK_UNCALIBRATED),
)
@Policy(Role.IDENTIFY, Queue.PROBE, max_body=2 * MAX_IMAGE_BYTES + MIB)
async def compare(
    request: Request, false_match_rate: FalseMatchRate = comparison.DEFAULT_RATE, cropped: Cropped = False
) -> Comparison:
    """Compare the subject of each picture. No gallery is read, and nothing is stored."""
    async with _PAIR.read(request) as form:
        first, second = form["first"][0].read(), form["second"][0].read()
    reference, decision = await Backend.of(request).read(
        comparison.compare, first, second, cropped=cropped, false_match_rate=false_match_rate
    )
    return Comparison(
        match=decision.accepted,
        distance=decision.candidates[0].distance,
        threshold=decision.public_threshold,
        false_match_rate=false_match_rate,
        first_box=box_of(reference),
        second_box=box_of(decision.face),
    )
