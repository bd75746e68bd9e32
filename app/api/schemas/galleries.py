"""Galleries and their audit trail."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from ...gallery_settings import GallerySettings, KeepDays
from ...service.galleries import GalleryStatus
from .photo_check import PhotoCheckStatusJson


class GalleryUpdate(GallerySettings):
    """A gallery's settings. What is left out stays as it is."""

    model_config = ConfigDict(extra="forbid")

    keep_checkins_days: KeepDays | None = Field(
        None,
        description="Turns the check-in log on, and erases older rows. Null turns it off, and erases them all.",
        examples=[90],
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


class GalleryItem(GallerySettings):
    """A gallery's size, settings and status."""

    model_config = ConfigDict(
        strict=False, json_schema_extra=lambda schema: schema.update(required=list(schema["properties"]))
    )

    id: str = Field(description="A gallery that is deleted and made again under the same name gets a new id.")
    name: str = Field(examples=["default"])
    recipe: str = Field(examples=["kfda"])
    revision: int
    version: str = Field(description="New with every change of its people, pictures or settings. See `if_version`.")
    identity_count: int
    image_count: int
    keep_checkins_days: int | None = Field(description="Null while the check-in log is off.")
    photo_check_status: PhotoCheckStatusJson | None = Field(description="Null while the check is off.")
    webhook: WebhookStatusJson | None
    erasure_held_until: datetime | None = Field(
        description="Null unless the server's clock has jumped forward, and people or check-ins that seem due for "
        "erasure are kept until this time in case the clock is wrong."
    )

    @classmethod
    def of(cls, status: GalleryStatus) -> Self:
        return cls.model_validate(
            vars(status.row)
            | status.summary._asdict()
            | {
                "version": status.version,
                "erasure_held_until": status.erasure_held_until,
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
