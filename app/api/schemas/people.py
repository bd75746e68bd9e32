"""People and their images."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema
from typing_extensions import TypeAliasType

from ...enrolment.names import MAX_NAME_LENGTH
from ...service.details import MAX_METADATA_BYTES, Details
from ...service.people import Person
from ...service.state.roster import Roster
from ...service.times import has_passed
from ...storage.images import ImageRow

MAX_DELETIONS = 10_000
CONSENTED_AT = "When they agreed to be enrolled."
VALID_UNTIL = "When their membership ends. After it they are still recognised, as `lapsed`, and nothing is erased."
EXPIRES_AT = "From then on they are never named, and within a minute they are erased."
LAPSED = "Their `valid_until` has passed."

Metadata = TypeAliasType("Metadata", dict[str, Any])  # named, so that a generated client has one class for it
# Pydantic would read the number 2031 as a time in 1970, and so erase someone.
_Time = Annotated[
    str, WithJsonSchema({"anyOf": [{"type": "string", "format": form} for form in ("date-time", "date")]})
]
# With a bound, pydantic also refuses broken Unicode, which an answer could not repeat.
_Echoed = Annotated[str, Field(max_length=10 * MAX_NAME_LENGTH)]


class IdentityRef(BaseModel):
    id: str = Field(examples=["0b0e3f0c-6a4e-4c57-9d56-3c1a7d1f2e90"])
    name: str = Field(examples=["s1"])
    external_id: str | None = Field(description="Your own id for them, unique in the gallery.", examples=["1011"])
    valid_until: datetime | None = Field(description=VALID_UNTIL)
    lapsed: bool = Field(description=LAPSED)


class IdentitySummary(IdentityRef):
    consented_at: datetime | None = Field(description=CONSENTED_AT)
    expires_at: datetime | None = Field(description=EXPIRES_AT)
    metadata: Metadata
    image_count: int = Field(examples=[5])
    cover_image_id: str | None = Field(description="Their first image, if they have one.")
    version: str = Field(description="New with every change of their details or pictures. See `if_version`.")


class IdentityPage(BaseModel):
    items: list[IdentitySummary]
    total: int = Field(description="How many people pass the filters, on all pages.")
    next_cursor: str | None


class Identity(IdentitySummary):
    created_at: datetime


class IdentityUpdate(BaseModel):
    """What is left out stays as it is. Null clears an external id or a time.

    A bare day is the gallery's, in its `time_zone`. `valid_until` and `expires_at` include that day.
    """

    model_config = ConfigDict(extra="forbid")

    name: str | None = Field(None, examples=["s1"])
    external_id: str | None = Field(None, examples=["1011"])
    metadata: Metadata | None = Field(
        None, description=f"Replaces the old. At most {MAX_METADATA_BYTES} bytes.", examples=[{"badge": 17}]
    )
    consented_at: _Time | None = Field(None, description=CONSENTED_AT)
    valid_until: _Time | None = Field(None, description=VALID_UNTIL, examples=["2036-12-31"])
    expires_at: _Time | None = Field(None, description=f"{EXPIRES_AT} One that has passed is refused.")

    def details(self) -> Details:
        sent = {field: value for field, value in self if field in self.model_fields_set}
        return {field: value for field, value in sent.items() if value is not None or field not in ("name", "metadata")}


class NewIdentity(IdentityUpdate):
    """A bare day is the gallery's, in its `time_zone`. `valid_until` and `expires_at` include that day."""

    name: str = Field(examples=["s1"])


class Merge(BaseModel):
    model_config = ConfigDict(extra="forbid")

    source_id: str = Field(description="The identity that gives up its images and is removed.")
    source_version: str | None = Field(None, max_length=64, description="As `if_version`, for the source.")
    external_id: _Echoed | None = Field(None, description="Where each has one: that which is kept.")


class MergedIdentity(Identity):
    dropped: dict[str, Any] = Field(description="The external id, times and `metadata` entries that gave way.")


class Deletion(BaseModel):
    model_config = ConfigDict(extra="forbid")

    identity_ids: list[_Echoed] = Field([], max_length=MAX_DELETIONS)
    external_ids: list[_Echoed] = Field([], max_length=MAX_DELETIONS, examples=[["1011", "1012"]])


class Deleted(BaseModel):
    deleted: list[str] = Field(description="The identity ids of those who were erased.")
    not_found: list[str] = Field(description="The ids, as sent, that are nobody's in this gallery.")


class ImageSummary(BaseModel):
    id: str
    identity_id: str
    filename: str = Field(description="Empty once it might tell of a former owner: after a move, say.")
    created_at: datetime
    has_region: bool = Field(description="Whether more than the grey crop is stored.")
    has_ear: bool


class ImagePage(BaseModel):
    items: list[ImageSummary]
    next_cursor: str | None


class Move(BaseModel):
    model_config = ConfigDict(extra="forbid")

    identity_id: str = Field(description="The person whom the image really shows.")


def person_fields(person: Person) -> dict[str, Any]:
    return (
        person._asdict()
        | person.row._asdict()
        | {"lapsed": has_passed(person.row.valid_until), "version": person.version}
    )


def ref_fields(roster: Roster, label: int) -> dict[str, Any]:
    return {"id": roster.identity_ids[label]} | roster.headings[label]._asdict() | membership_fields(roster, label)


def membership_fields(roster: Roster, label: int | None) -> dict[str, Any]:
    valid_until = None if label is None else roster.headings[label].valid_until
    return {"valid_until": valid_until, "lapsed": has_passed(valid_until)}


def image_fields(row: ImageRow) -> dict[str, Any]:
    return row._asdict() | {"has_region": bool(row.region), "has_ear": bool(row.ear)}
