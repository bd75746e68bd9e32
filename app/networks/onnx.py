"""Optimise ONNX graphs for ONNX Runtime, and convert the photo check's networks from ncnn's format."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Pixels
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
_DATA_TYPES: dict[int, np.dtype[Any]] = {1: np.dtype("<f4"), 3: np.dtype("i1")}
_FLOAT, _INT, _INTS = 1, 2, 7

# Below this many inputs, changing the layout for an integer product costs more than the product saves.
_MIN_INTEGER_INPUTS = 64
_PLAIN_CONVOLUTION = {"kernel_shape": [1, 1], "strides": [1, 1], "dilations": [1, 1], "pads": [0] * 4, "group": 1}
_PLAIN_PRODUCT = {"alpha": 1, "beta": 1, "transA": 0, "transB": 1}

# Takes the graph, a node and the producer of each value. Returns the node's replacements, or None to keep it.
_Rewrite = Callable[[Any, Any, dict[str, Any]], list[Any] | None]

_NCNN_TO_ONNX = {"ReLU": "Relu", "Sigmoid": "Sigmoid", "Eltwise": "Add", "Pooling": "GlobalAveragePool"}
# Every value keeps the shape (1, channels, height, width), so these ncnn layers do nothing.
_NO_OP_LAYERS = {"Input", "Split", "Flatten", "Dropout"}
# ONNX Runtime convolves channels in blocks of 16. Padding the blocks with zeros halves the converted networks' time.
_CHANNEL_BLOCK = 16


class Network:
    """A network whose input is one image. Several threads may run it at the same time."""

    def __init__(self, onnx: Path | bytes, *, any_size: bool = False) -> None:
        # ONNX Runtime's official builds send telemetry to Microsoft on every system, unless this is set beforehand.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # in case the program started ONNX Runtime before kernelface did
        options = onnxruntime.SessionOptions()
        # Requests are the unit of parallelism; inner threads would only compete with them.
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        # ONNX Runtime keeps a memory plan for each input size, and clients choose the sizes.
        options.enable_mem_pattern = not any_size
        # Dequantise weights once at load time, and not for every face.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        if isinstance(onnx, Path):
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(onnx.parent))
            onnx = onnx.read_bytes()
        onnx = optimise_graph(onnx, any_size=any_size)
        self._session = onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"])
        self._input = self._session.get_inputs()[0].name
        # A dynamic dimension is a name or None.
        self.input_shape: list[int | str | None] = self._session.get_inputs()[0].shape

    def run(self, pixels: Pixels, outputs: Sequence[str] | None = None) -> list[Floats]:
        """Run the network on RGB pixels, or on grey pixels copied into all three channels."""
        planes = np.empty((1, 3, *pixels.shape[:2]), np.float32)
        planes[0] = pixels if pixels.ndim == 2 else pixels.transpose(2, 0, 1)
        return self.run_tensor(planes, outputs)

    def run_tensor(self, tensor: Floats, outputs: Sequence[str] | None = None) -> list[Floats]:
        return self._session.run(outputs, {self._input: tensor})


@contextmanager
def report_load_errors(path: Path, expected: str, advice: str = "Run `kernelface weights pull`.") -> Iterator[None]:
    """Translate any failure to load and first run a network into `weights_invalid`."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # The errors of protobuf and ONNX Runtime share no narrower base class.
        raise KernelfaceError(Code.WEIGHTS_INVALID, f"{path} cannot be read as {expected}. {advice}") from error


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


def parse_model(onnx: bytes) -> Any:
    return _model_class().FromString(onnx)


def _new_model(input_name: str, shape: tuple[int, ...]) -> Any:
    """Create an empty graph with one float32 input."""
    tensor = {"elem_type": 1, "shape": {"dim": [{"dim_value": size} for size in shape]}}
    graph = {"input": [{"name": input_name, "type": {"tensor_type": tensor}}]}
    return _model_class()(ir_version=7, opset_import=[{"version": 13}], graph=graph)


def new_node(op: str, inputs: list[str], output: str, domain: str = "", **attributes: int | list[int]) -> Any:
    node = _model_class()().graph.node.add(op=op, input=inputs, output=[output], domain=domain)
    for name, value in attributes.items():
        if isinstance(value, list):
            node.attribute.add(name=name, type=_INTS, ints=value)
        else:
            node.attribute.add(name=name, type=_INT, i=value)
    return node


