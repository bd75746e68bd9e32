"""OpenCV's own pipeline on the same two networks, as its samples run it."""

from pathlib import Path

import cv2
import numpy as np

from kernelface.networks.weights import SFACE, YUNET


class OpenCvPipeline:
    def __init__(self, weights: Path) -> None:
        self._detector = cv2.FaceDetectorYN.create(str(weights / YUNET.filename), "", (640, 480), 0.8)
        self._aligner = cv2.FaceRecognizerSF.create(str(weights / SFACE.filename), "")
        self._network = cv2.dnn.readNetFromONNX(str(weights / SFACE.filename))

    def embed_file(self, data: bytes) -> None:
        self.embed(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR))

    def embed(self, picture: np.ndarray) -> None:
        """Embed only the best face of a 640x480 picture, although kernelface embeds every face."""
        if (found := self._detector.detect(picture)[1]) is not None:
            face = self._aligner.alignCrop(picture, found[0])
            # What `aligner.feature` does, but with the input named, which this file needs.
            self._network.setInput(cv2.dnn.blobFromImage(face, swapRB=True), "data")
            self._network.forward()
