"""The request and response bodies for check-ins, doors, misses, the webhook and the photo check."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from ...gallery.names import MAX_NAME_LENGTH
from ...imaging.photo_check import Reason, Result
from ...recognition.spaces import Decision
from ...tracking.frames import PictureState
from ...tracking.tracker import UnnamedReason

Source = Literal["face", "hand"]
MissReason = Literal[UnnamedReason, "lapsed"]
QUIET_SECONDS = 90
PHOTO_CHECKS_KEPT = 200  # for each gallery

_Id = Annotated[str, Field(max_length=10 * MAX_NAME_LENGTH)]


class CheckinOutcome(BaseModel):
    status: Literal["recorded", "repeat", "removed", "unknown", "lapsed", "refused", "log_off"] = Field(
        description="`repeat` if an earlier check-in covers this visit, `removed` if staff removed that check-in, "
        "`unknown` if nobody was recognised, `lapsed` if the person's `valid_until` has passed, `refused` if the "
        "photo check refused the face, and `log_off` if the gallery keeps no check-ins."
    )
    at: datetime | None = Field(description="The time of the check-in that covers this visit, if there is one.")


class CheckinItem(BaseModel):
    """A check-in, as the API, the webhook and the spreadsheets give it."""

    id: int
    identity_id: str
    external_id: str | None = Field(examples=["1011"])
    identity: str = Field(description="The person's current name.", examples=["s1"])
    at: datetime
    source: Source = Field(description="Whether a face was recognised, or staff entered the check-in by hand.")
    photo_check: str | None = Field(
        description="`marked` if the face looked like a picture, or else `passed` or `not_judged`. Null if unchecked."
    )
    door: str | None = Field(
        description="The door's name at the time. Null by hand, or if it had no name.", examples=["south site"]
    )


class CheckinPage(BaseModel):
    items: list[CheckinItem]
    removed: list[int] = Field(
        description="The ids of the check-ins that staff removed since `cursor`, whatever the filter."
    )
    next_cursor: str | None = Field(description="Null on the last page.")
    follow_cursor: str = Field(
        description="Send it as `cursor`, in either order, for what was recorded since. None is missed or repeated."
    )


class CheckinCount(BaseModel):
    count: int


class CheckinByHand(BaseModel):
    """Send one of the two ids."""

    model_config = ConfigDict(extra="forbid")

    external_id: _Id | None = Field(None, examples=["1011"])
    identity_id: _Id | None = None
    at: str | None = Field(
        None, max_length=64, description="The visit's time, if not now. Without a zone, in the gallery's `time_zone`."
    )


class Door(BaseModel):
    """A key that sends frames."""

    name: str = Field(
        description="The key's label, or else the `door` that came with the frames.", examples=["south site"]
    )
    last_reported_at: datetime = Field(description="When it last sent a frame, to within half a minute.")
    quiet: bool = Field(description=f"Whether `last_reported_at` is {QUIET_SECONDS} seconds ago or more.")
    picture: PictureState = Field(description="In its last report. A frozen picture has not changed for 30 seconds.")
    named: int = Field(description="Visits of current members in the last 24 hours, to the hour.")
    missed: int = Field(description="Other visits in that time. They are counted even while the log is off.")
    missed_by_reason: dict[MissReason, int] = Field(examples=[{"too_dark": 12, "not_recognised": 3}])


class DoorList(BaseModel):
    items: list[Door]


class Miss(BaseModel):
    """A visit that ended without a check-in. No picture, template or likely name is kept."""

    id: int
    at: datetime = Field(description="When the visit began.")
    door: str = Field(examples=["south site"])
    face_width: int = Field(description="At its largest, in pixels.", examples=[54])
    reason: MissReason = Field(description="`refused` is by the photo check.")
    identity: str | None = Field(description="A lapsed member's current name. Null for every other reason.")
    identity_id: str | None
    external_id: str | None


class MissPage(BaseModel):
    items: list[Miss]
    next_cursor: str | None = Field(description="Null on the last page.")


class WebhookUpdate(BaseModel):
    model_config = ConfigDict(extra="forbid")

    url: str = Field(max_length=2_000, examples=["https://crm.example/checkins"])
    secret: str | None = Field(
        None,
        max_length=200,
        description="`whsec_` and 24 to 64 bytes in base64. If left out, the webhook keeps its secret, or gets one.",
    )
    removals: bool | None = Field(
        None, description="Whether to post `checkin.removed` too. If left out, it is unchanged. It starts as false."
    )


class Webhook(BaseModel):
    url: str
    secret: str = Field(description="Any Standard Webhooks library can check a message's signature with this.")
    removals: bool


class WebhookStatus(BaseModel):
    state: Literal["ok", "failing", "log_off"] = Field(description="`log_off`: there are no check-ins to post.")
    host: str = Field(description="The URL's host. Only the main key can read the rest.", examples=["crm.example"])
    undelivered: int
    lag_seconds: float = Field(description="The age of the oldest undelivered event, or 0.")
    failures: int = Field(description="How many attempts to deliver that event have failed.")
    last_error: str | None = Field(examples=["The receiver answered 500."])
    next_attempt_at: datetime | None
    disabled: bool = Field(description="The receiver answered 410. Nothing is tried until the webhook is set again.")


class PhotoCheck(BaseModel):
    result: Result = Field(description="`refused` gets no name. `marked` and `not_judged` can be named.")
    reason: Reason | None = Field(description="Null if it passed. All but `looks_like_picture` mean not judged.")
    score: float | None = Field(
        description="From 0 for a picture to 1 for a live face. Null if it was not judged, and for an identify key."
    )

    @classmethod
    def of(cls, decision: Decision | None, *, sees_everyone: bool) -> Self | None:
        """An identify key gets no score, which would help an impostor to find a way of holding a picture."""
        if decision is None or (verdict := decision.photo_check) is None:
            return None
        return cls(result=verdict.result, reason=verdict.reason, score=verdict.score if sees_everyone else None)


class PhotoCheckStatus(BaseModel):
    problem: str | None = Field(description="Why this server cannot run the check, or null.")
    visits: int = Field(
        description=f"Visits checked since the threshold was set: the latest {PHOTO_CHECKS_KEPT} at most."
    )
    marked: int = Field(description="Visits that looked like a picture, whether marked or refused.")
    not_judged: dict[str, int] = Field(description="Visits that were not judged, by reason.", examples=[{"grey": 3}])
