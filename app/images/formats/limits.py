"""How much of each format is read. At its limits, a file costs about 3 CPU seconds and 600 MB at most."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ...errors import Code, KernelfaceError
from ..large import about_to_decode

MAX_IMAGE_BYTES = 64 * 2**20
# Pillow spends memory on each row as well as on each pixel.
MAX_SIDE = 65_535

_MEMORY_AT_THE_LIMIT = 500 * 2**20
_LARGE_SHARE = 0.25
_one_large_image = threading.Lock()
# Enough for a PNG with a chunk for each row, or a TIFF with a strip for each.
_MAX_READS = 300_000


class Limit(NamedTuple):
    """`name` is what a refusal calls the format. `python -m benchmarks.formats` measures the cost at each limit."""

    name: str
    megapixels: float
    mebibytes: int = MAX_IMAGE_BYTES >> 20

    def check_bytes(self, data: bytes) -> None:
        if len(data) > self.mebibytes << 20:
            raise KernelfaceError(
                Code.TOO_LARGE, f"The limit for {self.name} is {self.mebibytes} MiB. Send a smaller image."
            )

    def check_size(self, width: int, height: int) -> None:
        if width * height > self.megapixels * 1e6 or max(width, height) > MAX_SIDE:
            raise KernelfaceError(
                Code.TOO_MANY_PIXELS,
                f"The image is {width}x{height}. The limit for {self.name} is {self.megapixels:.0f} megapixels, and "
                f"{MAX_SIDE:,} pixels on a side. Send a smaller one.",
            )
        about_to_decode(width, height)

    @contextmanager
    def room_for(self, width: int, height: int) -> Iterator[None]:
        """Check the size, and let large pictures through one at a time."""
        self.check_size(width, height)
        share = width * height / (self.megapixels * 1e6)
        if share < _LARGE_SHARE:
            yield
            return
        with _one_large_image:
            # Codecs report a failed allocation as damage, so fail here instead. Untouched memory costs nothing.
            np.empty(int(share * _MEMORY_AT_THE_LIMIT), np.uint8)
            yield


def too_intricate(what: str) -> KernelfaceError:
    return KernelfaceError(
        Code.TOO_LARGE, f"The image has {what}, far more than any camera or editor writes. Save it again as a JPEG."
    )


class MeteredStream(io.BytesIO):
    """Pillow parses in Python, a read or two for each piece of a file, so counting reads bounds its time."""

    _reads = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self._reads += 1
        if self._reads > _MAX_READS:
            raise too_intricate("a great many small pieces")
        return super().read(size)
