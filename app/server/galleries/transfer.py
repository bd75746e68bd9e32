"""Export a gallery or one person, and import an export into an empty gallery."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import IO, Any, NamedTuple

from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...gallery.export import (
    ExportedCheckin,
    ExportedIdentity,
    ExportedImage,
    ExportReader,
    GallerySettings,
    Manifest,
    create_export,
    open_export,
)
from ...gallery.names import PersonSelector, check_gallery_name, clean_external_id, clean_filename, clean_name
from ...imaging.geometry import Box
from ...imaging.sample import Sample
from ...recognition.pipeline import Pipeline
from ...store.backup import CopyProgress, Expired, KeepExpired, Progress
from ...store.rows import (
    IdentityRow,
    ImageRow,
    all_distinct_pairs,
    any_images_exist,
    descriptors_of_every_kind,
    fetch_identities,
    fetch_images,
    insert_distinct_pairs,
    insert_identities,
    insert_images,
)
from ...store.snapshot import Snapshot, extract_descriptors, store_descriptors
from ...store.store import Store
from ...store.tables import batches, checkins, new_id, timestamp
from ...times import check_time_zone, has_passed
from ..checkins import log
from ..checkins.doors import misses_of
from ..checkins.webhook import skip_to_end
from ..members.memory import export_sync_memory, import_sync_memory
from ..people.record_page import record_page
from ..people.service import check_metadata, erased_after_membership, in_new_zone
from ..retention import erase_expired, prune_checkins, set_retention
from .service import history_of

_CHECKINS_PER_BATCH = 5_000


def export_gallery(
    store: Store, gallery: str, file: IO[bytes], person: PersonSelector | None = None, progress: Progress | None = None
) -> Manifest:
    """Export the whole gallery, or one `person` together with their descriptors, audit trail and readable page.

    The export holds the write lock, which lets identification continue. A long read transaction would not, because on
    SQLite a writer that waits for that read blocks new readers.
    """
    erase_expired(store, gallery)  # expired data must not survive in the export
    prune_checkins(store, gallery)
    with store.changing(gallery) as change:
        connection, snapshot, roster = change.connection, change.before, change.before.roster
        if person is None:
            people, image_ids, only = list(roster.identity_ids), list(roster.image_ids), None
        else:
            label = roster.find(person)
            people = only = [roster.identity_ids[label]]
            image_ids = [roster.image_ids[row] for row in roster.rows_of(label).tolist()]
        snapshot.require_existing()
        rows, row = fetch_identities(connection, people), snapshot.gallery
        copied = CopyProgress(progress, len(image_ids) + (0 if only else log.count_checkin_rows(connection, row.id)))
        with create_export(
            file,
            gallery=gallery,
            revision=row.revision,
            recipe=snapshot.recipe,
            recipe_chosen=row.recipe_chosen,
            network=row.network,
            descriptor_kind=snapshot.pipeline.descriptor_kind,
            settings=GallerySettings.model_validate(row, from_attributes=True),
            keep_checkins_days=log.keep_days(connection, row.id),
            identities=[ExportedIdentity(**rows[identity_id]._asdict()) for identity_id in people],
            distinct_pairs=[] if only else sorted(map(sorted, all_distinct_pairs(connection, row.id))),
            sync=None if only else export_sync_memory(connection, row.id),
        ) as export:
            for ids in batches(image_ids):
                descriptors = descriptors_of_every_kind(connection, ids) if only else {}
                for image in fetch_images(connection, ids):
                    export.add_image(
                        Sample(
                            image.digest, image.crop, image.region, Box(*image.box) if image.box else None, image.ear
                        ),
                        descriptors.get(image.id, {}),
                        id=image.id,
                        identity_id=image.identity_id,
                        filename=image.filename,
                        created_at=image.created_at,
                        by_invitation=image.by_invitation,
                    )
                copied.add(len(ids))
            export.add_checkins(_checkins(connection, row.id, only, copied))
            if only:
                events = [event._asdict() for event in history_of(connection, gallery, only[0])]
                export.add_file("audit.json", json.dumps(events, indent=1))
                if misses := misses_of(connection, row.id, only[0]):
                    export.add_file("misses.json", json.dumps(misses, indent=1))
                pictures = [image for ids in batches(image_ids) for image in fetch_images(connection, ids)]
                visits = _checkins(connection, row.id, only, copied)
                export.add_file("index.html", record_page(rows[only[0]], pictures, visits, row.time_zone))
        change.audit("export", identity_ids=people)
    return export.manifest


def _checkins(
    connection: Connection, gallery_id: str, only: list[str] | None, copied: CopyProgress
) -> Iterator[log.CheckinRow]:
    after, own = 0, [checkins.c.identity_id.in_(only)] if only else []
    while rows := log.page_of_checkins(connection, gallery_id, *own, checkins.c.id > after, limit=_CHECKINS_PER_BATCH):
        yield from rows
        after = rows[-1].id
        copied.add(0 if only else len(rows))


class Imported(NamedTuple):
    gallery: str
    people: int
    images: int
    checkins: int
    described_otherwise: bool  # whether this server extracts another kind of descriptor than the exporting server


def import_gallery(
    store: Store, gallery: str | None, file: IO[bytes], keep_expired: KeepExpired, progress: Progress | None = None
) -> Imported:
    """Import an export in one transaction and fit its model. By default the gallery keeps its exported name."""
    with open_export(file) as export:
        manifest = export.manifest
        gallery = check_gallery_name(gallery or manifest.gallery)
        manifest.recipe.check_size(len(manifest.images))
        pipeline, settings = Pipeline.of(store.extractor, manifest.recipe), _settings(manifest)
        _require_empty(snapshot := store.reader.current(gallery))  # before `keep_expired` prompts the user
        people = _people(manifest, settings.get("time_zone", snapshot.gallery.time_zone))
        people = _resolve_expired(gallery, people, keep_expired)
        copied = CopyProgress(progress, len(manifest.images) + manifest.checkin_count)
        with store.changing(gallery) as change:
            _require_empty(change.before)
            connection, gallery_id = change.connection, change.gallery_id()
            change.apply(checkin_history=new_id(), **settings)
            ids = _ids(connection, people, manifest)
            insert_identities(connection, gallery_id, [person._replace(id=ids[person.id]) for person in people])
            insert_distinct_pairs(connection, gallery_id, _distinct_pairs(manifest, people, ids))
            if manifest.sync:
                import_sync_memory(connection, gallery_id, manifest.sync)
            pictures = [image for image in manifest.images if str(image.identity_id) in ids]
            copied.add(len(manifest.images) - len(pictures))
            for batch in batches(pictures):
                rows = [_image(export, image, ids) for image in batch]
                insert_images(connection, gallery_id, rows)
                store_descriptors(connection, pipeline, extract_descriptors(pipeline, rows))
                copied.add(len(rows))
            change.audit("import", identity_ids=[ids[person.id] for person in people])
            revision = max(manifest.revision, change.before.gallery.revision + 1)
            change.apply(pipeline, revision=revision, chosen=manifest.recipe_chosen)
            # Check-ins come last: on SQLite, a write that spills out of memory blocks readers until its commit.
            with store.database.dialect.in_bulk(connection):
                added = _add_checkins(connection, gallery_id, export, ids, copied)
            skip_to_end(connection, gallery_id)
    otherwise = manifest.descriptor_kind not in ("", pipeline.descriptor_kind)
    return Imported(gallery, len(people), len(pictures), added, otherwise)


def _require_empty(snapshot: Snapshot) -> None:
    if snapshot.roster.identity_ids:
        raise KernelfaceError(
            Code.GALLERY_EXISTS,
            f'The gallery "{snapshot.gallery.name}" already has people. Import under another name with --gallery, or '
            "delete it first.",
        )


def _settings(manifest: Manifest) -> dict[str, Any]:
    if manifest.settings is None:
        return {}
    return manifest.settings.model_dump() | {"time_zone": check_time_zone(manifest.settings.time_zone)}


def _people(manifest: Manifest, time_zone: str) -> list[IdentityRow]:
    people = [erased_after_membership(_person(person)) for person in manifest.identities]
    if manifest.version < 4:  # a gallery began on UTC, and its last days stayed there when its zone was set
        return [in_new_zone(person, "UTC", time_zone, ("valid_until", "expires_at")) for person in people]
    return people


def _person(person: ExportedIdentity) -> IdentityRow:
    clean_name(person.name)
    as_stored: dict[str, Any] = {
        "id": str(person.id),
        "created_at": person.created_at.isoformat(),
        "name": person.name.strip(),  # a name from format 1 keeps its odd spaces, as it does in a store
        "metadata": check_metadata(person.metadata),
        "external_id": None if person.external_id is None else clean_external_id(person.external_id),
    }
    return IdentityRow(**vars(person) | as_stored)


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


def _ids(connection: Connection, people: list[IdentityRow], manifest: Manifest) -> dict[str, str]:
    """Map the export's ids to the ids to store. They stay the same, unless the original is in this store too."""
    person_ids, image_ids = [person.id for person in people], [str(image.id) for image in manifest.images]
    taken = fetch_identities(connection, person_ids) or any_images_exist(connection, image_ids)
    return {old: new_id() if taken else old for old in (*person_ids, *image_ids)}