def _attributes_of(node: Any) -> dict[str, Any]:
    """Return a node's attributes by name. Attributes that are not numbers are None."""
    return {a.name: {_FLOAT: a.f, _INT: a.i, _INTS: list(a.ints)}.get(a.type) for a in node.attribute}


def add_weights(graph: Any, name: str, array: NDArray[Any]) -> str:
    (data_type,) = (number for number, dtype in _DATA_TYPES.items() if dtype == array.dtype)
    graph.initializer.add(name=name, dims=array.shape, data_type=data_type, raw_data=array.tobytes())
    return name


def weights_named(graph: Any, name: str) -> NDArray[Any] | None:
    """Return a tensor, or None unless it is float32 or int8 and stored in the file itself."""
    for tensor in graph.initializer:
        if tensor.name == name and tensor.data_type in _DATA_TYPES:
            if raw := tensor.raw_data:
                return np.frombuffer(raw, _DATA_TYPES[tensor.data_type]).reshape(tensor.dims)
            if tensor.float_data:
                return np.array(tensor.float_data, np.float32).reshape(tensor.dims)
    return None


def optimise_graph(onnx: bytes, *, any_size: bool) -> bytes:
    """Apply the rewrites that make a network faster. With `any_size`, it also accepts images of any size."""
    model = parse_model(onnx)
    model.ir_version = max(model.ir_version, 4)  # from version 4, a weight need not be an input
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
    producers = {name: node for node in graph.node for name in node.output}
    rewritten = type(graph)(node=[new for node in graph.node for new in rewrite(graph, node, producers) or [node]])
    del graph.node[:]
    graph.MergeFrom(rewritten)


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


def _unfold_prelu(graph: Any, node: Any, producers: dict[str, Any]) -> list[Any] | None:
    """PRelu(x) is a * x + (1 - a) * Relu(x), and each product is a 1x1 convolution of single channels.

    ONNX Runtime convolves in a blocked layout that its PRelu cannot read, so it would copy each layer out and back.
    """
    if node.op != "PRelu" or not _is_feature_map(node.input[0], producers):
        return None
    slopes = weights_named(graph, node.input[1])
    if slopes is None or slopes.size == 1 or slopes.shape[-3:] != (slopes.size, 1, 1):
        return None
    source, result = node.input[0], node.output[0]
    rectified, positive, linear = (f"{result}/{part}" for part in ("rectified", "positive", "linear"))
    if slopes.max() <= 1:  # the Relu can then follow its convolution, and is fused with it
        positive_nodes = [
            _channel_scaling(graph, [source], 1 - slopes, rectified),
            new_node("Relu", [rectified], positive),
        ]
    else:
        positive_nodes = [
            new_node("Relu", [source], rectified),
            _channel_scaling(graph, [rectified], 1 - slopes, positive),
        ]
    return [
        *positive_nodes,
        _channel_scaling(graph, [source], slopes, linear),
        new_node("Add", [linear, positive], result),
    ]


def _is_feature_map(name: str, producers: dict[str, Any]) -> bool:
    """Return whether the value is known to have the shape (batch, channels, height, width)."""
    node = producers.get(name)
    if node and node.op == "BatchNormalization":
        return _is_feature_map(node.input[0], producers)
    return bool(node and node.op == "Conv" and len(_attributes_of(node).get("kernel_shape", ())) == 2)


def _channel_scaling(graph: Any, source_and_bias: list[str], factors: Floats, result: str) -> Any:
    weights = add_weights(graph, f"{result}/factors", factors.reshape(-1, 1, 1, 1))
    inputs = [source_and_bias[0], weights, *source_and_bias[1:]]
    return new_node("Conv", inputs, result, group=factors.size, kernel_shape=[1, 1])


def _multiply_as_integers(graph: Any, node: Any, producers: dict[str, Any]) -> list[Any] | None:
    """Compute a dense layer or 1x1 convolution in 8 bits if its weights are quantised, which is three times as fast.

    This is the only rewrite that rounds. SFace's embeddings keep a cosine of 0.998 with the exact embeddings.
    """
    attributes = _attributes_of(node)
    is_dense = node.op == "Gemm" and "transB" in attributes and attributes.items() <= _PLAIN_PRODUCT.items()
    is_pointwise = (
        node.op == "Conv" and "kernel_shape" in attributes and attributes.items() <= _PLAIN_CONVOLUTION.items()
    )
    quantised = _integer_weights(graph, node.input[1], producers) if is_dense or is_pointwise else None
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
        # This convolution absorbs the bias and any batch normalisation, and restores the blocked layout.
        _channel_scaling(graph, [planes, *bias], np.ones_like(scales), result),
    ]


