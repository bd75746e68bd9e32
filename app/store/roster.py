"""A gallery's people and images in memory. The roster translates ids into the model's labels and rows."""

import hashlib
import time
from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Column, Connection, select

from ..arrays import Ints
from ..errors import Code, KernelfaceError
from ..gallery.folders import natural_key
from ..gallery.names import PersonSelector, caseless, name_conflict_error, normalise_text, searchable
from ..times import seconds_of
from . import tables
from .rows import PersonSummary

# Rows of the change log that are kept for each gallery. A worker that is further behind reads the whole gallery.
CHANGE_LOG_ROWS = 5_000
_MAX_SORTED_INSERTS = 1_000  # people. When more have changed, sorting everyone again is quicker


class ImageEntry(NamedTuple):
    """The columns of `tables.images` that the roster is built from."""

    id: str
    identity_id: str
    position: int
    has_ear: bool


class SortKey(NamedTuple):
    """A person's position in an alphabetical list: s2 before s10, and an accented letter beside its plain form."""

    pieces: tuple[str | int, ...]
    searchable: str
    name: str
    identity_id: str
    searchable_external_id: str  # never affects the order, because identity ids are unique

    @classmethod
    def of(cls, name: str, identity_id: str, external_id: str | None = None) -> "SortKey":
        plain = searchable(name)
        return cls(natural_key(plain), plain, name, identity_id, searchable(external_id or ""))


def containing_words(people: list[SortKey], words: Iterable[str]) -> list[SortKey]:
    """Keep the people who have each of the `search_words` in their name or their external id."""
    for word in words:
        people = [person for person in people if word in person.searchable or word in person.searchable_external_id]
    return people


