"""Whole galleries: list and erase them, and change or tune their recipe."""

from ..recognition.recipes import GallerySettings, updated
from ..recognition.training import check_size
from ..recognition.tuning import Tuning, tune, tuning_sample
from ..storage import galleries, images
from ..storage.galleries import GallerySummary
from ..storage.rows import batches
from .snapshot import Snapshot
from .store import Store
from .vectors import describe_rows, samples_of, store_vectors
from .writing import Change


def list_galleries(store: Store) -> list[GallerySummary]:
    with store.database.read() as connection:
        return galleries.summaries(connection)


def delete_gallery(store: Store, gallery: str) -> None:
    with store.changing(gallery) as change:
        change.before.require_existing()
        galleries.delete(change.connection, change.gallery_id())
        change.audit("delete_gallery", identity_ids=list(change.before.roster.identity_ids))
        change.after = Snapshot.absent(gallery)


def set_recipe(store: Store, gallery: str, wanted: GallerySettings) -> Snapshot:
    with store.changing(gallery) as change:
        _apply(store, change, wanted)
    return change.after


def tune_recipe(store: Store, gallery: str, *, apply: bool) -> tuple[Tuning, bool, Snapshot]:
    """The trials run without the lock. Returns them, whether the winner was applied, and the gallery after."""
    store.fitted(gallery)
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        snapshot.require_model()
        sample = tuning_sample(snapshot.recipe, samples_of(connection, store.describers, snapshot, snapshot))
    tuning = tune(snapshot.recipe, sample)
    if not apply or tuning.winner is None:
        return tuning, False, snapshot
    with store.changing(gallery) as change:
        unchanged = change.before.gallery.id == snapshot.gallery.id and change.before.recipe == snapshot.recipe
        if unchanged:
            change.before.describer(store.describers)
            _apply(store, change, type(tuning.winner)(**tuning.winner.model_dump()))
    return tuning, unchanged, change.after


def _apply(store: Store, change: Change, wanted: GallerySettings) -> None:
    before = change.before
    recipe = updated(before.recipe, wanted)
    check_size(recipe, len(before.roster.image_ids))
    # Settings alone must not swap the embedding, should this replica have another.
    describer = store.describers[recipe.descriptor] if hasattr(wanted, "recipe") else before.describer(store.describers)
    if describer.kind.name != before.gallery.kind:
        for ids in batches(before.roster.image_ids):
            store_vectors(change.connection, describer, describe_rows(describer, images.fetch(change.connection, ids)))
    change.set_recipe(recipe, describer.kind.name)
    change.audit("set_recipe", recipe=recipe.model_dump())
    change.refit()
