"""Who and what is in a gallery, in memory: the link between ids and a model's rows and labels."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from ..arrays import Ints
from ..errors import Code, KernelfaceError
from ..storage import identities, images
from .names import caseless, name_conflict


@dataclass(frozen=True, eq=False)
class Roster:
    """Rows are images in enrolment order. Labels number the people in order of their first image."""

    image_ids: Sequence[str] = ()
    labels: Ints = field(default_factory=lambda: np.zeros(0, np.intp))
    has_ear: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))
    positions: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    identity_ids: Sequence[str] = ()
    names: Sequence[str] = ()

    def caught_up(self, connection: Connection, gallery_id: str) -> "Roster":
        """This roster and the images enrolled after it."""
        entries = images.entries(connection, gallery_id, int(self.positions[-1]) if self.image_ids else 0)
        if not entries:
            return self
        numbers = dict(self._label_of_id)
        labels = [numbers.setdefault(entry.identity_id, len(numbers)) for entry in entries]
        newcomers = list(numbers)[len(self.identity_ids) :]
        names = identities.names(connection, newcomers)
        return Roster(
            [*self.image_ids, *(entry.id for entry in entries)],
            np.append(self.labels, labels),
            np.append(self.has_ear, [entry.has_ear for entry in entries]),
            np.append(self.positions, [entry.position for entry in entries]),
            list(numbers),
            [*self.names, *(names[identity_id] for identity_id in newcomers)],
        )

    def fingerprint(self, count: int) -> str:
        """Of everything about the first `count` images that a model depends on."""
        ids = "".join(self.image_ids[:count]).encode()
        return hashlib.sha256(
            ids + self.labels[:count].astype("<i4").tobytes() + self.has_ear[:count].tobytes()
        ).hexdigest()

    def label_of(self, identity_id: str) -> int:
        if identity_id not in self._label_of_id:
            raise no_such_identity()
        return self._label_of_id[identity_id]

    def label_named(self, name: str) -> int | None:
        """Raises if the name differs from someone's only in letter case."""
        label = self._label_of_key.get(caseless(name))
        if label is not None and self.names[label] != name:
            raise name_conflict(self.names[label])
        return label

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
    def alphabetical(self) -> list[tuple[str, int]]:
        """Each caseless name with its label."""
        return sorted(self._label_of_key.items())

    @cached_property
    def _label_of_id(self) -> dict[str, int]:
        return {identity_id: label for label, identity_id in enumerate(self.identity_ids)}

    @cached_property
    def _label_of_key(self) -> dict[str, int]:
        return {caseless(name): label for label, name in enumerate(self.names)}


def no_such_identity() -> KernelfaceError:
    return KernelfaceError(Code.IDENTITY_NOT_FOUND, "This gallery has no such person. GET /identities lists them.")


def no_such_image() -> KernelfaceError:
    return KernelfaceError(
        Code.IMAGE_NOT_FOUND, "This gallery has no such image. GET /identities/{id}/images lists a person's."
    )
