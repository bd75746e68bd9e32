"""Galleries and their audit trail."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field


class GalleryItem(BaseModel):
    name: str = Field(examples=["default"])
    recipe: str = Field(examples=["kfda"])
    revision: int
    identity_count: int
    image_count: int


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
