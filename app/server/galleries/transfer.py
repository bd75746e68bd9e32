"""Export a gallery or one person, and import an export into an empty gallery."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from itertools import islice
from typing import IO, Any

from sqlalchemy import ColumnElement, Connection, Table, exists, select

from ...errors import Code, KernelfaceError
from ...gallery import export
from ...gallery.export import ExportReader, Manifest
from ...gallery.names import PersonSelector, check_gallery_name, clean_external_id, clean_filename, clean_name
from ...recognition.pipeline import Pipeline
from ...store import rows, tables
from ...store.backup import CopyProgress, Expired, KeepExpired, Progress
from ...store.descriptors import extract_descriptors, store_descriptors
from ...store.rows import IdentityRow, ImageRow
from ...store.snapshot import Snapshot
from ...store.store import Store
from ...store.tables import batches, new_id, timestamp
from ...times import check_time_zone, has_passed
from ..checkins import log
from ..checkins.doors import misses_of
from ..checkins.webhook import skip_to_end
from ..members.memory import export_sync_memory, import_sync_memory
from ..people.record_page import record_page
from ..people.records import check_metadata, erased_after_membership, in_new_zone
from ..retention import erase_expired, erase_old_checkins, set_retention
from .audit import history_of

_CHECKINS_PER_BATCH = 5_000


def export_gallery(
    store: Store, gallery: str, file: IO[bytes], person: PersonSelector | None = None, progress: Progress | None = None
) -> Manifest:
    """Export the whole gallery, or one `person` together with their descriptors, audit trail and readable page.

    The export holds the write lock, which lets identification continue. A long read transaction would not, because on
    SQLite a writer that waits for that read blocks new readers.
    """
    erase_expired(store, gallery)  # expired data must not survive in the export
    with store.changing(gallery) as change:
        erase_old_checkins(change.connection, change.before.gallery.id)
        if person is None:
            manifest = _export_everyone(change.connection, change.before, file, progress)
        else:
            manifest = _export_person(change.connection, change.before, file, change.before.roster.find(person))
        change.audit("export", identity_ids=[str(identity.id) for identity in manifest.identities])
    return manifest


def _export_everyone(
    connection: Connection, snapshot: Snapshot, file: IO[bytes], progress: Progress | None
) -> Manifest:
    snapshot.require_existing()
    gallery_id, roster = snapshot.gallery.id, snapshot.roster
    found = rows.fetch_identities(connection, roster.identity_ids)
    people = [found[identity_id] for identity_id in roster.identity_ids]
    pairs = sorted(map(sorted, rows.all_distinct_pairs(connection, gallery_id)))
    sync = export_sync_memory(connection, gallery_id)
    copied = CopyProgress(progress, len(roster.image_ids) + log.count_checkin_rows(connection, gallery_id))
    with _create_export(connection, snapshot, file, people, distinct_pairs=pairs, sync=sync) as writer:
        for ids in batches(roster.image_ids):
            for image in rows.fetch_images(connection, ids):
                _write_image(writer, image, {})
            copied.add(len(ids))
        writer.add_checkins(row._mapping for row in _checkins(connection, gallery_id, copied=copied))
    return writer.manifest


def _export_person(connection: Connection, snapshot: Snapshot, file: IO[bytes], label: int) -> Manifest:
    gallery, roster = snapshot.gallery, snapshot.roster
    (person,) = rows.fetch_identities(connection, [roster.identity_ids[label]]).values()
    image_ids = roster.image_ids_at(roster.rows_of(label))
    images = [image for ids in batches(image_ids) for image in rows.fetch_images(connection, ids)]
    is_theirs = tables.checkins.c.identity_id == person.id
    with _create_export(connection, snapshot, file, [person]) as writer:
        for image in images:
            stored = connection.execute(select(tables.descriptors).where(tables.descriptors.c.image_id == image.id))
            _write_image(writer, image, {row.kind: row.vector for row in stored})
        writer.add_checkins(row._mapping for row in _checkins(connection, gallery.id, is_theirs))
        writer.add_file("audit.json", json.dumps(history_of(connection, gallery.name, person.id), indent=1))
        if misses := misses_of(connection, gallery.id, person.id):
            writer.add_file("misses.json", json.dumps(misses, indent=1))
        visits = _checkins(connection, gallery.id, is_theirs)
        writer.add_file("index.html", record_page(person, images, visits, misses, gallery.time_zone))
    return writer.manifest


def _create_export(
    connection: Connection, snapshot: Snapshot, file: IO[bytes], people: Sequence[IdentityRow], **fields: Any
) -> AbstractContextManager[export.ExportWriter]:
    """Start an export of these people, with the gallery's recipe and settings, and any other manifest `fields`."""
    gallery = snapshot.gallery
    return export.create_export(
        file,
        gallery=gallery.name,
        revision=gallery.revision,
        recipe=snapshot.recipe,
        recipe_chosen=gallery.recipe_chosen,
        network=gallery.network,
        descriptor_kind=snapshot.pipeline.main_kind.name,
        settings=export.GallerySettings.model_validate(dict(gallery)),
        keep_checkins_days=log.keep_days(connection, gallery.id),
        identities=[person._asdict() for person in people],
        **fields,
    )


