"""Edit an ONNX file in memory, so that ONNX Runtime runs it sooner. Whatever fits no pattern is left as it is."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from .onnx_schema import Model, add_weights, attributes_of, new_node, weights_named

# Below this many inputs, changing the layout for an integer product costs more than the product saves.
_MIN_INTEGER_INPUTS = 64
_PLAIN_CONVOLUTION = {"kernel_shape": [1, 1], "strides": [1, 1], "dilations": [1, 1], "pads": [0] * 4, "group": 1}
_PLAIN_PRODUCT = {"alpha": 1, "beta": 1, "transA": 0, "transB": 1}

# Given the graph, a node, and the node that makes each value: what replaces the node, or None to keep it.
_Rewrite = Callable[[Any, Any, dict[str, Any]], list[Any] | None]


def streamline(onnx: bytes, *, any_size: bool) -> bytes:
    """With `any_size`, the network forgets the size of picture that it was exported for."""
    model = Model.FromString(onnx)
    model.ir_version = max(model.ir_version, 4)  # the first in which a weight need not be an input
    graph = model.graph
    _rewrite(graph, _multiply_as_integers)
    _rewrite(graph, _unfold_prelu)
    _drop_unused(graph)
    if any_size:
        del graph.value_info[:]
        for value in graph.output:
            value.type.tensor_type.ClearField("shape")
        # The channels stay known, or ONNX Runtime would leave its blocked layout for each pooling.
        for side in graph.input[0].type.tensor_type.shape.dim[2:]:
            side.Clear()
    return model.SerializeToString()


def _rewrite(graph: Any, rewrite: _Rewrite) -> None:
    makers = {name: node for node in graph.node for name in node.output}
    rewritten = type(graph)(node=[new for node in graph.node for new in rewrite(graph, node, makers) or [node]])
    del graph.node[:]
    graph.MergeFrom(rewritten)


def _drop_unused(graph: Any) -> None:
    """Some exporters also list the weights as inputs, which forbids folding them."""
    used = {value.name for value in graph.output}
    if any(attribute.name.endswith(("body", "branch")) for node in graph.node for attribute in node.attribute):
        return  # what a loop or a branch uses is hidden inside it
    for index, node in reversed(list(enumerate(graph.node))):
        if used.isdisjoint(node.output):
            del graph.node[index]
        else:
            used.update(node.input)
    variable = used - {tensor.name for tensor in graph.initializer}
    for values, kept in ((graph.input, variable), (graph.initializer, used)):
        for index in reversed(range(len(values))):
            if values[index].name not in kept:
                del values[index]


def _unfold_prelu(graph: Any, node: Any, makers: dict[str, Any]) -> list[Any] | None:
    """PRelu(x) is a * x + (1 - a) * Relu(x), and each product is a 1x1 convolution of single channels.

    ONNX Runtime convolves in a blocked layout that its PRelu cannot read, so it would copy each layer out and back.
    """
    if node.op != "PRelu" or not _is_feature_map(node.input[0], makers):
        return None
    slopes = weights_named(graph, node.input[1])
    if slopes is None or slopes.size == 1 or slopes.shape[-3:] != (slopes.size, 1, 1):
        return None
    source, result = node.input[0], node.output[0]
    rectified, bent, straight = (f"{result}/{part}" for part in ("rectified", "bent", "straight"))
    if slopes.max() <= 1:  # the Relu can then follow its convolution, and is fused with it
        bending = [_scaling(graph, [source], 1 - slopes, rectified), new_node("Relu", [rectified], bent)]
    else:
        bending = [new_node("Relu", [source], rectified), _scaling(graph, [rectified], 1 - slopes, bent)]
    return [*bending, _scaling(graph, [source], slopes, straight), new_node("Add", [straight, bent], result)]


def _is_feature_map(name: str, makers: dict[str, Any]) -> bool:
    """Whether the value is known to be (batch, channels, height, width)."""
    node = makers.get(name)
    if node and node.op == "BatchNormalization":
        return _is_feature_map(node.input[0], makers)
    return bool(node and node.op == "Conv" and len(attributes_of(node).get("kernel_shape", ())) == 2)


def _scaling(graph: Any, source_and_bias: list[str], factors: Floats, result: str) -> Any:
    weights = add_weights(graph, f"{result}/factors", factors.reshape(-1, 1, 1, 1))
    inputs = [source_and_bias[0], weights, *source_and_bias[1:]]
    return new_node("Conv", inputs, result, group=factors.size, kernel_shape=[1, 1])


def _multiply_as_integers(graph: Any, node: Any, makers: dict[str, Any]) -> list[Any] | None:
    """A dense layer or 1x1 convolution whose weights come as 8 bits is computed in 8 bits, three times as fast.

    Unlike the other edits this one rounds: SFace's embeddings keep a cosine of 0.998 with the exact ones.
    """
    attributes = attributes_of(node)
    is_dense = node.op == "Gemm" and "transB" in attributes and attributes.items() <= _PLAIN_PRODUCT.items()
    is_pointwise = (
        node.op == "Conv" and "kernel_shape" in attributes and attributes.items() <= _PLAIN_CONVOLUTION.items()
    )
    quantised = _integer_weights(graph, node.input[1], makers) if is_dense or is_pointwise else None
    if quantised is None:
        return None
    source, _, *bias = node.input
    result, (integers, scales) = node.output[0], quantised
    rows, product, planes = (f"{result}/{part}" for part in ("rows", "product", "planes"))
    weights = [add_weights(graph, f"{result}/integers", integers.T), add_weights(graph, f"{result}/scales", scales)]
    if is_dense:
        multiply = new_node("DynamicQuantizeMatMul", [source, *weights], product, "com.microsoft")
        return [multiply, new_node("Sum", [product, *filter(None, bias)], result)]
    return [
        new_node("Transpose", [source], rows, perm=[0, 2, 3, 1]),
        new_node("DynamicQuantizeMatMul", [rows, *weights], product, "com.microsoft"),
        new_node("Transpose", [product], planes, perm=[0, 3, 1, 2]),
        # It takes the bias and any batch normalisation, and brings the layer back into the blocked layout.
        _scaling(graph, [planes, *bias], np.ones_like(scales), result),
    ]


def _integer_weights(graph: Any, name: str, makers: dict[str, Any]) -> tuple[NDArray[np.int8], Floats] | None:
    """An (outputs, inputs) matrix that is stored in scaled blocks, with one scale for each row instead."""
    node = makers.get(name)
    if node and node.op == "Reshape":
        node = makers.get(node.input[0])
    if not node or node.op != "DequantizeLinear" or len(node.input) != 3:
        return None
    stored, steps, zeros = (weights_named(graph, name) for name in node.input)
    if stored is None or steps is None or zeros is None or stored.ndim != 2 or steps.ndim != 2:
        return None
    width, block = stored.shape[1], attributes_of(node).get("block_size", 0)
    if width < _MIN_INTEGER_INPUTS or block % 2 or steps.shape != (len(stored), width / max(block, 1)):
        return None
    integers, scales = np.empty(stored.shape, np.int8), np.empty(len(stored), np.float32)
    for part in (slice(start, start + 16) for start in range(0, len(stored), 16)):  # SFace's largest is 26 MB whole
        blocks = stored[part].reshape(*steps[part].shape, block).astype(np.float32)
        exact = ((blocks - zeros[part, :, None]) * steps[part, :, None]).reshape(-1, width)
        # Without VNNI, x86 adds the products of neighbours in 16 bits. That cannot overflow while a pair is under 129.
        largest = np.maximum(np.abs(exact).max(axis=1), np.abs(exact[:, ::2] + exact[:, 1::2]).max(axis=1))
        scales[part] = np.maximum(largest, 1e-20) / 127
        integers[part] = np.rint(exact / scales[part, None])
    return integers, scales
