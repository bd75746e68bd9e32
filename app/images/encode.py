"""The stored forms of pixels. They are made from arrays, so they carry no metadata."""

import io
import zlib

from PIL import Image

from ..arrays import Pixels
from .decode import decode


def encode_png(pixels: Pixels) -> bytes:
    # On photographs, run lengths are both quicker and smaller than a search for matches.
    return _encode(pixels, "PNG", compress_level=1, compress_type=zlib.Z_RLE)


def encode_jpeg(pixels: Pixels) -> bytes:
    return _encode(pixels, "JPEG", quality=95, subsampling=0)


def decode_png(data: bytes) -> Pixels:
    return decode(data).pixels


def _encode(pixels: Pixels, kind: str, **options: int) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind, **options)
    return stream.getvalue()
