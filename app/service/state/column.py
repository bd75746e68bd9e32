"""A column of text that is searched and edited by array operations.

A dictionary would have to be rebuilt or copied for every new state of a gallery. Scanning 100,000 hashes takes
about 20 microseconds.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from ...arrays import Ints

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Column(Sequence[T], Generic[T]):
    values: NDArray[np.object_]
    hashes: NDArray[np.uint32]  # the same in every process
    key: Callable[[T], str | None]  # the text by which a value is found; None if it has none

    @classmethod
    def empty(cls, key: Callable[[Any], str | None] = lambda value: value) -> "Column[Any]":
        return Column(np.empty(0, object), np.empty(0, np.uint32), key)

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[T]:
        return iter(self.values)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice | Ints) -> list[T]: ...
    def __getitem__(self, index: int | slice | Ints) -> Any:
        found = self.values[index]
        return found.tolist() if isinstance(found, np.ndarray) else found

    def find(self, key: str) -> list[int]:
        """The places of the values that have this key."""
        candidates = np.flatnonzero(self.hashes == _hash(key)).tolist()
        return [place for place in candidates if self.key(self.values[place]) == key]

    def find_all(self, keys: Iterable[str]) -> list[int]:
        """The places of the values that have any of these keys."""
        wanted = set(keys)
        candidates = np.flatnonzero(np.isin(self.hashes, _hashes(wanted))).tolist()
        return [place for place in candidates if self.key(self.values[place]) in wanted]

    def spliced(self, added: Sequence[T], order: Ints) -> "Column[T]":
        """The values at `order`, where `added` follow this column's own."""
        # Each copy of an array of objects touches them all, so there is only one.
        values = self.values.take(order, mode="clip") if len(self) else np.empty(len(order), object)
        new = order >= len(self)
        values[new] = np.fromiter(added, object, len(added))[order[new] - len(self)]
        hashes = np.concatenate([self.hashes, _hashes(map(self.key, added))])
        return Column(values, hashes[order], self.key)


class Places:
    """The place of each key of a column in which none repeats. It reads like a dictionary."""

    def __init__(self, column: Column[Any]) -> None:
        self._column = column

    def get(self, key: str) -> int | None:
        return next(iter(self._column.find(key)), None)

    def __contains__(self, key: str) -> bool:
        return bool(self._column.find(key))

    def __getitem__(self, key: str) -> int:
        if (place := self.get(key)) is None:
            raise KeyError
        return place


def _hash(key: str | None) -> int:
    return crc32((key or "").encode(errors="surrogatepass"))


def _hashes(keys: Iterable[str | None]) -> NDArray[np.uint32]:
    return np.fromiter(map(_hash, keys), np.uint32)
