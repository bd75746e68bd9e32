"""Align a face to ArcFace's five-point template, and embed it with an ONNX network."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..arrays import Floats, Pixels
from ..faces.alignment.framing import CROP_LANDMARKS
from ..faces.detection.yunet import YuNetDetector
from ..faces.face import Face
from ..images.geometry import Box, similarity, size_of, warp
from ..images.light import lighten
from .records import Input

ALIGNED_SIZE = (112, 112)
ARCFACE_LANDMARKS = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
_LEVELS_AS_THEY_ARE = Input()


class Embedder:
    """An embedding network, safe to share between threads. It is tried at once, so that a bad file shows now."""

    def __init__(self, path: Path, detector: YuNetDetector, wants: Input = _LEVELS_AS_THEY_ARE) -> None:
        from ..networks.runtime import Network, blaming

        self.detector, self.wants = detector, wants
        advice = "A network of your own needs `kernelface weights calibrate`, which finds the input that it takes."
        with blaming(path, f"an ONNX embedding of {wants.size[0]}x{wants.size[1]} faces", advice):
            self._network = Network(path)
            output = self._run(np.full(ALIGNED_SIZE, 128, np.uint8))
            if max(output.shape) != output.size or output.size < 2 or not np.isfinite(output).all():
                raise ValueError("the output is not one vector")
        self.dimension = output.size

    def align(self, face: Face) -> Pixels:
        """Grey or RGB, at `ALIGNED_SIZE` whatever the network's own size."""
        pixels, landmarks = face.surroundings, face.landmarks
        if landmarks is None:
            landmarks = self.detector.locate(pixels, face.box or Box(0, 0, *size_of(pixels)))
        if landmarks is None:
            pixels, landmarks = face.crop, CROP_LANDMARKS
        return warp(pixels, similarity(landmarks, ARCFACE_LANDMARKS), ALIGNED_SIZE, for_network=True)

    def embed(self, faces: Sequence[Pixels]) -> Floats:
        """Return float32 (n, dimension) rows as the network gives them, since a length may tell a face's clarity."""
        rows = np.empty((len(faces), self.dimension), np.float32)
        for row, face in zip(rows, faces, strict=True):
            row[:] = self._run(lighten(face)).ravel()
        return rows

    def _run(self, aligned: Pixels) -> Floats:
        return self._network.run_tensor(_tensor(aligned, self.wants))[0]


def _tensor(aligned: Pixels, wants: Input) -> Floats:
    if wants.size != ALIGNED_SIZE:  # a narrower input loses the sides, as the older 96x112 template does
        zoom = max(wants.size) / ALIGNED_SIZE[0]
        across, down = (np.array(wants.size) - max(wants.size) + zoom - 1) / 2
        aligned = warp(aligned, np.array([[zoom, 0, across], [0, zoom, down]]), wants.size)
    planes = np.empty((3, *aligned.shape[:2]), np.float32)
    planes[:] = aligned if aligned.ndim == 2 else aligned.transpose(2, 0, 1)[:: 1 if wants.channels == "RGB" else -1]
    planes -= np.array(wants.mean, np.float32)[:, None, None]
    planes /= np.array(wants.deviation, np.float32)[:, None, None]
    return np.ascontiguousarray(planes.transpose(1, 2, 0) if wants.channels_last else planes)[None]
