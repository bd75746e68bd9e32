"""A reader for each image format, with limits that bound the time and memory that any file can cost.

A reader raises ValueError, or whatever Pillow raises, for a damaged file. `codec.decode` turns that into a message.
Pillow's plugins are imported on use, because importing one registers it for the whole program.
"""

import io
import re
import struct
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..arrays import Pixels
from ..errors import Code, KernelfaceError
from .pixels import MAX_EXIF_BYTES, Picture, exif_orientation, peak_value, reduction_for, to_eight_bits, to_picture

MAX_IMAGE_BYTES = 64 * 2**20
# Pillow spends memory on each row as well as on each pixel.
_MAX_SIDE = 65_535
_PEAK_BYTES_AT_LIMIT = 500 * 2**20  # of memory, to decode the largest image of any format
_NEAR_LIMIT_FRACTION = 0.25
_one_large_image = threading.Lock()
# Enough for a PNG with a chunk for each row, or a TIFF with a strip for each.
_MAX_READS = 300_000

# JPEG (ITU T.81). Each segment starts with 0xFF and a marker, and the frame's marker names the kind of coding.
_MAX_SEGMENTS = 5_000
_MAX_TABLE_BYTES = 2**16
_SCAN, _END, _JFIF, _EXIF = 0xDA, 0xD9, 0xE0, 0xE1
_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAMES = (0xC0, 0xC1), (0xC2, 0xCA)
_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# Of the application segments, only JFIF's and Adobe's say how to read the pixels.
_METADATA = {*range(0xE1, 0xF0), 0xFE} - {0xEE}
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_END_MARKER = b"\xff\xd9"
_ONE_BITS = b"\xff\x00"

# PNG
_MAX_CHUNKS = 100_000
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
# Adam7's passes: the first column and row, and the steps between them.
_INTERLACED = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_EXIF_AS_TEXT = b"Raw profile type exif\0"
_INFLATE_STEP_BYTES = 2**14  # which inflates to 16 MiB at most

# PGM and PPM
_NUMBER = rb"(?:\s++|#[^\r\n]*+)++(\d{1,10})"
_NETPBM_HEADER = re.compile(rb"P[2356]" + 3 * _NUMBER + rb"\s")
_BITMAP_HEADER = re.compile(rb"P[14]" + 2 * _NUMBER + rb"\s")
_MAX_HEADER_BYTES = 4 * 2**20
_COMMENT = re.compile(rb"#[^\r\n]*")
_MAX_COMMENTS = 1_000_000
_WHITESPACE = b" \t\n\v\f\r"

# TIFF's tags, and their values and types
_BITS, _PHOTOMETRIC, _DESCRIPTION, _ORIENTATION, _TILE_WIDTH, _TILE_LENGTH = 258, 262, 270, 274, 322, 323
_FIRST_METADATA_TAG = 700
_WHITE_IS_ZERO, _BLACK_IS_ZERO = 0, 1
_SHORT, _LONG = 3, 4
_MAX_VALUES = 3 * 2**16  # a 16-bit colour map, or a strip for each row of each plane


class Limit(NamedTuple):
    """The largest accepted file of one format. `python -m benchmarks.formats` measures the cost at each limit."""

    name: str
    megapixels: float
    mebibytes: int = MAX_IMAGE_BYTES >> 20

    def check_bytes(self, data: bytes) -> None:
        if len(data) > self.mebibytes << 20:
            raise KernelfaceError(
                Code.TOO_LARGE, f"The limit for {self.name} is {self.mebibytes} MiB. Send a smaller image."
            )

    def check_size(self, width: int, height: int) -> None:
        if width * height > self.megapixels * 1e6 or max(width, height) > _MAX_SIDE:
            raise KernelfaceError(
                Code.TOO_MANY_PIXELS,
                f"The image is {width}x{height}. The limit for {self.name} is {self.megapixels:.0f} megapixels, and "
                f"{_MAX_SIDE:,} pixels on a side. Send a smaller one.",
            )

    @contextmanager
    def reserve_memory(self, width: int, height: int) -> Iterator[None]:
        """Check the size, and let only one thread at a time decode an image that is near the limit."""
        self.check_size(width, height)
        fraction = width * height / (self.megapixels * 1e6)
        if fraction < _NEAR_LIMIT_FRACTION:
            yield
            return
        with _one_large_image:
            # Codecs report a failed allocation as a damaged file, so fail here first. Untouched memory costs nothing.
            np.empty(int(fraction * _PEAK_BYTES_AT_LIMIT), np.uint8)
            yield


