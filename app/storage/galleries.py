"""Galleries and their fitted models."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from secrets import token_hex
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, func, select

from . import changes
from .tables import galleries, identities, images, models


@dataclass(frozen=True)
class GalleryRow:
    id: str
    name: str
    recipe: dict[str, Any]
    network: str
    revision: int
    token: str
    time_zone: str = "UTC"
    checkin_interval_seconds: int = 60
    compreface_checkins: bool = False
    checkin_history: str = ""
    first_expiry: float | None = None
    secret: str = field(default_factory=token_hex, repr=False)
    recipe_chosen: bool = False
    photo_check: Literal["off", "mark", "refuse"] = "off"
    photo_check_threshold: float = 0.5


class GallerySummary(NamedTuple):
    name: str
    recipe: str
    revision: int
    identity_count: int
    image_count: int


class ModelHeader(NamedTuple):
    fit_id: str
    image_count: int
    fingerprint: str


def find(connection: Connection, name: str) -> GalleryRow | None:
    row = connection.execute(select(galleries).where(galleries.c.name == name)).first()
    return GalleryRow(**row._asdict()) if row else None


def every(connection: Connection) -> list[GalleryRow]:
    return [GalleryRow(**row._asdict()) for row in connection.execute(select(galleries))]


def add(connection: Connection, gallery: GalleryRow) -> None:
    connection.execute(galleries.insert(), asdict(gallery))


def update(connection: Connection, gallery: GalleryRow) -> None:
    """Setting the id, even to itself, would make SQLite check every row that refers to it."""
    values = {name: value for name, value in asdict(gallery).items() if name != "id"}
    connection.execute(galleries.update().where(galleries.c.id == gallery.id), values)


def delete(connection: Connection, gallery_id: str) -> None:
    connection.execute(galleries.delete().where(galleries.c.id == gallery_id))
    changes.forget(connection, gallery_id)


def with_expired_people(connection: Connection, now: float) -> Sequence[str]:
    """Their names."""
    return connection.scalars(select(galleries.c.name).where(galleries.c.first_expiry <= now)).all()


def summaries(connection: Connection) -> list[GallerySummary]:
    counts = (
        select(func.count()).where(t.c.gallery_id == galleries.c.id).scalar_subquery() for t in (identities, images)
    )
    rows = connection.execute(select(galleries.c.name, galleries.c.recipe, galleries.c.revision, *counts))
    return sorted(GallerySummary(name, recipe["recipe"], *numbers) for name, recipe, *numbers in rows)


def model_header(connection: Connection, gallery_id: str) -> ModelHeader | None:
    columns = models.c.fit_id, models.c.image_count, models.c.fingerprint
    row = connection.execute(select(*columns).where(models.c.gallery_id == gallery_id)).first()
    return ModelHeader(*row) if row else None


def model_data(connection: Connection, gallery_id: str) -> bytes:
    return connection.execute(select(models.c.data).where(models.c.gallery_id == gallery_id)).scalar_one()


def delete_model(connection: Connection, gallery_id: str) -> None:
    connection.execute(models.delete().where(models.c.gallery_id == gallery_id))


def replace_model(connection: Connection, gallery_id: str, header: ModelHeader, data: bytes) -> None:
    """A kernel model contains its training faces, so no earlier one is kept.

    SQLite overwrites one of the same length where it lies, which saves writing zeros over it.
    """
    values = {"data": data} | header._asdict()
    if not connection.execute(models.update().where(models.c.gallery_id == gallery_id), values).rowcount:
        connection.execute(models.insert(), {"gallery_id": gallery_id} | values)
