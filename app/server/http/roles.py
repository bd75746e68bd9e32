"""API keys, their roles, and the callers who hold them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, TypeVar
from uuid import uuid4

from fastapi import Request
from sqlalchemy import Connection, Row, select

from ...errors import Code, KernelfaceError
from ...store.database import write_check
from ...store.store import Store
from ...store.tables import ANY_KEY_ISSUED_QUERY, galleries, gallery_keys
from ...times import has_passed

T = TypeVar("T")

# Lets a proxy admit only invitations, and keeps a server that has no key from taking an ended invitation for staff.
INVITATION_PREFIX = "invite-"
_KEYS_WITH_GALLERIES = select(gallery_keys, galleries.c.name.label("gallery"), galleries.c.token).where(
    galleries.c.id == gallery_keys.c.gallery_id
)


class Role(StrEnum):
    ANYONE = auto()
    ANY_KEY = auto()
    INVITATION = auto()
    IDENTIFY = auto()
    CHECKINS = auto()
    METRICS = auto()
    MANAGE = auto()
    MAIN = auto()

    def includes(self, other: "Role") -> bool:
        """Return whether a key with this role may call the routes that require the other role."""
        if Role.INVITATION in (self, other):  # an invitation's routes are about the person whom its key belongs to
            return other in (self, Role.ANYONE)
        return (
            other in (self, Role.ANYONE, Role.ANY_KEY)
            or self is Role.MAIN
            or (self is Role.MANAGE and other in (Role.IDENTIFY, Role.CHECKINS))
        )


_ROLE_REFUSALS = {
    Role.INVITATION: "This key may only answer its invitation.",
    Role.IDENTIFY: "This key may only identify and verify. Use the gallery's manage key, or the main key.",
    Role.CHECKINS: "This key may only read GET /checkins. Use the gallery's manage key, or the main key.",
    Role.METRICS: "This key may only read GET /metrics. Use a gallery's manage key, or the main key.",
    Role.MANAGE: "This key manages one gallery, and this route is about the whole server. Use the main key.",
}


class KeyAuthorisation:
    """A stored key's authorisation. It ends for good when the key expires or is revoked, or its gallery is erased."""

    def __init__(self, key: str) -> None:
        self._query = _KEYS_WITH_GALLERIES.where(gallery_keys.c.digest == key_digest(key))
        self.record: Row[Any] | None = None  # the key's row, with its gallery's name and token when it was last found

    def holds(self, store: Store) -> bool:
        """Check against every write that has been answered. A revocation changes the gallery's token."""
        if self.record and store.database.token(self.record.gallery) == self.record.token:
            return not has_passed(self.record.expires_at)
        with store.database.read() as connection:
            return self.holds_within(connection)

    def holds_within(self, connection: Connection) -> bool:
        """Check inside a transaction that has not written anything yet."""
        found = connection.execute(self._query).first()
        self.record = found or self.record
        return found is not None and not has_passed(found.expires_at)


class KeylessAuthorisation:
    """The authorisation of callers who have no key. It ends for good when the store issues its first key."""

    def holds(self, store: Store) -> bool:
        return not store.database.has_issued_keys()

    def holds_within(self, connection: Connection) -> bool:
        return not connection.exec_driver_sql(ANY_KEY_ISSUED_QUERY).scalar()


@dataclass(frozen=True)
class Caller:
    role: Role
    gallery: str | None = None  # the only gallery that the key opens
    key_id: str = ""  # empty if no key was needed
    authorisation: KeyAuthorisation | KeylessAuthorisation | None = None  # None for a key from the environment
    label: str = ""  # the key's label, if it has one
    identity_id: str | None = None  # the person whom an invitation's key belongs to

    @staticmethod
    def of(request: Request) -> "Caller":
        return request.scope["caller"]

    @property
    def sees_everyone(self) -> bool:
        """Whether an answer may mention people other than the person who was recognised."""
        return self.role.includes(Role.MANAGE)

    def opens(self, gallery: str) -> bool:
        return self.gallery in (None, gallery)

    def require_role(self, role: Role) -> None:
        if not self.role.includes(role):
            detail = "This route needs an invitation's key." if role is Role.INVITATION else _ROLE_REFUSALS[self.role]
            raise KernelfaceError(Code.KEY_NOT_ALLOWED, detail)

    def require_gallery(self, gallery: str) -> None:
        if not self.opens(gallery):
            raise KernelfaceError(
                Code.KEY_NOT_ALLOWED, f'This key opens only the gallery "{self.gallery}". Name that one, or none.'
            )

    def require_authorised(self, store: Store) -> None:
        if self.authorisation and not self.authorisation.holds(store):
            raise unauthorised_error()

    def run_authorised(self, store: Store, task: Callable[[], T]) -> T:
        """Run a task. Check the authorisation under the lock of each write or, with no write, after the task."""
        if not (authorisation := self.authorisation):
            return task()
        checked = False

        def check(connection: Connection) -> None:
            nonlocal checked
            checked = authorisation.holds_within(connection)
            if not checked:
                raise unauthorised_error()

        earlier = write_check.set(check)
        try:
            return task()
        finally:
            write_check.reset(earlier)
            if not checked:  # the task's error is withheld too, since it can reveal who is enrolled
                self.require_authorised(store)


ANYONE = Caller(Role.ANYONE)


def new_invitation_key() -> str:
    return f"{INVITATION_PREFIX}{uuid4()}"


def unauthorised_error() -> KernelfaceError:
    return KernelfaceError(
        Code.UNAUTHORISED,
        "Send a valid API key in the X-API-Key header. `kernelface keys create`, run beside the store, makes one.",
    )


def key_digest(key: str) -> str:
    """Hash a key. It has 122 random bits, so a fast hash with no salt is safe."""
    return hashlib.sha256(key.lower().encode()).hexdigest()