# A JPEG with a single scan is reduced while it is read. With more scans, libjpeg first holds every coefficient.
BASELINE_JPEG = Limit("JPEG", 210)
PROGRESSIVE_JPEG = Limit("progressive JPEG", 70, 48)
UNUSUAL_JPEG = Limit("arithmetic or lossless JPEG", 13, 8)
# Each scan is a pass over its components. Encoders write about ten, which is 14 passes in colour.
_MAX_PIXEL_PASSES = 16 * PROGRESSIVE_JPEG.megapixels * 1e6
PNG = Limit("PNG", 70)
DEEP_PNG = Limit("16-bit colour PNG", 35)
NETPBM = Limit("PGM or PPM", 70)
TIFF = Limit("TIFF", 51)
DEEP_TIFF = Limit("16-bit colour TIFF", 25)
BMP = Limit("BMP", 70)
# Pillow expands run lengths in Python, which takes about a second at these limits.
RUN_LENGTH_BMP = Limit("run-length BMP", 13, 8)
GIF = Limit("GIF", 70)
# These codecs hold several copies of the image, and are slow per byte.
WEBP = Limit("WebP", 27, 32)
AVIF = Limit("AVIF", 27, 16)
HEIC = Limit("HEIC", 51, 16)


def _too_complex_error(what: str) -> KernelfaceError:
    return KernelfaceError(
        Code.TOO_LARGE, f"The image has {what}, far more than any camera or editor writes. Save it again as a JPEG."
    )


class _MeteredStream(io.BytesIO):
    """A stream that allows a limited number of reads, which bounds the time of Pillow's Python parsers."""

    _reads = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self._reads += 1
        if self._reads > _MAX_READS:
            raise _too_complex_error("a great many small pieces")
        return super().read(size)


def declared_size(data: bytes) -> tuple[int, int] | None:
    """Read the width and height of a JPEG, PNG, PGM or PPM without decoding it. Other files give None."""
    with suppress(ValueError, IndexError, KernelfaceError):  # the format's reader reports the damage
        if data.startswith(b"\xff\xd8"):
            return _Jpeg(data).size
    if data.startswith(b"\x89PNG") and data[12:16] == b"IHDR":
        return int.from_bytes(data[16:20]), int.from_bytes(data[20:24])
    return (int(header[1]), int(header[2])) if (header := _netpbm_header(data)) else None


class _Jpeg:
    """The segments of a JPEG file that decoding needs."""

    def __init__(self, data: bytes) -> None:
        self.header = bytearray(data[:2])  # the segments before the first scan, without metadata
        self.exif = b""
        self.frame_type = 0
        self.size = (0, 0)
        self.components = b""  # their ids
        self.scans: list[bytes] = []  # the header of each scan, which starts with its number of components
        self.first_scan = 0  # its offset in the file
        self.has_end_marker = False
        position = 2
        for _ in range(_MAX_SEGMENTS):
            if not (found := _MARKER.search(data, position)) or (marker := found[0][1]) == _END:
                if not self.scans:
                    raise ValueError("it ends before its pixels start")
                self.has_end_marker = bool(found)
                return
            start = found.start()
            position = start + 2 + max(int.from_bytes(data[start + 2 : start + 4]), 2)
            content = data[start + 4 : position]
            is_metadata = marker in _METADATA or (marker == _JFIF and not content.startswith(b"JFIF"))
            if marker == _SCAN:
                self.first_scan = self.first_scan or start
                self.scans.append(content)
                if self.is_single_scan:
                    return
            elif marker == _EXIF and content.startswith(b"Exif\0"):
                self.exif = self.exif or content
            elif not is_metadata and not self.scans:
                if marker in _FRAMES:
                    self.frame_type, self.components = marker, content[6::3]
                    self.size = int.from_bytes(content[3:5]), int.from_bytes(content[1:3])
                if len(self.header) > _MAX_TABLE_BYTES:
                    break
                self.header += data[start:position]
        raise _too_complex_error("thousands of segments or tables")

    @property
    def is_single_scan(self) -> bool:
        """Whether the first scan holds the whole image."""
        return self.frame_type in _SEQUENTIAL_FRAMES and self.scans[0][0] == len(self.components)

    @property
    def has_every_scan(self) -> bool:
        """Whether the file is progressive, and has a scan for the last bit of each coefficient of each component."""
        sent = set()
        for scan in self.scans:
            first, last, bits = scan[-3:]
            if not bits & 0x0F:
                sent |= {(component, index) for component in scan[1:-3:2][:4] for index in range(first, last + 1)}
        return self.frame_type in _PROGRESSIVE_FRAMES and len(sent) >= 64 * len(self.components)


