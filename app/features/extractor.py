"""Compute descriptors with what this machine has: always pixels and texture, and the networks if they are there."""

from collections.abc import Collection, Sequence
from pathlib import Path
from threading import Lock
from typing import cast

import numpy as np

from ..arrays import Floats, Pixels
from ..errors import Code, KernelfaceError
from ..faces.detection.best import BestDetector
from ..faces.detection.yunet import YuNetDetector
from ..faces.ears import Ear
from ..faces.face import Face
from ..networks.weights import SFACE, SFACE_FLOAT, YUNET, is_readable, locate, sha256_of, why_lacking
from ..settings import Settings
from .embedding import Embedder
from .kinds import ALTERED_VIEWS, MIRROR, Channel
from .records import how_to_calibrate, network_in, record_of
from .texture import describe_texture
from .views import altered_views, mirrored


class Extractor:
    """A network loads on first need, and is looked for until it is there."""

    def __init__(self, settings: Settings) -> None:
        self._folders, self._own_network = settings.weights_folders, settings.embedding_model
        self.detector = BestDetector(self._folders)
        self._embedders: dict[str, Embedder] = {}
        self._loading = Lock()

    @property
    def has_networks(self) -> bool:
        return self.missing_network is None

    @property
    def missing_network(self) -> str | None:
        """Which file is missing, if any, and what to do about it."""
        return error.detail if (error := self._why_lacking()) else None

    def preferred_network(self) -> str:
        """The one that a gallery takes when it is given a recipe."""
        self._require_networks()
        return network_in(self._embedding_files()[0])

    def uncalibrated(self, network: str) -> str | None:
        """What to say of a network whose record was never measured."""
        return how_to_calibrate(self._own_network) if network and not record_of(network).calibrated else None

    def align(self, network: str, faces: Sequence[Face]) -> list[Pixels]:
        return [self.embedder(network).align(face) for face in faces]

    def describe(
        self,
        channels: Collection[Channel],
        network: str,
        subjects: Sequence[Face | Ear],
        aligned: Sequence[Pixels] = (),
    ) -> dict[Channel, Floats]:
        """A row for each subject, in each channel. `aligned` saves aligning them again."""
        found = {}
        for channel in channels:
            if channel.from_network:
                aligned = aligned or self.align(network, cast(Sequence[Face], subjects))
                found[channel] = np.array([self.embed(channel, network, face) for face in aligned])
                continue
            crops = np.array([subject.crop for subject in subjects])
            if channel.descriptor == "texture":
                found[channel] = describe_texture(crops, symmetric=channel.source == "face")
            else:
                found[channel] = crops.reshape(len(crops), -1).astype(np.float32)
        return found

    def embed(self, channel: Channel, network: str, aligned: Pixels) -> Floats:
        shown = (
            altered_views(aligned)
            if channel == ALTERED_VIEWS
            else [mirrored(aligned) if channel == MIRROR else aligned]
        )
        return self.embedder(network).embed(shown).ravel()

    def embedder(self, network: str) -> Embedder:
        if network not in self._embedders:
            with self._loading:
                if network not in self._embedders:
                    self._embedders[network] = self._load(network)
        return self._embedders[network]

    def _load(self, network: str) -> Embedder:
        yunet, record = self._require_networks(), record_of(network)
        for path in self._embedding_files():
            if sha256_of(path) == record.sha256:
                return Embedder(path, yunet, record.input)
        raise KernelfaceError(
            Code.EMBEDDING_MISMATCH,
            f"The gallery was described with the network {record.sha256[:12]}, and this server has only "
            f"{sha256_of(self._embedding_files()[0])[:12]}. Give it that file, or describe the gallery again with this "
            "one: PUT /model with the recipe's name, or `kernelface model set`.",
        )

    def _require_networks(self) -> YuNetDetector:
        if error := self._why_lacking():
            raise KernelfaceError(error.code, f"The recipe needs the face networks. {error.detail}")
        return cast(YuNetDetector, self.detector.yunet)

    def _why_lacking(self) -> KernelfaceError | None:
        if self._own_network and not is_readable(self._own_network):
            return KernelfaceError(
                Code.WEIGHTS_MISSING,
                f"KERNELFACE_EMBEDDING_MODEL names {self._own_network}, which is missing. Correct it, or unset it.",
            )
        if self.detector.yunet and self._embedding_files():
            return None
        return why_lacking(SFACE if self.detector.yunet else YUNET, self._folders)

    def _embedding_files(self) -> list[Path]:
        """The preferred one first."""
        found = [self._own_network, *(locate(weights, self._folders) for weights in (SFACE, SFACE_FLOAT))]
        return [path for path in found if path]
