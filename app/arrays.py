"""Names for the array types that the layers exchange, and two operations on their rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def unit_rows(points: Floats) -> Floats:
    return points / np.sqrt(np.vecdot(points, points) + 1e-30)[..., None]


def batch_slices(count: int, size: int) -> list[slice]:
    """Split `count` rows into consecutive batches of at most `size`."""
    return [slice(start, start + size) for start in range(0, count, size)]
