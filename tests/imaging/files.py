"""Image files put together by hand, for what Pillow will not write."""

import struct
import zlib

import numpy as np


def png_chunk(name, content=b""):
    return len(content).to_bytes(4) + name + content + zlib.crc32(name + content).to_bytes(4)


def png(size, raster, depth=8, colour=0, interlaced=False, extra=b""):
    header = png_chunk(b"IHDR", struct.pack(">IIBB2x?", *size, depth, colour, interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + extra + png_chunk(b"IDAT", zlib.compress(raster, 1)) + png_chunk(b"IEND")


def bmp_of_runs(size, runs, colours=None):
    palette = b"".join(bytes([*colour[::-1], 0]) for colour in colours or [(level,) * 3 for level in range(256)])
    info = struct.pack("<IiiHHII8xII", 40, *size, 1, 8, 1, len(runs), 256, 0) + palette
    return struct.pack("<2sI4xI", b"BM", 14 + len(info) + len(runs), 14 + len(info)) + info + runs


def run_length_bmp(pixels, colours=None):
    """A run for each pixel, as ImageMagick writes a grey photo."""
    rows = (np.column_stack([np.ones_like(row), row]).tobytes() + b"\0\0" for row in pixels[::-1])
    return bmp_of_runs(pixels.shape[::-1], b"".join(rows) + b"\0\1", colours)


def jpeg_resized(data, width, height):
    """The same scans under a header that states another size."""
    frame = max(data.find(b"\xff\xc0"), data.find(b"\xff\xc2"))
    return data[: frame + 5] + struct.pack(">HH", height, width) + data[frame + 9 :]


def jpeg_with_more_scans(data, count):
    return data[:-2] + data[data.rindex(b"\xff\xda") : -2] * count + data[-2:]
