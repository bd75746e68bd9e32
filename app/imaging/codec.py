"""Decode uploaded images, and encode pixels for the store."""

import io
import os
import re
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..arrays import Pixels
from ..errors import Code, KernelfaceError, is_lack_of_memory
from . import formats
from .pixels import Picture, peak_value, to_eight_bits, to_picture

# A file's bytes, a Pillow image, or an array: (h, w) grey, or (h, w, channels) in RGB order with any alpha last.
Decodable = bytes | Image.Image | NDArray[Any]

# Each format's name, the pattern of its first bytes, and its reader.
_FORMATS = (
    ("JPEG", rb"\xff\xd8", formats.read_jpeg),
    ("PNG", rb"\x89PNG", formats.read_png),
    ("PGM or PPM", rb"P[1-6]", formats.read_netpbm),
    ("BMP", rb"BM", formats.read_bmp),
    ("GIF", rb"GIF8", formats.read_gif),
    ("TIFF", rb"II[*+]\0|MM\0[*+]", formats.read_tiff),
    ("WebP", rb"RIFF....WEBP", formats.read_webp),
    ("AVIF", rb"....ftyp(?:....){0,12}avi[fs]", formats.read_avif),
    ("HEIC", rb"....ftyp(?:hei[cxms]|hev[cx]|mif1|msf1)", formats.read_heic),
)
# A data URL, or how a JPEG, PNG, WebP or GIF starts in base64.
_BASE64 = re.compile(rb"""(?:\xef\xbb\xbf)?["'\s]{0,9}(?:data:|/9j/|iVBORw|UklGR|R0lGOD)""")
_ANY_FILE = formats.Limit("an image", formats.BASELINE_JPEG.megapixels)

T = TypeVar("T")
_LARGE_IMAGE_PIXELS = 2_100_000  # just over a 1080p frame
_LARGE_IMAGE_THREADS = 3


def decode(image: Decodable) -> Picture:
    """Decode any supported image to upright 8-bit pixels of bounded size."""
    if isinstance(image, np.ndarray):
        return to_picture(_from_array(image))
    if isinstance(image, Image.Image):
        if not image.width or not image.height:
            raise KernelfaceError(Code.EMPTY_FILE, "The image has no pixels.")
        with _translate_errors(image.format or "Pillow"):
            return to_picture(image)
    if not image:
        raise KernelfaceError(Code.EMPTY_FILE, "The file is empty. Send an image.")
    _ANY_FILE.check_bytes(image)
    for name, signature, reader in _FORMATS:
        if re.match(signature, image, re.DOTALL):
            with _translate_errors(name):
                return reader(image)
    if _BASE64.match(image):
        raise KernelfaceError(
            Code.UNSUPPORTED_IMAGE, "The file is an image written as base64 text. Decode it, and send the bytes."
        )
    raise KernelfaceError(
        Code.UNSUPPORTED_IMAGE,
        "The file is not an image in a supported format. Send JPEG, PNG, PGM, BMP, TIFF, GIF, WebP or AVIF.",
    )


def _from_array(array: NDArray[Any]) -> Image.Image:
    samples = array[..., 0] if array.shape[2:] == (1,) else array
    is_image_shaped = samples.ndim >= 2 and samples.shape[2:] in ((), (3,), (4,)) and samples.size
    if not is_image_shaped or samples.dtype.kind not in "buif":
        raise KernelfaceError(
            Code.UNSUPPORTED_IMAGE,
            f"An array of {array.dtype} with shape {array.shape} is not an image. Give numbers as (height, width) "
            "for grey, or (height, width, 3) for RGB.",
        )
    if samples.dtype == np.uint8:
        return Image.fromarray(samples)
    if samples.dtype.kind in "bi":
        samples = samples.astype(np.float32)
    peak = peak_value(samples)
    if (samples < -peak / 4).any():  # more than resampling undershoots
        raise KernelfaceError(
            Code.UNSUPPORTED_IMAGE, "The array has been centred on zero. Give pixels from 0 to 255, or from 0 to 1."
        )
    return Image.fromarray(to_eight_bits(samples, peak))


@contextmanager
def _translate_errors(kind: str) -> Iterator[None]:
    """Translate whatever a reader raises into an error that names the format and the cause."""
    try:
        yield
    except KernelfaceError:
        raise
    except Image.DecompressionBombError as error:
        raise KernelfaceError(Code.TOO_MANY_PIXELS, "The image has too many pixels. Send a smaller one.") from error
    except Exception as error:  # Pillow's readers raise a dozen unrelated types on bad data.
        if is_lack_of_memory(error):
            raise KernelfaceError(
                Code.OVERLOADED, "There is not enough free memory to read this image. Send a smaller one, or try again."
            ) from error
        has_message = isinstance(error, OSError | ValueError | RuntimeError)
        cause = str(error)[:100].strip() if has_message else "its header is unreadable"
        raise KernelfaceError(
            Code.DAMAGED_IMAGE, f"The {kind} image is truncated or damaged ({cause}). Send the original file again."
        ) from error


def run_by_size(image: object, task: Callable[[], T]) -> T:
    """Run a task that decodes `image`: in this thread if the image is small, and otherwise in a small shared pool.

    A large photo needs about 60 MB, which the allocator then keeps for that thread, so a semaphore would not bound
    memory. A file whose size is costly to read counts as large. Arrays and Pillow images are already in memory.
    """
    if not isinstance(image, bytes) or ((size := formats.declared_size(image)) and prod(size) <= _LARGE_IMAGE_PIXELS):
        return task()
    return _large_image_pool(os.getpid()).submit(task).result()


@cache
def _large_image_pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked process does not inherit threads, so it needs its own."""
    return ThreadPoolExecutor(_LARGE_IMAGE_THREADS, "large")


def encode_png(pixels: Pixels) -> bytes:
    # On photographs, run-length coding is both faster and smaller than deflate's search for matches.
    return _encode(pixels, "PNG", compress_level=1, compress_type=zlib.Z_RLE)


def encode_jpeg(pixels: Pixels) -> bytes:
    return _encode(pixels, "JPEG", quality=95, subsampling=0)


def _encode(pixels: Pixels, kind: str, **options: int) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind, **options)
    return stream.getvalue()
