"""Translate a network from ncnn's format to ONNX, so that one runtime runs every network.

Only the layers of the photo check's networks are known. A line of the `.param` file is a layer: its kind, name, counts
of inputs and outputs, their names, and numbered settings. The `.bin` file holds the layers' float32 numbers in order.
"""

from io import BytesIO
from typing import Any

import numpy as np

from ..arrays import Floats
from .onnx_schema import add_weights, new_model, new_node

_SAME_IN_ONNX = {"ReLU": "Relu", "Sigmoid": "Sigmoid", "Eltwise": "Add", "Pooling": "GlobalAveragePool"}
# Every value stays (1, channels, height, width), so these change nothing.
_PASSING = {"Input", "Split", "Flatten", "Dropout"}
# ONNX Runtime convolves channels in blocks of this many. Filling the blocks with zeros halves these networks' time.
_BLOCK = 16


def to_onnx(layers: str, numbers: bytes, size: tuple[int, int]) -> bytes:
    """The network reads one colour picture of this width and height."""
    model = new_model("data", (1, 3, size[1], size[0]))
    graph, stream = model.graph, BytesIO(numbers)
    names = {"data": "data"}  # ONNX's name for each of ncnn's values
    convolutions: dict[str, tuple[Floats, Floats]] = {}  # the weights and bias that make a value

    def read(count: int) -> Floats:
        return np.frombuffer(stream.read(4 * count), "<f4", count)

    for line in layers.splitlines()[2:]:
        kind, _, input_count, output_count, *rest = line.split()
        inputs = [names[rest.pop(0)] for _ in range(int(input_count))]
        outputs = [rest.pop(0) for _ in range(int(output_count))]
        settings = {int(key): int(value) for key, value in (setting.split("=") for setting in rest)}
        result, channels = outputs[0], settings.get(0, 0)
        if kind in _PASSING:
            result = inputs[0] if inputs else "data"
        elif kind in ("Convolution", "ConvolutionDepthWise", "InnerProduct"):
            side, count = (1, settings[2]) if kind == "InnerProduct" else (settings[1], settings[6])
            weights = read(1 + count)[1:]  # after a mark that says float32
            convolutions[result] = weights.reshape(channels, -1, side, side), np.zeros(channels, np.float32)
            graph.node.append(_convolution(inputs[0], result, side, settings))
        elif kind == "Scale" and len(inputs) == 2:
            graph.node.append(new_node("Mul", inputs, result))
        elif kind in ("BatchNorm", "Scale"):  # each follows a convolution, which takes it in
            if kind == "BatchNorm":
                slope, mean, variance, shift = (read(channels) for _ in range(4))
                factor: Floats = slope / np.sqrt(variance)
                shift = shift - mean * factor
            else:
                factor, shift = read(channels), read(channels)
            weights, bias = convolutions[result := inputs[0]]
            convolutions[result] = weights * factor[:, None, None, None], bias * factor + shift
        elif kind == "PReLU":
            slopes = add_weights(graph, f"{result}/slopes", _in_blocks(read(channels).reshape(-1, 1, 1)))
            graph.node.append(new_node("PRelu", [*inputs, slopes], result))
        elif kind == "Softmax":
            graph.node.append(new_node("Softmax", inputs, result, axis=1))
        else:
            graph.node.append(new_node(_SAME_IN_ONNX[kind], inputs, result))
        names |= dict.fromkeys(outputs, result)

    for name, (weights, bias) in convolutions.items():
        add_weights(graph, f"{name}/weights", _in_blocks(weights))
        add_weights(graph, f"{name}/bias", _in_blocks(bias))
    graph.output.add(name=result)
    return model.SerializeToString()


def _convolution(source: str, result: str, side: int, settings: dict[int, int]) -> Any:
    return new_node(
        "Conv",
        [source, f"{result}/weights", f"{result}/bias"],
        result,
        kernel_shape=[side] * 2,
        strides=[settings.get(3, 1)] * 2,
        pads=[settings.get(4, 0)] * 4,
        group=_widened(settings.get(7, 1)),
    )


def _in_blocks(numbers: Floats) -> Floats:
    """The first two axes count channels."""
    return np.pad(numbers, [(0, _widened(size) - size if axis < 2 else 0) for axis, size in enumerate(numbers.shape)])


def _widened(channels: int) -> int:
    """A picture's three, and the three classes, stay as they are."""
    return channels if channels <= 3 else -(-channels // _BLOCK) * _BLOCK