def read_jpeg(data: bytes) -> Picture:
    jpeg = _Jpeg(data)
    (width, height), scans = jpeg.size, memoryview(data)[jpeg.first_scan :]
    if jpeg.is_single_scan:
        BASELINE_JPEG.check_size(width, height)
        # At an end marker libjpeg silently paints missing rows grey, but without the marker it reports truncation. The
        # padding feeds its 8-byte look-ahead, and tolerates a camera that ends its frame a few blocks early.
        if data.endswith(_END_MARKER):
            return _decode_jpeg(jpeg, scans[:-2], _ONE_BITS * (8 + width))
        return _decode_jpeg(jpeg, scans, _ONE_BITS * 8)

    limit = PROGRESSIVE_JPEG if jpeg.frame_type in _HUFFMAN_FRAMES else UNUSUAL_JPEG
    if len(jpeg.components) > 3:  # CMYK takes more memory
        limit = Limit(f"this kind of {limit.name}", limit.megapixels / 2, limit.mebibytes // 2)
    limit.check_bytes(data)
    limit.check_size(width, height)
    if sum(scan[0] for scan in jpeg.scans) * width * height > _MAX_PIXEL_PASSES:
        raise _too_complex_error(f"{len(jpeg.scans)} scans")
    # The last scan of a progressive JPEG adds only the finest detail, so it may be incomplete.
    if not jpeg.has_end_marker and not jpeg.has_every_scan:
        raise ValueError("it ends before its last scan does")
    with limit.reserve_memory(width, height):
        return _decode_jpeg(jpeg, scans, _END_MARKER)


def _decode_jpeg(jpeg: _Jpeg, scans: memoryview, ending: bytes) -> Picture:
    from PIL.JpegImagePlugin import JpegImageFile

    data = b"".join([jpeg.header, scans, ending])
    image = JpegImageFile(io.BytesIO(data))
    image.decodermaxblock = len(data)  # with smaller blocks, libjpeg rescans long padding for each block
    width, height = jpeg.size
    if (reduction := reduction_for(width, height)) > 1 and jpeg.frame_type in _SEQUENTIAL_FRAMES + _PROGRESSIVE_FRAMES:
        image.draft(None, (max(width // reduction, 1), max(height // reduction, 1)))
    return to_picture(image, exif_orientation(jpeg.exif), jpeg.size)


def read_png(data: bytes) -> Picture:
    from PIL.PngImagePlugin import PngImageFile

    chunks, idat = _walk_png_chunks(data)
    width, height, depth, colour, interlaced = struct.unpack_from(">IIBB2x?", chunks[b"IHDR"], 8)
    bits = depth * _CHANNELS.get(colour, 1)
    with (DEEP_PNG if bits > 32 else PNG).reserve_memory(width, height):
        header = [chunks[name] for name in (b"IHDR", b"PLTE", b"tRNS") if name in chunks]
        image = PngImageFile(_MeteredStream(b"".join([data[:8], *header, *idat])))
        image.load()
        # Pillow stops silently where the data ends, and leaves the remaining rows zero.
        if interlaced or not np.frombuffer(image.crop((0, height - 1, width, height)).tobytes(), np.uint8).any():
            _check_png_complete(idat, width, height, bits, interlaced)
        return to_picture(image, exif_orientation(_png_exif(chunks)))


def _walk_png_chunks(data: bytes) -> tuple[dict[bytes, memoryview], list[memoryview]]:
    """Return the first chunk of each type, and all IDAT chunks. Each includes its length, name and checksum."""
    chunks: dict[bytes, memoryview] = {}
    idat: list[memoryview] = []
    view, start = memoryview(data), 8
    for _ in range(_MAX_CHUNKS):
        name = data[start + 4 : start + 8]
        if name == b"IEND" or not name.isalpha():
            if not idat or b"IHDR" not in chunks:
                raise ValueError("it ends before its pixels start")
            return chunks, idat
        chunk = view[start : start + 12 + int.from_bytes(data[start : start + 4])]
        if name == b"IDAT":
            idat.append(chunk)
        elif name not in (b"tEXt", b"zTXt") or data.startswith(_EXIF_AS_TEXT, start + 8):
            chunks.setdefault(name, chunk)
        start += len(chunk)
    raise _too_complex_error(f"over {_MAX_CHUNKS:,} chunks")


def _png_exif(chunks: dict[bytes, memoryview]) -> bytes | None:
    if b"eXIf" in chunks:
        return bytes(chunks[b"eXIf"][8:-4])
    # Before PNG had an EXIF chunk, ImageMagick and ExifTool wrote a text chunk: three header lines, then hex.
    if chunk := chunks.get(b"zTXt") or chunks.get(b"tEXt"):
        text = bytes(chunk[8 + len(_EXIF_AS_TEXT) : -4][:MAX_EXIF_BYTES])
        with suppress(zlib.error, ValueError):
            if b"zTXt" in chunks:
                text = zlib.decompressobj().decompress(text[1:], MAX_EXIF_BYTES)
            return bytes.fromhex(text.split(b"\n", 3)[-1].decode())
    return None


def _check_png_complete(idat: list[memoryview], width: int, height: int, bits: int, interlaced: bool) -> None:
    """Raise unless the IDAT chunks inflate to as many bytes as an image with `bits` for each pixel needs."""
    missing = 0
    for x, y, across, down in _INTERLACED if interlaced else [(0, 0, 1, 1)]:
        if columns := len(range(x, width, across)):
            missing += len(range(y, height, down)) * (1 + (columns * bits + 7) // 8)  # a row starts with its filter
    inflater = zlib.decompressobj()
    for content in (chunk[8 : 8 + int.from_bytes(chunk[:4])] for chunk in idat):
        for start in range(0, len(content), _INFLATE_STEP_BYTES):
            if missing and not inflater.eof:
                missing -= len(inflater.decompress(content[start : start + _INFLATE_STEP_BYTES], missing))
    if missing:
        raise ValueError("some of its rows are missing")


def read_netpbm(data: bytes) -> Picture:
    """Read a PBM, PGM or PPM. Pillow's reader is slow for ASCII and deep files, and misses converted line endings."""
    if not (header := _netpbm_header(data)):
        raise ValueError("its header is unreadable")
    kind, width, height, start = data[1:2], int(header[1]), int(header[2]), header.end()
    white = 1 if kind in b"14" else int(header[3])
    if not (width and height and 0 < white < 65536):
        raise ValueError("its header is unreadable")
    shape = (height, width, 3) if kind in b"36" else (height, width)
    with NETPBM.reserve_memory(width, height):
        if kind in b"123":
            samples = _read_ascii_raster(data[start:], prod(shape), spaced=kind != b"1")
        elif kind == b"4":
            packed = _read_binary_raster(data, start, (width + 7) // 8 * height, "u1")
            samples = np.unpackbits(packed.reshape(height, -1), axis=1, count=width)
        else:
            samples = _read_binary_raster(data, start, prod(shape), "u1" if white < 256 else ">u2")
        pixels = _scaled(samples, white).reshape(shape)
        if kind in b"14":  # in a bitmap, 1 is black
            pixels = ~pixels
        if reduction_for(width, height) > 1:
            return to_picture(Image.fromarray(pixels))
    return Picture(pixels, width, height)


def _netpbm_header(data: bytes) -> re.Match[bytes] | None:
    return (_BITMAP_HEADER if data[1:2] in b"14" else _NETPBM_HEADER).match(data, 0, _MAX_HEADER_BYTES)


def _read_ascii_raster(raster: bytes, count: int, *, spaced: bool) -> NDArray[Any]:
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


def _scaled(samples: NDArray[Any], white: int) -> Pixels:
    if white == 255 and samples.dtype == np.uint8:
        return samples
    # As in a PNG, a maximum of 65535 may only give the size of the container, and not the camera's bit depth.
    if white == 65535 and (peak := peak_value(samples)) < 2**12:
        return to_eight_bits(samples, peak)
    levels = np.minimum(np.arange(65536) * 255 / white, 255)
    return np.rint(levels).astype(np.uint8)[samples]


def _read_binary_raster(data: bytes, start: int, count: int, sample_type: str) -> NDArray[Any]:
    """Read `count` samples. Raises if they are truncated, or were shifted by a conversion of line endings."""
    end = start + count * np.dtype(sample_type).itemsize
    # An intact header ends in one whitespace byte. A lone CR is legal there, so a raster that starts with LF counts as
    # converted only if there is further evidence.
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
    return np.frombuffer(data, sample_type, count, start)


def read_tiff(data: bytes) -> Picture:
    from PIL.TiffImagePlugin import TiffImageFile

    data, orientation, inverted = _strip_tiff_metadata(data)
    image = TiffImageFile(_MeteredStream(data))
    tags = image.tag_v2
    limit = DEEP_TIFF if sum(tags.get(_BITS, ())) > 32 else TIFF
    limit.check_size(tags.get(_TILE_WIDTH, 1), tags.get(_TILE_LENGTH, 1))
    boxes = [tile.extents for tile in image.tile if tile.extents]
    if sum((right - left) * (bottom - top) for left, top, right, bottom in boxes) > 4 * image.width * image.height:
        raise ValueError("its strips overlap")
    with limit.reserve_memory(*image.size):
        picture = to_picture(image, orientation)
    return picture._replace(pixels=~picture.pixels) if inverted else picture


def _strip_tiff_metadata(data: bytes) -> tuple[bytes, int, bool]:
    """Strip the metadata from a TIFF's first directory. Return the file, its orientation, and whether white is zero.

    Otherwise Pillow would trust XMP, ignore WhiteIsZero above 8 bits, and rotate a large image before reducing it. That
    gives different pixels, so a repeated upload would no longer match its stored digest.
    """
    order = "<" if data.startswith(b"II") else ">"
    big = b"+" in data[2:4]
    offset, counter = (order + "Q",) * 2 if big else (order + "I", order + "H")
    word = struct.calcsize(offset)
    (start,) = struct.unpack_from(offset, data, word)
    (count,) = struct.unpack_from(counter, data, start)
    layout = [("tag", order + "H"), ("type", order + "H"), ("count", offset), ("value", f"V{word}")]
    entries = np.frombuffer(data, layout, min(count, 2**16), start + struct.calcsize(counter))

    def value_of(tag: int) -> int | None:
        for entry in entries[entries["tag"] == tag][:1]:
            return int(struct.unpack_from(order + ("I" if entry["type"] == _LONG else "H"), bytes(entry["value"]))[0])
        return None

    kept = entries[(entries["tag"] < _FIRST_METADATA_TAG) & ~np.isin(entries["tag"], (_DESCRIPTION, _ORIENTATION))]
    if kept["count"].max(initial=0) > _MAX_VALUES:
        raise _too_complex_error(f"a tag with over {_MAX_VALUES:,} values")
    if inverted := value_of(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        black = struct.pack(order + "H", _BLACK_IS_ZERO).ljust(word, b"\0")
        kept[kept["tag"] == _PHOTOMETRIC] = (_PHOTOMETRIC, _SHORT, 1, black)
    directory = struct.pack(counter, len(kept)) + kept.tobytes() + bytes(word)
    view = memoryview(data)
    return b"".join([view[:start], directory, view[start + len(directory) :]]), value_of(_ORIENTATION) or 1, inverted


def read_bmp(data: bytes) -> Picture:
    from PIL.BmpImagePlugin import BmpImageFile

    image = BmpImageFile(io.BytesIO(data))
    limit = RUN_LENGTH_BMP if image.tile[0].codec_name == "bmp_rle" else BMP
    limit.check_bytes(data)
    return _read_with_pillow(image, limit)


def read_gif(data: bytes) -> Picture:
    from PIL.GifImagePlugin import GifImageFile

    return _read_with_pillow(GifImageFile(_MeteredStream(data)), GIF)


def read_webp(data: bytes) -> Picture:
    from PIL.WebPImagePlugin import WebPImageFile

    WEBP.check_bytes(data)
    with WEBP.reserve_memory(*_webp_size(data)):  # opening the file already allocates two canvases
        return to_picture(WebPImageFile(io.BytesIO(data)))


def read_avif(data: bytes) -> Picture:
    from PIL.AvifImagePlugin import AvifImageFile

    AVIF.check_bytes(data)
    return _read_with_pillow(AvifImageFile(_MeteredStream(data)), AVIF)


def read_heic(data: bytes) -> Picture:
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise KernelfaceError(
            Code.UNSUPPORTED_IMAGE,
            "HEIC images need the `heic` extra. Install `kernelface[heic]` on the server, or send a JPEG.",
        ) from error
    HEIC.check_bytes(data)
    return _read_with_pillow(HeifImageFile(_MeteredStream(data)), HEIC)  # type: ignore[no-untyped-call]


def _read_with_pillow(image: Image.Image, limit: Limit) -> Picture:
    with limit.reserve_memory(*image.size):
        return to_picture(image)


def _webp_size(data: bytes) -> tuple[int, int]:
    """Read the size from the first chunk (RFC 9649), which is extended, lossless or lossy."""
    if data[12:16] == b"VP8X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if data[12:16] == b"VP8L":
        bits = int.from_bytes(data[21:25], "little")
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return int.from_bytes(data[26:28], "little") & 0x3FFF, int.from_bytes(data[28:30], "little") & 0x3FFF
