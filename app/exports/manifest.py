"""What an export says of a gallery. docs/backup.md describes the format.

A field of `ExportedIdentity`, `ExportedCheckin` or `GallerySettings` is written from, and read into, the store's
column of the same name. So a new fact is one line here, with a default for the files that were written without it.
"""

import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, ValidationError
from typing_extensions import TypedDict

from ..enrolment.names import clean_external_id
from ..errors import Code, KernelfaceError
from ..gallery_settings import GallerySettings, KeepDays
from ..matching.recipes.catalogue import AnyRecipe

VERSION = 4
MANIFEST, CHECKINS, MODEL = "manifest.json", "checkins.jsonl", "model"


def _in_utc(text: str) -> str:
    with suppress(OverflowError):
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return moment.astimezone(UTC).isoformat()
    raise ValueError("it must be a time with its zone")


_Hex = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
_StoredTime = Annotated[str, AfterValidator(_in_utc)]
# So that it can be written in every zone.
_Time = Annotated[AwareDatetime, Field(gt=datetime(2, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC))]


class ExportedSheetHistory(TypedDict, total=False):
    merged_ids: list[str]
    lapsed_at: _StoredTime
    valid_until: _StoredTime | None


class ExportedIdentity(BaseModel):
    id: UUID
    name: str
    metadata: dict[str, Any] = {}
    created_at: AwareDatetime
    external_id: str | None = None
    consented_at: _StoredTime | None = None
    expires_at: _StoredTime | None = None
    valid_until: _StoredTime | None = None
    sheet_photo: dict[str, str] | None = None
    sheet_history: ExportedSheetHistory | None = None


class ExportedCheckin(BaseModel):
    identity_id: str
    at: _Time
    last_seen_at: _Time | None = None
    entered_at: _Time | None = None
    source: Literal["face", "hand"] = "face"
    distance_ratio: float | None = Field(None, allow_inf_nan=False)
    photo_check: str | None = Field(None, pattern="^[a-z_]+$")


class ExportedSync(BaseModel):
    """What the gallery remembers between syncs of a member list."""

    choices: dict[str, Any] = {}
    last_member_id: UUID | None = None
    erased_files: dict[_Hex, list[_Hex]] = {}  # keyed hashes, by their key


class ExportedImage(BaseModel):
    id: UUID
    identity_id: UUID
    filename: str
    created_at: AwareDatetime
    digest: str = Field(pattern="^[0-9a-f]{64}$")
    box: tuple[int, int, int, int] | None
    # The rest are paths in the zip.
    crop: str
    region: str | None
    ear: str | None
    descriptors: dict[str, str] = {}  # by kind


class Manifest(BaseModel):
    format: Literal["kernelface-export"]
    version: int
    gallery: str
    revision: int = Field(ge=0, lt=2**62)
    recipe: AnyRecipe
    recipe_chosen: bool = True  # False for a fallback, which gives way to the default once the networks are there
    network: str | None = None  # empty if the recipe needs none, and None if the file does not say
    descriptor_kind: str
    settings: GallerySettings | None = None  # only a server's gallery has any
    keep_checkins_days: KeepDays | None = None
    checkin_count: int = 0
    identities: list[ExportedIdentity]
    distinct_pairs: list[tuple[UUID, UUID]] = []  # look-alikes who are known to be two people
    sync: ExportedSync | None = None  # only in the export of a server's whole gallery
    images: list[ExportedImage] = []  # in enrolment order


def dump_manifest(manifest: Manifest) -> str:
    """Metadata goes around pydantic, which gives up on nesting that the store accepts."""
    document = manifest.model_dump(mode="json", exclude={"identities": {"__all__": {"metadata"}}})
    for entry, person in zip(document["identities"], manifest.identities, strict=True):
        entry["metadata"] = person.metadata
    return json.dumps(document, indent=1, ensure_ascii=False)


def check_manifest(manifest: Manifest) -> None:
    people, images = manifest.identities, manifest.images
    # Names may repeat: a store of format 1 can hold two that differ only unseen, and it must arrive whole.
    for values in (
        [person.id for person in people] + [image.id for image in images],
        [clean_external_id(person.external_id) for person in people if person.external_id is not None],
        [image.digest for image in images],
    ):
        if len(set(values)) < len(values):
            raise invalid_export(f"{MANIFEST} lists an id, an external id or an image twice")
    if {image.identity_id for image in images} - {person.id for person in people}:
        raise invalid_export(f"{MANIFEST} has an image with no person")
    if manifest.checkin_count and not manifest.keep_checkins_days:
        raise invalid_export(f"{MANIFEST} has check-ins with no `keep_checkins_days`")


def check_version(version: int, known: int) -> None:
    if version > known:
        raise KernelfaceError(
            Code.STORE_TOO_NEW, f"The file has format {version}, from a newer kernelface. Upgrade to read it."
        )


def invalid_field(path: str, error: ValidationError) -> KernelfaceError:
    first = error.errors()[0]
    return invalid_export(f"{path} {'.'.join(map(str, first['loc']))}: {first['msg']}")


def invalid_export(reason: str) -> KernelfaceError:
    return KernelfaceError(Code.INVALID_ARCHIVE, f"This is not an export that can be read: {reason}.")