def _integer_weights(graph: Any, name: str, producers: dict[str, Any]) -> tuple[NDArray[np.int8], Floats] | None:
    """Requantise an (outputs, inputs) matrix from one scale per block to one scale per row."""
    node = producers.get(name)
    if node and node.op == "Reshape":
        node = producers.get(node.input[0])
    if not node or node.op != "DequantizeLinear" or len(node.input) != 3:
        return None
    stored, steps, zeros = (weights_named(graph, name) for name in node.input)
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


def to_onnx(layers: str, weights_file: bytes, size: tuple[int, int]) -> bytes:
    """Convert an ncnn network that reads one colour image of `size` (width, height), so that one runtime runs all.

    Only the layer types of the photo check's networks are supported. Each line of `layers` (the `.param` file) gives a
    layer's type, name, input and output counts, value names and numbered settings. `weights_file` (the `.bin` file)
    holds the layers' float32 weights in order.
    """
    model = _new_model("data", (1, 3, size[1], size[0]))
    graph, stream = model.graph, BytesIO(weights_file)
    names = {"data": "data"}  # ONNX's name for each of ncnn's values
    convolutions: dict[str, tuple[Floats, Floats]] = {}  # the weights and bias that produce each value

    def read(count: int) -> Floats:
        return np.frombuffer(stream.read(4 * count), "<f4", count)

    for line in layers.splitlines()[2:]:
        kind, _, input_count, output_count, *rest = line.split()
        inputs = [names[rest.pop(0)] for _ in range(int(input_count))]
        outputs = [rest.pop(0) for _ in range(int(output_count))]
        settings = {int(key): int(value) for key, value in (setting.split("=") for setting in rest)}
        result, channels = outputs[0], settings.get(0, 0)
        if kind in _NO_OP_LAYERS:
            result = inputs[0] if inputs else "data"
        elif kind in ("Convolution", "ConvolutionDepthWise", "InnerProduct"):
            side, count = (1, settings[2]) if kind == "InnerProduct" else (settings[1], settings[6])
            weights = read(1 + count)[1:]  # skip the flag that marks float32
            convolutions[result] = weights.reshape(channels, -1, side, side), np.zeros(channels, np.float32)
            graph.node.append(_convolution(inputs[0], result, side, settings))
        elif kind == "Scale" and len(inputs) == 2:
            graph.node.append(new_node("Mul", inputs, result))
        elif kind in ("BatchNorm", "Scale"):  # fold into the preceding convolution
            if kind == "BatchNorm":
                slope, mean, variance, shift = (read(channels) for _ in range(4))
                factor: Floats = slope / np.sqrt(variance)
                shift = shift - mean * factor
            else:
                factor, shift = read(channels), read(channels)
            weights, bias = convolutions[result := inputs[0]]
            convolutions[result] = weights * factor[:, None, None, None], bias * factor + shift
        elif kind == "PReLU":
            slopes = add_weights(graph, f"{result}/slopes", _pad_to_blocks(read(channels).reshape(-1, 1, 1)))
            graph.node.append(new_node("PRelu", [*inputs, slopes], result))
        elif kind == "Softmax":
            graph.node.append(new_node("Softmax", inputs, result, axis=1))
        else:
            graph.node.append(new_node(_NCNN_TO_ONNX[kind], inputs, result))
        names |= dict.fromkeys(outputs, result)

    for name, (weights, bias) in convolutions.items():
        add_weights(graph, f"{name}/weights", _pad_to_blocks(weights))
        add_weights(graph, f"{name}/bias", _pad_to_blocks(bias))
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
        group=_padded_count(settings.get(7, 1)),
    )


def _pad_to_blocks(numbers: Floats) -> Floats:
    """Pad the first two axes, which count channels, to whole blocks."""
    return np.pad(
        numbers, [(0, _padded_count(size) - size if axis < 2 else 0) for axis, size in enumerate(numbers.shape)]
    )


def _padded_count(channels: int) -> int:
    """Round a channel count up to whole blocks, except the three input colours and the three output classes."""
    return channels if channels <= 3 else -(-channels // _CHANNEL_BLOCK) * _CHANNEL_BLOCK
