"""Describe a face with an ONNX embedding network that has SFace's signature.

The input is float32 (1, 3, 112, 112), RGB in 0-255, with the face aligned to ArcFace's five-point template.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats, Pixels
from ..errors import Code, KernelfaceError
from ..imaging.faces import Face
from ..imaging.framing import CROP_LANDMARKS, CROP_SIZE
from ..imaging.geometry import Box, similarity, size_of, warp
from ..imaging.pool import Pool
from ..imaging.weights import SFACE, YUNET, sha256_of
from ..imaging.yunet import YuNetFinder

if TYPE_CHECKING:
    from cv2.dnn import Net

INPUT_SIZE = (112, 112)
ARCFACE_LANDMARKS = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)


class Embedder:
    """An embedding network, safe to share between threads. It is tried at once, so that a bad file shows now."""

    def __init__(self, path: Path, finder: YuNetFinder) -> None:
        from ..imaging.opencv import cv2

        self.finder = finder
        self._networks = Pool(lambda: cv2.dnn.readNetFromONNX(str(path)))
        with _blaming(path, "an ONNX embedding of 1x3x112x112 faces"), self._networks.borrow() as network:
            output = _embed(network, np.full((*INPUT_SIZE, 3), 128, np.uint8))
            if output.shape != (1, output.size) or output.size < 2 or not np.isfinite(output).all():
                raise ValueError("the output is not one vector")
        self.sha256 = sha256_of(path)
        self.dimension = output.size

    @classmethod
    def load(cls, folder: Path, embedding_model: Path | None) -> "Embedder":
        detector, embedding = folder / YUNET.filename, embedding_model or folder / SFACE.filename
        for path in (detector, embedding):
            if not path.is_file():
                raise KernelfaceError(
                    Code.WEIGHTS_MISSING,
                    f"The neural recipe needs {path}, which is missing. Run `kernelface weights pull`, or "
                    "correct KERNELFACE_WEIGHTS or KERNELFACE_EMBEDDING_MODEL.",
                )
        finder = YuNetFinder(detector)
        finder.find(np.zeros(INPUT_SIZE, np.uint8))
        return cls(embedding, finder)

    def embed(self, faces: Sequence[Face]) -> Floats:
        """Return float32 (n, dimension) rows as the network gives them: SFace's are longer for clearer faces."""
        rows = np.empty((len(faces), self.dimension), np.float32)
        for row, face in zip(rows, faces, strict=True):
            aligned = self._align(face)
            with self._networks.borrow() as network:
                row[:] = _embed(network, aligned)[0]
        return rows

    def describe(self, faces: Sequence[Face]) -> Floats:
        rows = self.embed(faces)
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)

    def _align(self, face: Face) -> Pixels:
        pixels, landmarks = face.surroundings, face.landmarks
        if landmarks is None:
            landmarks = self.finder.relocate(pixels, _guess_landmarks(face))
        if landmarks is None:
            return warp(face.crop, similarity(CROP_LANDMARKS, ARCFACE_LANDMARKS), INPUT_SIZE)
        # A second look from the first answer, so that the alignment hardly depends on where it started.
        if (better := self.finder.relocate(pixels, landmarks)) is not None:
            landmarks = better
        return warp(pixels, similarity(landmarks, ARCFACE_LANDMARKS), INPUT_SIZE)


def _guess_landmarks(face: Face) -> Floats:
    """Where the landmarks would be if the face's box, or else its whole picture, were a crop."""
    box = face.box or Box(0, 0, *size_of(face.surroundings))
    zoom = (box.area / (CROP_SIZE[0] * CROP_SIZE[1])) ** 0.5
    centre = np.array([box.x + box.width / 2, box.y + box.height / 2])
    return (CROP_LANDMARKS - np.divide(CROP_SIZE, 2)) * zoom + centre


def _embed(network: "Net", aligned: Pixels) -> Floats:
    planes = np.broadcast_to(np.atleast_3d(aligned), (*INPUT_SIZE, 3)).transpose(2, 0, 1)
    network.setInput(np.ascontiguousarray(planes[None], np.float32), "data")
    return np.array(network.forward(), np.float32)


@contextmanager
def _blaming(path: Path, expected: str) -> Iterator[None]:
    from ..imaging.opencv import cv2

    try:
        yield
    except (cv2.error, ValueError, OSError) as error:
        raise KernelfaceError(
            Code.WEIGHTS_INVALID,
            f"{path} cannot be read as {expected}. Replace it, or run `kernelface weights pull`.",
        ) from error
