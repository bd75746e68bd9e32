"""What happens to gallery images that the model has not seen: the evidence behind thresholds and estimates."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Trials:
    """Held-out images, as gallery rows, each with its own label and the nearest person's."""

    rows: Ints
    labels: Ints
    nearest: Ints
    distances: Floats
    screened: Floats  # to the same person, as a screen measures it

    @classmethod
    def of(cls, rows: Ints, labels: Ints, squared: Floats, column_labels: Ints) -> "Trials":
        """From the (len(rows), n) squared distances to columns that are images or people."""
        columns = squared.argmin(axis=1)
        distances = np.sqrt(np.maximum(squared[np.arange(len(rows)), columns], 0), dtype=np.float64)
        return cls(rows, labels, column_labels[columns], distances, distances)

    @classmethod
    def joined(cls, parts: list["Trials"]) -> "Trials":
        whole, real = np.zeros(0, np.intp), np.zeros(0)
        parts = [cls(whole, whole, whole, real, real), *parts]
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Ints | NDArray[np.bool_]) -> "Trials":
        return Trials(*(getattr(self, column.name)[chosen] for column in fields(self)))

    @property
    def pairs(self) -> Ints:
        """One number for the two people of each trial, whichever way round."""
        low, high = np.minimum(self.labels, self.nearest), np.maximum(self.labels, self.nearest)
        return low.astype(np.int64) << 32 | high

    @property
    def person_weights(self) -> Floats:
        """Each person counts once, however many pictures they have."""
        return 1 / np.bincount(self.labels)[self.labels]


@dataclass(frozen=True, eq=False)
class Findings:
    """Where the pictures contradict their names, with descriptor distances."""

    mislabelled: Trials  # unlike their person's other pictures; `nearest` is whom they show, or NOBODY
    duplicates: Trials  # showing the same face as a picture of `nearest`


NOBODY = -1


@dataclass(frozen=True, eq=False)
class HeldOut:
    members: Trials  # the image was left out, and its person's other images were not
    strangers: Trials  # its whole person was left out
    size: float  # the effective size of the gallery that each stranger was matched with
    findings: Findings

    @property
    def true_strangers(self) -> Trials:
        """Someone who is enrolled under a second name is no stranger when the first is left out."""
        strangers, duplicates = self.strangers, self.findings.duplicates
        return strangers[~np.isin(strangers.pairs, duplicates.pairs) & ~np.isin(strangers.rows, duplicates.rows)]
