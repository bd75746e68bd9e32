"""List, configure and erase galleries."""

from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection, Table, func, select

from ...errors import Code, KernelfaceError
from ...gallery.export import GallerySettings, KeepDays
from ...gallery.names import DEFAULT_GALLERY
from ...store import tables
from ...store.rows import GalleryRow, all_galleries, all_identities, update_identity_row
from ...store.snapshot import Snapshot
from ...store.store import Change, Store
from ...times import check_time_zone
from ..checkins.log import keep_days
from ..checkins.photo_check import (
    PhotoCheckStatus,
    delete_photo_checks,
    fetch_photo_check_networks,
    photo_check_of,
    photo_check_status,
)
from ..checkins.webhook import WebhookStatus, webhook_status
from ..http.parameters import GalleryName, IfGalleryVersion, gallery_version, require_gallery_version
from ..http.roles import Caller, Role
from ..http.routing import Router
from ..people.records import in_new_zone
from ..retention import erasure_held_until, set_retention

router = Router(tags=["galleries"], role=Role.MANAGE)


class GalleryUpdate(GallerySettings):
    """A gallery's settings. Omitted fields keep their values."""

    model_config = ConfigDict(extra="forbid")

    keep_checkins_days: KeepDays | None = Field(
        None,
        description="Turns the check-in log on, and erases older rows. Null turns it off, and erases them all.",
        examples=[90],
    )


class GalleryItem(GallerySettings):
    """A gallery's size, settings and status."""

    model_config = ConfigDict(
        strict=False, json_schema_extra=lambda schema: schema.update(required=list(schema["properties"]))
    )

    id: str = Field(description="A gallery that is deleted and made again under the same name gets a new id.")
    name: str = Field(examples=["default"])
    recipe: str = Field(examples=["kfda"])
    revision: int
    version: str = Field(description="Changes with the gallery's people, pictures or settings. See `if_version`.")
    identity_count: int
    image_count: int
    keep_checkins_days: int | None = Field(description="Null while the check-in log is off.")
    photo_check_status: PhotoCheckStatus | None = Field(description="Null while the check is off.")
    webhook: WebhookStatus | None
    erasure_held_until: datetime | None = Field(
        description="Null unless the server's clock has jumped forward, and people or check-ins that seem due for "
        "erasure are kept until this time in case the clock is wrong."
    )


class GalleryList(BaseModel):
    items: list[GalleryItem]


@router.get("/galleries")
def list_galleries(store: Store, caller: Caller) -> GalleryList:
    """List the galleries that the key opens. A gallery is created by its first enrolment, sync, recipe or key."""
    return GalleryList(items=gallery_items(store, caller.gallery))


@router.get("/galleries/{name}", errors=[Code.GALLERY_NOT_FOUND])
def get_gallery(store: Store, caller: Caller, name: GalleryName) -> GalleryItem:
    """Fetch a gallery's size, settings and webhook status."""
    caller.require_gallery(name)
    if not (items := gallery_items(store, name)):
        raise KernelfaceError(Code.GALLERY_NOT_FOUND, f'There is no gallery "{name}". GET /galleries lists them.')
    return items[0]


@router.patch("/galleries/{name}", errors=[Code.GALLERY_NOT_FOUND, Code.STALE_REVISION, Code.PHOTO_CHECK_UNAVAILABLE])
def update_gallery(
    store: Store,
    caller: Caller,
    name: GalleryName,
    body: GalleryUpdate,
    create: Annotated[bool, Query(description="Make the gallery if it is new. `default` is made without it.")] = False,
    if_version: IfGalleryVersion = None,
) -> GalleryItem:
    """Change a gallery's settings, such as its time zone and how long it keeps check-ins."""

    def require_intended_gallery(snapshot: Snapshot) -> None:
        """Do not recreate a gallery that was deleted, or create one from a mistyped name."""
        if if_version is not None:
            snapshot.require_existing()
        elif not (create or name == DEFAULT_GALLERY):
            snapshot.require_existing("GET /galleries lists them, and `?create=true` makes a new one.")

    caller.require_gallery(name)
    settings = body.model_dump(exclude_unset=True)
    if "time_zone" in settings:
        settings["time_zone"] = check_time_zone(settings["time_zone"])
    if settings.get("photo_check", "off") != "off":
        require_intended_gallery(store.reader.current(name))
        fetch_photo_check_networks(store)
    with store.changing(name) as change:
        require_intended_gallery(change.before)
        require_gallery_version(change.before.gallery, if_version)
        threshold = change.before.gallery.photo_check_threshold
        if settings.get("photo_check") == "off" or settings.get("photo_check_threshold", threshold) != threshold:
            delete_photo_checks(change.connection, change.gallery_id())
        if "time_zone" in settings:
            _move_days(change, settings["time_zone"])
        if "keep_checkins_days" in settings:
            set_retention(change.connection, change.gallery_id(), body.keep_checkins_days)
        if settings or not change.before.exists:
            change.apply(**{field: value for field, value in settings.items() if field != "keep_checkins_days"})
            change.audit("update_gallery", **settings)
        return _gallery_item(store, change.connection, change.after.gallery)


@router.delete("/galleries/{name}", status_code=204, errors=[Code.GALLERY_NOT_FOUND, Code.STALE_REVISION])
def delete_gallery(store: Store, caller: Caller, name: GalleryName, if_version: IfGalleryVersion = None) -> None:
    """Erase a gallery, everyone in it, its check-ins, its webhook and its keys. Its audit trail stays."""
    caller.require_gallery(name)
    with store.changing(name) as change:
        change.before.require_existing()
        require_gallery_version(change.before.gallery, if_version)
        change.audit("delete_gallery", identity_ids=change.before.roster.identity_ids)
        change.delete_gallery()


def gallery_items(store: Store, only: str | None = None) -> list[GalleryItem]:
    """Describe every gallery in order of name, or `only` the gallery of that name."""
    with store.database.read() as connection:
        return [_gallery_item(store, connection, row) for row in all_galleries(connection, only)]


def galleries_lacking_networks(store: Store, only: str | None = None) -> set[str]:
    """Return the names of the galleries that need a network which this server does not have."""
    with store.database.read() as connection:
        rows = all_galleries(connection, only)
    lacking = set()
    for row in rows:
        try:
            if row.network:
                store.extractor.embedder(row.network)
            photo_check_of(store, row)
        except KernelfaceError:
            lacking.add(row.name)
    return lacking


def _gallery_item(store: Store, connection: Connection, gallery: GalleryRow) -> GalleryItem:
    def count(table: Table) -> int:
        return connection.execute(select(func.count()).where(table.c.gallery_id == gallery.id)).scalar_one()

    status = {
        "recipe": gallery.recipe["recipe"],
        "identity_count": count(tables.identities),
        "image_count": count(tables.images),
        "version": gallery_version(gallery),
        "keep_checkins_days": keep_days(connection, gallery.id),
        "webhook": webhook_status(connection, gallery.id),
        "photo_check_status": photo_check_status(store, connection, gallery),
        "erasure_held_until": erasure_held_until(connection, gallery),
    }
    return GalleryItem.model_validate(vars(gallery) | status, from_attributes=True)


def _move_days(change: Change, time_zone: str) -> None:
    """Move people's dates, so that each stays on the same calendar day in the gallery's new time zone."""
    gallery = change.before.gallery
    if time_zone != gallery.time_zone:
        people = all_identities(change.connection, gallery.id)
        pairs = ((person, in_new_zone(person, gallery.time_zone, time_zone)) for person in people)
        update_identity_row(change.connection, *(moved for person, moved in pairs if moved != person))
