"""Issue, list and revoke keys."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ...errors import Code
from ...service import galleries, keys
from ...service.names import GALLERY_PATTERN
from ..auth.caller import Caller
from ..auth.guard import Guarded
from ..auth.policy import Policy, Queue, Role
from ..problems import documented
from ..schemas.keys import KeyItem, KeyList, KeyRequest, NewKey, OwnKey
from ..server.backend import Backend

router = APIRouter(tags=["keys"], route_class=Guarded)


@router.post("/keys", status_code=201, responses=documented())
@Policy(Role.MAIN)
async def create_key(request: Request, body: KeyRequest) -> NewKey:
    """Make a key that opens one gallery, which is then also its default. It ends when the gallery is erased.

    From a store's first key on, a request that sends none gets 401.
    """
    record, key = await Backend.of(request).write(keys.create_key, body.gallery, body.role, body.label)
    return NewKey.model_validate(record._asdict() | {"key": key})


@router.get("/keys", responses=documented())
@Policy(Role.MAIN, Queue.CONTROL)
async def list_keys(
    request: Request,
    gallery: Annotated[str | None, Query(pattern=GALLERY_PATTERN, description="Only this gallery's keys.")] = None,
) -> KeyList:
    """List the keys made with POST /keys. Those in the environment are not among them."""
    records = await Backend.of(request).read(keys.list_keys)
    return KeyList(items=[KeyItem(**record._asdict()) for record in records if gallery in (None, record.gallery)])


@router.delete("/keys/{key_id}", status_code=204, responses=documented(Code.KEY_NOT_FOUND, Code.NOT_FOUND))
@Policy(Role.MAIN, Queue.CONTROL)
async def revoke_key(request: Request, key_id: str) -> None:
    """Revoke a key. From this answer on, it does nothing on any worker or replica, even in a request under way."""
    await Backend.of(request).revoke(key_id)


@router.get("/key", responses=documented(), response_model_exclude_unset=True)
@Policy(Role.ANY_KEY)
async def get_own_key(
    request: Request,
    find: Annotated[str | None, Query(max_length=200, description="A gallery's name, in any letter case.")] = None,
) -> OwnKey:
    """Say what the key that was sent may do."""
    caller = Caller.of(request)
    own = OwnKey.model_validate({"role": caller.role.value, "gallery": caller.gallery})
    if find is not None:
        names = await Backend.of(request).read(galleries.spellings, find)
        own.found = next(filter(caller.opens, names), None) if caller.role.includes(Role.IDENTIFY) else None
    return own
