"""The formats that need little more than a limit: BMP, GIF, WebP, AVIF and HEIC."""

import io

from PIL import Image

from ...errors import Code, KernelfaceError
from ..picture import Picture, orientation_in, picture_of
from .limits import Limit, MeteredStream

BMP = Limit("BMP", 70)
# Pillow expands run lengths in Python, which takes about a second at these limits.
RUN_LENGTH_BMP = Limit("run-length BMP", 13, 8)
GIF = Limit("GIF", 70)
# These codecs hold several copies of the picture, and are slow for each byte.
WEBP = Limit("WebP", 27, 32)
AVIF = Limit("AVIF", 27, 16)
HEIC = Limit("HEIC", 51, 16)


def read_bmp(data: bytes) -> Picture:
    from PIL.BmpImagePlugin import BmpImageFile

    image = BmpImageFile(io.BytesIO(data))
    limit = RUN_LENGTH_BMP if image.tile[0].codec_name == "bmp_rle" else BMP
    limit.check_bytes(data)
    return _read(image, limit)


def read_gif(data: bytes) -> Picture:
    from PIL.GifImagePlugin import GifImageFile

    return _read(GifImageFile(MeteredStream(data)), GIF)


def read_webp(data: bytes) -> Picture:
    from PIL.WebPImagePlugin import WebPImageFile

    WEBP.check_bytes(data)
    with WEBP.room_for(*_webp_size(data)):  # Opening it already allocates two canvases.
        image = WebPImageFile(MeteredStream(data))
        return picture_of(image, orientation_in(image.info.get("exif")))


def read_avif(data: bytes) -> Picture:
    from PIL.AvifImagePlugin import AvifImageFile

    AVIF.check_bytes(data)
    return _read(AvifImageFile(MeteredStream(data)), AVIF)


def read_heic(data: bytes) -> Picture:
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise KernelfaceError(
            Code.UNSUPPORTED_IMAGE,
            "HEIC images need the `heic` extra. Install `kernelface[heic]` on the server, or send a JPEG.",
        ) from error
    HEIC.check_bytes(data)
    return _read(HeifImageFile(MeteredStream(data)), HEIC)  # type: ignore[no-untyped-call]


def _read(image: Image.Image, limit: Limit) -> Picture:
    with limit.room_for(*image.size):
        return picture_of(image, orientation_in(image.info.get("exif")))


def _webp_size(data: bytes) -> tuple[int, int]:
    """From the first chunk (RFC 9649), which is extended, lossless or lossy."""
    if data[12:16] == b"VP8X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if data[12:16] == b"VP8L":
        bits = int.from_bytes(data[21:25], "little")
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return int.from_bytes(data[26:28], "little") & 0x3FFF, int.from_bytes(data[28:30], "little") & 0x3FFF
