"""Galleries and their audit trail."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from ...service.checkins.keeping import MAX_KEEP_DAYS
from ...service.checkins.recording import MAX_INTERVAL_SECONDS, MIN_INTERVAL_SECONDS
from ...service.galleries import GalleryStatus
from ...storage.galleries import GalleryRow
from .photo_check import PhotoCheckStatusJson


class GalleryUpdate(BaseModel):
    """A gallery's settings. What is left out stays as it is."""

    model_config = ConfigDict(extra="forbid", strict=True)

    keep_checkins_days: int | None = Field(
        None,
        ge=1,
        le=MAX_KEEP_DAYS,
        description="Turns the check-in log on, and erases older rows. Null turns it off, and erases them all.",
        examples=[90],
    )
    # Each of the others is a field of the gallery's row. They have no default, which a client would then send.
    time_zone: str = Field(
        default_factory=str,
        max_length=64,
        description="An IANA name. The gallery's days begin and end in it, and its spreadsheets show its time.",
        examples=["America/New_York"],
    )
    checkin_interval_seconds: int = Field(
        default_factory=int,
        ge=MIN_INTERVAL_SECONDS,
        le=MAX_INTERVAL_SECONDS,
        description="The least time between two check-ins of one person. A longer stay is still one check-in.",
        examples=[3_600],
    )
    compreface_checkins: bool = Field(
        default_factory=bool, description="Check in the people whom CompreFace's `recognize` route names."
    )
    photo_check: Literal["off", "mark", "refuse"] = Field(
        default_factory=lambda: GalleryRow.photo_check,
        description="What becomes of a visit or check-in that looks like a picture held up to the camera. It is a "
        "deterrent, and no security control. Turning it on downloads its networks if they are lacking.",
    )
    photo_check_threshold: float = Field(
        default_factory=float,
        gt=0,
        lt=1,
        description="The least score that passes as live, at first 0.5. Cameras differ.",
        examples=[0.5],
    )


class WebhookStatusJson(BaseModel):
    state: Literal["ok", "failing", "log_off"] = Field(description="`log_off`: there are no check-ins to post.")
    host: str = Field(description="Of its address. Only the main key is shown the rest.", examples=["crm.example"])
    undelivered: int
    lag_seconds: float = Field(description="The age of the first check-in that the receiver has not taken, or 0.")
    failures: int = Field(description="How often that one has been tried.")
    last_error: str | None = Field(examples=["The receiver answered 500."])
    next_attempt_at: datetime | None
    disabled: bool = Field(description="The receiver answered 410. Nothing is tried until the webhook is set again.")


class GalleryItem(BaseModel):
    id: str = Field(description="A gallery that is deleted and made again under the same name gets a new id.")
    name: str = Field(examples=["default"])
    recipe: str = Field(examples=["kfda"])
    revision: int
    version: str = Field(description="New with every change of its people, pictures or settings. See `if_version`.")
    identity_count: int
    image_count: int
    keep_checkins_days: int | None = Field(description="Null while the check-in log is off.")
    time_zone: str = Field(examples=["UTC"])
    checkin_interval_seconds: int = Field(examples=[60])
    compreface_checkins: bool
    photo_check: Literal["off", "mark", "refuse"]
    photo_check_threshold: float = Field(examples=[0.5])
    photo_check_status: PhotoCheckStatusJson | None = Field(description="Null while the check is off.")
    webhook: WebhookStatusJson | None

    @classmethod
    def of(cls, status: GalleryStatus) -> Self:
        return cls.model_validate(
            vars(status.row)
            | status.summary._asdict()
            | {
                "version": status.version,
                "keep_checkins_days": status.keep_checkins_days,
                "photo_check_status": status.photo_check and status.photo_check._asdict(),
                "webhook": status.webhook and status.webhook._asdict(),
            }
        )


class GalleryList(BaseModel):
    items: list[GalleryItem]


class AuditEvent(BaseModel):
    id: int
    at: datetime
    gallery: str
    action: str = Field(examples=["delete_identity"])
    request_id: str | None = Field(description="Null for a command that ran on the store itself.")
    subjects: dict[str, Any] = Field(description="The ids concerned, or the new recipe. Never a name or a face.")


class AuditPage(BaseModel):
    items: list[AuditEvent]
    next_cursor: str | None
