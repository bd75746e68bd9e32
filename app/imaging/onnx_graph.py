"""Edit an ONNX file in memory, so that ONNX Runtime computes the same outputs sooner.

Only the fields that the edits need are declared, with their numbers from `onnx.proto`. Protobuf carries all others
through untouched, which spares users the 20 MB `onnx` package.
"""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message_factory

from ..arrays import Floats

# A field is its number and its type, in a list if it repeats.
_SCHEMA: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Model": {"ir_version": (1, "int64"), "graph": (7, "Graph")},
    "Graph": {
        "node": (1, ["Node"]),
        "initializer": (5, ["Tensor"]),
        "input": (11, ["Value"]),
        "output": (12, ["Value"]),
        "value_info": (13, ["Value"]),
    },
    "Node": {"input": (1, ["string"]), "output": (2, ["string"]), "op": (4, "string"), "attribute": (5, ["Attribute"])},
    "Attribute": {"name": (1, "string"), "i": (3, "int64"), "ints": (8, ["int64"]), "type": (20, "int32")},
    "Tensor": {
        "dims": (1, ["int64"]),
        "data_type": (2, "int32"),
        "float_data": (4, ["float"]),
        "name": (8, "string"),
        "raw_data": (9, "bytes"),
    },
    "Value": {"name": (1, "string"), "type": (2, "Type")},
    "Type": {"tensor_type": (1, "TensorType")},
    "TensorType": {"shape": (2, "bytes")},
}
_FLOAT_TENSOR, _INT_ATTRIBUTE = 1, 2


def _model_class() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="graph.proto")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            field = message.field.add(name=name, number=number, label=kinds.LABEL_OPTIONAL)
            if isinstance(kind, list):
                field.label, kind = kinds.LABEL_REPEATED, kind[0]
            if kind in _SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])["Model"]


Model = _model_class()


def streamline(onnx: bytes, *, any_size: bool) -> bytes:
    """With `any_size`, the network forgets the size of picture that it was exported for."""
    model = Model.FromString(onnx)
    model.ir_version = max(model.ir_version, 4)  # the first in which a weight need not be an input
    graph = model.graph
    _make_weights_constant(graph)
    _unfold_prelus(graph)
    if any_size:
        del graph.value_info[:]
        for value in (*graph.input, *graph.output):
            value.type.tensor_type.ClearField("shape")
    return model.SerializeToString()


def _make_weights_constant(graph: Any) -> None:
    """Some exporters list weights as inputs too, which forbids folding them. Quantising leaves unused ones."""
    used = {name for node in graph.node for name in node.input}
    variable = used - {tensor.name for tensor in graph.initializer}
    for index in reversed(range(len(graph.input))):
        if graph.input[index].name not in variable:
            del graph.input[index]


def _unfold_prelus(graph: Any) -> None:
    """Write PRelu(x) as a * x + (1 - a) * Relu(x), each product as a 1x1 convolution of single channels.

    ONNX Runtime convolves in a blocked layout that its PRelu cannot read, so it would copy each layer out and back.
    """
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    convolved: set[str] = set()  # what is known to be (batch, channels, height, width)
    nodes = []
    for node in graph.node:
        is_planar = node.op == "Conv" and any(a.name == "kernel_shape" and len(a.ints) == 2 for a in node.attribute)
        if is_planar or (node.op == "BatchNormalization" and node.input[0] in convolved):
            convolved.add(node.output[0])
        slopes = None
        if node.op == "PRelu" and node.input[0] in convolved and node.input[1] in tensors:
            slopes = _channel_slopes(tensors[node.input[1]])
        if slopes is None:
            nodes.append(node)
            continue
        source, result = node.input[0], node.output[0]
        rectified, bent, straight = (f"{result}/unfolded/{part}" for part in ("rectified", "bent", "straight"))
        nodes += [
            {"op": "Relu", "input": [source], "output": [rectified]},
            _scaling(graph, rectified, 1 - slopes, bent),
            _scaling(graph, source, slopes, straight),
            {"op": "Add", "input": [straight, bent], "output": [result]},
        ]
    unfolded = type(graph)(node=nodes)
    del graph.node[:]
    graph.MergeFrom(unfolded)


def _channel_slopes(tensor: Any) -> Floats | None:
    slopes = np.frombuffer(tensor.raw_data, "<f4") if tensor.data_type == _FLOAT_TENSOR else np.empty(0)
    if tensor.float_data:
        slopes = np.array(tensor.float_data, "<f4")
    return slopes if len(slopes) > 1 and tensor.dims[-3:] == [len(slopes), 1, 1] else None


def _scaling(graph: Any, source: str, factors: Floats, result: str) -> dict[str, object]:
    weights = graph.initializer.add(
        name=f"{result}/weights", dims=[len(factors), 1, 1, 1], data_type=_FLOAT_TENSOR, float_data=factors.tolist()
    )
    group = {"name": "group", "type": _INT_ATTRIBUTE, "i": len(factors)}
    return {"op": "Conv", "input": [source, weights.name], "output": [result], "attribute": [group]}
