"""People, their images and the report of an enrolment, as the API gives them."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema
from typing_extensions import TypeAliasType

from ...errors import Code
from ...gallery.enrolment import WarningCode
from ...gallery.folders import NameFrom, is_clutter, read_layout
from ...gallery.names import MAX_NAME_LENGTH
from ...store.people import ImageRow
from ...store.roster import Roster
from ...times import has_passed
from ..http.problems import SkippedFile
from .enrolment import EnrolmentReport, fields_of
from .service import MAX_METADATA_BYTES, Details, Person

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

NAME_FROM = (
    "`file` takes each file's name as its person, as for badge photos. By default its folder's name is taken, but not "
    "that of a lone folder that seems to hold many people. `folder` takes that too."
)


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


class EnrolledIdentity(IdentityRef):
    created: bool = Field(description="This call created them.")


class EnrolledImage(BaseModel):
    image_id: str
    filename: str = Field(examples=["1.pgm"])
    identity: str = Field(examples=["s1"])
    identity_id: str
    already_enrolled: bool = Field(description="It was there before, and this call left it as it was.")


class EnrolmentWarning(BaseModel):
    """An enrolled image that needs a look. `identity` is the person it resembles, or else the one it belongs to."""

    image_id: str
    filename: str
    code: WarningCode
    detail: str
    identity: str
    identity_id: str


class _Files(BaseModel):
    enrolled: list[EnrolledImage]
    skipped: list[SkippedFile]
    warnings: list[EnrolmentWarning]
    model_revision: int = Field(examples=[7])


class EnrolmentJson(_Files):
    identity: EnrolledIdentity
    removed_image_ids: list[str] = Field(description="The images that these replaced.")


class ArchiveEnrolment(_Files):
    identities: list[EnrolledIdentity]


def archive_enrolment(report: EnrolmentReport) -> ArchiveEnrolment:
    roster = report.roster
    return ArchiveEnrolment(
        identities=[
            EnrolledIdentity(**ref_fields(roster, roster.label_of(person.id)), created=person.created)
            for person in report.people
        ],
        enrolled=[EnrolledImage(**image._asdict()) for image in report.enrolled],
        skipped=[SkippedFile(**fields_of(file)) for file in report.skipped],
        warnings=[
            EnrolmentWarning(
                image_id=image_id,
                filename=offer.image,
                code=code,
                detail=detail,
                identity=roster.names[roster.label_of(person)],
                identity_id=person,
            )
            for image_id, (offer, code, detail, person) in report.warnings
        ],
        model_revision=report.revision,
    )


def enrolment(report: EnrolmentReport) -> EnrolmentJson:
    fields = dict(archive_enrolment(report))
    return EnrolmentJson(identity=fields.pop("identities")[0], removed_image_ids=report.removed, **fields)


class Paths(BaseModel):
    model_config = ConfigDict(extra="forbid")

    paths: list[Annotated[str, Field(max_length=1_024)]] = Field(
        max_length=250_000, fail_fast=True, examples=[["s1/1.jpg"]]
    )
    name_from: NameFrom | None = Field(None, description=NAME_FROM)


class PlacedPath(BaseModel):
    path: str
    identity: str | None = Field(None, description="The name that it would be enrolled under.")
    ignored: bool = Field(False, description="It is a hidden file or a note, and was never meant as a picture.")
    code: Code | None = Field(None, description="Why it would be skipped.")
    detail: str | None = None
    parameter: str | None = Field(None, description="`name_from`, where that would give it a person.")


class FolderLayout(BaseModel):
    items: list[PlacedPath] = Field(description="One for each path, in the order sent.")
    flat: bool = Field(description="The pictures lie together. Ask whether they are one person's, or one each.")


def folder_layout(paths: Sequence[str], name_from: NameFrom | None) -> FolderLayout:
    items = [PlacedPath(path=path, ignored=True) for path in paths]
    kept = [(item, parts) for item in items if (parts := PurePosixPath(item.path).parts) and not is_clutter(parts)]
    layout = read_layout([parts for _, parts in kept], name_from)
    for (item, _), person in zip(kept, layout.people, strict=True):
        item.ignored, item.identity = False, person
        if person is None:
            item.code, item.detail = Code.NO_PERSON_FOLDER, layout.reason
            item.parameter = "name_from" if layout.flat else None
    return FolderLayout(items=items, flat=layout.flat)
