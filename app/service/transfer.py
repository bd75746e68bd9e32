"""Export a gallery as one zip, and restore it. docs/operations.md describes the format."""

import re
from collections.abc import Callable
from typing import IO, Annotated, Any, Literal
from uuid import UUID
from zipfile import ZIP_DEFLATED, ZipFile

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from ..errors import Code, KernelfaceError
from ..imaging.decode import MAX_IMAGE_BYTES, decode
from ..imaging.framing import CROP_SIZE
from ..recognition.recipes import Recipe
from ..recognition.training import check_size
from ..storage import identities, images
from ..storage.identities import IdentityRow
from ..storage.images import ImageRow
from ..storage.rows import batches, new_id
from .names import caseless, check_gallery_name, check_metadata, clean_filename, clean_name
from .roster import no_such_identity
from .store import Store
from .vectors import describe_rows, store_vectors
from .zips import open_zip, read_member

MANIFEST = "manifest.json"
_MAX_MANIFEST_BYTES = _MAX_DIRECTORY_BYTES = 256 * 2**20

Progress = Callable[[int, int], None]  # images done, and in all


class ExportedIdentity(BaseModel):
    id: UUID
    name: str
    metadata: dict[str, Any]
    created_at: AwareDatetime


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


class Manifest(BaseModel):
    format: Literal["kernelface-export"]
    version: int
    gallery: str
    revision: int = Field(ge=1, lt=2**62)
    recipe: Annotated[Recipe, Field(discriminator="recipe")]
    descriptor_kind: str
    identities: list[ExportedIdentity]
    images: list[ExportedImage]  # in enrolment order


VERSION = 1


def export_gallery(store: Store, gallery: str, file: IO[bytes], person: str | None, progress: Progress) -> Manifest:
    """Everyone, or the one `person` with this name or id.

    It holds the write lock, which lets identification go on. A long read would not: on SQLite, a writer that
    waits for it keeps new readers out.
    """
    with store.changing(gallery) as change, ZipFile(file, "w") as archive:
        snapshot, roster = change.before, change.before.roster
        snapshot.require_existing()
        people, image_ids = roster.identity_ids, roster.image_ids
        if person is not None:
            label = roster.label_of(person) if person in people else roster.label_named(clean_name(person))
            if label is None:
                raise no_such_identity()
            people = [people[label]]
            image_ids = [image_ids[row] for row in (roster.labels == label).nonzero()[0]]
        rows = identities.fetch(change.connection, people)

        exported: list[ExportedImage] = []
        for ids in batches(image_ids):
            for image in images.fetch(change.connection, ids):
                exported.append(_write_image(archive, _folder(rows[image.identity_id]), image))
            progress(len(exported), len(image_ids))
        manifest = Manifest(
            format="kernelface-export",
            version=VERSION,
            gallery=gallery,
            revision=snapshot.gallery.revision,
            recipe=snapshot.recipe,
            descriptor_kind=snapshot.gallery.kind,
            identities=[ExportedIdentity(**rows[identity_id]._asdict()) for identity_id in people],
            images=exported,
        )
        archive.writestr(MANIFEST, manifest.model_dump_json(indent=1), ZIP_DEFLATED)
        change.audit("export", identity_ids=list(people))
    return manifest


