"""A short cut for the commonest crop, which skips Pillow's slow handling of chunks."""

import struct
import zlib

import numpy as np
from PIL import Image

from ..arrays import Pixels
from .framing import CROP_SIZE

_IHDR = b"IHDR" + struct.pack(">II5B", *CROP_SIZE, 8, 0, 0, 0, 0)
_HEAD = b"\x89PNG\r\n\x1a\n\0\0\0\r" + _IHDR + zlib.crc32(_IHDR).to_bytes(4)
_TAIL = b"\0\0\0\0IEND" + zlib.crc32(b"IEND").to_bytes(4)


def read_plain_crop(data: bytes) -> Pixels | None:
    """Decode a 92x112 8-bit grey PNG that has one data chunk and no metadata. Anything else gives None."""
    if not (data.startswith(_HEAD) and data.endswith(_TAIL)):
        return None
    chunk = data[len(_HEAD) : -len(_TAIL)]
    if chunk[4:8] != b"IDAT" or int.from_bytes(chunk[:4]) != len(chunk) - 12:
        return None
    try:
        return np.asarray(Image.frombytes("L", CROP_SIZE, chunk[8:-4], "zip", "L"))
    except ValueError:
        return None
