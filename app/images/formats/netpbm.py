"""PBM, PGM and PPM. Pillow is slower on them, and shears those damaged by line-ending conversion."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...arrays import Pixels
from ...errors import Code, KernelfaceError
from ..modes import peak_of, to_eight_bits
from ..picture import Picture, picture_of, reduction_for
from .limits import Limit

LIMIT = Limit("PGM or PPM", 70)

_NUMBER = rb"(?:\s++|#[^\r\n]*+)++(\d{1,10})"
_HEADER = re.compile(rb"P[2356]" + 3 * _NUMBER + rb"\s")
_BITMAP_HEADER = re.compile(rb"P[14]" + 2 * _NUMBER + rb"\s")
_MAX_HEADER_BYTES = 4 * 2**20
_COMMENT = re.compile(rb"#[^\r\n]*")
_MAX_COMMENTS = 1_000_000
_WHITESPACE = b" \t\n\v\f\r"


def read(data: bytes) -> Picture:
    kind = data[1:2]
    header = (_BITMAP_HEADER if kind in b"14" else _HEADER).match(data, 0, _MAX_HEADER_BYTES)
    width, height, white, *_ = (*map(int, header.groups()), 1) if header else (0, 0, 0)
    if not (header and width and height and 0 < white < 65536):
        raise ValueError("its header is unreadable")
    shape = (height, width, 3) if kind in b"36" else (height, width)
    count, start = width * height * (3 if kind in b"36" else 1), header.end()
    with LIMIT.room_for(width, height):
        if kind in b"123":
            samples = _read_text(data[start:], count, spaced=kind != b"1")
        elif kind == b"4":
            packed = _read_binary(data, start, (width + 7) // 8 * height, "u1")
            samples = np.unpackbits(packed.reshape(height, -1), axis=1, count=width)
        else:
            samples = _read_binary(data, start, count, "u1" if white < 256 else ">u2")
        pixels = _scaled(samples, white).reshape(shape)
        if kind in b"14":
            pixels = ~pixels
        if reduction_for(width, height) > 1:
            return picture_of(Image.fromarray(pixels))
    return Picture(pixels, width, height)


def _read_text(raster: bytes, count: int, *, spaced: bool) -> NDArray[Any]:
    raster = _COMMENT.sub(b"", raster, _MAX_COMMENTS).strip()
    if raster.translate(None, b"0123456789" + _WHITESPACE):
        raise ValueError("it has something other than numbers among its pixels")
    samples: NDArray[Any]
    if spaced:
        samples = np.fromstring(raster, np.uint16, sep=" ")
    else:
        samples = np.frombuffer(raster.translate(None, _WHITESPACE), np.uint8) - ord("0")
    if len(samples) < count:
        raise ValueError(f"it has {len(samples):,} of {count:,} values")
    return samples[:count]


def _read_binary(data: bytes, start: int, count: int, sample: str) -> NDArray[Any]:
    _check_intact(data, start, start + count * np.dtype(sample).itemsize)
    return np.frombuffer(data, sample, count, start)


def _scaled(samples: NDArray[Any], white: int) -> Pixels:
    if white == 255 and samples.dtype == np.uint8:
        return samples
    # As in a PNG, the greatest white may only be the size of the container.
    if white == 65535 and (peak := peak_of(samples)) < 2**12:
        return to_eight_bits(samples, peak)
    levels = np.minimum(np.arange(65536) * 255 / white, 255)
    return np.rint(levels).astype(np.uint8)[samples]


def _check_intact(data: bytes, start: int, end: int) -> None:
    # An intact header ends in one whitespace byte. A lone CR there is legal, so a raster that
    # starts with LF is suspect only with a second sign.
    header_converted = data[start - 1 : start + 1] == b"\r\n" and (len(data) > end or b"\r\n" in data[:start])
    # Surplus bytes alone may be a final newline or a second image. Conversion leaves no bare LF.
    raster_converted = (
        len(data) > end
        and data.find(b"\r\n", start, end + 1) >= 0
        and data.count(b"\r\n", start, end) == data.count(b"\n", start, end)
        and data[end:] != b"\n"
    )
    if header_converted or raster_converted:
        raise KernelfaceError(
            Code.DAMAGED_IMAGE,
            "This binary PGM or PPM was damaged by line-ending conversion (LF to CRLF), which shifts its "
            "pixels. Copy the original again in binary mode; in Git, mark such files as binary.",
        )
    if len(data) < end:
        raise KernelfaceError(
            Code.DAMAGED_IMAGE,
            f"The image is truncated: it has {len(data):,} of {end:,} bytes. It was cut short, or lost "
            "bytes to line-ending conversion. Send the original file again.",
        )
