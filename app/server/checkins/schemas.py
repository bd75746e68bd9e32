"""Check-ins and the photo check's results, as the API gives them."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

from ...gallery.names import MAX_NAME_LENGTH
from ...imaging.photo_check import Reason, Result
from ...recognition.spaces import Decision
from ..http.parameters import to_cursor
from .log import LogPage
from .queries import KEPT, Source
from .recording import Status

_Id = Annotated[str, Field(max_length=10 * MAX_NAME_LENGTH)]


class CheckinOutcome(BaseModel):
    status: Status = Field(
        description="`repeat` if an earlier check-in stands for this visit, `removed` if staff removed that check-in, "
        "`unknown` if nobody was recognised, "
        "`lapsed` if the person's `valid_until` has passed, `refused` if the photo check refused the face, and "
        "`log_off` if the gallery keeps no check-ins."
    )
    at: datetime | None = Field(description="The time of the check-in that stands, if one does.")


class CheckinItem(BaseModel):
    id: int
    identity_id: str
    external_id: str | None = Field(examples=["1011"])
    identity: str = Field(description="The person's name, as it is now.", examples=["s1"])
    at: datetime
    source: Source = Field(description="Whether their face made the row, or someone entered it by hand.")
    photo_check: str | None = Field(
        description="`marked` if the face looked like a picture, or else `passed` or `not_judged`. Null if unchecked."
    )


class CheckinPage(BaseModel):
    items: list[CheckinItem]
    removed: list[int] = Field(description="The ids of the check-ins that staff removed since `cursor`, whoever's.")
    next_cursor: str | None = Field(description="Null on the last page.")
    follow_cursor: str = Field(
        description="Send it as `cursor`, in either order, for what was recorded since. None is missed or repeated."
    )

    @classmethod
    def of(cls, page: LogPage) -> Self:
        return cls(
            items=[CheckinItem(**checkin._asdict()) for checkin in page.items],
            removed=page.removed,
            next_cursor=to_cursor(str(page.next_cursor)) if page.next_cursor else None,
            follow_cursor=to_cursor(str(page.follow_cursor)),
        )


class CheckinByHand(BaseModel):
    """Send one of the two ids."""

    model_config = ConfigDict(extra="forbid")

    external_id: _Id | None = Field(None, examples=["1011"])
    identity_id: _Id | None = None
    at: str | None = Field(
        None, max_length=64, description="When they came, if not now. Without a zone, in the gallery's `time_zone`."
    )


class PhotoCheckJson(BaseModel):
    result: Result = Field(description="`refused` gets no name. `marked` and `not_judged` go through.")
    reason: Reason | None = Field(description="Null if it passed. All but `looks_like_picture` mean it cannot judge.")
    score: float | None = Field(
        description="From 0 for a picture to 1 for a live face. Null if it was not judged, and for an identify key."
    )

    @classmethod
    def of(cls, decision: Decision | None, *, sees_everyone: bool) -> Self | None:
        """The score would guide a search for a way of holding a picture that passes."""
        if decision is None or (verdict := decision.photo_check) is None:
            return None
        return cls(result=verdict.result, reason=verdict.reason, score=verdict.score if sees_everyone else None)


class PhotoCheckStatusJson(BaseModel):
    problem: str | None = Field(description="Why this server cannot run the check, or null.")
    visits: int = Field(description=f"The latest {KEPT} at most that asked to check in, since the threshold was set.")
    marked: int = Field(description="Those that looked like a picture, whether marked or refused.")
    not_judged: dict[str, int] = Field(description="Those that it could not judge, by reason.", examples=[{"grey": 3}])
