"""A copy brings back the erase dates of its day, though its people may have renewed since."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Expired(NamedTuple):
    gallery: str
    name: str
    external_id: str | None
    expires_at: str


# Asked before anything is written. True keeps them, with no erase date, and False lets them be erased.
KeepExpired = Callable[[Sequence[Expired]], bool]
