"""One pass of the YuNet network (Wu, Peng and Yu, "YuNet: A Tiny Millisecond-level Face Detector", 2023)."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Pixels
from ...networks.runtime import Network, blaming

# It predicts one face for each cell of three grids.
_STRIDES = (8, 16, 32)
_OUTPUTS = [f"{name}_{stride}" for name in ("cls", "obj", "bbox", "kps") for stride in _STRIDES]


class Guesses(NamedTuple):
    """Several cells see each face. Points are x and y."""

    scores: Floats  # (n,)
    centres: Floats  # (n, 2)
    sizes: Floats  # (n, 2)
    landmarks: Floats  # (n, 5, 2)


class YuNet:
    def __init__(self, path: Path) -> None:
        with blaming(path, "the YuNet face detector"):
            self._network = Network(path, any_size=True)
            self.guess(np.zeros((32, 32), np.uint8), 0)

    def guess(self, pixels: Pixels, min_score: float) -> Guesses:
        below, beside = -pixels.shape[0] % _STRIDES[-1], -pixels.shape[1] % _STRIDES[-1]
        if below or beside:
            pixels = np.pad(pixels, [(0, below), (0, beside), (0, 0)][: pixels.ndim])
        outputs = self._network.run(pixels if pixels.ndim == 2 else pixels[..., ::-1], _OUTPUTS)  # it reads BGR
        is_face, is_object, boxes, points = (np.concatenate(outputs[at : at + 3], axis=1)[0] for at in (0, 3, 6, 9))
        scores = np.sqrt(is_face * is_object).ravel()
        chosen = np.flatnonzero(scores > min_score)

        starts = np.cumsum([0, outputs[0].size, outputs[1].size])
        grids = np.searchsorted(starts, chosen, "right") - 1
        strides = np.take(_STRIDES, grids)[:, None]
        rows, columns = np.divmod((chosen - starts[grids])[:, None], pixels.shape[1] // strides)
        cells = np.concatenate([columns, rows], axis=1)
        return Guesses(
            scores[chosen],
            (cells + boxes[chosen, :2]) * strides,
            np.exp(boxes[chosen, 2:]) * strides,
            (cells[:, None] + points[chosen].reshape(-1, 5, 2)) * strides[:, None],
        )
