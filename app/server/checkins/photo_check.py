"""A gallery's photo check: its settings, its networks, and the statistics of recent visits."""

from pydantic import BaseModel, Field
from sqlalchemy import Connection, func, literal, select

from ...errors import KernelfaceError
from ...imaging.photo_check import PhotoChecker
from ...networks import weights
from ...store.rows import GalleryRow
from ...store.store import Store
from ...store.tables import galleries, photo_checks

_VISITS_KEPT = 200  # in each gallery's statistics


class PhotoCheckStatus(BaseModel):
    problem: str | None = Field(description="Why this server cannot run the check, or null.")
    visits: int = Field(description=f"Visits checked since the threshold was set: the latest {_VISITS_KEPT} at most.")
    marked: int = Field(description="Visits that looked like a picture, whether marked or refused.")
    not_judged: dict[str, int] = Field(description="Visits that were not judged, by reason.", examples=[{"grey": 3}])


def photo_check_of(store: Store, gallery: GalleryRow) -> PhotoChecker | None:
    """Return the gallery's photo check. Without its networks, "refuse" raises, and "mark" judges nothing."""
    if gallery.photo_check == "off":
        return None
    refuses = gallery.photo_check == "refuse"
    if refuses and (fault := store.photo_networks.fault):
        raise fault
    return PhotoChecker(store.photo_networks, refuses, gallery.photo_check_threshold)


def fetch_photo_check_networks(store: Store) -> None:
    """Download the photo check's networks if they are missing, before a gallery turns the check on."""
    if fault := store.photo_networks.fault:
        try:
            weights.fetch_weights(weights.PHOTO_CHECK, store.settings)
        except KernelfaceError as error:
            raise KernelfaceError(fault.code, f"Nothing was changed. {fault.detail} {error.detail}") from error


def count_photo_check(connection: Connection, gallery_id: str, finding: str) -> None:
    """Add a visit to the statistics. The caller must hold the log's lock."""
    in_gallery = photo_checks.c.gallery_id == gallery_id
    number = 1 + (connection.scalar(select(func.max(photo_checks.c.number)).where(in_gallery)) or 0)
    # If the gallery was deleted since the visit, nothing is selected, and so nothing added.
    row = select(galleries.c.id, literal(number), literal(finding)).where(galleries.c.id == gallery_id)
    locked = row.with_for_update(read=True, key_share=True)
    connection.execute(photo_checks.insert().from_select(list(photo_checks.c), locked))
    connection.execute(photo_checks.delete().where(in_gallery, photo_checks.c.number <= number - _VISITS_KEPT))


def delete_photo_checks(connection: Connection, gallery_id: str) -> None:
    connection.execute(photo_checks.delete().where(photo_checks.c.gallery_id == gallery_id))


def photo_check_status(store: Store, connection: Connection, gallery: GalleryRow) -> PhotoCheckStatus | None:
    if gallery.photo_check == "off":
        return None
    query = select(photo_checks.c.finding, func.count()).where(photo_checks.c.gallery_id == gallery.id)
    counts = dict(connection.execute(query.group_by(photo_checks.c.finding)).all())
    passed, marked, fault = counts.pop("passed", 0), counts.pop("looks_like_picture", 0), store.photo_networks.fault
    return PhotoCheckStatus(
        problem=fault.detail if fault else None,
        visits=passed + marked + sum(counts.values()),
        marked=marked,
        not_judged=counts,
    )
