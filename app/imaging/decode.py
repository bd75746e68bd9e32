"""Turn an upload into upright 8-bit pixels of bounded size, whatever its name or type claims."""

import io
import threading
import warnings
from contextlib import nullcontext
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..arrays import Pixels
from ..errors import Code, KernelfaceError
from . import netpbm
from .geometry import size_of
from .modes import flatten
from .plain_png import read_plain_crop

MAX_IMAGE_BYTES = 64 * 2**20
# A baseline JPEG is scaled down while it is read. Everything else is first held at full size.
MAX_PIXELS = 210_000_000
MAX_BUFFERED_PIXELS = 70_000_000
# Pillow spends memory on each row as well as on each pixel.
MAX_SIDE = 65_535
# Larger pictures are halved until their long side is below this.
WORKING_SIDE = 2560

# Each scan of a progressive JPEG is a pass over the whole image. Encoders write about ten.
_MAX_SCANS = 500
_START_OF_SCAN = b"\xff\xda"

_LARGE_PIXELS = 16_000_000
_one_large_image = threading.Lock()

# Pillow's own guard would refuse a 200 MP photo; `_check_size` is the stricter one for the rest.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
# Its warnings are about the upload, not the server, and would let any client fill the log.
warnings.filterwarnings("ignore", module=r"PIL\.")

_SIGNATURES = {
    "JPEG": (b"\xff\xd8",),
    "PNG": (b"\x89PNG",),
    "PPM": (b"P1", b"P2", b"P3", b"P4"),
    "BMP": (b"BM",),
    "GIF": (b"GIF8",),
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
}
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = {_UPRIGHT[orientation] for orientation in (5, 6, 7, 8)}


class Picture(NamedTuple):
    """Upright pixels, (h, w) or RGB (h, w, 3), and the upright size before any reduction."""

    pixels: Pixels
    width: int
    height: int


def decode(data: bytes) -> Picture:
    if not data:
        raise KernelfaceError(Code.EMPTY_FILE, "The file is empty. Send an image.")
    if len(data) > MAX_IMAGE_BYTES:
        raise KernelfaceError(
            Code.TOO_LARGE, f"The image is over the limit of {MAX_IMAGE_BYTES >> 20} MiB. Send a smaller one."
        )
    if data.startswith(netpbm.SIGNATURES):
        return _decode_netpbm(data)
    if (crop := read_plain_crop(data)) is not None:
        return Picture(crop, *size_of(crop))
    kind = _format_of(data)
    try:
        return _decode_with_pillow(data, kind)
    except (KernelfaceError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise KernelfaceError(
            Code.TOO_MANY_PIXELS, f"The image has over {MAX_PIXELS:,} pixels. Send a smaller one."
        ) from error
    except Exception as error:  # Pillow's readers raise a dozen unrelated types on bad data.
        cause = "its header is unreadable" if isinstance(error, UnidentifiedImageError) else str(error)[:100]
        raise KernelfaceError(
            Code.DAMAGED_IMAGE,
            f"The {kind} image is truncated or damaged ({cause.strip()}). Send the original file again.",
        ) from error


def stated_size(data: bytes) -> tuple[int, int] | None:
    """The size in the header of a PGM, PNG or JPEG, without decoding it. None for anything else."""
    try:
        if data.startswith(netpbm.SIGNATURES):
            header = netpbm.read_header(data)
            return header.width, header.height
        if data.startswith(_SIGNATURES["PNG"]) and data[12:16] == b"IHDR":
            return int.from_bytes(data[16:20]), int.from_bytes(data[20:24])
        return Image.open(io.BytesIO(data), formats=["JPEG"]).size
    except Exception:  # `decode` names the cause
        return None


def _decode_netpbm(data: bytes) -> Picture:
    header = netpbm.read_header(data)
    _check_size(header.width, header.height, MAX_BUFFERED_PIXELS)
    pixels = netpbm.read_raster(data, header)
    if (reduction := _reduction(header.width, header.height)) > 1:
        pixels = np.asarray(Image.fromarray(pixels).reduce(reduction))
    return Picture(pixels, header.width, header.height)


def _decode_with_pillow(data: bytes, kind: str) -> Picture:
    stream = io.BytesIO(data)
    image: Image.Image = Image.open(stream, formats=[kind])
    width, height = image.size
    streamed = kind == "JPEG" and _is_single_scan(image, data, stream.tell())
    _check_size(width, height, MAX_PIXELS if streamed else MAX_BUFFERED_PIXELS)
    if kind == "JPEG" and not streamed and data.count(_START_OF_SCAN) > _MAX_SCANS:
        raise ValueError(f"it has over {_MAX_SCANS} scans")
    # On HEIC, `draft` would choose the thumbnail.
    if kind == "JPEG" and (reduction := _reduction(width, height)) > 1:
        image.draft(None, (max(width // reduction, 1), max(height // reduction, 1)))
    with _one_large_image if width * height > _LARGE_PIXELS and not streamed else nullcontext():
        image.load()
        if kind != "JPEG":  # Loading may have turned it.
            width, height = image.size
        turn = _turn_upright(image)
        image = flatten(image, _reduction(*image.size))
    if turn is not None:
        image = image.transpose(turn)
    if turn in _SIDEWAYS:
        width, height = height, width
    return Picture(np.asarray(image), width, height)


def _format_of(data: bytes) -> str:
    for kind, signatures in _SIGNATURES.items():
        if data.startswith(signatures):
            return kind
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "WEBP"
    if data[4:8] == b"ftyp":
        brands = data[8 : min(int.from_bytes(data[:4]), 256)]
        if b"avif" in brands or b"avis" in brands:
            return "AVIF"
        if brands.startswith(_HEIF_BRANDS):
            _enable_heif()
            return "HEIF"
    raise KernelfaceError(
        Code.UNSUPPORTED_IMAGE,
        "The file is not an image in a supported format. Send JPEG, PNG, PGM, BMP, TIFF, GIF, WebP or AVIF.",
    )


@cache
def _enable_heif() -> None:
    try:
        import pillow_heif
    except ImportError as error:
        raise KernelfaceError(
            Code.UNSUPPORTED_IMAGE,
            "HEIC images need the `heic` extra. Install `kernelface[heic]` on the server, or send a JPEG.",
        ) from error
    pillow_heif.register_heif_opener()


def _is_single_scan(image: Image.Image, data: bytes, scan_start: int) -> bool:
    """Whether a JPEG's first scan holds everything. Otherwise libjpeg buffers all its coefficients."""
    full_scan_header = 8 + 2 * len(image.getbands())
    return "progressive" not in image.info and data.startswith(_START_OF_SCAN, scan_start - full_scan_header)


def _check_size(width: int, height: int, limit: int) -> None:
    if width * height > limit or max(width, height) > MAX_SIDE:
        raise KernelfaceError(
            Code.TOO_MANY_PIXELS,
            f"The image is {width}x{height}. The limit for its format is {limit:,} pixels, and "
            f"{MAX_SIDE:,} on a side. Send a smaller one.",
        )


def _reduction(width: int, height: int) -> int:
    return 1 << (max(width, height) // WORKING_SIDE).bit_length()


def _turn_upright(image: Image.Image) -> Image.Transpose | None:
    """Call after loading: the TIFF and HEIF readers turn the image themselves, and drop the tag."""
    if not image.info.keys() & {"exif", "xmp", "Raw profile type exif"}:
        return None
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Broken metadata is no reason to refuse good pixels.
        return None