def _distinct_pairs(manifest: Manifest, people: list[IdentityRow], ids: Mapping[str, str]) -> list[frozenset[str]]:
    """Return the pairs of which both people are imported, under the ids that are stored."""
    imported = {person.id for person in people}
    pairs = (imported.intersection(map(str, pair)) for pair in manifest.distinct_pairs)
    return [frozenset(ids[old] for old in pair) for pair in pairs if len(pair) == 2]


def _image(export: ExportReader, image: ExportedImage, ids: Mapping[str, str]) -> ImageRow:
    sample = export.sample(image, checked=True)
    return ImageRow(
        id=ids[str(image.id)],
        identity_id=ids[str(image.identity_id)],
        digest=sample.digest,
        created_at=image.created_at.isoformat(),
        filename=clean_filename(image.filename),
        box=list(sample.box) if sample.box else None,
        crop=sample.crop,
        region=sample.region,
        ear=sample.ear,
        by_invitation=image.by_invitation,
    )


def _add_checkins(
    connection: Connection, gallery_id: str, export: ExportReader, ids: Mapping[str, str], copied: CopyProgress
) -> int:
    """Import the check-ins that are within the retention period and whose person was imported. Return the count."""
    if not (days := export.manifest.keep_checkins_days):
        return 0
    set_retention(connection, gallery_id, days)
    unread, oldest, added = export.checkins(), datetime.fromisoformat(log.retention_cutoff(days)), 0
    while batch := list(islice(unread, _CHECKINS_PER_BATCH)):
        kept = [_checkin(row, ids[row.identity_id]) for row in batch if row.identity_id in ids and row.at >= oldest]
        log.insert_checkins(connection, gallery_id, kept)
        added += len(kept)
        copied.add(len(batch))
    return added


def _checkin(checkin: ExportedCheckin, identity_id: str) -> dict[str, Any]:
    as_stored: dict[str, Any] = {
        "identity_id": identity_id,
        "at": timestamp(checkin.at),
        "last_seen_at": checkin.last_seen_at and timestamp(checkin.last_seen_at),
        "entered_at": checkin.entered_at and timestamp(checkin.entered_at),
    }
    return vars(checkin) | as_stored
