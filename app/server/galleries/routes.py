"""The routes for galleries, their models, their keys and the audit trail."""

from typing import Annotated

from fastapi import Body, Query, Request

from ...errors import Code
from ...gallery.names import DEFAULT_GALLERY, GALLERY_PATTERN
from ...store.galleries import AuditFilter
from ..http import roles
from ..http.parameters import (
    Cursor,
    Gallery,
    GalleryName,
    IfGalleryVersion,
    Limit,
    Since,
    Until,
    number_from_cursor,
)
from ..http.problems import MODEL_CODES
from ..http.roles import Caller, Role
from ..http.routing import Router
from ..http.workers import Backend, Queue
from . import model, service
from .schemas import (
    AuditPage,
    Dismissal,
    GalleryItem,
    GalleryList,
    GalleryUpdate,
    KeyItem,
    KeyList,
    KeyRequest,
    ModelChange,
    ModelInfo,
    NewKey,
    OwnKey,
    TuneRequest,
    TuneResult,
)

router = Router(tags=["galleries"])
model_router = Router(tags=["model"])
keys_router = Router(tags=["keys"])

_NO_GALLERY = (Code.GALLERY_NOT_FOUND, Code.NOT_FOUND)
_RECIPE_EXAMPLES = [
    {"recipe": "kfda"},
    {"recipe": "kpca", "kernel": "polynomial", "degree": 2, "components": 32},
    {"false_accept_rate": 0.001},
]
# A default, not None: a generated client cannot leave out a body that may be null.
_TUNE_AND_APPLY = TuneRequest(apply=True)


@router.get("/galleries", role=Role.MANAGE)
async def list_galleries(request: Request) -> GalleryList:
    """List the galleries that the key opens. The first enrolment, sync, recipe or key creates one, as PATCH can."""
    return GalleryList(items=await Backend.of(request).read(service.list_galleries, Caller.of(request).gallery))


@router.get("/galleries/{name}", role=Role.MANAGE, errors=_NO_GALLERY)
async def get_gallery(request: Request, name: GalleryName) -> GalleryItem:
    """Fetch a gallery's size, settings and webhook status."""
    Caller.of(request).require_gallery(name)
    return await Backend.of(request).read(service.get_gallery, name)


@router.patch(
    "/galleries/{name}", role=Role.MANAGE, errors=[*_NO_GALLERY, Code.STALE_REVISION, Code.PHOTO_CHECK_UNAVAILABLE]
)
async def update_gallery(
    request: Request,
    name: GalleryName,
    body: GalleryUpdate,
    create: Annotated[bool, Query(description="Make the gallery if it is new. `default` is made without it.")] = False,
    if_version: IfGalleryVersion = None,
) -> GalleryItem:
    """Change a gallery's settings, such as its time zone and how long it keeps check-ins."""
    Caller.of(request).require_gallery(name)
    return await Backend.of(request).write(service.update_gallery, name, body, if_version, create)


@router.delete("/galleries/{name}", status_code=204, role=Role.MANAGE, errors=[*_NO_GALLERY, Code.STALE_REVISION])
async def delete_gallery(request: Request, name: GalleryName, if_version: IfGalleryVersion = None) -> None:
    """Erase a gallery, everyone in it, its check-ins, its webhook and its keys. Its audit trail stays."""
    Caller.of(request).require_gallery(name)
    await Backend.of(request).write(service.delete_gallery, name, if_version)


