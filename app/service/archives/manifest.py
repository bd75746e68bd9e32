"""The manifest of an export. docs/operations.md describes the format."""

import json
from typing import Any, Literal
from uuid import UUID

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from ...enrolment.names import clean_external_id
from ...errors import Code, KernelfaceError
from ...matching.recipes.catalogue import AnyRecipe
from ..checkins import MAX_KEEP_DAYS

MANIFEST = "manifest.json"
VERSION = 2


class ExportedIdentity(BaseModel):
    id: UUID
    name: str
    metadata: dict[str, Any]
    created_at: AwareDatetime
    external_id: str | None = None
    consented_at: str | None = None
    expires_at: str | None = None


class ExportedImage(BaseModel):
    id: UUID
    identity_id: UUID
    filename: str
    created_at: AwareDatetime
    digest: str = Field(pattern="^[0-9a-f]{64}$")
    box: tuple[int, int, int, int] | None
    crop: str
    region: str | None
    ear: str | None


class ExportedCheckin(BaseModel):
    identity_id: UUID
    at: AwareDatetime


class Manifest(BaseModel):
    format: Literal["kernelface-export"]
    version: int
    gallery: str
    revision: int = Field(ge=1, lt=2**62)
    recipe: AnyRecipe
    descriptor_kind: str
    identities: list[ExportedIdentity]
    images: list[ExportedImage]  # in enrolment order
    keep_checkins_days: int | None = Field(None, ge=1, le=MAX_KEEP_DAYS)
    checkins: list[ExportedCheckin] = []
    reserved_names: list[str] = []


def dump_manifest(manifest: Manifest) -> str:
    """Metadata goes around pydantic, which gives up on nesting that the store accepts."""
    document = manifest.model_dump(mode="json", exclude={"identities": {"__all__": {"metadata"}}})
    for entry, person in zip(document["identities"], manifest.identities, strict=True):
        entry["metadata"] = person.metadata
    return json.dumps(document, indent=1, ensure_ascii=False)


def parse_manifest(data: bytes) -> Manifest:
    class Versioned(BaseModel):
        version: int

    try:
        document = json.loads(data)
        if (version := Versioned.model_validate(document).version) > VERSION:
            raise invalid_export(f"it has format {version}, from a newer kernelface. Upgrade to read it")
        manifest = Manifest.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise invalid_export(f"{MANIFEST} {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except (ValueError, RecursionError) as error:
        raise invalid_export(f"{MANIFEST} is not JSON") from error
    people, pictures = manifest.identities, manifest.images
    # Names may repeat: a store of format 1 can hold two that differ only unseen, and it must arrive whole.
    for values in (
        [person.id for person in people] + [image.id for image in pictures],
        [clean_external_id(person.external_id) for person in people if person.external_id is not None],
        [image.digest for image in pictures],
    ):
        if len(set(values)) < len(values):
            raise invalid_export(f"{MANIFEST} lists an id, an external id or an image twice")
    if {person.id for person in people} != {image.identity_id for image in pictures}:
        raise invalid_export(f"{MANIFEST} has a person with no image, or an image with no person")
    visitors = {checkin.identity_id for checkin in manifest.checkins}
    if visitors - {person.id for person in people} or (visitors and not manifest.keep_checkins_days):
        raise invalid_export(f"{MANIFEST} has a check-in with no person, or check-ins with no `keep_checkins_days`")
    return manifest


def invalid_export(reason: str) -> KernelfaceError:
    return KernelfaceError(Code.INVALID_ARCHIVE, f"This is not an export that can be restored: {reason}.")
