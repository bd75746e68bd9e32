"""Galleries, keys and audit events, as the API gives them."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from ...gallery.export import GallerySettings, KeepDays
from ...gallery.names import DEFAULT_GALLERY, GALLERY_PATTERN
from ...store.galleries import KeyRole
from ..checkins.schemas import PhotoCheckStatusJson
from .service import GalleryStatus

_ROLE = (
    "`identify` may only identify and verify. `manage` may do everything in the gallery but manage keys. "
    "`checkins` may only read the gallery's check-in log, and `metrics` only the whole server's /metrics."
)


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


class KeyRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    gallery: str = Field(DEFAULT_GALLERY, pattern=GALLERY_PATTERN, description="Created if it is new.")
    role: KeyRole = Field(description=_ROLE)
    label: str = Field(
        "", max_length=100, pattern=r"^[^\x00-\x1f]*$", description="To tell keys apart.", examples=["front desk"]
    )


class KeyItem(BaseModel):
    id: str = Field(description="What revokes the key. It opens nothing.")
    gallery: str
    role: KeyRole = Field(description=_ROLE)
    label: str
    created_at: datetime


class NewKey(KeyItem):
    key: str = Field(description="Send it in X-API-Key. Only its hash is stored, so it is never shown again.")


class KeyList(BaseModel):
    items: list[KeyItem]


class OwnKey(BaseModel):
    role: Literal[KeyRole, "main"]
    gallery: str | None = Field(description="The only gallery that the key opens, or null if it opens them all.")
    found: str | None = Field(None, description="With `find`: the gallery of that name, if the key opens one.")