@dataclass(frozen=True, eq=False)
class Roster:
    """An immutable index of one gallery.

    A row is an image's position in enrolment order. A label is a person's number: people are numbered in order of
    their first image, as in the model, and people without an image come last.
    """

    # By row.
    image_ids: list[str] = field(default_factory=list)
    image_hashes: NDArray[np.uint32] = field(default_factory=lambda: np.zeros(0, np.uint32))  # CRC-32 of each id
    labels: Ints = field(default_factory=lambda: np.zeros(0, np.intp))
    has_ear: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))
    positions: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # as stored, so with gaps
    # By label.
    identity_ids: list[str] = field(default_factory=list)
    expiries: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))  # POSIX times; infinite for none
    name_hashes: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # scanned to look a name up
    # A deletion renumbers the labels, so the dictionaries hold none. An update copies them, and edits only the changes.
    people: dict[str, PersonSummary] = field(default_factory=dict)
    ids_by_external_id: dict[str, str] = field(default_factory=dict)
    # A person's label is found through a serial number that survives the renumbering, so only an array is rewritten.
    _serials: dict[str, int] = field(default_factory=dict)
    _labels_by_serial: Ints = field(default_factory=lambda: np.zeros(0, np.intp))

    def updated(
        self, changed: Collection[str], added: Mapping[str, PersonSummary], images: Sequence[ImageEntry]
    ) -> "Roster":
        """Return a roster without the `changed` people and their images, and with the `added` people and `images`.

        A person who was edited appears in both `changed` and `added`.
        """
        if not changed and not added:
            return self
        removed = {identity_id: self.people[identity_id] for identity_id in changed if identity_id in self.people}

        # Append the new people and images to the old ones. Then select and order the entries that remain.
        remains = np.ones(len(self.identity_ids) + len(added), bool)
        remains[[self.label_of(identity_id) for identity_id in removed]] = False
        appended_labels = {identity_id: label for label, identity_id in enumerate(added, len(self.identity_ids))}
        owners = _appended(self.labels, [appended_labels[image.identity_id] for image in images])
        positions = _appended(self.positions, [image.position for image in images])
        image_order = np.flatnonzero(remains[owners])
        image_order = image_order[np.argsort(positions[image_order], kind="stable")]
        # Number the people again, in order of their first remaining image.
        first_rows = np.full(len(remains), len(image_order))
        np.minimum.at(first_rows, owners[image_order], np.arange(len(image_order)))
        person_order = np.flatnonzero(remains)
        person_order = person_order[np.argsort(first_rows[person_order], kind="stable")]
        new_labels = np.zeros(len(remains), np.intp)
        new_labels[person_order] = np.arange(len(person_order))

        new_people = added.values()
        roster = Roster(
            image_ids=_take(self.image_ids + [image.id for image in images], image_order),
            image_hashes=_appended(self.image_hashes, [crc32(image.id.encode()) for image in images])[image_order],
            labels=new_labels[owners[image_order]],
            has_ear=_appended(self.has_ear, [image.has_ear for image in images])[image_order],
            positions=positions[image_order],
            identity_ids=_take(self.identity_ids + list(added), person_order),
            expiries=_appended(self.expiries, [seconds_of(person.expires_at) for person in new_people])[person_order],
            name_hashes=_appended(self.name_hashes, [_name_hash(person.name) for person in new_people])[person_order],
            people=self.people.copy(),
            ids_by_external_id=self.ids_by_external_id.copy(),
            _serials=self._serials.copy(),
            _labels_by_serial=new_labels[_appended(self._labels_by_serial, list(appended_labels.values()))],
        )
        roster._replace_people(removed, added)
        if "alphabetical" in vars(self) and len(changed) <= _MAX_SORTED_INSERTS:
            vars(roster)["alphabetical"] = self._alphabetical_after(removed, added)
        return roster

    def fingerprint(self, count: int) -> str:
        """Hash everything about the first `count` images that a model depends on."""
        parts = self.image_hashes[:count].astype("<u4"), self.labels[:count].astype("<i4"), self.has_ear[:count]
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()

    def continues(self, earlier: "Roster") -> bool:
        """Return whether this roster starts with all the images of `earlier`, under the same labels."""
        count = len(earlier.labels)
        pairs = (
            (self.image_hashes, earlier.image_hashes),
            (self.labels, earlier.labels),
            (self.has_ear, earlier.has_ear),
        )
        return all(np.array_equal(now[:count], before) for now, before in pairs)

    def rows_in(self, other: "Roster") -> Ints:
        """Return each image's row in another roster of the same gallery, or -1."""
        if not other.image_ids:
            return np.full(len(self.labels), -1)
        rows = np.searchsorted(other.positions, self.positions).clip(max=len(other.positions) - 1)
        # The highest position is reused after its image is deleted, so the ids must be compared too.
        same = (other.positions[rows] == self.positions) & (other.image_hashes[rows] == self.image_hashes)
        return np.where(same, rows, -1)

    def has(self, identity_id: str) -> bool:
        return identity_id in self.people

    def person(self, label: int) -> PersonSummary:
        return self.people[self.identity_ids[label]]

    def label_of(self, identity_id: str) -> int:
        if not self.has(identity_id):
            raise identity_not_found_error()
        return int(self._labels_by_serial[self._serials[identity_id]])

    def row_of(self, image_id: str) -> int:
        if image_id not in self.rows_by_id:
            raise image_not_found_error()
        return self.rows_by_id[image_id]

    def rows_of(self, label: int) -> Ints:
        return np.flatnonzero(self.labels == label)

    def rows_of_images(self, image_ids: Iterable[str]) -> list[int]:
        """Return the sorted rows of the images that exist."""
        return sorted({self.rows_by_id[image_id] for image_id in image_ids if image_id in self.rows_by_id})

    def image_ids_at(self, rows: Ints) -> list[str]:
        return _take(self.image_ids, rows)

    def cover_image_id(self, label: int) -> str | None:
        """Return the id of the person's first image, if they have one."""
        return self.image_ids[self._first_rows[label]] if label < self.pictured else None

    def expired(self) -> frozenset[int]:
        """Return the labels of people past their erase date. They are never named, even before they are erased."""
        now = time.time()
        if now < self.first_expiry:
            return frozenset()
        return frozenset(np.flatnonzero(self.expiries <= now).tolist())

    def find(self, who: PersonSelector) -> int:
        if (label := self.look_up(who)) is None:
            raise identity_not_found_error()
        return label

    def look_up(self, who: PersonSelector) -> int | None:
        """Return the selected person's label, or None if there is no such person or they have expired.

        Raises if a name matches several people, or if the selector's fields contradict each other.
        """
        if who.identity_id is not None:
            identity_id = who.identity_id
        elif who.external_id is not None:
            identity_id = self.ids_by_external_id.get(who.external_id, "")
        else:
            return self._look_up_name(who.name or "")
        if identity_id not in self.people or (label := self.label_of(identity_id)) in self.expired():
            return None
        person = self.person(label)
        if who.external_id not in (None, person.external_id):
            detail = "The person with that `identity_id` does not have this external id. Check both, or edit them."
            raise self._conflict(Code.EXTERNAL_ID_CONFLICT, detail, [label])
        if who.name is not None and caseless(who.name) != caseless(person.name):
            code = Code.NAME_CONFLICT if who.identity_id else Code.EXTERNAL_ID_CONFLICT
            detail = f'That id belongs to "{person.name}". Check it, or rename them first if this is the same person.'
            raise self._conflict(code, detail, [label])
        return label

    def namesakes(self, name: str) -> list[int]:
        """Return the labels of the people who have this name in any letter case, and have not expired."""
        expired = self.expired()
        return [label for label in self._labels_named(name) if label not in expired]

    def require_free_external_id(self, external_id: str) -> None:
        if holder := self.ids_by_external_id.get(external_id):
            detail = "Someone else has this external id. Use another, or merge the two if they are one person."
            raise KernelfaceError(Code.EXTERNAL_ID_CONFLICT, detail, identity_ids=[holder])

    def require_free_name(self, name: str, external_id: str | None, but: int | None = None) -> None:
        """Raise if someone has the name, unless both people have an external id. The label `but` is left out."""
        others = [label for label in self._labels_named(name) if label != but]
        if clashes := [label for label in others if external_id is None or self.person(label).external_id is None]:
            detail = (
                f'"{self.person(clashes[0]).name}" is already enrolled. Two people can share a name only if each has '
                "an external id. If this is the same person, send their `identity_id`."
            )
            raise self._conflict(Code.NAME_CONFLICT, detail, clashes)

    @cached_property
    def rows_by_id(self) -> dict[str, int]:
        return dict(zip(self.image_ids, range(len(self.image_ids)), strict=True))

    @cached_property
    def pictured(self) -> int:
        """The number of people who have an image. The model knows only the labels below this."""
        return int(self.labels.max(initial=-1)) + 1

    @cached_property
    def image_counts(self) -> Ints:
        return np.bincount(self.labels, minlength=len(self.identity_ids))

    @cached_property
    def image_checksums(self) -> NDArray[np.float64]:
        """By label, the sum of the image ids' hashes. A merged person's checksum is the sum of the two."""
        return np.bincount(self.labels, self.image_hashes, len(self.identity_ids)).astype(np.float64)

    @cached_property
    def first_expiry(self) -> float:
        return float(self.expiries.min(initial=np.inf))

    @cached_property
    def alphabetical(self) -> list[SortKey]:
        return sorted(SortKey.of(person.name, id_, person.external_id) for id_, person in self.people.items())

    @cached_property
    def _first_rows(self) -> Ints:
        """By label, the row of the person's first image, which is where the highest label so far reaches theirs."""
        return np.searchsorted(np.maximum.accumulate(self.labels), np.arange(self.pictured))

    def _labels_named(self, name: str) -> list[int]:
        labels = np.flatnonzero(self.name_hashes == _name_hash(name)).tolist()
        return [label for label in labels if caseless(self.person(label).name) == caseless(name)]

    def _look_up_name(self, name: str) -> int | None:
        if not (labels := self.namesakes(name)):
            return None
        if len(labels) > 1:
            detail = f'{len(labels)} people are called "{name}". Say which with `external_id` or `identity_id`.'
            raise self._conflict(Code.AMBIGUOUS_NAME, detail, labels)
        if normalise_text(enrolled_name := self.person(labels[0]).name) != name:
            raise name_conflict_error(enrolled_name, identity_ids=[self.identity_ids[labels[0]]])
        return labels[0]

    def _conflict(self, code: Code, detail: str, labels: Sequence[int]) -> KernelfaceError:
        return KernelfaceError(code, detail, identity_ids=[self.identity_ids[label] for label in labels])

    def _replace_people(self, removed: Mapping[str, PersonSummary], added: Mapping[str, PersonSummary]) -> None:
        """Edit the dictionaries of a new roster, before any other thread can see it."""
        for identity_id, person in removed.items():
            del self.people[identity_id], self._serials[identity_id]
            if person.external_id is not None:
                self.ids_by_external_id.pop(person.external_id, None)
        for serial, (identity_id, person) in enumerate(added.items(), len(self._labels_by_serial) - len(added)):
            self.people[identity_id], self._serials[identity_id] = person, serial
            if person.external_id is not None:
                self.ids_by_external_id[person.external_id] = identity_id

    def _alphabetical_after(
        self, removed: Mapping[str, PersonSummary], added: Mapping[str, PersonSummary]
    ) -> list[SortKey]:
        keys = list(self.alphabetical)
        for identity_id, person in removed.items():
            del keys[bisect_left(keys, SortKey.of(person.name, identity_id, person.external_id))]
        for identity_id, person in added.items():
            insort(keys, SortKey.of(person.name, identity_id, person.external_id))
        return keys


