"""What happens to gallery images that the model has not seen: the evidence behind thresholds and estimates."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Trials:
    """Held-out images, as gallery rows, each with the nearest person's label and distance."""

    rows: Ints
    nearest: Ints
    distances: Floats

    @classmethod
    def of(cls, rows: Ints, squared_distances: Floats, column_labels: Ints) -> "Trials":
        """From the (len(rows), n) squared distances to columns that are images or people."""
        columns = squared_distances.argmin(axis=1)
        smallest = squared_distances[np.arange(len(rows)), columns]
        return cls(rows, column_labels[columns], np.sqrt(np.maximum(smallest, 0), dtype=np.float64))

    @classmethod
    def joined(cls, parts: list["Trials"]) -> "Trials":
        none = np.zeros(0, np.intp)
        return cls(
            np.concatenate([none, *(part.rows for part in parts)]),
            np.concatenate([none, *(part.nearest for part in parts)]),
            np.concatenate([np.zeros(0), *(part.distances for part in parts)]),
        )


@dataclass(frozen=True, eq=False)
class HeldOut:
    members: Trials  # the image was left out, and its person's other images were not
    strangers: Trials  # its whole person was left out
    people: int  # how many people the stranger trials show
    images: float  # how many images each stranger was compared with
