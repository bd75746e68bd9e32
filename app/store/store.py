"""The object that every use case works on: the database, the cached galleries and the extractor."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Lock

from ..errors import KernelfaceError
from ..imaging.photo_check import PhotoNetworks
from ..recognition.model import default_recipe
from ..recognition.pipeline import Extractor, Pipeline
from ..settings import Settings
from .database import Database
from .galleries import GalleryRow
from .people import delete_other_descriptors, fetch_images
from .snapshot import EXTRACTION_BATCH_IMAGES, Snapshot, extract_descriptors, missing_descriptors, store_descriptors
from .tables import batches
from .transactions import Change, Reader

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
