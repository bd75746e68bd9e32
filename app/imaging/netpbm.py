"""Binary PGM and PPM. Pillow is slower on them, and shears those damaged by line-ending conversion."""

import re
from typing import NamedTuple

import numpy as np

from ..arrays import Pixels
from ..errors import Code, KernelfaceError

SIGNATURES = (b"P5", b"P6")

_NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d{1,10})"
_HEADER = re.compile(rb"P[56]" + 3 * _NUMBER + rb"\s")


class Header(NamedTuple):
    width: int
    height: int
    channels: int
    white: int
    length: int


def read_header(data: bytes) -> Header:
    match = _HEADER.match(data)
    width, height, white = map(int, match.groups()) if match else (0, 0, 0)
    if not (match and width and height and 0 < white < 65536):
        raise KernelfaceError(
            Code.DAMAGED_IMAGE, "The PGM or PPM header is truncated or invalid. Send the original file again."
        )
    return Header(width, height, 1 if data.startswith(b"P5") else 3, white, match.end())


def read_raster(data: bytes, header: Header) -> Pixels:
    """Return (height, width) or (height, width, 3) pixels in 0-255."""
    width, height, channels, white, start = header
    count = width * height * channels
    _check_intact(data, start, start + (count if white < 256 else 2 * count))
    samples = np.frombuffer(data, np.uint8 if white < 256 else ">u2", count, start)
    if white != 255:
        levels = np.minimum(np.arange(65536) * 255 / white, 255)
        samples = np.rint(levels).astype(np.uint8)[samples]
    return samples.reshape((height, width) if channels == 1 else (height, width, 3))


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
