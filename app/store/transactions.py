"""The read path, which keeps snapshots current, and the write path, which commits a change with its model."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from math import isfinite
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from ..errors import KernelfaceError
from ..recognition.descriptors import RECENT_IMAGES
from ..recognition.model import DamagedModelError, Model, dump_model, extend, extend_or_train, load_model, parse_recipe
from ..recognition.pipeline import Extractor, Pipeline
from .database import Database
from .galleries import (
    GalleryRow,
    ModelHeader,
    delete_model,
    find_gallery,
    insert_audit_event,
    insert_gallery,
    mark_change,
    model_data,
    model_header,
    people_changed_since,
    replace_model,
    update_gallery_row,
)
from .people import delete_other_descriptors, fetch_images, read_image_entries, read_person_summaries, were_detected
from .roster import Roster
from .snapshot import Snapshot, TrainingSet, extract_descriptors, in_transaction, missing_descriptors, store_descriptors
from .tables import batches, new_id

_log = logging.getLogger("kernelface")
_MAX_CACHED_GALLERIES = 64  # bounds a worker's memory; the gallery that was cached first is evicted

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)  # recorded with each audit event


class Reader:
    """A worker's cache of snapshots. A snapshot is current while its token matches the gallery's."""

    def __init__(self, database: Database, extractor: Extractor) -> None:
        self._database, self._extractor = database, extractor
        self._cache: dict[str, Snapshot] = {}
        self._loading: WeakValueDictionary[str, Lock] = WeakValueDictionary()
        self._guard = Lock()

    def current(self, name: str) -> Snapshot:
        """Return a snapshot that reflects every write answered before this call, by any worker."""
        token = self._database.token(name)
        cached = self._cache.get(name)
        if cached and cached.gallery.token == token:
            return cached
        with self._guard:
            loading = self._loading.setdefault(name, Lock())
        with loading, self._database.read() as connection:
            return self.within(connection, name)

    def cached(self, name: str) -> Snapshot | None:
        """Return the snapshot in memory, which may be outdated, without touching the database."""
        return self._cache.get(name)

    def within(self, connection: Connection, name: str) -> Snapshot:
        """Return the gallery as this transaction sees it. The transaction must not have written anything yet."""
        # Look in the cache first. A snapshot that is newer than the transaction would force a read of everyone.
        earlier = self._cache.get(name) or Snapshot.absent(name, self._extractor)
        gallery = find_gallery(connection, name)
        if gallery and gallery.token == earlier.gallery.token:
            return earlier
        snapshot = self._load(connection, gallery, earlier) if gallery else Snapshot.absent(name, self._extractor)
        self.publish(snapshot)
        return snapshot

    def publish(self, snapshot: Snapshot) -> None:
        """Cache a committed snapshot. An outdated one is harmless, because its token will not match."""
        name = snapshot.gallery.name
        with self._guard:
            if not snapshot.exists:
                self._cache.pop(name, None)
                return
            if name not in self._cache and len(self._cache) >= _MAX_CACHED_GALLERIES:
                del self._cache[next(iter(self._cache))]
            self._cache[name] = snapshot

    def _load(self, connection: Connection, gallery: GalleryRow, earlier: Snapshot) -> Snapshot:
        snapshot = without_model(connection, gallery, earlier)
        header = model_header(connection, gallery.id)
        if header is None:
            return snapshot
        try:
            return _with_stored_model(connection, snapshot, header, earlier)
        except (DamagedModelError, KernelfaceError):
            _log.warning("the stored model cannot be used", extra={"fields": {"gallery": gallery.name}})
            return snapshot


def _with_stored_model(connection: Connection, snapshot: Snapshot, header: ModelHeader, earlier: Snapshot) -> Snapshot:
    """Add the stored model to a snapshot, reusing the `earlier` snapshot's model if it comes from the same fit."""
    roster, training = snapshot.roster, TrainingSet(in_transaction(connection), snapshot, earlier)
    model: Model | None
    if earlier.model and earlier.header == header and roster.continues(earlier.roster):
        if len(roster.labels) == len(earlier.roster.labels):
            return snapshot.with_model_of(earlier)
        model = earlier.model
    elif roster.fingerprint(header.image_count) == header.fingerprint:
        model = load_model(model_data(connection, snapshot.gallery.id), training.samples)
    else:
        raise DamagedModelError
    # A bounded model is not stored again for each new image: every worker projects those itself.
    if header.image_count < len(roster.labels):
        model = extend(snapshot.recipe, model, training.samples)
    if model is None:
        raise DamagedModelError
    return snapshot.with_model(model, header, training.embeddings)


