"""What every use case works on: the database, the galleries in memory, and the describers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..descriptors.describer import Describers
from ..errors import Code, KernelfaceError
from ..settings import Settings
from ..storage.database import Database
from .reading import Reader
from .snapshot import Snapshot
from .writing import Change


class Store:
    def __init__(self, settings: Settings, on_fit: Callable[[float], None] = lambda seconds: None) -> None:
        self.database = Database(settings)
        self.describers = Describers(settings.weights_folder, settings.embedding_model)
        self.reader = Reader(self.database, self.describers)
        self._on_fit = on_fit
        self._has_server = settings.database_url is not None

    def open(self) -> None:
        """Migrate, or refuse a store from a newer release. A database server that is down can come up later."""
        try:
            self.database.prepare()
        except KernelfaceError as error:
            if error.code is Code.STORE_TOO_NEW or not self._has_server:
                raise

    def fitted(self, gallery: str) -> Snapshot:
        """The current snapshot. A damaged or missing model is first fitted again from the images."""
        snapshot = self.reader.current(gallery)
        if not snapshot.needs_repair:
            return snapshot
        with self.changing(gallery) as change:
            if change.before.needs_repair:
                change.refit(revisions=0)
        return change.after

    @contextmanager
    def changing(self, gallery: str) -> Iterator[Change]:
        with self.database.write(gallery) as connection:
            change = Change(connection, self.reader.within(connection, gallery), self.describers, self._on_fit)
            yield change
            connection.commit()
            # Before the turn to write ends, so that no probe sees the new token first and loads the model again.
            self.reader.publish(change.after)

    def close(self) -> None:
        self.database.close()
