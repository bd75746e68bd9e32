"""Whether this server can answer for its galleries. Replicas can differ, as each has its own networks."""

from typing import Literal

from ..errors import Code, KernelfaceError
from ..storage import galleries
from ..storage.galleries import GalleryRow
from .names import DEFAULT_GALLERY
from .photo_check import photo_check_of
from .state.store import Store


def has_its_networks(store: Store, gallery: GalleryRow) -> bool:
    try:
        if gallery.network:
            store.extractor.embedder(gallery.network)
        photo_check_of(store, gallery)
    except KernelfaceError:
        return False
    return True


def readiness(store: Store, gallery: str | None) -> Literal["ok", "degraded"]:
    """Raises `not_ready` if the gallery cannot answer or, with none named, if the default cannot or none can.

    A load balancer then drops this server. So one gallery's trouble is only `degraded`, or it would stop the others.
    """
    name = store.reader.current(gallery or DEFAULT_GALLERY).gallery.name
    with store.database.read() as connection:
        rows = [row for row in galleries.every(connection) if gallery in (None, row.name)]
    lacking = {row.name for row in rows if not has_its_networks(store, row)}
    if not lacking:
        return "ok"
    with store.database.read() as connection:
        in_use = {summary.name for summary in galleries.summaries(connection) if summary.image_count}
    if not (stopped := lacking & in_use):
        return "ok"
    if name in stopped or stopped == in_use:
        raise KernelfaceError(
            Code.NOT_READY,
            "A gallery cannot answer, because this server lacks its face networks. Run `kernelface weights pull` "
            "on the server; GET /model and GET /galleries say more.",
        )
    return "degraded"
