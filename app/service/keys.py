"""Keys that each open one gallery: issue, list, revoke and recognise them."""

import hashlib
from collections.abc import Callable
from typing import Protocol, TypeVar
from uuid import uuid4

from sqlalchemy import Connection

from ..errors import Code, KernelfaceError
from ..storage import keys
from ..storage.database import write_check
from ..storage.keys import KeyRole, KeyRow
from ..storage.rows import new_id, now
from .state.store import Store

T = TypeVar("T")


def create_key(store: Store, gallery: str, role: KeyRole, label: str) -> tuple[KeyRow, str]:
    """The record and the key itself, which is kept nowhere. A new gallery is created, and its keys go with it."""
    record, key = KeyRow(new_id(), gallery, role, label, now()), str(uuid4())
    with store.changing(gallery) as change:
        keys.add(change.connection, change.gallery_id(), record, _digest(key))
        change.audit(keys.ISSUED, key_id=record.id, role=role)
        change.renamed()
    return record, key


def list_keys(store: Store) -> list[KeyRow]:
    with store.database.read() as connection:
        return keys.every(connection)


def revoke_key(store: Store, key_id: str) -> None:
    record = next((record for record in list_keys(store) if record.id == key_id), None)
    if record is None:
        raise _no_such_key()
    with store.changing(record.gallery) as change:
        if not keys.delete(change.connection, key_id):
            raise _no_such_key()
        change.audit("revoke_key", key_id=key_id)
        change.renamed()  # the new token makes every worker look its keys up again


class Permit(Protocol):
    """Leave to act, which can end while a request is under way, and never returns once it has."""

    def holds(self, store: Store) -> bool:
        """As of every write that has been answered. It waits for no commit."""

    def holds_within(self, connection: Connection) -> bool: ...


class KeyPermit:
    """Ends when the key is revoked or its gallery is erased, so it never reaches a new gallery of that name."""

    def __init__(self, key: str) -> None:
        self._digest = _digest(key)
        self._token = ""  # the gallery's, when the key was last found
        self.record: KeyRow | None = None

    def holds(self, store: Store) -> bool:
        if self.record and store.database.token(self.record.gallery) == self._token:
            return True
        with store.database.read() as connection:
            found = keys.find(connection, self._digest)
        if found:
            self.record, self._token = found
        return found is not None

    def holds_within(self, connection: Connection) -> bool:
        return keys.find(connection, self._digest) is not None


class KeylessPermit:
    """Ends with the store's first key, for good, so that revoking the last one opens nothing."""

    def holds(self, store: Store) -> bool:
        return not store.database.has_issued_keys()

    def holds_within(self, connection: Connection) -> bool:
        return not connection.exec_driver_sql(keys.EVER_ISSUED).scalar()


def require(store: Store, permit: Permit) -> None:
    if not permit.holds(store):
        raise unauthorised()


def under_permit(store: Store, permit: Permit, work: Callable[[], T]) -> T:
    """Each write checks the permit under its lock. Work that wrote nothing is checked once it has read all it needs."""
    checked = False

    def check(connection: Connection) -> None:
        nonlocal checked
        checked = permit.holds_within(connection)
        if not checked:
            raise unauthorised()

    earlier = write_check.set(check)
    try:
        return work()
    finally:
        write_check.reset(earlier)
        if not checked:  # an error is withheld too, since it can say who is enrolled
            require(store, permit)


def unauthorised() -> KernelfaceError:
    return KernelfaceError(
        Code.UNAUTHORISED,
        "Send a valid API key in the X-API-Key header. `kernelface keys create`, run beside the store, makes one.",
    )


def _digest(key: str) -> str:
    """A key has 122 random bits, so a fast hash with no salt gives nothing away."""
    return hashlib.sha256(key.lower().encode()).hexdigest()


def _no_such_key() -> KernelfaceError:
    return KernelfaceError(Code.KEY_NOT_FOUND, "There is no key with this id. GET /keys lists them.")
