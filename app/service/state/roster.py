"""Who and what is in a gallery, in memory: the link between ids and a model's rows and labels."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from ...arrays import Ints
from ...enrolment.folders import natural_key
from ...enrolment.names import caseless, name_conflict, tidy
from ...errors import Code, KernelfaceError
from ...storage import identities, images
from ...storage.identities import Heading
from ..names import Who, searchable
from ..times import seconds_of


class Place(NamedTuple):
    """Where a person stands in a list: s2 before s10, and an accented letter among its plain ones."""

    pieces: tuple[str | int, ...]
    searchable: str
    name: str
    identity_id: str

    @classmethod
    def of(cls, name: str, identity_id: str) -> "Place":
        plain = searchable(name)
        return cls(natural_key(plain), plain, name, identity_id)


@dataclass(frozen=True, eq=False)
class Roster:
    """Rows are images in enrolment order. Labels number the people in order of their first image."""

    image_ids: Sequence[str] = ()
    labels: Ints = field(default_factory=lambda: np.zeros(0, np.intp))
    has_ear: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))
    positions: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    identity_ids: Sequence[str] = ()
    headings: Sequence[Heading] = ()

    def caught_up(self, connection: Connection, gallery_id: str) -> "Roster":
        """This roster and the images enrolled after it."""
        entries = images.entries(connection, gallery_id, int(self.positions[-1]) if self.image_ids else 0)
        if not entries:
            return self
        numbers = dict(self._label_of_id)
        labels = [numbers.setdefault(entry.identity_id, len(numbers)) for entry in entries]
        newcomers = list(numbers)[len(self.identity_ids) :]
        headings = identities.headings(connection, newcomers)
        return Roster(
            [*self.image_ids, *(entry.id for entry in entries)],
            np.append(self.labels, labels),
            np.append(self.has_ear, [entry.has_ear for entry in entries]),
            np.append(self.positions, [entry.position for entry in entries]),
            list(numbers),
            [*self.headings, *(headings[identity_id] for identity_id in newcomers)],
        )

    def fingerprint(self, count: int) -> str:
        """Of everything about the first `count` images that a model depends on."""
        ids = "".join(self.image_ids[:count]).encode()
        return hashlib.sha256(
            ids + self.labels[:count].astype("<i4").tobytes() + self.has_ear[:count].tobytes()
        ).hexdigest()

    def has(self, identity_id: str) -> bool:
        return identity_id in self._label_of_id

    def label_of(self, identity_id: str) -> int:
        if identity_id not in self._label_of_id:
            raise no_such_identity()
        return self._label_of_id[identity_id]

    def expired(self) -> frozenset[int]:
        """Those who may no longer be named. They stay in the roster until they are erased."""
        now = time.time()
        if now < self._first_expiry:
            return frozenset()
        return frozenset(np.flatnonzero(self._expiries <= now).tolist())

    def find(self, who: Who) -> int:
        label = self.look_up(who)
        if label is None:
            raise no_such_identity()
        return label

    def look_up(self, who: Who) -> int | None:
        """None if nobody fits, or they have expired. Raises if `who` fits several people, or one only in part."""
        if who.identity_id is not None:
            label = self._label_of_id.get(who.identity_id)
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
        namesakes = [label for label in self._labels_of_key.get(caseless(name), ()) if label != but]
        if alike := [label for label in namesakes if external_id is None or self.external_ids[label] is None]:
            detail = (
                f'"{self.names[alike[0]]}" is already enrolled. Two people can share a name only if each has an '
                "external id. If this is the same person, go by their `identity_id`."
            )
            raise self._conflict(Code.NAME_CONFLICT, detail, alike)

    def namesakes(self, name: str) -> list[int]:
        """Those who have this name in any letter case, and have not expired."""
        return [label for label in self._labels_of_key.get(caseless(name), ()) if label not in self.expired()]

    def _named(self, name: str) -> int | None:
        labels = self.namesakes(name)
        if len(labels) > 1:
            detail = f'{len(labels)} people are called "{name}". Say which with `external_id` or `identity_id`.'
            raise self._conflict(Code.AMBIGUOUS_NAME, detail, labels)
        if labels and tidy(self.names[labels[0]]) != name:
            raise name_conflict(self.names[labels[0]], identity_ids=[self.identity_ids[labels[0]]])
        return labels[0] if labels else None

    def _conflict(self, code: Code, detail: str, labels: Sequence[int]) -> KernelfaceError:
        return KernelfaceError(code, detail, identity_ids=[self.identity_ids[label] for label in labels])

    def row_of(self, image_id: str) -> int:
        if image_id not in self.rows_by_id:
            raise no_such_image()
        return self.rows_by_id[image_id]

    @cached_property
    def rows_by_id(self) -> dict[str, int]:
        return {image_id: row for row, image_id in enumerate(self.image_ids)}

    @cached_property
    def image_counts(self) -> Ints:
        return np.bincount(self.labels)

    @cached_property
    def first_rows(self) -> Ints:
        return np.unique(self.labels, return_index=True)[1]

    @cached_property
    def names(self) -> Sequence[str]:
        return [heading.name for heading in self.headings]

    @cached_property
    def external_ids(self) -> Sequence[str | None]:
        return [heading.external_id for heading in self.headings]

    @cached_property
    def labels_by_external_id(self) -> dict[str, int]:
        return {external_id: label for label, external_id in enumerate(self.external_ids) if external_id is not None}

    @cached_property
    def alphabetical(self) -> list[Place]:
        return sorted(map(Place.of, self.names, self.identity_ids))

    @cached_property
    def _expiries(self) -> NDArray[np.float64]:
        return np.array([seconds_of(heading.expires_at) for heading in self.headings])

    @cached_property
    def _first_expiry(self) -> float:
        return float(self._expiries.min(initial=np.inf))

    @cached_property
    def _label_of_id(self) -> dict[str, int]:
        return {identity_id: label for label, identity_id in enumerate(self.identity_ids)}

    @cached_property
    def _labels_of_key(self) -> dict[str, list[int]]:
        labels: dict[str, list[int]] = {}
        for label, name in enumerate(self.names):
            labels.setdefault(caseless(name), []).append(label)
        return labels


def no_such_identity() -> KernelfaceError:
    return KernelfaceError(Code.IDENTITY_NOT_FOUND, "This gallery has no such person. GET /identities lists them.")


def no_such_image() -> KernelfaceError:
    return KernelfaceError(
        Code.IMAGE_NOT_FOUND, "This gallery has no such image. GET /identities/{id}/images lists a person's."
    )