def without_model(connection: Connection, gallery: GalleryRow, earlier: Snapshot) -> Snapshot:
    """Read a snapshot's roster and recipe. If the change log reaches back to `earlier`, read only who has changed."""
    changed = people_changed_since(connection, gallery.id, earlier.gallery.token)
    roster = (Roster() if changed is None else earlier.roster).updated(
        changed or (),
        read_person_summaries(connection, gallery.id, changed),
        read_image_entries(connection, gallery.id, changed),
    )
    pipeline = Pipeline(earlier.pipeline.extractor, parse_recipe(gallery.recipe), gallery.network)
    return Snapshot(gallery, pipeline, roster, were_detected(connection, roster.image_ids[-RECENT_IMAGES:]))


class Change:
    """One write transaction, under the gallery's lock. A use case edits rows, and then calls `apply`."""

    def __init__(self, connection: Connection, before: Snapshot, on_fit: Callable[[float], None]) -> None:
        self.connection = connection
        self.before = self.after = before
        self._gallery = before.gallery
        self._on_fit = on_fit

    def gallery_id(self) -> str:
        """Return the gallery's id, creating the gallery if it is new."""
        if not self._gallery.id:
            self._gallery = replace(self._gallery, id=new_id())
            insert_gallery(self.connection, self._gallery)
        return self._gallery.id

    def audit(self, action: str, **subjects: Any) -> None:
        insert_audit_event(self.connection, self._gallery.name, action, request_id.get(), subjects)

    def apply(
        self, pipeline: Pipeline | None = None, *, chosen: bool = False, erasure: bool = False, **fields: Any
    ) -> None:
        """Bring `after` and the model up to date with the edited rows, under a new token that every worker notices.

        The model is kept, extended or fitted again, depending on what happened to the images.

        Args:
            pipeline: A recipe and network to switch to.
            chosen: Whether a user named that recipe. A chosen recipe is never replaced by the default.
            erasure: Whether the edits erase someone's data, which a slow or failed fit must not block.
            fields: New values for the gallery's row, such as `time_zone`.
        """
        self.gallery_id()
        earlier, gallery = self.after, self._gallery
        if pipeline:
            recipe, chosen = pipeline.recipe.model_dump(), chosen or gallery.recipe_chosen
            gallery = replace(gallery, recipe=recipe, network=pipeline.network, recipe_chosen=chosen)
        after = without_model(self.connection, gallery, earlier)
        roster = after.roster
        same_images = len(roster.labels) == len(earlier.roster.labels) and roster.continues(earlier.roster)
        revised = pipeline is not None or not same_images or len(roster.identity_ids) < len(earlier.roster.identity_ids)
        fields.setdefault("revision", max(1, gallery.revision + revised))
        first_expiry = roster.first_expiry if isfinite(roster.first_expiry) else None
        self._gallery = replace(gallery, token=new_id(), first_expiry=first_expiry, **fields)
        update_gallery_row(self.connection, self._gallery)
        mark_change(self.connection, self._gallery.id, self._gallery.token)
        self.after = replace(after, gallery=self._gallery)

        if pipeline:
            self._fit(earlier, new_recipe=True)
        elif same_images:
            self.after = self.after.with_model_of(earlier)
        elif erasure:
            self._fit_after_erasure(earlier)
        else:
            self._fit(earlier)

    def _fit_after_erasure(self, earlier: Snapshot) -> None:
        """Remove the old model even if no new one can be fitted now. A later request then repairs the gallery."""
        if earlier.needs_repair:  # a repair may have to extract every image's descriptors
            delete_model(self.connection, self._gallery.id)
            return
        try:
            self._fit(earlier)
        except KernelfaceError as error:
            delete_model(self.connection, self._gallery.id)
            _log.warning("the fit after a deletion failed", extra={"fields": {"code": error.code}})

    def _update_descriptors(self) -> None:
        """Store the descriptors that the recipe needs, and delete all others."""
        pipeline = self.after.pipeline
        missing = missing_descriptors(self.connection, pipeline, self.after)
        for batch in batches(list(missing)):
            extracted = extract_descriptors(pipeline, fetch_images(self.connection, batch), missing)
            store_descriptors(self.connection, pipeline, extracted)
        delete_other_descriptors(self.connection, self._gallery.id, [kind.name for kind in pipeline.kinds.values()])

    def _fit(self, earlier: Snapshot, *, new_recipe: bool = False) -> None:
        # A gallery without a model may be from a release that extracted other descriptors.
        if new_recipe or earlier.needs_repair:
            self._update_descriptors()
        roster = self.after.roster
        count = len(roster.image_ids)
        if not count:
            delete_model(self.connection, self._gallery.id)
            return
        extensible = earlier.model if not new_recipe and roster.continues(earlier.roster) else None
        store_extracted = partial(store_descriptors, self.connection, self.after.pipeline)
        training = TrainingSet(in_transaction(self.connection), self.after, earlier, store_extracted)
        model, trained = extend_or_train(self.after.recipe, training.samples, extensible)
        header = earlier.header
        if trained:
            self._on_fit(model.fit_seconds)
            header = ModelHeader(new_id(), count, roster.fingerprint(count))
            replace_model(self.connection, self._gallery.id, header, dump_model(model))
        self.after = self.after.with_model(model, header, training.embeddings)
