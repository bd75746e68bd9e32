"""Request and response bodies for people, their images and enrolments."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, WithJsonSchema, model_validator
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypeAliasType

from ...errors import Code
from ...gallery.enrolment import WarningCode
from ...gallery.export import Consent
from ...gallery.folders import NameFrom
from ...gallery.names import MAX_NAME_LENGTH
from ...store.roster import Roster
from ...store.rows import IdentityRow, ImageRow
from ...times import has_passed
from ..http.parameters import version_of
from ..http.problems import SkippedFile

MAX_METADATA_BYTES = 4_096
MAX_DELETIONS = 10_000

CONSENTED_AT = "When the person agreed to be enrolled."
VALID_UNTIL = "When the membership ends. Afterwards the person is still recognised, as `lapsed`, and nothing is erased."
EXPIRES_AT = "The erase date. From then on the person is never named, and is erased within a minute."
LAPSED = "The person's `valid_until` has passed."
NAME_FROM = (
    "Where a picture's person comes from. By default it is the folder's name, unless a single folder seems to hold "
    "many people. `folder` uses the folder's name even then. `file` uses the file's name, as for badge photos."
)

Metadata = TypeAliasType("Metadata", dict[str, Any])  # named, so that a generated client has one class for it
# Times arrive as text, because pydantic would read the number 2031 as a time in 1970 and so erase someone.
_Time = Annotated[
    str, WithJsonSchema({"anyOf": [{"type": "string", "format": form} for form in ("date-time", "date")]})
]
# Text that a response repeats. With a length limit, pydantic also refuses invalid Unicode.
_Echoed = Annotated[str, Field(max_length=10 * MAX_NAME_LENGTH)]


class IdentityRef(BaseModel):
    id: str = Field(examples=["0b0e3f0c-6a4e-4c57-9d56-3c1a7d1f2e90"])
    name: str = Field(examples=["s1"])
    external_id: str | None = Field(description="Your own id for the person, unique in the gallery.", examples=["1011"])
    valid_until: datetime | None = Field(description=VALID_UNTIL)
    lapsed: bool = Field(description=LAPSED)

    @classmethod
    def from_roster(cls, roster: Roster, label: int, **fields: Any) -> Self:
        person = roster.person(label)
        return cls(id=roster.identity_ids[label], **person._asdict(), lapsed=has_passed(person.valid_until), **fields)


class IdentitySummary(IdentityRef):
    consented_at: datetime | None = Field(description=CONSENTED_AT)
    consent: Consent | None = Field(description="The person's own latest answer to an invitation.")
    expires_at: datetime | None = Field(description=EXPIRES_AT)
    metadata: Metadata
    image_count: int = Field(examples=[5])
    cover_image_id: str | None = Field(description="The person's first image, if there is one.")
    version: str = Field(description="Changes with the person's details or pictures. See `if_version`.")


class IdentityPage(BaseModel):
    items: list[IdentitySummary]
    total: int = Field(description="How many people pass the filters, on all pages.")
    next_cursor: str | None


class Identity(IdentitySummary):
    created_at: datetime

    @staticmethod
    def of(roster: Roster, row: IdentityRow, *merged_ids: str) -> "Identity":
        """Describe a person. The images of `merged_ids` are counted as the person's own."""
        labels = [roster.label_of(identity_id) for identity_id in (row.id, *merged_ids)]
        return Identity(
            **row._asdict(),
            lapsed=has_passed(row.valid_until),
            image_count=int(roster.image_counts[labels].sum()),
            cover_image_id=roster.cover_image_id(min(labels)),  # labels are in the order of first images
            version=version_of(row, int(roster.image_checksums[labels].sum())),
        )


class IdentityUpdate(BaseModel, extra="forbid"):
    """A field that is left out keeps its value. Null clears an external id or a time.

    A date without a time is a day in the gallery's `time_zone`. `valid_until` and `expires_at` include that day.
    """

    name: str | None = Field(None, examples=["s1"])
    external_id: str | None = Field(None, examples=["1011"])
    metadata: Metadata | None = Field(
        None, description=f"Replaces the old metadata. At most {MAX_METADATA_BYTES} bytes.", examples=[{"badge": 17}]
    )
    consented_at: _Time | None = Field(None, description=CONSENTED_AT)
    valid_until: _Time | None = Field(None, description=VALID_UNTIL, examples=["2036-12-31"])
    expires_at: _Time | None = Field(None, description=f"{EXPIRES_AT} A past date is refused.")

    def details(self) -> dict[str, Any]:
        """Return the fields that were sent. A name and metadata cannot be cleared, so null leaves them alone."""
        sent = {field: value for field, value in self if field in self.model_fields_set}
        return {field: value for field, value in sent.items() if value is not None or field not in ("name", "metadata")}


