"""The forms in which a Python program holds its images."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from ..images.decode import Decodable

AnyImage = Decodable | str | PathLike[str] | bytearray | memoryview | BinaryIO
_MOST_CHANNELS = 4


def opened(image: AnyImage) -> Decodable:
    if isinstance(image, bytes | np.ndarray | Image.Image):
        return image
    if isinstance(image, str | PathLike):
        return Path(image).expanduser().read_bytes()
    if isinstance(image, bytearray | memoryview):
        return bytes(image)
    if hasattr(image, "read"):
        return image.read()
    raise TypeError(f"An image is a path, bytes, a file, a NumPy array or a Pillow image, not {type(image).__name__}.")


def listed(images: AnyImage | Iterable[AnyImage]) -> list[AnyImage]:
    """One image or many. An array is a stack of grey images unless its last axis is short enough to be colours."""
    if isinstance(images, np.ndarray):
        stacked = images.ndim > 3 or (images.ndim == 3 and images.shape[2] > _MOST_CHANNELS)
        return list(images) if stacked else [images]
    if isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read"):
        return [images]  # type: ignore[list-item]
    return list(images) if isinstance(images, Iterable) else [images]
