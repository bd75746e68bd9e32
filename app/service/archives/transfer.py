"""Export a gallery or one person as a zip, and restore it. docs/operations.md describes the format."""

import json
import re
from collections.abc import Callable, Sequence
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile

from sqlalchemy import Connection

from ...enrolment.names import clean_name
from ...errors import Code, KernelfaceError
from ...exports.zips import open_zip, read_member
from ...faces.alignment.framing import CROP_SIZE
from ...images.decode import MAX_IMAGE_BYTES, decode
from ...matching.pipeline import Pipeline
from ...storage import checkins, identities, images, reserved_names, vectors
from ...storage.identities import IdentityRow
from ...storage.images import ImageRow
from ...storage.rows import batches, new_id
from ..audit_trail import history_of
from ..checkins import prune, restore
from ..details import checked
from ..names import Who, check_gallery_name, clean_filename
from ..retention import erase_expired
from ..state.snapshot import Snapshot
from ..state.store import Store
from ..state.vectors import describe_rows, store_vectors
from .manifest import (
    MANIFEST,
    VERSION,
    ExportedCheckin,
    ExportedIdentity,
    ExportedImage,
    Manifest,
    dump_manifest,
    invalid_export,
    parse_manifest,
)

_MAX_MANIFEST_BYTES = _MAX_DIRECTORY_BYTES = 256 * 2**20

Progress = Callable[[int, int], None]  # images done, and in all


def export_gallery(store: Store, gallery: str, file: IO[bytes], person: Who | None, progress: Progress) -> Manifest:
    """Everyone, or one `person` with all else that is held on them.

    It holds the write lock, which lets identification go on. A long read would not: on SQLite, a writer that
    waits for it keeps new readers out.
    """
    erase_expired(store, gallery)  # or they would live on in the copy
    prune(store, gallery)
    with store.changing(gallery) as change, ZipFile(file, "w") as archive:
        snapshot, roster = change.before, change.before.roster
        people, image_ids = roster.identity_ids, roster.image_ids
        if person is not None:
            label = roster.find(person)
            people = [people[label]]
            image_ids = [image_ids[row] for row in (roster.labels == label).nonzero()[0]]
        snapshot.require_existing()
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
            descriptor_kind=snapshot.pipeline.descriptor_kind,
            identities=[ExportedIdentity(**rows[identity_id]._asdict()) for identity_id in people],
            images=exported,
            reserved_names=[]
            if person
            else sorted(reserved_names.every(change.connection, snapshot.gallery.id).values()),
            keep_checkins_days=checkins.keep_days(change.connection, snapshot.gallery.id),
            checkins=[ExportedCheckin(**row._asdict()) for row in checkins.of_people(change.connection, people)],
        )
        archive.writestr(MANIFEST, dump_manifest(manifest), ZIP_DEFLATED)
        if person is not None:
            _write_derived(archive, change.connection, snapshot, rows[people[0]], image_ids)
        change.audit("export", identity_ids=list(people))
    return manifest


def import_gallery(store: Store, gallery: str | None, file: IO[bytes], progress: Progress) -> tuple[str, Manifest]:
    """Restore into an empty gallery, by default the one it came from. It arrives whole or not at all."""
    with open_zip(file, _MAX_DIRECTORY_BYTES) as archive:
        manifest = parse_manifest(_member(archive, MANIFEST, _MAX_MANIFEST_BYTES))
        gallery = check_gallery_name(gallery or manifest.gallery)
        manifest.recipe.check_size(len(manifest.images))
        pipeline = Pipeline.of(store.extractor, manifest.recipe)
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
            taken = identities.headings(connection, person_ids) or images.any_exist(connection, image_ids)
            ids = {old: new_id() if taken else old for old in (*person_ids, *image_ids)}
            people = [_read_person(person, ids) for person in manifest.identities]
            identities.add(connection, gallery_id, people)
            already = reserved_names.every(connection, gallery_id).values()
            reserved_names.add(connection, gallery_id, set(map(clean_name, manifest.reserved_names)) - set(already))
            if manifest.keep_checkins_days:
                visits = [(ids[str(checkin.identity_id)], checkin.at) for checkin in manifest.checkins]
                restore(connection, gallery_id, manifest.keep_checkins_days, visits)
            done = 0
            for batch in batches(manifest.images):
                rows = [_read_image(archive, image, ids) for image in batch]
                images.add(connection, gallery_id, rows)
                store_vectors(connection, pipeline, describe_rows(pipeline, rows))
                progress(done := done + len(rows), len(manifest.images))
            change.audit("import", identity_ids=[person.id for person in people])
            change.use(pipeline, revisions=max(1, manifest.revision - change.before.gallery.revision))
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


def _write_derived(
    archive: ZipFile, connection: Connection, snapshot: Snapshot, person: IdentityRow, image_ids: Sequence[str]
) -> None:
    """What a person may ask to see, though an import has no use for it."""
    for channel, kind in snapshot.pipeline.kinds.items():
        for ids in batches(image_ids):
            for image_id, vector in vectors.fetch(connection, kind.name, ids).items():
                archive.writestr(
                    f"{_folder(person)}/{image_id}.{channel.source}-{channel.descriptor}.descriptor", vector
                )
    events = [event._asdict() for event in history_of(connection, snapshot.gallery.name, person.id)]
    archive.writestr("audit.json", json.dumps(events, indent=1), ZIP_DEFLATED)


def _read_person(person: ExportedIdentity, ids: dict[str, str]) -> IdentityRow:
    details = checked({field: value for field, value in person if field not in ("id", "created_at")})
    details["name"] = person.name.strip()  # a name from format 1 keeps its odd spaces, as it does in a store
    return IdentityRow(ids[str(person.id)], created_at=person.created_at.isoformat(), **details)


def _read_image(archive: ZipFile, image: ExportedImage, ids: dict[str, str]) -> ImageRow:
    def picture(path: str, shape: tuple[int, int] | None) -> bytes:
        data = _member(archive, path, MAX_IMAGE_BYTES)
        try:
            pixels = decode(data).pixels
        except KernelfaceError as error:
            raise invalid_export(f"{path}: {error.detail}") from error
        if shape and (pixels.shape != shape or not data.startswith(b"\x89PNG")):
            raise invalid_export(f"{path} is not a 92x112 grey PNG")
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
        raise invalid_export(f"it lacks {path}") from None
    return read_member(archive, member, limit)
