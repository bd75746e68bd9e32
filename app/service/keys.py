"""Keys that each open one gallery: issue, list, revoke and recognise them."""

import hashlib
from uuid import uuid4

from ..errors import Code, KernelfaceError
from ..storage import keys
from ..storage.keys import KeyRole, KeyRow
from ..storage.rows import new_id, now
from .state.store import Store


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


def keys_in_use(store: Store) -> bool:
    """Stays true once a key has been issued, so that revoking the last one opens nothing to it."""
    with store.database.read() as connection:
        return keys.ever_issued(connection)


class KnownKeys:
    """A key is remembered while its gallery's token stands, so a probe waits for no commit to check it."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[KeyRow, str]] = {}

    def find(self, store: Store, key: str) -> KeyRow | None:
        digest = _digest(key)
        if (known := self._known.get(digest)) and store.database.token(known[0].gallery) == known[1]:
            return known[0]
        with store.database.read() as connection:
            found = keys.find(connection, digest)
        if found is None:
            self._known.pop(digest, None)
            return None
        self._known[digest] = found
        return found[0]


def _digest(key: str) -> str:
    """A key has 122 random bits, so a fast hash with no salt gives nothing away."""
    return hashlib.sha256(key.lower().encode()).hexdigest()


def _no_such_key() -> KernelfaceError:
    return KernelfaceError(Code.KEY_NOT_FOUND, "There is no key with this id. GET /keys lists them.")