def import_gallery(store: Store, gallery: str | None, file: IO[bytes], progress: Progress) -> tuple[str, Manifest]:
    """Restore into an empty gallery, by default the one it came from. It arrives whole or not at all."""
    with open_zip(file, _MAX_DIRECTORY_BYTES) as archive:
        manifest = _read_manifest(archive)
        gallery = check_gallery_name(gallery or manifest.gallery)
        check_size(manifest.recipe, len(manifest.images))
        describer = store.describers[manifest.recipe.descriptor]
        with store.changing(gallery) as change:
            if change.before.roster.image_ids:
                raise KernelfaceError(
                    Code.GALLERY_EXISTS,
                    f'The gallery "{gallery}" already has people. Import under another name with --gallery, or '
                    "delete it first.",
                )
            connection, gallery_id = change.connection, change.gallery_id()
            person_ids, image_ids = [str(p.id) for p in manifest.identities], [str(i.id) for i in manifest.images]
            # Ids are kept, unless this is a copy beside its original.
            taken = identities.names(connection, person_ids) or images.any_exist(connection, image_ids)
            ids = {old: new_id() if taken else old for old in (*person_ids, *image_ids)}
            people = [
                IdentityRow(ids[str(p.id)], clean_name(p.name), check_metadata(p.metadata), p.created_at.isoformat())
                for p in manifest.identities
            ]
            identities.add(connection, gallery_id, people)
            done = 0
            for batch in batches(manifest.images):
                rows = [_read_image(archive, image, ids) for image in batch]
                images.add(connection, gallery_id, rows)
                store_vectors(connection, describer, describe_rows(describer, rows))
                progress(done := done + len(rows), len(manifest.images))
            change.set_recipe(manifest.recipe, describer.kind.name)
            change.audit("import", identity_ids=[person.id for person in people])
            change.refit(revisions=max(1, manifest.revision - change.before.gallery.revision))
    return gallery, manifest


def _folder(person: IdentityRow) -> str:
    """Readable, and safe to unzip on any system. The manifest has the exact name."""
    safe = re.sub(r"[^\w' -]", "_", person.name)[:50].lstrip(" -")
    return f"people/{safe}_{person.id[:8]}"


def _write_image(archive: ZipFile, folder: str, image: ImageRow) -> ExportedImage:
    paths: dict[str, str | None] = {}
    for part, suffix in (("crop", ".png"), ("region", ".region.jpg"), ("ear", ".ear.png")):
        paths[part] = None
        if data := getattr(image, part):
            paths[part] = path = f"{folder}/{image.id}{suffix}"
            archive.writestr(path, data)
    return ExportedImage.model_validate(image._asdict() | paths)


def _read_manifest(archive: ZipFile) -> Manifest:
    class Versioned(BaseModel):
        version: int

    data = _member(archive, MANIFEST, _MAX_MANIFEST_BYTES)
    try:
        if (version := Versioned.model_validate_json(data).version) > VERSION:
            raise _invalid(f"it has format {version}, from a newer kernelface. Upgrade to read it")
        manifest = Manifest.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise _invalid(f"{MANIFEST} {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    people, pictures = manifest.identities, manifest.images
    for values in (
        [person.id for person in people] + [image.id for image in pictures],
        [caseless(clean_name(person.name)) for person in people],
        [image.digest for image in pictures],
    ):
        if len(set(values)) < len(values):
            raise _invalid(f"{MANIFEST} lists an id, a name or an image twice")
    if {person.id for person in people} != {image.identity_id for image in pictures}:
        raise _invalid(f"{MANIFEST} has a person with no image, or an image with no person")
    return manifest


def _read_image(archive: ZipFile, image: ExportedImage, ids: dict[str, str]) -> ImageRow:
    def picture(path: str, shape: tuple[int, int] | None) -> bytes:
        data = _member(archive, path, MAX_IMAGE_BYTES)
        try:
            pixels = decode(data).pixels
        except KernelfaceError as error:
            raise _invalid(f"{path}: {error.detail}") from error
        if shape and (pixels.shape != shape or not data.startswith(b"\x89PNG")):
            raise _invalid(f"{path} is not a 92x112 grey PNG")
        return data

    return ImageRow(
        id=ids[str(image.id)],
        identity_id=ids[str(image.identity_id)],
        digest=image.digest,
        created_at=image.created_at.isoformat(),
        filename=clean_filename(image.filename),
        box=list(image.box) if image.box else None,
        crop=picture(image.crop, CROP_SIZE[::-1]),
        region=picture(image.region, None) if image.region else None,
        ear=picture(image.ear, CROP_SIZE[::-1]) if image.ear else None,
    )


def _member(archive: ZipFile, path: str, limit: int) -> bytes:
    try:
        member = archive.getinfo(path)
    except KeyError:
        raise _invalid(f"it lacks {path}") from None
    return read_member(archive, member, limit)


def _invalid(reason: str) -> KernelfaceError:
    return KernelfaceError(Code.INVALID_ARCHIVE, f"This is not an export that can be restored: {reason}.")
