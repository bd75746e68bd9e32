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
from ..recognition.descriptors import RECENT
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
    read_image_entries,
    read_person_summaries,
    replace_model,
    update_gallery_row,
)
from .people import delete_other_descriptors, fetch_images, were_detected
from .roster import Roster
from .snapshot import Snapshot, TrainingSet, extract_descriptors, missing_descriptors, store_descriptors, through
from .tables import batches, new_id

_log = logging.getLogger("kernelface")
_GALLERIES_IN_MEMORY = 64

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class Reader:
    def __init__(self, database: Database, extractor: Extractor) -> None:
        self._database, self._extractor = database, extractor
        self._cache: dict[str, Snapshot] = {}
        self._loading: WeakValueDictionary[str, Lock] = WeakValueDictionary()
        self._guard = Lock()

    def current(self, name: str) -> Snapshot:
        """A snapshot that reflects every write answered before this call, by any worker."""
        token = self._database.token(name)
        cached = self._cache.get(name)
        if cached and cached.gallery.token == token:
            return cached
        with self._guard:
            loading = self._loading.setdefault(name, Lock())
        with loading, self._database.read() as connection:
            return self.within(connection, name)

    def within(self, connection: Connection, name: str) -> Snapshot:
        """The gallery as a transaction that has changed nothing yet sees it."""
        # First, or it could be later than the transaction, which would then have to read the whole gallery.
        earlier = self._cache.get(name) or Snapshot.absent(name, self._extractor)
        gallery = find_gallery(connection, name)
        if gallery and gallery.token == earlier.gallery.token:
            return earlier
        snapshot = self._load(connection, gallery, earlier) if gallery else Snapshot.absent(name, self._extractor)
        self.publish(snapshot)
        return snapshot

    def publish(self, snapshot: Snapshot) -> None:
        """Offer a committed snapshot to later reads. An outdated one is harmless: its token will not match."""
        name = snapshot.gallery.name
        with self._guard:
            if not snapshot.exists:
                self._cache.pop(name, None)
                return
            if name not in self._cache and len(self._cache) >= _GALLERIES_IN_MEMORY:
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
    roster, training = snapshot.roster, TrainingSet(through(connection), snapshot, earlier)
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
    """Only the people who have changed since `earlier` are read, where the store can tell who they are."""
    changed = people_changed_since(connection, gallery.id, earlier.gallery.token)
    roster = (Roster() if changed is None else earlier.roster).updated(
        changed or (),
        read_person_summaries(connection, gallery.id, changed),
        read_image_entries(connection, gallery.id, changed),
    )
    pipeline = Pipeline(earlier.pipeline.extractor, parse_recipe(gallery.recipe), gallery.network)
    return Snapshot(gallery, pipeline, roster, were_detected(connection, roster.image_ids[-RECENT:]))


class Change:
    """One locked transaction. A use case edits rows, then calls one of the methods that settle `after`."""

    def __init__(self, connection: Connection, before: Snapshot, on_fit: Callable[[float], None]) -> None:
        self.connection = connection
        self.before = self.after = before
        self._gallery = before.gallery
        self._on_fit = on_fit

    def gallery_id(self) -> str:
        """Creates the gallery if it is new."""
        if not self._gallery.id:
            self._gallery = replace(self._gallery, id=new_id())
            insert_gallery(self.connection, self._gallery)
        return self._gallery.id

    def audit(self, action: str, **subjects: Any) -> None:
        insert_audit_event(self.connection, self._gallery.name, action, request_id.get(), subjects)

    def use(self, pipeline: Pipeline, *, revisions: int = 1, chosen: bool = False) -> None:
        """Refit under this recipe and network. A recipe that someone has `chosen` is never replaced unasked."""
        self._gallery = replace(
            self._gallery,
            recipe=pipeline.recipe.model_dump(),
            network=pipeline.network,
            recipe_chosen=chosen or self._gallery.recipe_chosen,
        )
        self._fit(self._advance(revisions), new_recipe=True)

    def refit(self) -> None:
        """After any edits. The model is fitted anew, extended or kept, by what became of the images."""
        self._fit(self._advance(revisions=1))

    def erased(self) -> None:
        """A failed fit must not block a deletion. The old model goes either way, and a later request refits."""
        earlier = self._advance(revisions=1)
        if earlier.needs_repair:  # that may mean describing every image, which a deletion does not wait for
            delete_model(self.connection, self._gallery.id)
            return
        try:
            self._fit(earlier)
        except KernelfaceError as error:
            delete_model(self.connection, self._gallery.id)
            _log.warning("the fit after a deletion failed", extra={"fields": {"code": error.code}})

    def renamed(self) -> None:
        """No image changed, so the model stays."""
        earlier = self._advance(revisions=0)
        self.after = self.after.with_model_of(earlier)

    def configure(self, **settings: Any) -> None:
        """Set fields of the gallery's row that the model does not depend on, such as `time_zone`."""
        self.gallery_id()
        self._gallery = replace(self._gallery, **settings)
        self.renamed()

    def _advance(self, revisions: int) -> Snapshot:
        """Bring `after` up to the rows, under a new token and without a model. Returns what it was."""
        self.gallery_id()
        earlier, revision = self.after, max(1, self._gallery.revision + revisions)
        after = without_model(self.connection, self._gallery, earlier)
        first_expiry = after.roster.first_expiry if isfinite(after.roster.first_expiry) else None
        self._gallery = replace(self._gallery, revision=revision, token=new_id(), first_expiry=first_expiry)
        update_gallery_row(self.connection, self._gallery)
        mark_change(self.connection, self._gallery.id, self._gallery.token)
        self.after = replace(after, gallery=self._gallery)
        return earlier

    def _settle_descriptors(self) -> None:
        """Keep exactly those that the recipe needs."""
        pipeline = self.after.pipeline
        lacking = missing_descriptors(self.connection, pipeline, self.after)
        for batch in batches(list(lacking)):
            described = extract_descriptors(pipeline, fetch_images(self.connection, batch), lacking)
            store_descriptors(self.connection, pipeline, described)
        delete_other_descriptors(self.connection, self._gallery.id, [kind.name for kind in pipeline.kinds.values()])

    def _fit(self, earlier: Snapshot, *, new_recipe: bool = False) -> None:
        # A gallery without a model may be from a release that described its images in another way.
        if new_recipe or earlier.needs_repair:
            self._settle_descriptors()
        roster = self.after.roster
        count = len(roster.image_ids)
        if not count:
            delete_model(self.connection, self._gallery.id)
            return
        grown = earlier.model if not new_recipe and roster.continues(earlier.roster) else None
        if grown and count == len(earlier.roster.image_ids):  # only people without a picture came or went
            self.after = self.after.with_model_of(earlier)
            return
        keep = partial(store_descriptors, self.connection, self.after.pipeline)
        training = TrainingSet(through(self.connection), self.after, earlier, keep)
        model, trained = extend_or_train(self.after.recipe, training.samples, grown)
        header = earlier.header
        if trained:
            self._on_fit(model.fit_seconds)
            header = ModelHeader(new_id(), count, roster.fingerprint(count))
            replace_model(self.connection, self._gallery.id, header, dump_model(model))
        self.after = self.after.with_model(model, header, training.embeddings)
