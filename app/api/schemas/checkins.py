"""The check-in log."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

from ...enrolment.names import MAX_NAME_LENGTH
from ...service.checkins.listing import LogPage
from ...service.checkins.recording import Status
from ...storage.checkins import Source
from ..params.cursors import to_cursor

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