def read_roster(connection: Connection, gallery_id: str, earlier: Roster, earlier_token: str) -> Roster:
    """Read a gallery's roster. If the change log reaches back to `earlier`, read only the people who have changed."""
    changed = people_changed_since(connection, gallery_id, earlier_token)
    identities, images = tables.identities.c, tables.images.c
    person_rows = _read_rows(
        connection, identities.id, ["created_at", "id", *PersonSummary._fields], gallery_id, changed
    )
    people = {identity_id: PersonSummary(*details) for _, identity_id, *details in sorted(person_rows)}
    image_rows = _read_rows(connection, images.identity_id, ImageEntry._fields, gallery_id, changed)
    entries = [ImageEntry(*row) for row in image_rows]
    return Roster().updated((), people, entries) if changed is None else earlier.updated(changed, people, entries)


def log_token(connection: Connection, gallery_id: str, token: str) -> None:
    """Append the gallery's new token to its change log, and trim the log.

    Triggers append a person's id whenever their row or one of their images changes, so no write can forget to.
    """
    log = tables.changes
    connection.execute(log.insert(), {"gallery_id": gallery_id, "token": token})
    latest_first = select(log.c.id).where(log.c.gallery_id == gallery_id).order_by(log.c.id.desc())
    oldest_kept = latest_first.offset(CHANGE_LOG_ROWS).limit(1).scalar_subquery()
    connection.execute(log.delete().where(log.c.gallery_id == gallery_id, log.c.id < oldest_kept))


