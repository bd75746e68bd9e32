"""Run networks in ONNX Runtime, after rewriting their graphs for speed, and convert networks from ncnn's format.

ONNX Runtime and protobuf are imported on first use, so a gallery of crops never loads them.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..errors import Code, KernelfaceError

# The fields of `onnx.proto` that this module edits or builds, as (number, type), with a repeated field's type in a
# list. Protobuf preserves all other fields, so users do not need the 20 MB `onnx` package.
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
# ONNX's codes for the types of tensors and of attributes.
_FLOAT32, _INT8 = 1, 3
_FLOAT, _INT, _INTS = 1, 2, 7

# Below this many inputs, changing the layout for an integer product costs more than the product saves.
_MIN_INTEGER_INPUTS = 64
_PLAIN_CONVOLUTION = {"kernel_shape": [1, 1], "strides": [1, 1], "dilations": [1, 1], "pads": [0] * 4, "group": 1}
_PLAIN_PRODUCT = {"alpha": 1, "beta": 1, "transA": 0, "transB": 1}

_NCNN_TO_ONNX = {"ReLU": "Relu", "Sigmoid": "Sigmoid", "Eltwise": "Add", "Scale": "Mul", "Pooling": "GlobalAveragePool"}
# Every value keeps the shape (1, channels, height, width), so these ncnn layers do nothing.
_NO_OP_LAYERS = {"Split", "Flatten", "Dropout"}
# ONNX Runtime convolves channels in blocks of 16. Padding the blocks with zeros halves the converted networks' time.
_CHANNEL_BLOCK = 16


@cache
def _model_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory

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


class Graph:
    """An ONNX model to edit. `proto` is its graph's protobuf message."""

    def __init__(self, onnx: bytes = b"") -> None:
        self.model = _model_class().FromString(onnx)
        self.proto = self.model.graph

    def add(self, op: str, *inputs: str | NDArray[Any], output: str = "", domain: str = "", **attributes: Any) -> str:
        """Append a node, and return its output's name. An input is a value's name, or an array of new weights."""
        names = [each if isinstance(each, str) else self.add_weights(each) for each in inputs]
        output = output or f"kernelface/{op}_{len(self.proto.node)}"
        node = self.proto.node.add(op=op, input=names, output=[output], domain=domain)
        for name, value in attributes.items():
            if isinstance(value, list):
                node.attribute.add(name=name, type=_INTS, ints=value)
            else:
                node.attribute.add(name=name, type=_INT, i=value)
        return output

    def add_weights(self, array: NDArray[Any], name: str = "") -> str:
        name = name or f"kernelface/weights_{len(self.proto.initializer)}"
        data_type = {"float32": _FLOAT32, "int8": _INT8}[array.dtype.name]
        self.proto.initializer.add(name=name, dims=array.shape, data_type=data_type, raw_data=array.tobytes())
        return name

    def scale_channels(self, source: str, factors: Floats, *bias: str, output: str = "") -> str:
        """Multiply each channel by its factor, as a 1x1 convolution."""
        weights = factors.reshape(-1, 1, 1, 1)
        return self.add("Conv", source, weights, *bias, output=output, group=factors.size, kernel_shape=[1, 1])

    def weights(self, name: str) -> NDArray[Any] | None:
        """Return a tensor, or None unless it is float32 or int8 and stored in the file itself."""
        for tensor in self.proto.initializer:
            if tensor.name == name and tensor.data_type in (_FLOAT32, _INT8):
                if raw := tensor.raw_data:
                    return np.frombuffer(raw, "<f4" if tensor.data_type == _FLOAT32 else "i1").reshape(tensor.dims)
                if tensor.float_data:
                    return np.array(tensor.float_data, np.float32).reshape(tensor.dims)
        return None


class Network:
    """A network whose input is one image. Several threads may run it at the same time."""

    def __init__(self, source: Path | Graph, *, any_size: bool = False) -> None:
        # ONNX Runtime's official builds send telemetry to Microsoft on every system, unless this is set beforehand.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # in case the program started ONNX Runtime before kernelface did
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # requests run in parallel, and inner threads would only compete with them
        options.log_severity_level = 4
        # Dequantise weights once at load time, and not for every face.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        if isinstance(source, Path):
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(source.parent))
            source = Graph(source.read_bytes())
        if any_size:
            options.enable_mem_pattern = False  # or it keeps a memory plan for each size, and clients choose the sizes
            del source.proto.value_info[:]
            # The channels stay known, or ONNX Runtime would leave its blocked layout for each pooling.
            for side in source.proto.input[0].type.tensor_type.shape.dim[2:]:
                side.Clear()
        onnx = optimised(source)
        del source  # ONNX Runtime makes copies of its own, so free this one first
        self._session = onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"])
        self._input = self._session.get_inputs()[0].name
        self.input_shape: list[int | str | None] = self._session.get_inputs()[0].shape  # a name or None if dynamic

    def run(self, tensor: Floats) -> Floats:
        """Return the network's first output."""
        return self._session.run(None, {self._input: tensor})[0]


