"""People and their images."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from ...service.names import MAX_METADATA_BYTES
from ...service.people import Person
from .enrolment import IdentityRef


class IdentitySummary(IdentityRef):
    image_count: int = Field(examples=[5])
    cover_image_id: str = Field(description="Their first image.")


class IdentityPage(BaseModel):
    items: list[IdentitySummary]
    next_cursor: str | None


class Identity(IdentitySummary):
    metadata: dict[str, Any] = Field(examples=[{"badge": 17}])
    created_at: datetime


class IdentityUpdate(BaseModel):
    """What is left out stays as it is."""

    model_config = ConfigDict(extra="forbid")

    name: str | None = Field(None, examples=["s1"])
    metadata: dict[str, Any] | None = Field(
        None, description=f"Replaces the old. At most {MAX_METADATA_BYTES} bytes.", examples=[{"badge": 17}]
    )


class Merge(BaseModel):
    model_config = ConfigDict(extra="forbid")

    source_id: str = Field(description="The identity that gives up its images and is removed.")


class ImageSummary(BaseModel):
    id: str
    identity_id: str
    filename: str
    created_at: datetime
    has_region: bool = Field(description="Whether more than the grey crop is stored.")
    has_ear: bool


class ImagePage(BaseModel):
    items: list[ImageSummary]
    next_cursor: str | None


def identity(person: Person) -> Identity:
    return Identity.model_validate(person.listed._asdict() | person.row._asdict())
