"""Export a gallery, or all that is stored of one person."""

import json
from collections.abc import Iterator
from typing import IO

from sqlalchemy import Connection

from ...exports.manifest import ExportedIdentity, Manifest
from ...exports.writing import writing_export
from ...faces.sample import Sample
from ...gallery_settings import GallerySettings
from ...images.geometry import Box
from ...storage import checkins, distinct_pairs, identities, images, vectors
from ...storage.checkins import CheckinRow
from ...storage.rows import batches
from ..audit_trail import history_of
from ..checkins.keeping import prune
from ..names import Who
from ..retention import erase_expired
from ..state.store import Store
from ..sync.memory import export_sync_memory
from .progress import Progress, Tally

_CHECKINS_AT_A_TIME = 5_000


def export_gallery(
    store: Store, gallery: str, file: IO[bytes], person: Who | None = None, progress: Progress | None = None
) -> Manifest:
    """Everyone, or one `person` with their descriptors and audit trail too.

    It holds the write lock, which lets identification go on. A long read would not: on SQLite, a writer that
    waits for it keeps new readers out.
    """
    erase_expired(store, gallery)  # or they would live on in the copy
    prune(store, gallery)
    with store.changing(gallery) as change:
        connection, snapshot, roster = change.connection, change.before, change.before.roster
        if person is None:
            people, image_ids, only = list(roster.identity_ids), list(roster.image_ids), None
        else:
            label = roster.find(person)
            people = only = [roster.identity_ids[label]]
            image_ids = [roster.image_ids[row] for row in roster.rows_of(label).tolist()]
        snapshot.require_existing()
        rows, row = identities.fetch(connection, people), snapshot.gallery
        tally = Tally(progress, len(image_ids) + (0 if only else checkins.count(connection, row.id)))
        with writing_export(
            file,
            gallery=gallery,
            revision=row.revision,
            recipe=snapshot.recipe,
            recipe_chosen=row.recipe_chosen,
            network=row.network,
            descriptor_kind=snapshot.pipeline.descriptor_kind,
            settings=GallerySettings.model_validate(row, from_attributes=True),
            keep_checkins_days=checkins.keep_days(connection, row.id),
            identities=[ExportedIdentity(**rows[identity_id]._asdict()) for identity_id in people],
            distinct_pairs=[] if only else sorted(map(sorted, distinct_pairs.every(connection, row.id))),
            sync=None if only else export_sync_memory(connection, row.id),
        ) as export:
            for ids in batches(image_ids):
                descriptors = vectors.of_every_kind(connection, ids) if only else {}
                for image in images.fetch(connection, ids):
                    export.add_image(
                        Sample(
                            image.digest, image.crop, image.region, Box(*image.box) if image.box else None, image.ear
                        ),
                        descriptors.get(image.id, {}),
                        id=image.id,
                        identity_id=image.identity_id,
                        filename=image.filename,
                        created_at=image.created_at,
                    )
                tally.add(len(ids))
            export.add_checkins(_checkins(connection, row.id, only, tally))
            if only:
                events = [event._asdict() for event in history_of(connection, gallery, only[0])]
                export.add_file("audit.json", json.dumps(events, indent=1))
        change.audit("export", identity_ids=people)
    return export.manifest


def _checkins(connection: Connection, gallery_id: str, only: list[str] | None, tally: Tally) -> Iterator[CheckinRow]:
    after = 0
    while rows := checkins.page(connection, gallery_id, identity_ids=only, after=after, limit=_CHECKINS_AT_A_TIME):
        yield from rows
        after = rows[-1].id
        tally.add(0 if only else len(rows))
