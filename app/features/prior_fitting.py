"""Measure a descriptor's prior and clarity scale on labelled faces. SFace's constants come from here too."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Pixels
from .priors import Prior, tail_position

_OWN_REFUSED = 0.005  # half of the promised 1%
_RUINING_BLUR = 8  # pixels of an aligned face, which leaves no feature


class Population(NamedTuple):
    """Pictures of people from one source."""

    distances: Floats  # (n, n)
    people: NDArray[np.str_]  # (n,)

    @property
    def own(self) -> Floats:
        """Between pictures of one person."""
        return self.distances[np.triu(self.people[:, None] == self.people, 1)]

    @property
    def others(self) -> Floats:
        return self.distances[np.triu(self.people[:, None] != self.people, 1)]


def fit_prior(populations: Sequence[Population], *, decisive: bool) -> Prior:
    """The radius is that of the population whose faces are most alike, and the tail is the median one.

    `apart` lies halfway between catching 90% of a median population's other people, and refusing anyone's own.
    """
    rare, radius, common = np.array([np.quantile(faces.others, [0.002, 0.01, 0.1]) for faces in populations]).T
    tails = np.log(common / rare) / (tail_position(0.1) - tail_position(0.002))
    own = max(np.quantile(faces.own, 1 - _OWN_REFUSED) for faces in populations if len(faces.own))
    # A warning that is often wrong is ignored, so only a decisive descriptor gives up any of people's own pictures.
    apart = (own + np.median(common)) / 2 if decisive else own
    return Prior(float(radius.min()), float(np.median(tails)), float(apart), decisive=decisive)


def fit_lengths(clear: Sequence[Floats], ruined: Sequence[Floats]) -> tuple[float, float]:
    """From each population's embeddings: the usual length of a ruined face's, and one that 99% of faces reach."""
    worthless = np.median([np.median(np.linalg.norm(rows, axis=1)) for rows in ruined])
    return float(worthless), float(np.median([np.quantile(np.linalg.norm(rows, axis=1), 0.01) for rows in clear]))


def ruin(aligned: Pixels) -> Pixels:
    from ..images.opencv import cv2

    return np.asarray(cv2.GaussianBlur(aligned, (0, 0), _RUINING_BLUR), np.uint8)
