"""Names for the array types that the layers exchange, and the one operation that they all need."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]


def unit_rows(points: Floats) -> Floats:
    return points / np.sqrt(np.vecdot(points, points) + 1e-30)[:, None]
