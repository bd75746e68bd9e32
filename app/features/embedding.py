"""Describe a face with an ONNX embedding network that has SFace's signature.

The input is float32 (1, 3, 112, 112), RGB in 0-255, with the face aligned to ArcFace's five-point template.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..arrays import Floats, Pixels
from ..faces.alignment.framing import CROP_LANDMARKS
from ..faces.detection.yunet import YuNetDetector
from ..faces.face import Face
from ..images.geometry import Box, similarity, size_of, warp
from ..images.light import lighten

INPUT_SIZE = (112, 112)
ARCFACE_LANDMARKS = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)


class Embedder:
    """An embedding network, safe to share between threads. It is tried at once, so that a bad file shows now."""

    def __init__(self, path: Path, detector: YuNetDetector) -> None:
        from ..networks.runtime import Network, blaming

        self.detector = detector
        with blaming(path, "an ONNX embedding of 1x3x112x112 faces"):
            self._network = Network(path)
            output = self._network.run(np.full(INPUT_SIZE, 128, np.uint8))[0]
            if output.shape != (1, output.size) or output.size < 2 or not np.isfinite(output).all():
                raise ValueError("the output is not one vector")
        self.dimension = output.size

    def embed(self, faces: Sequence[Face]) -> Floats:
        """Return float32 (n, dimension) rows as the network gives them: SFace's are longer for clearer faces."""
        rows = np.empty((len(faces), self.dimension), np.float32)
        for row, face in zip(rows, faces, strict=True):
            row[:] = self._network.run(lighten(self._align(face)))[0][0]
        return rows

    def _align(self, face: Face) -> Pixels:
        pixels, landmarks = face.surroundings, face.landmarks
        if landmarks is None:
            landmarks = self.detector.locate(pixels, face.box or Box(0, 0, *size_of(pixels)))
        if landmarks is None:
            pixels, landmarks = face.crop, CROP_LANDMARKS
        return warp(pixels, similarity(landmarks, ARCFACE_LANDMARKS), INPUT_SIZE, for_network=True)
