"""Create, list and revoke the API keys that open one gallery."""

from datetime import datetime
from typing import Annotated, Literal
from uuid import uuid4

from fastapi import Query, Request
from pydantic import BaseModel, Field
from sqlalchemy import select

from ...errors import Code, KernelfaceError
from ...gallery.names import DEFAULT_GALLERY, GALLERY_PATTERN
from ...store.store import Store
from ...store.tables import CREATE_KEY, galleries, gallery_keys, new_id, now
from ..http.roles import Caller, Role, key_digest
from ..http.routing import Router
from ..http.workers import Backend, Queue

router = Router(tags=["keys"], role=Role.MAIN)

KeyRole = Literal["identify", "manage", "checkins", "metrics"]
_ROLE = (
    "`identify` may only identify and verify. `manage` may do everything in the gallery but manage keys. "
    "`checkins` may only read the gallery's check-in log, and `metrics` only the whole server's /metrics."
)


class KeyRequest(BaseModel, extra="forbid"):
    gallery: str = Field(DEFAULT_GALLERY, pattern=GALLERY_PATTERN, description="Created if it is new.")
    role: KeyRole = Field(description=_ROLE)
    label: str = Field(
        "",
        max_length=100,
        pattern=r"^[^\x00-\x1f]*$",
        description="A name that tells keys apart.",
        examples=["front desk"],
    )


class KeyItem(BaseModel):
    id: str = Field(description="The id by which to revoke the key. The id is not secret.")
    gallery: str
    role: KeyRole = Field(description=_ROLE)
    label: str
    created_at: datetime


class NewKey(KeyItem):
    key: str = Field(description="Send it in X-API-Key. Only its hash is stored, so it is never shown again.")


class KeyList(BaseModel):
    items: list[KeyItem]


class OwnKey(BaseModel):
    role: Literal[KeyRole, "main"]
    gallery: str | None = Field(description="The only gallery that the key opens, or null if it opens them all.")
    found: str | None = Field(None, description="With `find`: the gallery of that name, if the key opens one.")


@router.post("/keys", status_code=201)
def create_key(store: Store, body: KeyRequest) -> NewKey:
    """Create a key for one gallery, which is also the key's default gallery. Erasing the gallery revokes the key.

    Once a store has had a key, every request without a key gets 401.
    """
    key = str(uuid4())
    row = {"id": new_id(), "role": body.role, "label": body.label, "created_at": now(), "digest": key_digest(key)}
    with store.changing(body.gallery) as change:
        change.connection.execute(gallery_keys.insert().values(gallery_id=change.gallery_id()), row)
        change.audit(CREATE_KEY, key_id=row["id"], role=body.role)
        change.apply()
    return NewKey.model_validate(row | {"gallery": body.gallery, "key": key})


@router.get("/keys", queue=Queue.CONTROL)
async def list_keys(
    request: Request,
    gallery: Annotated[str | None, Query(pattern=GALLERY_PATTERN, description="Only this gallery's keys.")] = None,
) -> KeyList:
    """List the keys made with POST /keys. Keys set in the environment are not listed."""
    keys = await Backend.of(request).read(stored_keys)
    return KeyList(items=[key for key in keys if gallery in (None, key.gallery)])


@router.delete("/keys/{key_id}", status_code=204, queue=Queue.CONTROL, errors=[Code.KEY_NOT_FOUND])
def revoke_key(store: Store, key_id: str) -> None:
    """Revoke a key. It stops working at once on every worker and replica, even in a request under way."""
    not_found = KernelfaceError(Code.KEY_NOT_FOUND, "There is no key with this id. GET /keys lists them.")
    gallery = next((key.gallery for key in stored_keys(store) if key.id == key_id), None)
    if gallery is None:
        raise not_found
    with store.changing(gallery) as change:
        if not change.connection.execute(gallery_keys.delete().where(gallery_keys.c.id == key_id)).rowcount:
            raise not_found
        change.audit("revoke_key", key_id=key_id)
        change.apply()  # the new token makes every worker look its keys up again


@router.get("/key", response_model_exclude_unset=True, role=Role.ANY_KEY)
def get_own_key(
    store: Store,
    caller: Caller,
    find: Annotated[str | None, Query(max_length=200, description="A gallery's name, in any letter case.")] = None,
) -> OwnKey:
    """Report the role and the gallery of the key that was sent."""
    own = OwnKey.model_validate({"role": caller.role.value, "gallery": caller.gallery})
    if find is not None:
        with store.database.read() as connection:
            names = [name for name in connection.scalars(select(galleries.c.name)) if name.lower() == find.lower()]
        names.sort(key=lambda name: (name != find, name))  # an exact match comes first
        own.found = next(filter(caller.opens, names), None) if caller.role.includes(Role.IDENTIFY) else None
    return own


def stored_keys(store: Store) -> list[KeyItem]:
    """Return every key except the invitations' keys."""
    keys = gallery_keys.c
    query = (
        select(keys.id, galleries.c.name.label("gallery"), keys.role, keys.label, keys.created_at)
        .where(galleries.c.id == keys.gallery_id, keys.identity_id.is_(None))
        .order_by(galleries.c.name, keys.created_at, keys.id)
    )
    with store.database.read() as connection:
        return [KeyItem(**row._asdict()) for row in connection.execute(query)]
