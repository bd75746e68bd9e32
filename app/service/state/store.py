"""What every use case works on: the database, the galleries in memory, and the extractor."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...features.extractor import Extractor
from ...matching.pipeline import Pipeline
from ...settings import Settings
from ...storage import images
from ...storage.database import Database
from ...storage.rows import batches
from .reading import Reader
from .repairs import Repairs
from .snapshot import Snapshot
from .vectors import describe_rows, store_vectors, undescribed
from .writing import Change

_DESCRIBED_AT_A_TIME = 100


class Store:
    def __init__(
        self, settings: Settings, on_fit: Callable[[float], None] = lambda seconds: None, *, upgrades: bool = False
    ) -> None:
        self.database = Database(settings, upgrades=upgrades)
        self.extractor = Extractor(settings)
        self.reader = Reader(self.database, self.extractor)
        # For each gallery that this process is refitting: the images described so far, and in all.
        self.refits: dict[str, tuple[int, int]] = {}
        self._repairs = Repairs(self._repair)
        self._on_fit = on_fit

    def open(self) -> None:
        self.database.open()

    def fitted(self, gallery: str) -> Snapshot:
        """The current snapshot. While its model has to be fitted again, this raises `RepairPendingError`."""
        snapshot = self.reader.current(gallery)
        if snapshot.needs_repair:
            snapshot.pipeline.require_networks()
            raise self._repairs.obstacle(snapshot.gallery)
        return snapshot

    @contextmanager
    def changing(self, gallery: str, *, commit: bool = True) -> Iterator[Change]:
        with self.database.write(gallery) as connection:
            change = Change(connection, self.reader.within(connection, gallery), self._on_fit)
            yield change
            if not commit:
                connection.rollback()
                return
            connection.commit()
            # Before the turn to write ends, so that no probe sees the new token first and loads the model again.
            self.reader.publish(change.after)

    @contextmanager
    def described_for(self, gallery: str, pipeline: Pipeline) -> Iterator[None]:
        """Compute the descriptors that the pipeline would need, taking the lock only to store each batch."""
        with self.database.read() as connection:
            ids, channels = undescribed(connection, pipeline, self.reader.within(connection, gallery))
        self.refits[gallery] = (done := 0), len(ids)
        try:
            for batch in batches(ids, _DESCRIBED_AT_A_TIME):
                with self.database.read() as connection:
                    rows = images.fetch(connection, batch)
                described = describe_rows(pipeline, rows, channels)
                with self.database.write(gallery) as connection:
                    store_vectors(connection, pipeline, described)
                self.refits[gallery] = (done := done + len(batch)), len(ids)
            yield
        finally:
            self.refits.pop(gallery, None)

    def describe_if_outdated(self, gallery: str) -> None:
        """So that the next fit does not describe the whole gallery while it holds the lock."""
        if (snapshot := self.reader.current(gallery)).needs_repair:
            with self.described_for(gallery, snapshot.pipeline):
                pass

    def close(self) -> None:
        self._repairs.close()
        self.database.close()

    def _repair(self, gallery: str) -> None:
        self.describe_if_outdated(gallery)
        with self.changing(gallery) as change:
            if change.before.needs_repair:
                change.use(change.before.pipeline, revisions=0)