def _write_image(writer: export.ExportWriter, image: ImageRow, descriptors: Mapping[str, bytes]) -> None:
    fields = {name: getattr(image, name) for name in ("id", "identity_id", "filename", "created_at", "by_invitation")}
    writer.add_image(image.sample, descriptors, **fields)


def _checkins(
    connection: Connection, gallery_id: str, *conditions: ColumnElement[bool], copied: CopyProgress | None = None
) -> Iterator[log.CheckinRow]:
    is_unread = tables.checkins.c.id > 0
    while page := log.page_of_checkins(connection, gallery_id, *conditions, is_unread, limit=_CHECKINS_PER_BATCH):
        yield from page
        is_unread = tables.checkins.c.id > page[-1].id
        if copied:
            copied.add(len(page))


def import_gallery(
    store: Store, gallery: str | None, file: IO[bytes], keep_expired: KeepExpired, progress: Progress | None = None
) -> Manifest:
    """Import an export in one transaction, fit its model, and return the manifest of what was imported.

    By default the gallery keeps its exported name.
    """
    reader = ExportReader(file)
    manifest = reader.manifest
    gallery = check_gallery_name(gallery or manifest.gallery)
    manifest.recipe.check_size(len(manifest.images))
    pipeline = Pipeline.of(store.extractor, manifest.recipe)
    settings = manifest.settings.model_dump() if manifest.settings else {}
    if settings:
        settings["time_zone"] = check_time_zone(settings["time_zone"])
    _require_empty(snapshot := store.reader.current(gallery))  # before `keep_expired` prompts the user
    time_zone = settings.get("time_zone", snapshot.gallery.time_zone)
    people = [_identity_row(person, manifest.version, time_zone) for person in manifest.identities]
    people = _resolve_expired(gallery, people, keep_expired)
    person_ids = {person.id for person in people}
    identities = [person for person in manifest.identities if str(person.id) in person_ids]
    images = [image for image in manifest.images if str(image.identity_id) in person_ids]
    copied = CopyProgress(progress, len(images) + manifest.checkin_count)

    with store.changing(gallery) as change:
        _require_empty(change.before)
        connection, gallery_id = change.connection, change.gallery_id()
        change.apply(checkin_history=new_id(), **settings)
        ids = _ids_to_store(connection, list(person_ids), [str(image.id) for image in images])
        rows.insert_identities(connection, gallery_id, [person._replace(id=ids[person.id]) for person in people])
        # A pair is kept only if both of its people are imported.
        pairs = (person_ids.intersection(map(str, pair)) for pair in manifest.distinct_pairs)
        stored_pairs = [frozenset(ids[old] for old in pair) for pair in pairs if len(pair) == 2]
        rows.insert_distinct_pairs(connection, gallery_id, stored_pairs)
        if manifest.sync:
            import_sync_memory(connection, gallery_id, manifest.sync)
        for batch in batches(images):
            image_rows = [_image_row(reader, image, ids) for image in batch]
            rows.insert_images(connection, gallery_id, image_rows)
            store_descriptors(connection, pipeline, extract_descriptors(pipeline, image_rows))
            copied.add(len(batch))
        change.audit("import", identity_ids=[ids[person.id] for person in people])
        revision = max(manifest.revision, change.before.gallery.revision + 1)
        change.apply(pipeline, revision=revision, chosen=manifest.recipe_chosen)
        # Check-ins come last: on SQLite, a write that spills out of memory blocks readers until its commit.
        with store.database.dialect.in_bulk(connection):
            checkin_count = _import_checkins(connection, gallery_id, reader, ids, copied)
        skip_to_end(connection, gallery_id)
    imported = {"gallery": gallery, "identities": identities, "images": images, "checkin_count": checkin_count}
    return manifest.model_copy(update=imported)


