"""Query parameters that several routes share: options, periods, paging cursors and versions."""

import hashlib
import json
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated

from fastapi import Path, Query
from pydantic import AfterValidator, StringConstraints

from ...errors import Code, KernelfaceError
from ...gallery.names import GALLERY_PATTERN
from ...store.rows import GalleryRow

Gallery = Annotated[
    str,
    Query(
        pattern=GALLERY_PATTERN,
        description="The gallery's name. By default it is the key's own gallery, or else `default`.",
    ),
]
GalleryName = Annotated[str, Path(pattern=GALLERY_PATTERN)]
IfGalleryVersion = Annotated[
    str | None, Query(max_length=64, description="The gallery's `version` as you saw it. If it has changed since: 409.")
]
IfPersonVersion = Annotated[
    str | None, Query(max_length=64, description="The person's `version` as you saw it. If it has changed since: 409.")
]
Cropped = Annotated[
    bool, Query(description="The image is a face crop, to be fitted to 92x112. A whole photo is still detected.")
]

_TIME_FORMAT = "A time, or a day, which means its start. Without a zone, it is in the gallery's `time_zone`."

Cursor = Annotated[str | None, Query(max_length=4_000, description="The `next_cursor` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1_000, description="The most items on a page.")]


def _restore_plus(text: str) -> str:
    """Restore the + of a UTC offset, which arrives as a space unless the caller escaped it."""
    return re.sub(r"(:[\d.]+) (?=[\d:]+$)", r"\1+", text)


TimeText = Annotated[str, StringConstraints(max_length=64), AfterValidator(_restore_plus)] | None
Since = Annotated[TimeText, Query(description=f"From this time on. {_TIME_FORMAT}", examples=["2026-01-01"])]
Until = Annotated[TimeText, Query(description=f"Before this time. {_TIME_FORMAT}", examples=["2036-01-01"])]


def to_cursor(last: str | int) -> str:
    return urlsafe_b64encode(str(last).encode()).decode().rstrip("=")


def text_from_cursor(cursor: str | None) -> str:
    try:
        return urlsafe_b64decode((cursor or "") + "==").decode()
    except ValueError:
        raise _invalid_cursor() from None


def number_from_cursor(cursor: str | None) -> int | None:
    text = text_from_cursor(cursor)
    if text and not (text.isascii() and text.isdigit() and len(text) < 19):
        raise _invalid_cursor()
    return int(text) if text else None


def _invalid_cursor() -> KernelfaceError:
    return KernelfaceError(Code.INVALID_REQUEST, "The cursor is not valid. Send a page's `next_cursor` unchanged.")


def version_of(*state: object) -> str:
    return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()[:16]


def gallery_version(gallery: GalleryRow) -> str:
    """Return a version that changes with the gallery's people, pictures or settings, but not with a check-in."""
    return version_of(gallery.token)


def require_gallery_version(gallery: GalleryRow, seen: str | None) -> None:
    if seen not in (None, gallery_version(gallery)):
        raise stale_version_error("gallery")


def stale_version_error(what: str, **extra: object) -> KernelfaceError:
    detail = f"The {what} has changed since you fetched it, so nothing was done. Fetch it again."
    return KernelfaceError(Code.STALE_REVISION, detail, **extra)
