"""A change may carry the version that its user saw, and is refused once that is out of date."""

import hashlib
import json

from ..errors import Code, KernelfaceError
from ..storage.galleries import GalleryRow


def version_of(*state: object) -> str:
    return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()[:16]


def gallery_version(gallery: GalleryRow) -> str:
    """The token is new with each change of people, pictures or settings, and not with a check-in."""
    return version_of(gallery.token)


def require_gallery_as_seen(gallery: GalleryRow, seen: str | None) -> None:
    if seen not in (None, gallery_version(gallery)):
        raise out_of_date("gallery")


def out_of_date(what: str, **extra: object) -> KernelfaceError:
    detail = f"The {what} has changed since it was looked at, so nothing was done. Look at it again."
    return KernelfaceError(Code.STALE_REVISION, detail, **extra)
