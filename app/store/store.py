"""The object that every use case works on: the database, the cached galleries and the extractor."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from math import isfinite
from threading import Lock
from typing import Any

from sqlalchemy import Connection

from ..errors import KernelfaceError
from ..imaging.photo_check import PhotoNetworks
from ..recognition.model import (
    default_recipe,
    dump_model,
    extend_or_train,
)
from ..recognition.pipeline import Extractor, Pipeline
from ..settings import Settings
from .database import Database
from .rows import (
    GalleryRow,
    ModelHeader,
    delete_model,
    delete_other_descriptors,
    fetch_images,
    insert_audit_event,
    insert_gallery,
    mark_change,
    replace_model,
    update_gallery_row,
)
from .snapshot import (
    EXTRACTION_BATCH_IMAGES,
    Reader,
    Snapshot,
    TrainingSet,
    extract_descriptors,
    in_transaction,
    missing_descriptors,
    store_descriptors,
    without_model,
)
from .tables import batches, new_id

_log = logging.getLogger("kernelface")

# The pause before a failed repair is tried again. The cause may be temporary, such as a lack of memory.
_RETRY_SECONDS = 30


class _Repairs:
    """Refit galleries on a background thread. Requests that see the same state of a gallery share one attempt."""

    def __init__(self, repair: Callable[[str], None]) -> None:
        self._repair = repair
        self._thread = ThreadPoolExecutor(1, "repair")
        self._attempts: dict[str, tuple[str, Future[KernelfaceError | None]]] = {}  # with the gallery's token
        self._retry_at: dict[str, float] = {}
        self._lock = Lock()

    def start(self, gallery: GalleryRow) -> Future[KernelfaceError | None]:
        """Return the attempt that is running or has recently failed, or start one. Its result is its failure."""
        with self._lock:
            token, attempt = self._attempts.get(gallery.name, (None, None))
            may_retry = attempt and attempt.done() and time.monotonic() >= self._retry_at.get(gallery.name, 0)
            if attempt is None or token != gallery.token or may_retry:
                attempt = self._thread.submit(self._attempt, gallery.name)
                self._attempts[gallery.name] = gallery.token, attempt
            return attempt

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _attempt(self, gallery: str) -> KernelfaceError | None:
        self._retry_at.pop(gallery, None)
        try:
            self._repair(gallery)
        except KernelfaceError as error:
            if error.code.status >= 500:  # a database failure says nothing about the next attempt
                raise
            self._retry_at[gallery] = time.monotonic() + _RETRY_SECONDS
            return KernelfaceError(error.code, error.detail)  # without the traceback, which holds the training set
        return None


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
        insert_audit_event(self.connection, self._gallery.name, action, **subjects)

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


class Store:
    """Read with `reader.current` or `fitted`, and write with `changing`."""

    def __init__(
        self, settings: Settings, on_fit: Callable[[float], None] = lambda seconds: None, *, upgrades: bool = False
    ) -> None:
        self.database = Database(settings, upgrades=upgrades)
        self.settings, self.extractor = settings, Extractor(settings)
        self.photo_networks = PhotoNetworks(settings.weights_folders)
        self.reader = Reader(self.database, self.extractor)
        # For each gallery that this process is refitting: the images whose descriptors are done, and the total.
        self.refits: dict[str, tuple[int, int]] = {}
        self._repairs = _Repairs(self._repair)
        self._on_fit = on_fit

    def open(self) -> None:
        self.database.open()

    def fitted(self, gallery: str) -> Snapshot:
        """Return the current snapshot, after waiting for any repair that its model needs."""
        snapshot = self.reader.current(gallery)
        while repair := self.start_repair(snapshot):
            failure, token = repair.result(), snapshot.gallery.token
            snapshot = self.reader.current(gallery)
            if failure and snapshot.gallery.token == token:
                if snapshot.needs_repair:
                    raise KernelfaceError(failure.code, failure.detail)
                break  # the move to the default recipe failed, and the old recipe still answers
        return snapshot

    def start_repair(self, snapshot: Snapshot) -> Future[KernelfaceError | None] | None:
        """Start to refit a gallery that has no usable model or is due the default recipe. Return None otherwise."""
        if snapshot.needs_repair:
            snapshot.pipeline.require_networks()
        elif not snapshot.is_due_the_default:
            return None
        return self._repairs.start(snapshot.gallery)

    @contextmanager
    def changing(self, gallery: str, *, commit: bool = True) -> Iterator[Change]:
        """Lock a gallery for one write, and commit on exit. Without `commit`, the write is a dry run."""
        with self.database.write(gallery) as connection:
            change = Change(connection, self.reader.within(connection, gallery), self._on_fit)
            yield change
            if not commit:
                connection.rollback()
                return
            connection.commit()
            # Publish before the lock is released, so that no request sees the new token and loads the model again.
            self.reader.publish(change.after)

    @contextmanager
    def descriptors_for(self, gallery: str, pipeline: Pipeline) -> Iterator[None]:
        """Extract the descriptors that a fit with `pipeline` needs, taking the lock only to store each batch.

        If the block raises, the descriptors that the gallery's recipe does not use are deleted again.
        """
        with self.database.read() as connection:
            missing = missing_descriptors(connection, pipeline, self.reader.within(connection, gallery))
        try:
            with self.showing_progress(gallery, len(missing)) as count:
                for batch in batches(list(missing), EXTRACTION_BATCH_IMAGES):
                    with self.database.read() as connection:
                        rows = fetch_images(connection, batch)
                    described = extract_descriptors(pipeline, rows, missing)
                    with self.database.write(gallery) as connection:
                        store_descriptors(connection, pipeline, described)
                    count(batch)
                yield
        except Exception:
            if missing:
                self._drop_unused_descriptors(gallery)
            raise

    @contextmanager
    def showing_progress(self, gallery: str, total: int) -> Iterator[Callable[[Iterable[str]], None]]:
        """Report a refit's progress. Yields a function to call with the ids of images whose descriptors are done."""
        done = set[str]()

        def count(ids: Iterable[str]) -> None:
            done.update(ids)
            self.refits[gallery] = min(len(done), total), total

        count(())
        try:
            yield count
        finally:
            self.refits.pop(gallery, None)

    def extract_if_outdated(self, gallery: str) -> None:
        """Extract missing descriptors before a write, so that its fit need not extract them under the lock."""
        with suppress(KernelfaceError):  # the write can go on under the old recipe
            self._switch_to_default(gallery)
        self._extract_for_repair(gallery)

    def close(self) -> None:
        self._repairs.close()
        self.database.close()

    def _repair(self, gallery: str) -> None:
        try:
            self._switch_to_default(gallery)
        finally:
            self._extract_for_repair(gallery)
            with self.changing(gallery) as change:
                if change.before.needs_repair:
                    change.apply(change.before.pipeline, revision=change.before.gallery.revision)

    def _extract_for_repair(self, gallery: str) -> None:
        if (snapshot := self.reader.current(gallery)).needs_repair:
            with self.descriptors_for(gallery, snapshot.pipeline):
                pass

    def _switch_to_default(self, gallery: str) -> None:
        def default_for(snapshot: Snapshot) -> Pipeline:
            return Pipeline.of(self.extractor, default_recipe(has_networks=True).applied_to(snapshot.recipe))

        if not (snapshot := self.reader.current(gallery)).is_due_the_default:
            return
        default_for(snapshot).require_networks()
        with self.descriptors_for(gallery, default_for(snapshot)), self.changing(gallery) as change:
            if change.before.is_due_the_default:
                change.apply(default_for(change.before))
                change.audit("set_recipe", recipe=change.after.recipe.model_dump())

    def _drop_unused_descriptors(self, gallery: str) -> None:
        with self.database.write(gallery) as connection:
            snapshot = self.reader.within(connection, gallery)
            delete_other_descriptors(
                connection, snapshot.gallery.id, [kind.name for kind in snapshot.pipeline.kinds.values()]
            )
