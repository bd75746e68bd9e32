"""Keys that each open one gallery."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from ...service.names import DEFAULT_GALLERY, GALLERY_PATTERN
from ...storage.keys import KeyRole

_ROLE = (
    "`identify` may only identify and verify. `manage` may do everything in the gallery but manage keys. "
    "`checkins` may only read the gallery's check-in log, and `metrics` only the whole server's /metrics."
)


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
