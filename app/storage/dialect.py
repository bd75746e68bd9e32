"""What the rest of storage needs from a kind of database."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Protocol

from sqlalchemy import Connection, Engine

from ..errors import Code, KernelfaceError


class UnusableDatabaseError(KernelfaceError):
    """The database answers, but cannot serve as the store until someone acts."""


class Dialect(Protocol):
    engine: Engine
    token_query: str  # for a bare driver connection, with the gallery's name as its one parameter
    # Every gallery's token, while that is known without asking the database.
    held_tokens: Mapping[str, str] | None
    held_has_issued_keys: bool | None  # likewise

    def turn_to_write(self) -> AbstractContextManager[None]:
        """Held around a write's whole transaction."""

    def migrating(self, connection: Connection) -> AbstractContextManager[None]:
        """Held around the migrations, to explain why this database cannot take them."""

    def begin_read(self, connection: Connection) -> None:
        """Start a transaction that sees one snapshot."""

    def begin_long_read(self, connection: Connection) -> None:
        """The same, for a read that may take minutes and must keep no other reader out."""

    def begin_write(self, connection: Connection, lock: str) -> None:
        """Start a transaction that excludes every other writer with the same `lock`."""

    def replacing_tables(self, connection: Connection) -> AbstractContextManager[None]:
        """Held while a store's tables are dropped and made again, to keep who may use them."""

    def in_bulk(self, connection: Connection) -> AbstractContextManager[None]:
        """Held around writes of any size, so that they do not pile up in memory until the commit."""

    def last_id(self, connection: Connection, table: str, column: str) -> int:
        """The highest number that the table's counter has given, even to a row that is gone. 0 if it has none."""

    def set_last_id(self, connection: Connection, table: str, column: str, last: int) -> None: ...

    def close(self) -> None: ...

    def classify(self, error: BaseException) -> Code | None:
        """What a driver's error means to a user. None if it is our own mistake."""
