"""Pair each descriptor with the face finder that suits it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Literal

import numpy as np

from ..arrays import Floats, Pixels
from ..imaging.cascade import CascadeFinder
from ..imaging.faces import Face
from ..imaging.finder import Finder
from .kinds import PIXELS, TEXTURE, Kind, ear_kind, neural_kind
from .neural import Embedder
from .texture import describe_texture

DescriptorName = Literal["pixels", "texture", "neural"]


@dataclass(frozen=True)
class Describer:
    kind: Kind
    finder: Finder
    faces: Callable[[Sequence[Face]], Floats]

    def ears(self, crops: Sequence[Pixels]) -> Floats:
        if ear_kind(self.kind) == PIXELS:
            return _flatten(crops)
        return describe_texture(np.array(crops), symmetric=False)


class Describers:
    """One describer for each name. The networks load on first need, and are retried until they are there."""

    def __init__(self, weights: Path, embedding_model: Path | None) -> None:
        self._weights, self._embedding_model = weights, embedding_model
        self._loading = Lock()
        cascade = CascadeFinder()
        self._ready: dict[DescriptorName, Describer] = {
            "pixels": Describer(PIXELS, cascade, lambda faces: _flatten([face.crop for face in faces])),
            "texture": Describer(
                TEXTURE, cascade, lambda faces: describe_texture(np.array([face.crop for face in faces]))
            ),
        }

    def __getitem__(self, name: DescriptorName) -> Describer:
        if name not in self._ready:
            with self._loading:
                if name not in self._ready:
                    embedder = Embedder.load(self._weights, self._embedding_model)
                    kind = neural_kind(embedder.sha256)
                    self._ready[name] = Describer(kind, embedder.finder, embedder.describe)
        return self._ready[name]


def _flatten(crops: Sequence[Pixels]) -> Floats:
    return np.array(crops, np.float32).reshape(len(crops), -1)