def people_changed_since(connection: Connection, gallery_id: str, token: str) -> set[str] | None:
    """Return the ids logged after `token`, or None if the token is too old or from before a restore."""
    log = tables.changes.c
    token_rows = select(log.id).where(log.gallery_id == gallery_id, log.token == token)
    if (token_row := connection.scalar(token_rows.order_by(log.id.desc()).limit(1))) is None:
        return None
    later = select(log.identity_id).where(log.gallery_id == gallery_id, log.id > token_row)
    return set(connection.scalars(later.where(log.identity_id.is_not(None))))


def _read_rows(
    connection: Connection, person: Column[str], names: Sequence[str], gallery_id: str, identity_ids: set[str] | None
) -> Iterator[tuple[Any, ...]]:
    """Read the named columns of the rows whose `person` is among `identity_ids`, or of the whole gallery for None."""
    columns = person.table.c
    query = select(*(columns[name] for name in names))
    if identity_ids is None:
        for rows in connection.execute(query.where(columns.gallery_id == gallery_id)).partitions(1_000):
            yield from map(tuple, rows)
        return
    # The gallery is tested in Python, because given both conditions SQLite uses the gallery's index and reads everyone.
    for batch in tables.batches(list(identity_ids)):
        found = connection.execute(query.add_columns(columns.gallery_id).where(person.in_(batch)))
        yield from (tuple(row[:-1]) for row in found if row.gallery_id == gallery_id)


def identity_not_found_error() -> KernelfaceError:
    return KernelfaceError(Code.IDENTITY_NOT_FOUND, "This gallery has no such person. GET /identities lists them.")


def image_not_found_error() -> KernelfaceError:
    return KernelfaceError(
        Code.IMAGE_NOT_FOUND, "This gallery has no such image. GET /identities/{id}/images lists a person's images."
    )


def _name_hash(name: str) -> int:
    return hash(caseless(name))


def _appended(array: NDArray[Any], values: Sequence[object]) -> NDArray[Any]:
    return np.concatenate([array, np.array(values, array.dtype)])


def _take(ids: list[str], indices: Ints) -> list[str]:
    """Return `ids[indices]`. Runs of consecutive indices are copied as slices, since an update leaves few runs."""
    run_starts = np.flatnonzero(np.diff(indices, prepend=-2) != 1)
    run_lengths = np.diff(run_starts, append=len(indices))
    taken: list[str] = []
    for first, length in zip(indices[run_starts].tolist(), run_lengths.tolist(), strict=True):
        taken += ids[first : first + length]
    return taken
