"""Whole galleries: list and erase them."""

from ..storage import galleries
from ..storage.galleries import GallerySummary
from .state.snapshot import Snapshot
from .state.store import Store


def list_galleries(store: Store) -> list[GallerySummary]:
    with store.database.read() as connection:
        return galleries.summaries(connection)


def delete_gallery(store: Store, gallery: str) -> None:
    with store.changing(gallery) as change:
        change.before.require_existing()
        galleries.delete(change.connection, change.gallery_id())
        change.audit("delete_gallery", identity_ids=list(change.before.roster.identity_ids))
        change.after = Snapshot.absent(gallery, store.extractor)
