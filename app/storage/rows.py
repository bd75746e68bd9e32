"""What all queries share: new ids, timestamps, and a bound on the length of an IN list."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TypeVar
from uuid import uuid4

T = TypeVar("T")


def new_id() -> str:
    """Random, because a row number would be given again after a deletion."""
    return str(uuid4())


def now() -> str:
    return timestamp(datetime.now(UTC))


def timestamp(moment: datetime) -> str:
    """The one form that logs store, since queries compare times as text."""
    return moment.astimezone(UTC).isoformat(timespec="seconds")


def batches(items: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
