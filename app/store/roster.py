"""A gallery's people and images in memory, which link ids to the model's labels and rows."""

import hashlib
import time
from bisect import bisect_left, insort
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, TypeVar, overload
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from ..arrays import Ints
from ..errors import Code, KernelfaceError
from ..gallery.folders import natural_key
from ..gallery.names import PersonSelector, caseless, name_conflict_error, normalise_text, searchable
from ..times import seconds_of
from .people import ImageEntry, PersonSummary

T = TypeVar("T")

_MOST_INSERTED = 1_000  # to sort everyone again is quicker than to insert more


# A column of text that is searched and edited by array operations.
#
# A dictionary would have to be rebuilt or copied for every new state of a gallery. Scanning 100,000 hashes takes
# about 20 microseconds.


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


class SortKey(NamedTuple):
    """Where a person stands in a list: s2 before s10, and an accented letter among its plain ones."""

    pieces: tuple[str | int, ...]
    searchable: str
    name: str
    identity_id: str

    @classmethod
    def of(cls, name: str, identity_id: str) -> "SortKey":
        plain = searchable(name)
        return cls(natural_key(plain), plain, name, identity_id)


@dataclass(frozen=True, eq=False)
class Roster:
    """Rows are images in enrolment order.

    Labels number the people in order of their first image, as a model does. Those with no picture come last.
    Nothing on the path of a request may loop over a column.
    """

    # By row.
    image_ids: Column[str] = field(default_factory=Column.empty)
    labels: Ints = field(default_factory=lambda: np.zeros(0, np.intp))
    has_ear: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))
    positions: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    # By label.
    identity_ids: Column[str] = field(default_factory=Column.empty)
    names: Column[str] = field(default_factory=partial(Column.empty, caseless))
    external_ids: Column[str | None] = field(default_factory=Column.empty)
    headings: Column[PersonSummary] = field(default_factory=partial(Column.empty, lambda heading: None))
    expiries: NDArray[np.float64] = field(default_factory=partial(np.zeros, 0))  # in seconds since the epoch

    def updated(
        self, changed: Collection[str], headings: Mapping[str, PersonSummary], entries: Sequence[ImageEntry]
    ) -> "Roster":
        """Without the `changed` people and their images, and with these in their place."""
        if not changed and not headings:
            return self
        gone = self.identity_ids.find_all(changed)
        stays = np.ones(len(self.identity_ids) + len(headings), bool)
        stays[gone] = False
        numbers = {identity_id: number for number, identity_id in enumerate(headings, len(self.identity_ids))}
        owners = _appended(self.labels, [numbers[entry.identity_id] for entry in entries])
        positions = _appended(self.positions, [entry.position for entry in entries])

        rows = np.flatnonzero(stays[owners])
        rows = rows[np.argsort(positions[rows], kind="stable")]
        first_rows = np.full(len(stays), len(rows))
        np.minimum.at(first_rows, owners[rows], np.arange(len(rows)))
        people = np.flatnonzero(stays)
        people = people[np.argsort(first_rows[people], kind="stable")]
        labels = np.empty(len(stays), np.intp)
        labels[people] = np.arange(len(people))

        added = list(headings.values())
        roster = Roster(
            self.image_ids.spliced([entry.id for entry in entries], rows),
            labels[owners[rows]],
            _appended(self.has_ear, [entry.has_ear for entry in entries])[rows],
            positions[rows],
            self.identity_ids.spliced(list(headings), people),
            self.names.spliced([heading.name for heading in added], people),
            self.external_ids.spliced([heading.external_id for heading in added], people),
            self.headings.spliced(added, people),
            _appended(self.expiries, [seconds_of(heading.expires_at) for heading in added])[people],
        )
        if "alphabetical" in vars(self) and len(changed) <= _MOST_INSERTED:
            vars(roster)["alphabetical"] = self._alphabetical_after(gone, headings)
        return roster

    def fingerprint(self, count: int) -> str:
        """Of everything about the first `count` images that a model depends on."""
        parts = self.image_ids.hashes[:count].astype("<u4"), self.labels[:count].astype("<i4"), self.has_ear[:count]
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()

    def continues(self, earlier: "Roster") -> bool:
        """Whether it starts with the same images, of the same people."""
        count = len(earlier.labels)
        pairs = (
            (self.image_ids.hashes, earlier.image_ids.hashes),
            (self.labels, earlier.labels),
            (self.has_ear, earlier.has_ear),
        )
        return all(np.array_equal(now[:count], before) for now, before in pairs)

    def rows_in(self, other: "Roster") -> Ints:
        """Each image's row in another roster of the same gallery, or -1."""
        if not other.image_ids:
            return np.full(len(self.labels), -1)
        rows = np.searchsorted(other.positions, self.positions).clip(max=len(other.positions) - 1)
        # The last position is given again once its image is deleted.
        same = (other.positions[rows] == self.positions) & (other.image_ids.hashes[rows] == self.image_ids.hashes)
        return np.where(same, rows, -1)

    def has(self, identity_id: str) -> bool:
        return identity_id in self._labels_by_id

    def label_of(self, identity_id: str) -> int:
        if (label := self._labels_by_id.get(identity_id)) is None:
            raise identity_not_found_error()
        return label

    def rows_of(self, label: int) -> Ints:
        return np.flatnonzero(self.labels == label)

    def cover_image_id(self, label: int) -> str | None:
        """Their first image, if they have one."""
        return self.image_ids[int(self.first_rows[label])] if label < self.pictured else None

    def expired(self) -> frozenset[int]:
        """Those who may no longer be named. They stay in the roster until they are erased."""
        now = time.time()
        if now < self.first_expiry:
            return frozenset()
        return frozenset(np.flatnonzero(self.expiries <= now).tolist())

    def find(self, who: PersonSelector) -> int:
        label = self.look_up(who)
        if label is None:
            raise identity_not_found_error()
        return label

    def look_up(self, who: PersonSelector) -> int | None:
        """None if nobody fits, or they have expired. Raises if `who` fits several people, or one only in part."""
        if who.identity_id is not None:
            label = self._labels_by_id.get(who.identity_id)
        elif who.external_id is not None:
            label = self.labels_by_external_id.get(who.external_id)
        else:
            return self._named(who.name or "")
        if label is None or label in self.expired():
            return None
        name, external_id = self.names[label], self.external_ids[label]
        if who.external_id not in (None, external_id):
            detail = "That `identity_id` is someone's who does not have this external id. Check both, or edit them."
            raise self._conflict(Code.EXTERNAL_ID_CONFLICT, detail, [label])
        if who.name is not None and caseless(who.name) != caseless(name):
            code = Code.NAME_CONFLICT if who.identity_id else Code.EXTERNAL_ID_CONFLICT
            detail = f'That id belongs to "{name}". Check it, or rename them first if this is the same person.'
            raise self._conflict(code, detail, [label])
        return label

    def require_free_external_id(self, external_id: str) -> None:
        if external_id in self.labels_by_external_id:
            detail = "Someone else has this external id. Use another, or merge the two if they are one person."
            raise self._conflict(Code.EXTERNAL_ID_CONFLICT, detail, [self.labels_by_external_id[external_id]])

    def require_free_name(self, name: str, external_id: str | None, but: int | None = None) -> None:
        """A name is shared only by people who each have an external id."""
        namesakes = [label for label in self.names.find(caseless(name)) if label != but]
        if alike := [label for label in namesakes if external_id is None or self.external_ids[label] is None]:
            detail = (
                f'"{self.names[alike[0]]}" is already enrolled. Two people can share a name only if each has an '
                "external id. If this is the same person, go by their `identity_id`."
            )
            raise self._conflict(Code.NAME_CONFLICT, detail, alike)

    def namesakes(self, name: str) -> list[int]:
        """Those who have this name in any letter case, and have not expired."""
        return [label for label in self.names.find(caseless(name)) if label not in self.expired()]

    def _named(self, name: str) -> int | None:
        labels = self.namesakes(name)
        if len(labels) > 1:
            detail = f'{len(labels)} people are called "{name}". Say which with `external_id` or `identity_id`.'
            raise self._conflict(Code.AMBIGUOUS_NAME, detail, labels)
        if labels and normalise_text(self.names[labels[0]]) != name:
            raise name_conflict_error(self.names[labels[0]], identity_ids=[self.identity_ids[labels[0]]])
        return labels[0] if labels else None

    def _conflict(self, code: Code, detail: str, labels: Sequence[int]) -> KernelfaceError:
        return KernelfaceError(code, detail, identity_ids=[self.identity_ids[label] for label in labels])

    def row_of(self, image_id: str) -> int:
        if (row := self.rows_by_id.get(image_id)) is None:
            raise image_not_found_error()
        return row

    @property
    def rows_by_id(self) -> Places:
        return Places(self.image_ids)

    @property
    def labels_by_external_id(self) -> Places:
        return Places(self.external_ids)

    @property
    def _labels_by_id(self) -> Places:
        return Places(self.identity_ids)

    @cached_property
    def pictured(self) -> int:
        """How many people have a picture. A model knows the labels below this."""
        return int(self.labels.max(initial=-1)) + 1

    @cached_property
    def image_counts(self) -> Ints:
        return np.bincount(self.labels, minlength=len(self.identity_ids))

    @cached_property
    def image_checksums(self) -> NDArray[np.float64]:
        """Of each person's image ids. They add up, as the images do in a merge."""
        return np.bincount(self.labels, self.image_ids.hashes, len(self.identity_ids)).astype(np.float64)

    @cached_property
    def first_rows(self) -> Ints:
        """Of those who have a picture."""
        return np.searchsorted(np.maximum.accumulate(self.labels), np.arange(self.pictured))

    @cached_property
    def first_expiry(self) -> float:
        return float(self.expiries.min(initial=np.inf))

    @cached_property
    def alphabetical(self) -> list[SortKey]:
        return sorted(map(SortKey.of, self.names, self.identity_ids))

    def _alphabetical_after(self, gone: Sequence[int], added: Mapping[str, PersonSummary]) -> list[SortKey]:
        places = list(self.alphabetical)
        for label in gone:
            del places[bisect_left(places, SortKey.of(self.names[label], self.identity_ids[label]))]
        for identity_id, heading in added.items():
            insort(places, SortKey.of(heading.name, identity_id))
        return places


def _appended(array: NDArray[Any], values: Sequence[object]) -> NDArray[Any]:
    return np.concatenate([array, np.array(values, array.dtype)])


def identity_not_found_error() -> KernelfaceError:
    return KernelfaceError(Code.IDENTITY_NOT_FOUND, "This gallery has no such person. GET /identities lists them.")


def image_not_found_error() -> KernelfaceError:
    return KernelfaceError(
        Code.IMAGE_NOT_FOUND, "This gallery has no such image. GET /identities/{id}/images lists a person's."
    )
