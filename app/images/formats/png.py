"""PNG. Only the chunks that make the picture reach Pillow, which refuses a file for large text or profiles."""

import struct
import zlib
from contextlib import suppress

import numpy as np

from ..picture import MAX_EXIF_BYTES, Picture, orientation_in, picture_of
from .limits import Limit, MeteredStream, too_intricate

LIMIT = Limit("PNG", 70)
DEEP_LIMIT = Limit("16-bit colour PNG", 35)

_MAX_CHUNKS = 100_000
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
# Adam7's passes: the first column and row, and the steps between them.
_INTERLACED = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_EXIF_AS_TEXT = b"Raw profile type exif\0"
_STEP = 2**14  # which inflates to 16 MiB at most


def read(data: bytes) -> Picture:
    from PIL.PngImagePlugin import PngImageFile

    chunks, rows = _walk(data)
    width, height, depth, colour, interlaced = struct.unpack_from(">IIBB2x?", chunks[b"IHDR"], 8)
    bits = depth * _CHANNELS.get(colour, 1)
    with (DEEP_LIMIT if bits > 32 else LIMIT).room_for(width, height):
        header = [chunks[name] for name in (b"IHDR", b"PLTE", b"tRNS") if name in chunks]
        image = PngImageFile(MeteredStream(b"".join([data[:8], *header, *rows])))
        image.load()
        # Pillow stops quietly where the data does, and leaves the remaining rows zero.
        if interlaced or not np.frombuffer(image.crop((0, height - 1, width, height)).tobytes(), np.uint8).any():
            _check_whole(rows, _raster_bytes(width, height, bits, interlaced))
        return picture_of(image, orientation_in(_exif(chunks)))


def _walk(data: bytes) -> tuple[dict[bytes, memoryview], list[memoryview]]:
    """The first chunk of each kind, and all those of pixel data. Each has its length, name and checksum."""
    chunks: dict[bytes, memoryview] = {}
    rows: list[memoryview] = []
    view, start = memoryview(data), 8
    for _ in range(_MAX_CHUNKS):
        name = data[start + 4 : start + 8]
        if name == b"IEND" or not name.isalpha():
            if not rows or b"IHDR" not in chunks:
                raise ValueError("it ends before its pixels start")
            return chunks, rows
        chunk = view[start : start + 12 + int.from_bytes(data[start : start + 4])]
        if name == b"IDAT":
            rows.append(chunk)
        elif name not in (b"tEXt", b"zTXt") or data.startswith(_EXIF_AS_TEXT, start + 8):
            chunks.setdefault(name, chunk)
        start += len(chunk)
    raise too_intricate(f"over {_MAX_CHUNKS:,} chunks")


def _exif(chunks: dict[bytes, memoryview]) -> bytes | None:
    if b"eXIf" in chunks:
        return bytes(chunks[b"eXIf"][8:-4])
    # Before PNG had a chunk for it, ImageMagick and ExifTool wrote it as three lines of heading and then hex.
    if chunk := chunks.get(b"zTXt") or chunks.get(b"tEXt"):
        text = bytes(chunk[8 + len(_EXIF_AS_TEXT) : -4][:MAX_EXIF_BYTES])
        with suppress(zlib.error, ValueError):
            if b"zTXt" in chunks:
                text = zlib.decompressobj().decompress(text[1:], MAX_EXIF_BYTES)
            return bytes.fromhex(text.split(b"\n", 3)[-1].decode())
    return None


def _raster_bytes(width: int, height: int, bits: int, interlaced: bool) -> int:
    passes = _INTERLACED if interlaced else ((0, 0, 1, 1),)
    shapes = [(len(range(x, width, across)), len(range(y, height, down))) for x, y, across, down in passes]
    return sum(rows * (1 + (columns * bits + 7) // 8) for columns, rows in shapes if columns)


def _check_whole(rows: list[memoryview], expected: int) -> None:
    inflater = zlib.decompressobj()
    for content in (chunk[8 : 8 + int.from_bytes(chunk[:4])] for chunk in rows):
        for start in range(0, len(content), _STEP):
            expected -= len(inflater.decompress(content[start : start + _STEP], expected))
            if not expected:
                return
            if inflater.eof:
                raise ValueError("some of its rows are missing")
    raise ValueError("some of its rows are missing")
