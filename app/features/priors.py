"""What is known of each descriptor's distances before any gallery is seen. `python -m benchmarks.priors` fits it.

A distance is sqrt(2 - 2r), for the correlation r between two vectors. The chance that a stranger comes within a
small one falls exponentially with its logarithm, and grows with the number of pictures to come near to.
"""

from math import exp, log, log1p
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints

_RADIUS_RATE = 0.01
# One person's pictures resemble each other, so n of them count as only n to this power unrelated ones.
_SIZE_EXPONENT = 0.75  # the median of the descriptors
SEVERAL = 4  # pictures of one person; more tell little more about who is not them


class Prior(NamedTuple):
    radius: float  # 1 stranger in 100 comes this near to a picture, in the population whose faces are most alike
    tail: float  # the fall in log distance that makes a stranger e times rarer
    apart: float  # beyond this, two clear pictures are taken for different people
    people: float = 8  # a gallery of this many weighs as much as the prior
    decisive: bool = False  # whether `apart` is right often enough to refuse a picture by
    lowest_rate: float = 0.01  # of strangers named, at which it has been checked

    def at(self, rate: float, size: float = 1.0) -> float:
        """The distance within which this share of strangers come."""
        return self.radius * exp(self.tail * (tail_position(rate) - tail_position(_RADIUS_RATE) - log(size)))

    def among(self, size: float) -> "Prior":
        return self._replace(radius=self.at(_RADIUS_RATE, size))

    def apart_from(self, pictures: Ints | int) -> Floats:
        """A person's own picture comes nearer to the nearest of several."""
        return self.radius + (self.apart - self.radius) / np.sqrt(np.minimum(pictures, SEVERAL))


def tail_position(share: float) -> float:
    """Where a quantile lies, in tail lengths, in Gumbel's distribution of the minimum of many."""
    return log(-log1p(-share))


def effective_size(counts: Ints | int) -> float:
    """Of a gallery whose people have these numbers of pictures: how many unrelated pictures would match as often."""
    return float(np.sum(np.power(counts, _SIZE_EXPONENT)))


def picture_weights(labels: Ints) -> Floats:
    """Each picture's part of the effective size."""
    return np.power(np.bincount(labels)[labels], _SIZE_EXPONENT - 1)


TEXTURE = Prior(0.725, 0.032, 0.953)
# Framing makes faces more alike than crops are, and a studio's light and backdrop more alike still.
TEXTURE_OF_PHOTOS = Prior(0.568, 0.044, 1.231)
PIXELS = Prior(0.590, 0.068, 1.585)
