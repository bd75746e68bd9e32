"""ONNX Runtime, configured for a server. Import this inside functions, so that a gallery of crops never loads it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ..arrays import Floats, Pixels
from ..errors import Code, KernelfaceError
from .onnx import optimise_graph

# ONNX Runtime's official builds send telemetry to Microsoft on every system, unless this is set before they start.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

# This covers a program that started ONNX Runtime before it imported kernelface.
onnxruntime.disable_telemetry_events()


class Network:
    """A network whose input is one image. Several threads may run it at the same time."""

    def __init__(self, onnx: Path | bytes, *, any_size: bool = False) -> None:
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