def _require_empty(snapshot: Snapshot) -> None:
    if snapshot.roster.identity_ids:
        raise KernelfaceError(
            Code.GALLERY_EXISTS,
            f'The gallery "{snapshot.gallery.name}" already has people. Import under another name with --gallery, or '
            "delete it first.",
        )


def _identity_row(person: export.ExportedIdentity, version: int, time_zone: str) -> IdentityRow:
    clean_name(person.name)  # refuses an invalid name
    as_stored: dict[str, Any] = {
        "id": str(person.id),
        "created_at": person.created_at.isoformat(),
        "name": person.name.strip(),  # a name from format 1 keeps its odd spaces, as it does in a store
        "metadata": check_metadata(person.metadata),
        "external_id": None if person.external_id is None else clean_external_id(person.external_id),
    }
    row = erased_after_membership(IdentityRow(**vars(person) | as_stored))
    if version < 4:  # a gallery began on UTC, and its people's last days stayed on UTC when its zone was set
        return in_new_zone(row, "UTC", time_zone, ("valid_until", "expires_at"))
    return row


def _resolve_expired(gallery: str, people: list[IdentityRow], keep_expired: KeepExpired) -> list[IdentityRow]:
    """Leave out the people whose erase date has passed or, if `keep_expired` says so, clear that date."""
    expired = {
        person.id: Expired(gallery, person.name, person.external_id, person.expires_at)
        for person in people
        if person.expires_at and has_passed(person.expires_at)
    }
    if expired and keep_expired(list(expired.values())):
        return [person._replace(expires_at=None) if person.id in expired else person for person in people]
    return [person for person in people if person.id not in expired]


def _ids_to_store(connection: Connection, person_ids: list[str], image_ids: list[str]) -> dict[str, str]:
    """Map the export's ids to the ids to store. They stay the same, unless the original is in this store too."""

    def any_stored(table: Table, ids: list[str]) -> bool:
        return any(connection.scalar(select(exists().where(table.c.id.in_(batch)))) for batch in batches(ids))

    taken = any_stored(tables.identities, person_ids) or any_stored(tables.images, image_ids)
    return {old: new_id() if taken else old for old in (*person_ids, *image_ids)}


def _image_row(reader: ExportReader, image: export.ExportedImage, ids: Mapping[str, str]) -> ImageRow:
    sample = reader.sample(image, checked=True)
    row = ImageRow.of(ids[str(image.id)], ids[str(image.identity_id)], sample, clean_filename(image.filename))
    return row._replace(created_at=image.created_at.isoformat(), by_invitation=image.by_invitation)


def _import_checkins(
    connection: Connection, gallery_id: str, reader: ExportReader, ids: Mapping[str, str], copied: CopyProgress
) -> int:
    """Import the check-ins that are within the retention period and whose person was imported. Return the count."""
    if not (days := reader.manifest.keep_checkins_days):
        return 0
    set_retention(connection, gallery_id, days)
    unread, oldest, added = reader.checkins(), datetime.fromisoformat(log.retention_cutoff(days)), 0
    while batch := list(islice(unread, _CHECKINS_PER_BATCH)):
        kept = [_checkin_row(row, ids[row.identity_id]) for row in batch if row.identity_id in ids and row.at >= oldest]
        log.insert_checkins(connection, gallery_id, kept)
        added += len(kept)
        copied.add(len(batch))
    return added


def _checkin_row(checkin: export.ExportedCheckin, identity_id: str) -> dict[str, Any]:
    as_stored: dict[str, Any] = {
        "identity_id": identity_id,
        "at": timestamp(checkin.at),
        "last_seen_at": checkin.last_seen_at and timestamp(checkin.last_seen_at),
        "entered_at": checkin.entered_at and timestamp(checkin.entered_at),
    }
    return vars(checkin) | as_stored
