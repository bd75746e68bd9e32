"""The answer to a camera's frames."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, Self, cast

from pydantic import BaseModel, Field

from ...service.checkins.recording import Outcome
from ...service.state.roster import Roster
from ...service.visits import VisitOutcome
from ...visits import decisions
from .box import BoxJson
from .checkins import CheckinOutcome
from .people import VALID_UNTIL, membership_fields
from .photo_check import PhotoCheckJson

Status = Literal["named", "unknown", "refused", "undecided"]
Reason = Literal["distant", "still"]


class VisitJson(BaseModel):
    """One person's stay before the camera."""

    id: str = Field(description="The same in every answer, for as long as the face is followed.")
    status: Status = Field(
        description="`undecided` asks for more frames. `unknown` may yet become `named`. For `refused`, see "
        "`photo_check`."
    )
    identity: str | None = Field(description="Null unless the visit is `named`.", examples=["s1"])
    identity_id: str | None
    external_id: str | None = Field(examples=["1011"])
    valid_until: datetime | None = Field(description=VALID_UNTIL)
    lapsed: bool = Field(description="Whether the named person's `valid_until` has passed.")
    distance: float | None = Field(
        description="From the pooled template to the nearest person. An identify key gets null for a stranger.",
        examples=[0.31],
    )
    threshold: float | None = Field(
        description="The largest distance that gets a name. Like `distance`, it is null until the face has moved.",
        examples=[0.72],
    )
    quality: float | None = Field(description="From 0 to 1. Under 0.5 the face is dark or turned away.")
    box: BoxJson = Field(description="Where the face was last seen.")
    frames: int = Field(description="How many frames the template rests on.", examples=[5])
    first_seen: float = Field(description="In seconds, on the clock of `times`.")
    last_seen: float
    in_view: bool = Field(description="Whether the last frame shows the face.")
    photo_check: PhotoCheckJson | None = Field(description="Null while the gallery's is off, or awaits more frames.")
    checkin: CheckinOutcome | None = Field(description="With `checkin=true`, for a visit that these frames show.")


class IgnoredFace(BaseModel):
    reason: Reason = Field(description="It is too small, like a passer-by's, or does not move, like a picture.")
    box: BoxJson


class FramesIdentification(BaseModel):
    visits: list[VisitJson] = Field(description="The subject first: whoever is largest and most central, for longest.")
    ignored: list[IgnoredFace] = Field(description="The last frame's other faces.")
    state: str | None = Field(description="With `follow=true`: send it with the next frames.")
    model_revision: int = Field(examples=[7])

    @classmethod
    def of(cls, outcome: VisitOutcome, checkins: Sequence[Outcome], *, sees_everyone: bool) -> Self:
        """`checkins` say what became of the outcome's reports."""
        roster, by_visit = outcome.snapshot.roster, dict(zip(outcome.reports, checkins, strict=True))
        return cls(
            visits=[
                _visit(roster, visit, by_visit.get(visit.id), sees_everyone=sees_everyone)
                for visit in outcome.visits
                if not visit.is_ignored
            ],
            ignored=[
                IgnoredFace(reason=cast(Reason, visit.status), box=BoxJson(**visit.box._asdict()))
                for visit in outcome.visits
                if visit.is_ignored and visit.in_view
            ],
            state=outcome.state,
            model_revision=outcome.snapshot.gallery.revision,
        )


def _visit(
    roster: Roster, visit: decisions.VisitDecision, checkin: Outcome | None, *, sees_everyone: bool
) -> VisitJson:
    decision = visit.decision
    nearest = (
        decision.candidates[0] if decision and decision.candidates and (decision.accepted or sees_everyone) else None
    )
    label = nearest.label if nearest and visit.status == "named" else None
    person = None if label is None else roster.headings[label]
    return VisitJson(
        id=visit.id,
        status=cast(Status, visit.status),
        identity=person.name if person else None,
        identity_id=None if label is None else roster.identity_ids[label],
        external_id=person.external_id if person else None,
        **membership_fields(roster, label),
        distance=nearest.distance if nearest else None,
        threshold=decision.public_threshold if decision else None,
        quality=decision.face.quality if decision and decision.face else None,
        box=BoxJson(**visit.box._asdict()),
        frames=visit.frames,
        first_seen=visit.first_seen,
        last_seen=visit.last_seen,
        in_view=visit.in_view,
        photo_check=PhotoCheckJson.of(decision, sees_everyone=sees_everyone),
        checkin=CheckinOutcome(**checkin._asdict()) if checkin else None,
    )
