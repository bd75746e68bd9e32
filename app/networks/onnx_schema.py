"""The parts of an ONNX file that are edited or built here, with their numbers from `onnx.proto`.

Protobuf carries all other fields through untouched, which spares users the 20 MB `onnx` package.
"""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from numpy.typing import NDArray

# A field is its number and its type, in a list if it repeats.
_SCHEMA: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Model": {"ir_version": (1, "int64"), "graph": (7, "Graph"), "opset_import": (8, ["OperatorSet"])},
    "OperatorSet": {"version": (2, "int64")},
    "Graph": {
        "node": (1, ["Node"]),
        "initializer": (5, ["Tensor"]),
        "input": (11, ["Value"]),
        "output": (12, ["Value"]),
        "value_info": (13, ["Value"]),
    },
    "Node": {
        "input": (1, ["string"]),
        "output": (2, ["string"]),
        "op": (4, "string"),
        "attribute": (5, ["Attribute"]),
        "domain": (7, "string"),
    },
    "Attribute": {
        "name": (1, "string"),
        "f": (2, "float"),
        "i": (3, "int64"),
        "ints": (8, ["int64"]),
        "type": (20, "int32"),
    },
    "Tensor": {
        "dims": (1, ["int64"]),
        "data_type": (2, "int32"),
        "float_data": (4, ["float"]),
        "name": (8, "string"),
        "raw_data": (9, "bytes"),
    },
    "Value": {"name": (1, "string"), "type": (2, "Type")},
    "Type": {"tensor_type": (1, "TensorType")},
    "TensorType": {"elem_type": (1, "int32"), "shape": (2, "Shape")},
    "Shape": {"dim": (1, ["Dimension"])},
    "Dimension": {"dim_value": (1, "int64")},
}
_DATA_TYPES: dict[int, np.dtype[Any]] = {1: np.dtype("<f4"), 3: np.dtype("i1")}
_FLOAT, _INT, _INTS = 1, 2, 7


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


def new_model(input_name: str, shape: tuple[int, ...]) -> Any:
    """An empty graph with one float32 input."""
    tensor = {"elem_type": 1, "shape": {"dim": [{"dim_value": size} for size in shape]}}
    graph = {"input": [{"name": input_name, "type": {"tensor_type": tensor}}]}
    return Model(ir_version=7, opset_import=[{"version": 13}], graph=graph)


def new_node(op: str, inputs: list[str], output: str, domain: str = "", **attributes: int | list[int]) -> Any:
    node = Model().graph.node.add(op=op, input=inputs, output=[output], domain=domain)
    for name, value in attributes.items():
        if isinstance(value, list):
            node.attribute.add(name=name, type=_INTS, ints=value)
        else:
            node.attribute.add(name=name, type=_INT, i=value)
    return node


def attributes_of(node: Any) -> dict[str, Any]:
    """Those that are not numbers are None."""
    return {a.name: {_FLOAT: a.f, _INT: a.i, _INTS: list(a.ints)}.get(a.type) for a in node.attribute}


def add_weights(graph: Any, name: str, array: NDArray[Any]) -> str:
    (data_type,) = (number for number, dtype in _DATA_TYPES.items() if dtype == array.dtype)
    graph.initializer.add(name=name, dims=array.shape, data_type=data_type, raw_data=array.tobytes())
    return name


def weights_named(graph: Any, name: str) -> NDArray[Any] | None:
    """None unless they are float32 or int8, and held in the file itself."""
    for tensor in graph.initializer:
        if tensor.name == name and tensor.data_type in _DATA_TYPES:
            if raw := tensor.raw_data:
                return np.frombuffer(raw, _DATA_TYPES[tensor.data_type]).reshape(tensor.dims)
            if tensor.float_data:
                return np.array(tensor.float_data, np.float32).reshape(tensor.dims)
    return None