@contextmanager
def report_load_errors(path: Path, expected: str, advice: str = "Run `kernelface weights pull`.") -> Iterator[None]:
    """Translate any failure to load and first run a network into `weights_invalid`."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # The errors of protobuf and ONNX Runtime share no narrower base class.
        raise KernelfaceError(Code.WEIGHTS_INVALID, f"{path} cannot be read as {expected}. {advice}") from error


def optimised(graph: Graph) -> bytes:
    """Replace each node that has a faster equivalent, and return the model's file."""
    graph.model.ir_version = max(graph.model.ir_version, 4)  # from version 4, a weight need not be an input
    nodes = list(graph.proto.node)
    producers = {name: node for node in nodes for name in node.output}
    # The new nodes follow the old, which are removed only at the end, so that every generated name is unique.
    for node in nodes:
        if not (_multiply_as_integers(graph, node, producers) or _unfold_prelu(graph, node, producers)):
            graph.proto.node.append(node)
    del graph.proto.node[: len(nodes)]
    _drop_unused(graph.proto)
    return graph.model.SerializeToString()


def _drop_unused(graph: Any) -> None:
    """Remove unused nodes and weights, and the weights that some exporters list as inputs, which prevents folding."""
    used = {value.name for value in graph.output}
    if any(attribute.name.endswith(("body", "branch")) for node in graph.node for attribute in node.attribute):
        return  # the values that a loop or a branch uses are hidden in its subgraph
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


def _attributes_of(node: Any) -> dict[str, Any]:
    """Return a node's attributes by name. Attributes that are not numbers are None."""
    return {a.name: {_FLOAT: a.f, _INT: a.i, _INTS: list(a.ints)}.get(a.type) for a in node.attribute}


def _unfold_prelu(graph: Graph, node: Any, producers: dict[str, Any]) -> bool:
    """Rewrite PRelu(x) as a * x + (1 - a) * Relu(x). Return False if this node cannot be rewritten.

    ONNX Runtime convolves in a blocked layout that its PRelu cannot read, so it would copy each layer out and back.
    """
    if node.op != "PRelu" or not _is_feature_map(node.input[0], producers):
        return False
    source, slopes = node.input[0], graph.weights(node.input[1])
    if slopes is None or slopes.size == 1 or slopes.shape[-3:] != (slopes.size, 1, 1):
        return False
    if slopes.max() <= 1:  # the Relu can then follow its convolution, and is fused with it
        positive = graph.add("Relu", graph.scale_channels(source, 1 - slopes))
    else:
        positive = graph.scale_channels(graph.add("Relu", source), 1 - slopes)
    graph.add("Add", graph.scale_channels(source, slopes), positive, output=node.output[0])
    return True


def _is_feature_map(name: str, producers: dict[str, Any]) -> bool:
    """Return whether the value is known to have the shape (batch, channels, height, width)."""
    node = producers.get(name)
    if node and node.op == "BatchNormalization":
        return _is_feature_map(node.input[0], producers)
    return bool(node and node.op == "Conv" and len(_attributes_of(node).get("kernel_shape", ())) == 2)


def _multiply_as_integers(graph: Graph, node: Any, producers: dict[str, Any]) -> bool:
    """Rewrite a quantised dense layer or 1x1 convolution to compute in 8 bits. Return False for any other node.

    That is three times as fast, but it rounds: SFace's embeddings keep a cosine of 0.998 with the exact embeddings.
    """
    settings = _attributes_of(node)
    is_dense = node.op == "Gemm" and "transB" in settings and settings.items() <= _PLAIN_PRODUCT.items()
    is_pointwise = node.op == "Conv" and "kernel_shape" in settings and settings.items() <= _PLAIN_CONVOLUTION.items()
    if not (is_dense or is_pointwise) or not (quantised := _integer_weights(graph, node.input[1], producers)):
        return False
    source, _, *bias = node.input
    integers, scales = quantised
    rows = source if is_dense else graph.add("Transpose", source, perm=[0, 2, 3, 1])
    product = graph.add("DynamicQuantizeMatMul", rows, integers.T, scales, domain="com.microsoft")
    if is_dense:
        graph.add("Sum", product, *filter(None, bias), output=node.output[0])
    else:
        planes = graph.add("Transpose", product, perm=[0, 3, 1, 2])
        # This convolution absorbs the bias and any batch normalisation, and restores the blocked layout.
        graph.scale_channels(planes, np.ones_like(scales), *bias, output=node.output[0])
    return True


