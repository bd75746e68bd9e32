"""One pass of the YuNet network (Wu, Peng and Yu, "YuNet: A Tiny Millisecond-level Face Detector", 2023)."""

from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Pixels
from ..networks.onnx import Network, add_weights, new_node, parse_model, report_load_errors, weights_named
from . import cv2

# The network predicts one face for each cell of three grids. Four heads give a cell's 16 values: the class and
# objectness logits, the box's centre and log size, and five landmarks.
_STRIDES = (8, 16, 32)
_HEADS, _VALUES_PER_CELL = ("cls", "obj", "bbox", "kps"), 16
_LOG_SIZE, _POINTS = np.s_[4:6], np.r_[2:4, 6:16]


class Proposals(NamedTuple):
    """Raw predictions, of which each face has several. Points are (x, y)."""

    scores: Floats  # (n,)
    sizes: Floats  # (n, 2)
    points: Floats  # (n, 6, 2): the box's centre, and then the five landmarks

    def moved(self, *, scale: float = 1, down: float = 0) -> "Proposals":
        return Proposals(self.scores, self.sizes * scale, self.points * scale + (0, down))


class YuNet:
    def __init__(self, path: Path) -> None:
        with report_load_errors(path, "the YuNet face detector"):
            self._network = Network(_with_joined_heads(path.read_bytes()), any_size=True)
            self.predict(np.zeros((32, 32), np.uint8), 0)

    def predict(self, pixels: Pixels, min_score: float) -> Proposals:
        planes = _planes(pixels)
        values = np.concatenate(
            [grid.reshape(_VALUES_PER_CELL, -1) for grid in self._network.run_tensor(planes)], axis=1
        )
        odds_against = 1 + np.exp(-np.maximum(values[:2], -30))
        scores = 1 / np.sqrt(odds_against[0] * odds_against[1])
        (chosen,) = (scores > min_score).nonzero()
        found, cells = values.T[chosen], _cells(*planes.shape[2:])[chosen]
        positions, strides = cells[:, None, :2], cells[:, 2:]
        points = (positions + found[:, _POINTS].reshape(-1, 6, 2)) * strides[:, None]
        return Proposals(scores[chosen], np.exp(found[:, _LOG_SIZE]) * strides, points)


def _planes(pixels: Pixels) -> Floats:
    """Build the network's input: blue, green and red planes, padded with black to whole cells of the coarsest grid."""
    height, width = pixels.shape[:2]
    planes = np.zeros((1, 3, height + -height % _STRIDES[-1], width + -width % _STRIDES[-1]), np.float32)
    # OpenCV separates the channels twice as fast as NumPy's transposed copy does.
    for plane, channel in zip(planes[0], [pixels] * 3 if pixels.ndim == 2 else cv2.split(pixels)[::-1], strict=True):
        plane[:height, :width] = channel
    return planes


@lru_cache(maxsize=16)
def _cells(height: int, width: int) -> Floats:
    """Return each cell's column, row and stride, as (n, 3)."""
    grids = (np.meshgrid(np.arange(width // step), np.arange(height // step), [float(step)]) for step in _STRIDES)
    return np.concatenate([np.stack(grid, axis=-1).reshape(-1, 3) for grid in grids])


def _with_joined_heads(onnx: bytes) -> bytes:
    """Merge each grid's four heads into one output, by stacking their 1x1 and depthwise 3x3 convolutions.

    ONNX Runtime computes channels in blocks of up to 16, so the merged head costs as much as one did. That saves about
    0.35 ms on a webcam frame, or 3% of a request.
    """
    model = parse_model(onnx)
    graph = model.graph
    del graph.output[:]
    for level, stride in enumerate(_STRIDES):
        first, second = ([f"bbox_head.multi_level_{head}.{level}.conv{step}" for head in _HEADS] for step in (1, 2))
        (source,) = (node.input[0] for node in graph.node if f"{first[0]}.weight" in node.input)
        mixed, result = f"heads_{stride}/mixed", f"heads_{stride}"
        graph.node.append(new_node("Conv", [source, *_stacked(graph, first)], mixed))
        graph.node.append(
            new_node("Conv", [mixed, *_stacked(graph, second)], result, group=_VALUES_PER_CELL, pads=[1] * 4)
        )
        graph.output.add(name=result).type.tensor_type.elem_type = graph.input[0].type.tensor_type.elem_type
    return model.SerializeToString()


def _stacked(graph: Any, layers: list[str]) -> list[str]:
    """Concatenate the layers' weights and biases into one convolution's, and return the two new tensor names."""
    names = []
    for part in ("weight", "bias"):
        arrays: list[Any] = [weights_named(graph, f"{layer}.{part}") for layer in layers]
        names.append(add_weights(graph, f"{layers[0]}.{part}/stacked", np.concatenate(arrays)))
    return names