@router.get("/audit")
async def list_audit_events(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    identity_id: Annotated[
        str | None, Query(max_length=64, description="Only the events of this person, who may be erased by now.")
    ] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> AuditPage:
    """List enrolments, edits, deletions, exports, imports and recipe changes, the newest first."""
    wanted = AuditFilter(identity_id, since, until, with_predecessors=Caller.of(request).gallery is None)
    return await Backend.of(request).read(service.list_events, gallery, wanted, number_from_cursor(cursor), limit)


@model_router.get("/model")
async def get_model(request: Request, gallery: Gallery = DEFAULT_GALLERY) -> ModelInfo:
    """Report the recipe, the threshold and its basis, a held-out estimate of accuracy, and images to review."""
    return await Backend.of(request).read_model(model.report_model, gallery)


@model_router.put("/model", errors=[Code.GALLERY_FULL, Code.STALE_REVISION, *MODEL_CODES])
async def set_model(
    request: Request,
    body: Annotated[ModelChange, Body(examples=_RECIPE_EXAMPLES)],
    gallery: Gallery = DEFAULT_GALLERY,
    dry_run: Annotated[bool, Query(description="Answer with the model that would result, and store nothing.")] = False,
    if_revision: Annotated[
        int | None, Query(description="Refuse if the gallery has changed since this one, or was deleted.")
    ] = None,
) -> ModelInfo:
    """Refit from the stored images. Parameters left out take the recipe's defaults.

    `false_accept_rate`, `modalities` and `ear_weight` belong to the gallery: they keep their values unless
    sent, and can be sent without a recipe.
    """
    return await Backend.of(request).write(model.set_recipe, gallery, body, if_revision=if_revision, dry_run=dry_run)


@model_router.post("/model/look-alikes/dismiss", status_code=204, errors=[Code.IDENTITY_NOT_FOUND])
async def dismiss_look_alikes(request: Request, body: Dismissal, gallery: Gallery = DEFAULT_GALLERY) -> None:
    """Confirm that two people who look alike are different people, so that `look_alikes` no longer lists them."""
    await Backend.of(request).write(model.dismiss_look_alikes, gallery, body.identity_ids)


@model_router.post("/model/tune", errors=[Code.EMPTY_GALLERY, Code.TOO_FEW_IMAGES, *MODEL_CODES])
async def tune_model(
    request: Request, body: TuneRequest = _TUNE_AND_APPLY, gallery: Gallery = DEFAULT_GALLERY
) -> TuneResult:
    """Cross-validate the recipe's kernel width, regularisation and dimension on the gallery alone."""
    backend = Backend.of(request)
    await backend.await_repair(gallery)
    return await backend.write(model.tune_recipe, gallery, apply=body.apply)


@keys_router.post("/keys", status_code=201, role=Role.MAIN)
async def create_key(request: Request, body: KeyRequest) -> NewKey:
    """Make a key that opens one gallery, which is then also its default. It ends when the gallery is erased.

    From a store's first key on, a request that sends none gets 401.
    """
    record, key = await Backend.of(request).write(roles.create_key, body.gallery, body.role, body.label)
    return NewKey.model_validate(record._asdict() | {"key": key})


@keys_router.get("/keys", role=Role.MAIN, queue=Queue.CONTROL)
async def list_keys(
    request: Request,
    gallery: Annotated[str | None, Query(pattern=GALLERY_PATTERN, description="Only this gallery's keys.")] = None,
) -> KeyList:
    """List the keys made with POST /keys. Those in the environment are not among them."""
    records = await Backend.of(request).read(roles.list_keys)
    return KeyList(items=[KeyItem(**record._asdict()) for record in records if gallery in (None, record.gallery)])


@keys_router.delete(
    "/keys/{key_id}", status_code=204, role=Role.MAIN, queue=Queue.CONTROL, errors=[Code.KEY_NOT_FOUND, Code.NOT_FOUND]
)
async def revoke_key(request: Request, key_id: str) -> None:
    """Revoke a key. It stops working at once on every worker and replica, even in a request under way."""
    await Backend.of(request).run_in(Queue.CONTROL, roles.revoke_key, key_id)


@keys_router.get("/key", response_model_exclude_unset=True, role=Role.ANY_KEY)
async def get_own_key(
    request: Request,
    find: Annotated[str | None, Query(max_length=200, description="A gallery's name, in any letter case.")] = None,
) -> OwnKey:
    """Say what the key that was sent may do."""
    caller = Caller.of(request)
    own = OwnKey.model_validate({"role": caller.role.value, "gallery": caller.gallery})
    if find is not None:
        names = await Backend.of(request).read(service.find_gallery_names, find)
        own.found = next(filter(caller.opens, names), None) if caller.role.includes(Role.IDENTIFY) else None
    return own
