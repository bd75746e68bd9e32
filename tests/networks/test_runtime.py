import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from kernelface.networks.onnx import Graph, Network, optimised

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 3, 8, 8)).astype(np.float32)


def small_network(slope_shape, *, steepest=2, raw=True, ir_version=8, opset=13):
    """Its weights are listed as inputs too, as older exporters do."""
    random = np.random.default_rng(0)
    slopes = random.uniform(-1, steepest, slope_shape).astype(np.float32)
    weights = [
        numpy_helper.from_array(random.normal(size=(8, 3, 1, 1)).astype(np.float32), "kernel"),
        helper.make_tensor("slopes", TensorProto.FLOAT, slope_shape, slopes.tobytes() if raw else slopes, raw),
    ]
    nodes = [
        helper.make_node("Conv", ["picture", "kernel"], ["convolved"], kernel_shape=[1, 1]),
        helper.make_node("PRelu", ["convolved", "slopes"], ["result"]),
    ]
    shapes = {tensor.name: tensor.dims for tensor in weights} | {"picture": (1, 3, 8, 8), "result": (1, 8, 8, 8)}
    *inputs, output = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shapes[name]) for name in shapes)
    graph = helper.make_graph(nodes, "small", inputs, [output], weights)
    return helper.make_model(graph, ir_version=ir_version, opset_imports=[helper.make_opsetid("", opset)])


def exact_output(model):
    return ReferenceEvaluator(model).run(None, {"picture": PIXELS})[0]


def assert_same_output(model, path):
    assert np.allclose(Network(path).run(PIXELS), exact_output(model), atol=1e-3)


@pytest.mark.parametrize("variant", [{}, {"steepest": 1}, {"raw": False}, {"ir_version": 3, "opset": 8}])
@pytest.mark.parametrize(
    ("slope_shape", "unfolded"),
    [((8, 1, 1), True), ((1, 8, 1, 1), True), ((1,), False), ((8,), False), ((8, 8, 8), False)],
)
def test_unfolding_never_changes_an_output(tmp_path, slope_shape, unfolded, variant):
    model = small_network(slope_shape, **variant)
    onnx.save(model, tmp_path / "réseau.onnx")
    assert_same_output(model, tmp_path / "réseau.onnx")
    rewritten = onnx.load_from_string(optimised(Graph(model.SerializeToString())))
    assert ("PRelu" not in [node.op_type for node in rewritten.graph.node]) == unfolded


def test_weights_may_lie_in_a_second_file(tmp_path):
    onnx.save(small_network((8, 1, 1)), tmp_path / "net.onnx", save_as_external_data=True, size_threshold=0)
    assert_same_output(small_network((8, 1, 1)), tmp_path / "net.onnx")


def test_telemetry_is_off_before_the_runtime_starts():
    script = """
import os, sys
def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ["ORT_DISABLE_TELEMETRY"])
sys.addaudithook(watch)
from kernelface.networks.onnx import Graph, Network
Network(Graph())
"""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True).stdout.split() == [b"1"]


def quantised_network():
    """A 1x1 convolution and a dense layer, with biases, stored as OpenCV's block quantiser stores them."""
    random = np.random.default_rng(0)
    arrays = {"widen": random.normal(size=(64, 3, 1, 1)), "shape": np.array([2, 64, 1, 1])}
    nodes = [helper.make_node("Conv", ["picture", "widen"], ["wide"], kernel_shape=[1, 1])]
    for name, rows, width in (("a", 2, 64), ("b", 16, 128)):
        parts = {
            f"{name}.stored": random.integers(-128, 128, (rows, width), np.int8),
            f"{name}.steps": random.uniform(0.01, 0.02, (rows, width // 32)),
            f"{name}.zeros": random.integers(-20, 20, (rows, width // 32), np.int8),
        }
        arrays |= parts | {f"{name}.bias": random.normal(0, 2e4, rows)}
        nodes.append(helper.make_node("DequantizeLinear", list(parts), [name], axis=1, block_size=32))
    nodes += [
        helper.make_node("Reshape", ["a", "shape"], ["kernel"]),
        helper.make_node("Conv", ["wide", "kernel", "a.bias"], ["narrow"], kernel_shape=[1, 1]),
        helper.make_node("Flatten", ["narrow"], ["flat"]),
        helper.make_node("Gemm", ["flat", "b", "b.bias"], ["result"], transB=1),
    ]
    weights = [numpy_helper.from_array(a.astype("f4") if a.dtype == float else a, name) for name, a in arrays.items()]
    picture = helper.make_tensor_value_info("picture", TensorProto.FLOAT, (1, 3, 8, 8))
    result = helper.make_tensor_value_info("result", TensorProto.FLOAT, (1, 16))
    graph = helper.make_graph(nodes, "quantised", [picture], [result], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def test_quantised_layers_are_computed_in_integers_and_only_rounded(tmp_path):
    model = quantised_network()
    onnx.save(model, tmp_path / "net.onnx")
    expected = exact_output(model)
    assert np.linalg.norm(Network(tmp_path / "net.onnx").run(PIXELS) - expected) < 0.02 * np.linalg.norm(expected)
    rewritten = onnx.load_from_string(optimised(Graph(model.SerializeToString())))
    assert not {"DequantizeLinear", "Gemm"} & {node.op_type for node in rewritten.graph.node}