class NewIdentity(IdentityUpdate):
    """A date without a time is a day in the gallery's `time_zone`. `valid_until` and `expires_at` include that day."""

    name: str | None = Field(None, description="Without a name, `external_id` serves as one.", examples=["s1"])

    @model_validator(mode="after")
    def _require_name_or_id(self) -> Self:
        if self.name is None and self.external_id is None:
            raise ValueError("send `name`, `external_id` or both")
        return self


class Merge(BaseModel, extra="forbid"):
    source_id: str = Field(description="The identity that gives up its images and is removed.")
    source_version: str | None = Field(None, max_length=64, description="Like `if_version`, for the source.")
    external_id: _Echoed | None = Field(None, description="The external id to keep, if both people have one.")


class MergedIdentity(Identity):
    dropped: dict[str, Any] = Field(description="The external id, times and `metadata` entries that were not kept.")


class Deletion(BaseModel, extra="forbid"):
    identity_ids: list[_Echoed] = Field([], max_length=MAX_DELETIONS)
    external_ids: list[_Echoed] = Field([], max_length=MAX_DELETIONS, examples=[["1011", "1012"]])


class Deleted(BaseModel):
    deleted: list[str] = Field(description="The identity ids of the people who were erased.")
    not_found: list[str] = Field(description="The ids, as sent, that match nobody in this gallery.")


class ImageSummary(BaseModel):
    id: str
    identity_id: str
    filename: str = Field(description="Emptied when it could name a former owner, such as after a move.")
    created_at: datetime
    has_region: bool = Field(description="Whether more than the grey crop is stored.")
    has_ear: bool
    by_invitation: bool = Field(description="The picture was sent with an invitation's key, and not by staff.")

    @staticmethod
    def of(row: ImageRow) -> "ImageSummary":
        return ImageSummary(**row._asdict(), has_region=bool(row.region), has_ear=bool(row.ear))


class ImagePage(BaseModel):
    items: list[ImageSummary]
    next_cursor: str | None


class Move(BaseModel, extra="forbid"):
    identity_id: str = Field(description="The person whom the image really shows.")


class EnrolledIdentity(IdentityRef):
    created: bool = Field(description="This request created the person.")


class EnrolledImage(BaseModel):
    image_id: str
    filename: str = Field(examples=["1.pgm"])
    identity: str = Field(examples=["s1"])
    identity_id: str
    already_enrolled: bool = Field(description="The person already had this image.")


class EnrolmentWarning(BaseModel):
    """An enrolled image to check. `identity` is the person it resembles, or else its owner."""

    image_id: str
    filename: str
    code: WarningCode
    detail: str
    identity: str
    identity_id: str


class _EnrolmentResult(BaseModel):
    enrolled: list[EnrolledImage]
    skipped: list[SkippedFile]
    warnings: list[EnrolmentWarning]
    model_revision: int = Field(examples=[7])


class Enrolment(_EnrolmentResult):
    identity: EnrolledIdentity
    removed_image_ids: list[str] = Field(description="The images that the new images replaced.")


class ArchiveEnrolment(_EnrolmentResult):
    identities: list[EnrolledIdentity]
    removed_image_ids: SkipJsonSchema[list[str]] = Field([], exclude=True)  # a zip replaces no images


class Paths(BaseModel, extra="forbid"):
    paths: list[Annotated[str, Field(max_length=1_024)]] = Field(
        max_length=250_000, fail_fast=True, examples=[["s1/1.jpg"]]
    )
    name_from: NameFrom | None = Field(None, description=NAME_FROM)


class PlacedPath(BaseModel):
    path: str
    identity: str | None = Field(None, description="The name that the file would be enrolled under.")
    ignored: bool = Field(False, description="The file is hidden or is a note, so it is not a picture.")
    code: Code | None = Field(None, description="Why the file would be skipped.")
    detail: str | None = None
    parameter: str | None = Field(None, description="`name_from`, if that option would give the file a person.")


class FolderLayout(BaseModel):
    items: list[PlacedPath] = Field(description="One item for each path, in the order sent.")
    flat: bool = Field(description="All pictures are in one folder, and may show one person or many.")


def membership_fields(roster: Roster, label: int | None) -> dict[str, Any]:
    valid_until = None if label is None else roster.person(label).valid_until
    return {"valid_until": valid_until, "lapsed": has_passed(valid_until)}
