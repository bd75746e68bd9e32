"""Convert any image to upright 8-bit pixels of bounded size."""

from math import log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from ..arrays import Pixels

_BACKDROP = "#808080"
# Cameras often put 10 or 12 bits in a 16-bit file without scaling them.
_DEPTHS = (8, 10, 12, 16)
# Converting a band at a time spares full-size copies. Every reduction divides this.
_BAND_ROWS = 128

# Larger pictures are halved until their long side is below this. A 12 MP photo keeps 2,000 pixels, so a face a
# fiftieth of its width keeps 40.
WORKING_SIDE = 2560

MAX_EXIF_BYTES = 2**20
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)

_LEVELS = np.arange(256) / 255
# The mean level, out of 1, that a darker face is raised to.
_WELL_LIT = 0.4


def flatten(image: Image.Image, reduction: int) -> Image.Image:
    """Return an opaque "L" or "RGB" image, `reduction` times smaller."""
    if image.mode in ("L", "RGB") and not image.has_transparency_data:
        return image.reduce(reduction) if reduction > 1 else image
    width, height = image.size
    bands = [(0, top, width, min(top + _BAND_ROWS, height)) for top in range(0, height, _BAND_ROWS)]
    deep = image.mode[0] in "IF"
    peak = max(peak_of(np.asarray(image.crop(box))) for box in bands) if deep else 0
    opaque = "L" if deep or image.mode in ("1", "L", "LA") else "RGB"
    mode = opaque + "A" if image.has_transparency_data else opaque
    flat = Image.new(opaque, (-(-width // reduction), -(-height // reduction)), _BACKDROP)
    for box in bands:
        band = _shallow(image.crop(box), peak) if deep else image.crop(box)
        band = band.convert(mode).reduce(reduction)
        flat.paste(band, (0, box[1] // reduction), None if mode == opaque else band)
    return flat


def to_grey(pixels: Pixels) -> Pixels:
    return pixels if pixels.ndim == 2 else np.asarray(Image.fromarray(pixels).convert("L"))


def peak_of(samples: NDArray[Any]) -> float:
    return float(samples.max(initial=0, where=np.isfinite(samples)) if samples.dtype.kind == "f" else samples.max())


def to_eight_bits(samples: NDArray[Any], peak: float) -> Pixels:
    """Scale by the least depth that holds `peak`, the brightest sample of the whole picture."""
    if samples.dtype.kind == "f":
        samples = np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0).clip(0, 2**30)
        # Resampling overshoots a little, so 0-1 data may exceed 1.
        samples = np.rint(np.minimum(samples * 255, 255) if peak < 2 else samples).astype(np.int32)
    depth = next((depth for depth in _DEPTHS if round(peak) < 2**depth), 32)
    return (samples.clip(0) >> (depth - 8)).astype(np.uint8)


def _shallow(band: Image.Image, peak: float) -> Image.Image:
    samples = np.asarray(band)
    grey = Image.fromarray(to_eight_bits(samples, peak))
    if "transparency" in band.info:
        grey.putalpha(Image.fromarray(samples != band.info["transparency"]))
    return grey


class Picture(NamedTuple):
    """Upright pixels, (h, w) or RGB (h, w, 3), and the upright size before any reduction."""

    pixels: Pixels
    width: int
    height: int


def to_picture(image: Image.Image, orientation: int = 1, full_size: tuple[int, int] | None = None) -> Picture:
    """`full_size` is for an image that was already reduced while it was read."""
    image.load()
    width, height = full_size or image.size
    image = flatten(image, reduction_for(*image.size))
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    if orientation in _SIDEWAYS:
        width, height = height, width
    return Picture(np.asarray(image), width, height)


def reduction_for(width: int, height: int) -> int:
    return 1 << (max(width, height) // WORKING_SIDE).bit_length()


def exif_orientation(exif: bytes | None) -> int:
    """Only EXIF counts, as in browsers. Pillow's `getexif` also believes XMP, which editors leave stale."""
    if not exif:
        return 1
    try:
        tags = Image.Exif()
        tags.load(exif[:MAX_EXIF_BYTES])
        return int(tags.get(ExifTags.Base.Orientation, 1))
    except Exception:  # Broken metadata is no reason to refuse good pixels.
        return 1


def with_gamma(pixels: Pixels, gamma: float) -> Pixels:
    from .opencv import cv2

    return np.asarray(cv2.LUT(pixels, np.rint(255 * _LEVELS**gamma).astype(np.uint8)), np.uint8)


def lighten(pixels: Pixels) -> Pixels:
    """Judged by the middle of the picture. Black stays black, and white stays white."""
    down, across = pixels.shape[0] // 4, pixels.shape[1] // 4
    middle = pixels[down : 3 * down + 1 : 3, across : 3 * across + 1 : 3]
    level = max(int(middle.sum()) / middle.size, 1) / 255
    return pixels if level >= _WELL_LIT else with_gamma(pixels, log(_WELL_LIT) / log(level))
