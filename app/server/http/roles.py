"""API keys, their roles, and the policy that each route declares."""

import hashlib
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, Protocol, TypeVar
from uuid import uuid4

from fastapi import Request
from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...store.database import write_check
from ...store.galleries import EVER_ISSUED, ISSUED, KeyRole, KeyRow, all_keys, delete_key_row, find_key, insert_key
from ...store.store import Store
from ...store.tables import new_id, now

MIB = 2**20

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

T = TypeVar("T")


class Role(StrEnum):
    ANYONE = auto()
    ANY_KEY = auto()
    IDENTIFY = auto()
    CHECKINS = auto()
    METRICS = auto()
    MANAGE = auto()
    MAIN = auto()

    def includes(self, other: "Role") -> bool:
        """Whether a key of this role may call the routes that need the other."""
        return (
            other in (self, Role.ANYONE, Role.ANY_KEY)
            or self is Role.MAIN
            or (self is Role.MANAGE and other in (Role.IDENTIFY, Role.CHECKINS))
        )


class Queue(Enum):
    NONE = auto()
    LOOK_UP = auto()  # a key that the store has yet to confirm
    READ = auto()
    PROBE = auto()  # waits among the reads, with its body in memory
    WRITE = auto()
    CHECKIN = auto()  # a probe that has its answer, and waits to record it
    WAIT = auto()  # a read that waits for something to happen
    CONTROL = auto()  # what an operator needs most when the others are full: keys, readiness and metrics


@dataclass(frozen=True)
class Policy:
    """A decorator, below the route's own. `Guarded` says what holds where a route declares nothing."""

    role: Role | None = None
    queue: Queue | None = None
    max_body: int = MIB

    def __call__(self, endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["policy"] = self
        return endpoint


def create_key(store: Store, gallery: str, role: KeyRole, label: str) -> tuple[KeyRow, str]:
    """The record and the key itself, which is kept nowhere. A new gallery is created, and its keys go with it."""
    record, key = KeyRow(new_id(), gallery, role, label, now()), str(uuid4())
    with store.changing(gallery) as change:
        insert_key(change.connection, change.gallery_id(), record, _digest(key))
        change.audit(ISSUED, key_id=record.id, role=role)
        change.renamed()
    return record, key


def list_keys(store: Store) -> list[KeyRow]:
    with store.database.read() as connection:
        return all_keys(connection)


def revoke_key(store: Store, key_id: str) -> None:
    record = next((record for record in list_keys(store) if record.id == key_id), None)
    if record is None:
        raise _no_such_key()
    with store.changing(record.gallery) as change:
        if not delete_key_row(change.connection, key_id):
            raise _no_such_key()
        change.audit("revoke_key", key_id=key_id)
        change.renamed()  # the new token makes every worker look its keys up again


class Authorisation(Protocol):
    """Leave to act, which can end while a request is under way, and never returns once it has."""

    def holds(self, store: Store) -> bool:
        """As of every write that has been answered. It waits for no commit."""

    def holds_within(self, connection: Connection) -> bool: ...


class KeyAuthorisation:
    """Ends when the key is revoked or its gallery is erased, so it never reaches a new gallery of that name."""

    def __init__(self, key: str) -> None:
        self._digest = _digest(key)
        self._token = ""  # the gallery's, when the key was last found
        self.record: KeyRow | None = None

    def holds(self, store: Store) -> bool:
        if self.record and store.database.token(self.record.gallery) == self._token:
            return True
        with store.database.read() as connection:
            found = find_key(connection, self._digest)
        if found:
            self.record, self._token = found
        return found is not None

    def holds_within(self, connection: Connection) -> bool:
        return find_key(connection, self._digest) is not None


class KeylessAuthorisation:
    """Ends with the store's first key, for good, so that revoking the last one opens nothing."""

    def holds(self, store: Store) -> bool:
        return not store.database.has_issued_keys()

    def holds_within(self, connection: Connection) -> bool:
        return not connection.exec_driver_sql(EVER_ISSUED).scalar()


def require_authorised(store: Store, permit: Authorisation) -> None:
    if not permit.holds(store):
        raise unauthorised_error()


def run_authorised(store: Store, permit: Authorisation, work: Callable[[], T]) -> T:
    """Each write checks the permit under its lock. Work that wrote nothing is checked once it has read all it needs."""
    checked = False

    def check(connection: Connection) -> None:
        nonlocal checked
        checked = permit.holds_within(connection)
        if not checked:
            raise unauthorised_error()

    earlier = write_check.set(check)
    try:
        return work()
    finally:
        write_check.reset(earlier)
        if not checked:  # an error is withheld too, since it can say who is enrolled
            require_authorised(store, permit)


def unauthorised_error() -> KernelfaceError:
    return KernelfaceError(
        Code.UNAUTHORISED,
        "Send a valid API key in the X-API-Key header. `kernelface keys create`, run beside the store, makes one.",
    )


def _digest(key: str) -> str:
    """A key has 122 random bits, so a fast hash with no salt gives nothing away."""
    return hashlib.sha256(key.lower().encode()).hexdigest()


def _no_such_key() -> KernelfaceError:
    return KernelfaceError(Code.KEY_NOT_FOUND, "There is no key with this id. GET /keys lists them.")


_MAY_ONLY = {
    Role.IDENTIFY: "This key may only identify and verify. Use the gallery's manage key, or the main key.",
    Role.CHECKINS: "This key may only read GET /checkins. Use the gallery's manage key, or the main key.",
    Role.METRICS: "This key may only read GET /metrics. Use a gallery's manage key, or the main key.",
    Role.MANAGE: "This key manages one gallery, and this route is about the whole server. Use the main key.",
}


@dataclass(frozen=True)
class Caller:
    role: Role
    gallery: str | None = None  # the only one that the key opens
    key_id: str = ""  # empty if no key was needed
    permit: Authorisation | None = None  # None if nothing can withdraw it while this process runs

    @staticmethod
    def of(request: Request) -> "Caller":
        return request.scope["caller"]

    @property
    def sees_everyone(self) -> bool:
        """Otherwise an answer may tell only of the person whom it names."""
        return self.role.includes(Role.MANAGE)

    def opens(self, gallery: str) -> bool:
        return self.gallery in (None, gallery)

    def require_role(self, role: Role) -> None:
        if not self.role.includes(role):
            raise KernelfaceError(Code.KEY_NOT_ALLOWED, _MAY_ONLY[self.role])

    def require_gallery(self, gallery: str) -> None:
        if not self.opens(gallery):
            raise KernelfaceError(
                Code.KEY_NOT_ALLOWED, f'This key opens only the gallery "{self.gallery}". Name that one, or none.'
            )


ANYONE = Caller(Role.ANYONE)
# Whose request this task is serving.
current_caller: ContextVar[Caller] = ContextVar("current_caller", default=ANYONE)
