"""Paging cursors. Each names the last item seen, so deleting while paging skips nobody."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated, overload

from fastapi import Query

from ...errors import Code, KernelfaceError

Cursor = Annotated[str | None, Query(max_length=4_000, description="The `next_cursor` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1_000, description="The most items on a page.")]


@overload
def to_cursor(last: str | int) -> str: ...
@overload
def to_cursor(last: None) -> None: ...
def to_cursor(last: str | int | None) -> str | None:
    return None if last is None else urlsafe_b64encode(str(last).encode()).decode().rstrip("=")


def text_of(cursor: str | None) -> str:
    try:
        return urlsafe_b64decode((cursor or "") + "==").decode()
    except ValueError:
        raise _invalid() from None


def number_of(cursor: str | None) -> int | None:
    text = text_of(cursor)
    if text and not (text.isascii() and text.isdigit() and len(text) < 19):
        raise _invalid()
    return int(text) if text else None


def _invalid() -> KernelfaceError:
    return KernelfaceError(
        Code.INVALID_REQUEST, "The cursor is not one of ours. Send a page's `next_cursor` unchanged."
    )
