"""The write path, which commits a change together with its model, and the `Store` that every use case works on."""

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
from ..recognition.model import default_recipe, dump_model, extend_or_train, train
from ..recognition.pipeline import Extractor, Pipeline
from ..settings import Settings
from . import descriptors
from .database import Database
from .roster import log_token
from .rows import GalleryRow, fetch_images
from .snapshot import Reader, Snapshot, TrainingSet, read_without_model
from .tables import batches, changes, galleries, insert_audit_event, models, new_id

_log = logging.getLogger("kernelface")

# The pause before a failed repair is tried again. The cause may be temporary, such as a lack of memory.
_RETRY_SECONDS = 30
_EXTRACTION_BATCH_IMAGES = 100  # images whose descriptors a refit extracts between two short holds of the lock


class Change:
    """One write transaction, under the gallery's lock. A use case edits rows, and then calls `apply`."""

    def __init__(self, connection: Connection, before: Snapshot, on_fit: Callable[[float], None]) -> None:
        self.connection = connection
        self.before = self.after = before
        self._on_fit = on_fit

    def gallery_id(self) -> str:
        """Return the gallery's id, creating the gallery if it is new."""
        if not self.after.exists:
            self.after = replace(self.after, gallery=self.after.gallery.model_copy(update={"id": new_id()}))
            self.connection.execute(galleries.insert(), dict(self.after.gallery))
        return self.after.gallery.id

    def audit(self, action: str, **subjects: Any) -> None:
        insert_audit_event(self.connection, self.before.gallery.name, action, **subjects)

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
        gallery_id = self.gallery_id()
        earlier, gallery = self.after, self.after.gallery
        if pipeline:
            recipe, chosen = pipeline.recipe.model_dump(), chosen or gallery.recipe_chosen
            fields.update(recipe=recipe, network=pipeline.network, recipe_chosen=chosen)
        after = read_without_model(self.connection, gallery.model_copy(update=fields), earlier)
        roster = after.roster
        same_images = len(roster.labels) == len(earlier.roster.labels) and roster.continues(earlier.roster)
        revised = pipeline is not None or not same_images or len(roster.identity_ids) < len(earlier.roster.identity_ids)
        fields.setdefault("revision", max(1, gallery.revision + revised))
        fields.update(token=new_id(), first_expiry=roster.first_expiry if isfinite(roster.first_expiry) else None)
        self.connection.execute(galleries.update().where(galleries.c.id == gallery_id).values(fields))
        log_token(self.connection, gallery_id, fields["token"])
        self.after = replace(after, gallery=gallery.model_copy(update=fields))

        if pipeline:
            self._fit(earlier, new_recipe=True)
        elif same_images:
            self.after = self.after.with_model_of(earlier)
        elif erasure:
            self._fit_after_erasure(earlier)
        else:
            self._fit(earlier)

    def delete_gallery(self) -> None:
        """Delete the gallery's row, which cascades to everything but its audit trail."""
        gallery = self.after.gallery
        self.connection.execute(galleries.delete().where(galleries.c.id == gallery.id))
        self.connection.execute(changes.delete().where(changes.c.gallery_id == gallery.id))
        self.after = Snapshot.absent(gallery.name, self.before.pipeline.extractor)

    def _fit_after_erasure(self, earlier: Snapshot) -> None:
        """Remove the old model even if no new one can be fitted now. A later request then repairs the gallery."""
        if earlier.needs_repair:  # a repair may have to extract every image's descriptors
            self._delete_model()
            return
        try:
            self._fit(earlier)
        except KernelfaceError as error:
            self._delete_model()
            _log.warning("the fit after a deletion failed", extra={"fields": {"code": error.code}})

    def _fit(self, earlier: Snapshot, *, new_recipe: bool = False) -> None:
        connection, pipeline, roster = self.connection, self.after.pipeline, self.after.roster
        # A gallery without a model may be from a release that extracted other descriptors.
        if new_recipe or earlier.needs_repair:
            descriptors.delete_unused_descriptors(connection, pipeline, self.gallery_id())
        if not roster.image_ids:
            self._delete_model()
            return
        store_extracted = partial(descriptors.store_descriptors, connection, pipeline)
        training = TrainingSet(descriptors.in_transaction(connection), self.after, earlier, store_extracted)
        extensible = earlier.model if not new_recipe and roster.continues(earlier.roster) else None
        model, trained = extend_or_train(pipeline.recipe, training.samples, extensible)
        fit_id = new_id() if trained else earlier.fit_id
        self.after = replace(self.after, model=model, fit_id=fit_id, embeddings=training.embeddings)
        if trained:
            self._on_fit(model.fit_seconds)
            self._replace_model(dump_model(model))

    def _replace_model(self, data: bytes) -> None:
        """Overwrite the stored model. No earlier model is kept, because a kernel model contains its training faces."""
        gallery_id, count = self.gallery_id(), len(self.after.roster.image_ids)
        fingerprint = self.after.roster.fingerprint(count)
        values = {"fit_id": self.after.fit_id, "image_count": count, "fingerprint": fingerprint, "data": data}
        # An UPDATE lets SQLite reuse the pages of a value of the same length, where a DELETE would first zero them.
        if not self.connection.execute(models.update().where(models.c.gallery_id == gallery_id), values).rowcount:
            self.connection.execute(models.insert().values(gallery_id=gallery_id), values)

    def _delete_model(self) -> None:
        self.connection.execute(models.delete().where(models.c.gallery_id == self.gallery_id()))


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