def _integer_weights(graph: Graph, name: str, producers: dict[str, Any]) -> tuple[NDArray[np.int8], Floats] | None:
    """Requantise an (outputs, inputs) matrix from one scale per block to one scale per row."""
    node = producers.get(name)
    if node and node.op == "Reshape":
        node = producers.get(node.input[0])
    if not node or node.op != "DequantizeLinear" or len(node.input) != 3:
        return None
    stored, steps, zeros = map(graph.weights, node.input)
    if stored is None or steps is None or zeros is None or stored.ndim != 2 or steps.ndim != 2:
        return None
    width, block = stored.shape[1], _attributes_of(node).get("block_size", 0)
    if width < _MIN_INTEGER_INPUTS or block % 2 or steps.shape != (len(stored), width / max(block, 1)):
        return None
    integers, scales = np.empty(stored.shape, np.int8), np.empty(len(stored), np.float32)
    for part in (slice(start, start + 16) for start in range(0, len(stored), 16)):  # in parts: the largest is 26 MB
        blocks = stored[part].reshape(*steps[part].shape, block).astype(np.float32)
        exact = ((blocks - zeros[part, :, None]) * steps[part, :, None]).reshape(-1, width)
        # Without VNNI, x86 adds the products of neighbours in 16 bits. That cannot overflow while a pair is under 129.
        largest = np.maximum(np.abs(exact).max(axis=1), np.abs(exact[:, ::2] + exact[:, 1::2]).max(axis=1))
        scales[part] = np.maximum(largest, 1e-20) / 127
        integers[part] = np.rint(exact / scales[part, None])
    return integers, scales


def from_ncnn(layers: str, weights_file: bytes, size: tuple[int, int]) -> Graph:
    """Convert an ncnn network that reads one colour image of `size` (width, height), so that one runtime serves all.

    Only the layer types of the photo check's networks are supported. Each line of `layers` (the `.param` file) gives a
    layer's type, name, input and output counts, value names and numbered settings. `weights_file` (the `.bin` file)
    holds the layers' float32 weights in order.
    """
    graph, stream = Graph(), BytesIO(weights_file)
    graph.model.opset_import.add(version=13)
    shape = {"dim": [{"dim_value": length} for length in (1, 3, size[1], size[0])]}
    graph.proto.input.add(name="data", type={"tensor_type": {"elem_type": _FLOAT32, "shape": shape}})
    names = {"data": "data"}  # ONNX's name for each of ncnn's values
    convolutions: dict[str, tuple[Floats, Floats]] = {}  # the weights and bias that produce each value

    def read(count: int) -> Floats:
        return np.frombuffer(stream.read(4 * count), "<f4", count)

    for line in layers.splitlines()[3:]:  # after two header lines and the input layer
        kind, _, input_count, output_count, *rest = line.split()
        inputs = [names[rest.pop(0)] for _ in range(int(input_count))]
        outputs = [rest.pop(0) for _ in range(int(output_count))]
        settings = {int(key): int(value) for key, value in (setting.split("=") for setting in rest)}
        channels = settings.get(0, 0)
        if kind in _NO_OP_LAYERS:
            result = inputs[0]
        elif kind in ("Convolution", "ConvolutionDepthWise", "InnerProduct"):
            side, count = (1, settings[2]) if kind == "InnerProduct" else (settings[1], settings[6])
            weights = read(1 + count)[1:].reshape(channels, -1, side, side)  # after a flag that marks float32
            strides, pads, group = [settings.get(3, 1)] * 2, [settings.get(4, 0)] * 4, _padded_count(settings.get(7, 1))
            result = outputs[0]
            inputs += [f"{result}/weights", f"{result}/bias"]
            graph.add("Conv", *inputs, output=result, kernel_shape=[side] * 2, strides=strides, pads=pads, group=group)
            convolutions[result] = weights, np.zeros(channels, np.float32)
        elif kind in ("BatchNorm", "Scale") and len(inputs) == 1:  # fold into the preceding convolution
            if kind == "BatchNorm":
                slope, mean, variance, shift = (read(channels) for _ in range(4))
                factor: Floats = slope / np.sqrt(variance)
                shift = shift - mean * factor
            else:
                factor, shift = read(channels), read(channels)
            weights, bias = convolutions[result := inputs[0]]
            convolutions[result] = weights * factor[:, None, None, None], bias * factor + shift
        elif kind == "PReLU":
            result = graph.add("PRelu", *inputs, _pad_to_blocks(read(channels).reshape(-1, 1, 1)))
        elif kind == "Softmax":
            result = graph.add("Softmax", *inputs, axis=1)
        else:
            result = graph.add(_NCNN_TO_ONNX[kind], *inputs)
        names |= dict.fromkeys(outputs, result)

    for name, (weights, bias) in convolutions.items():
        graph.add_weights(_pad_to_blocks(weights), f"{name}/weights")
        graph.add_weights(_pad_to_blocks(bias), f"{name}/bias")
    graph.proto.output.add(name=result)
    return graph


def _pad_to_blocks(numbers: Floats) -> Floats:
    """Pad the first two axes, which count channels, to whole blocks."""
    padding = [(0, _padded_count(size) - size) for size in numbers.shape[:2]]
    return np.pad(numbers, padding + [(0, 0)] * (numbers.ndim - 2))


def _padded_count(channels: int) -> int:
    """Round a channel count up to whole blocks, except the three input colours and the three output classes."""
    return channels if channels <= 3 else -(-channels // _CHANNEL_BLOCK) * _CHANNEL_BLOCK
