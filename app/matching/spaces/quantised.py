"""A rough first pass over a large gallery, on one byte for each number of an embedding.

A scan is bound by the memory that it reads, and this reads a quarter as much. It only chooses which images are
compared exactly. Its error is about 0.04 in cosine, while any image near enough to be named stands 0.2 above the last
that it keeps.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints

KEPT = 512  # images
_DEVIATIONS = 4  # of a unit vector's numbers, that fit in a byte on each side of zero
_ROWS_AT_A_TIME = 512  # which stay in the processor's cache


@dataclass(frozen=True, eq=False)
class QuantisedIndex:
    codes: NDArray[np.uint8]

    @classmethod
    def of(cls, embeddings: Floats) -> "QuantisedIndex":
        codes = np.empty(embeddings.shape, np.uint8)
        for start in range(0, len(codes), _ROWS_AT_A_TIME):
            codes[start : start + _ROWS_AT_A_TIME] = _encoded(embeddings[start : start + _ROWS_AT_A_TIME])
        return cls(codes)

    def nearest(self, embedding: Floats) -> Ints:
        """The positions of the `KEPT` nearest, by the sum of absolute differences, which processors do fastest."""
        from ...images.opencv import cv2

        probe = _encoded(embedding[None])
        _, positions = cv2.batchDistance(probe, self.codes, cv2.CV_32S, normType=cv2.NORM_L1, K=KEPT)
        return positions[0].astype(np.intp)


def _encoded(embeddings: Floats) -> NDArray[np.uint8]:
    from ...images.opencv import cv2

    steps = 127 / _DEVIATIONS * np.sqrt(embeddings.shape[1] / (np.vecdot(embeddings, embeddings) + 1e-30))
    return cast(NDArray[np.uint8], cv2.add(embeddings * steps[:, None], 128.0, dtype=cv2.CV_8U))  # rounds and clips