class Store:
    """The database, the cached galleries and the networks. Read with `reader` or `fitted`; write with `changing`."""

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
        """Start to refit a gallery that has no usable model or should switch to the default recipe, or return None."""
        if snapshot.needs_repair:
            snapshot.pipeline.require_networks()
        elif not snapshot.should_switch_to_default:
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

    def change_recipe(
        self, gallery: str, choose_pipeline: Callable[[Snapshot], Pipeline | None], *, chosen: bool
    ) -> tuple[Snapshot, bool]:
        """Refit a gallery with another pipeline. Return the latest snapshot, and whether the gallery was refitted.

        `choose_pipeline` is called before the descriptors are extracted, and again under the lock, because the gallery
        may change in between. If it returns None, nothing is changed. `chosen` is as for `Change.apply`.
        """
        snapshot = self.reader.current(gallery)
        if not (pipeline := choose_pipeline(snapshot)):
            return snapshot, False
        with self._descriptors_for(gallery, pipeline), self.changing(gallery) as change:
            if pipeline := choose_pipeline(change.before):
                change.apply(pipeline, chosen=chosen)
                change.audit("set_recipe", recipe=pipeline.recipe.model_dump())
        return change.after, pipeline is not None

    def preview_recipe(self, snapshot: Snapshot, pipeline: Pipeline) -> Snapshot:
        """Fit a gallery with another pipeline, without taking the lock or storing anything."""
        gallery = snapshot.gallery.model_copy(update={"revision": snapshot.gallery.revision + 1})
        preview = Snapshot(gallery, pipeline, snapshot.roster, snapshot.recently_detected)
        if not snapshot.roster.image_ids:
            return preview
        with self.database.read() as connection:
            missing = descriptors.missing_descriptors(connection, pipeline, gallery.id, snapshot.roster)
        with self._showing_progress(gallery.name, len(missing)) as count:
            samples = TrainingSet(self.database.read, preview, snapshot, count).samples
            return replace(preview, model=train(pipeline.recipe, samples))

    def extract_if_outdated(self, gallery: str) -> None:
        """Extract missing descriptors before a write, so that its fit need not extract them under the lock."""
        with suppress(KernelfaceError):  # the write can go on under the old recipe
            self.change_recipe(gallery, self._default_pipeline, chosen=False)
        self._extract_for_repair(gallery)

    def close(self) -> None:
        self._repairs.close()
        self.database.close()

    def _repair(self, gallery: str) -> None:
        try:
            self.change_recipe(gallery, self._default_pipeline, chosen=False)
        finally:
            self._extract_for_repair(gallery)
            with self.changing(gallery) as change:
                if change.before.needs_repair:
                    change.apply(change.before.pipeline, revision=change.before.gallery.revision)

    def _default_pipeline(self, snapshot: Snapshot) -> Pipeline | None:
        """Return the default recipe's pipeline, or None if the gallery should keep its recipe."""
        if not snapshot.should_switch_to_default:
            return None
        pipeline = Pipeline.of(self.extractor, default_recipe(has_networks=True).applied_to(snapshot.recipe))
        pipeline.require_networks()
        return pipeline

    def _extract_for_repair(self, gallery: str) -> None:
        if (snapshot := self.reader.current(gallery)).needs_repair:
            with self._descriptors_for(gallery, snapshot.pipeline):
                pass

    @contextmanager
    def _descriptors_for(self, gallery: str, pipeline: Pipeline) -> Iterator[None]:
        """Extract the descriptors that a fit with `pipeline` needs, taking the lock only to store each batch.

        If the block raises, the descriptors that the gallery's recipe does not use are deleted again.
        """
        with self.database.read() as connection:
            snapshot = self.reader.within(connection, gallery)
            missing = descriptors.missing_descriptors(connection, pipeline, snapshot.gallery.id, snapshot.roster)
        try:
            with self._showing_progress(gallery, len(missing)) as count:
                for batch in batches(list(missing), _EXTRACTION_BATCH_IMAGES):
                    with self.database.read() as connection:
                        rows = fetch_images(connection, batch)
                    extracted = descriptors.extract_descriptors(pipeline, rows, missing)
                    with self.database.write(gallery) as connection:
                        descriptors.store_descriptors(connection, pipeline, extracted)
                    count(batch)
                yield
        except Exception:
            if missing:
                with self.database.write(gallery) as connection:
                    snapshot = self.reader.within(connection, gallery)
                    descriptors.delete_unused_descriptors(connection, snapshot.pipeline, snapshot.gallery.id)
            raise

    @contextmanager
    def _showing_progress(self, gallery: str, total: int) -> Iterator[Callable[[Iterable[str]], None]]:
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
