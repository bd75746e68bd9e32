"""A gallery's photo check: turning it on, getting it for a visit, and how it has fared."""

from typing import NamedTuple

from sqlalchemy import Connection

from ..errors import KernelfaceError
from ..faces.photo_check import PhotoCheck
from ..networks import download
from ..networks.weights import PHOTO_CHECK
from ..storage import photo_checks
from ..storage.galleries import GalleryRow
from .state.store import Store


class PhotoCheckStatus(NamedTuple):
    problem: str | None
    visits: int
    marked: int
    not_judged: dict[str, int]


def photo_check_of(store: Store, gallery: GalleryRow) -> PhotoCheck | None:
    """Without its networks, a gallery that refuses pictures cannot answer. One that marks them says so each time."""
    if gallery.photo_check == "off":
        return None
    refuses = gallery.photo_check == "refuse"
    if refuses and (fault := store.photo_networks.fault):
        raise fault
    return PhotoCheck(store.photo_networks, refuses, gallery.photo_check_threshold)


def get_networks(store: Store) -> None:
    """Before a gallery turns the check on."""
    if not (fault := store.photo_networks.fault):
        return
    cause = "HF_HUB_OFFLINE forbids fetching them."
    if download.may_download():
        try:
            download.fetch(PHOTO_CHECK, store.settings)
            return
        except KernelfaceError as error:
            cause = error.detail
    other_ways = download.other_ways(PHOTO_CHECK, store.settings)
    raise KernelfaceError(fault.code, f"Nothing was changed. {fault.detail} {cause} {other_ways}")


def photo_check_status(store: Store, connection: Connection, gallery: GalleryRow) -> PhotoCheckStatus | None:
    if gallery.photo_check == "off":
        return None
    fault, counts = store.photo_networks.fault, photo_checks.counts(connection, gallery.id)
    passed, marked = counts.pop("passed", 0), counts.pop("looks_like_picture", 0)
    return PhotoCheckStatus(fault.detail if fault else None, passed + marked + sum(counts.values()), marked, counts)
