"""Convert any image to upright 8-bit pixels of bounded size."""

from math import log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from ..arrays import Pixels
from . import cv2
from .geometry import Box, size_of

_TRANSPARENT_FILL = "#808080"
# Cameras often put 10 or 12 bits in a 16-bit file without scaling them.
_BIT_DEPTHS = (8, 10, 12, 16)
# Converting a band of rows at a time avoids full-size copies. The height is a multiple of every reduction factor.
_BAND_ROWS = 128

# Larger pictures are halved until their long side is below this. A 12 MP photo keeps 2,000 pixels, so a face a
# fiftieth of its width keeps 40.
WORKING_SIDE = 2560

MAX_EXIF_BYTES = 2**20
_EXIF_TRANSPOSES = {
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
# `lighten` raises a darker image to this mean level, out of 1.
_TARGET_BRIGHTNESS = 0.4


class Picture(NamedTuple):
    """A decoded image: upright pixels, grey (h, w) or RGB (h, w, 3), and the upright size before any reduction."""

    pixels: Pixels
    width: int
    height: int

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def reduction(self) -> float:
        """The upload was this many times as large as `pixels`."""
        return max(self.size) / max(size_of(self.pixels))

    def in_upload(self, box: Box) -> Box:
        """Convert a box from the coordinates of `pixels` to those of the upright upload."""
        return box.rescaled(size_of(self.pixels), self.size)


def _flatten(image: Image.Image, reduction: int) -> Image.Image:
    """Return an opaque "L" or "RGB" image that is `reduction` times smaller."""
    if image.mode in ("L", "RGB") and not image.has_transparency_data:
        return image.reduce(reduction) if reduction > 1 else image
    width, height = image.size
    bands = [(0, top, width, min(top + _BAND_ROWS, height)) for top in range(0, height, _BAND_ROWS)]
    deep = image.mode[0] in "IF"
    peak = max(peak_value(np.asarray(image.crop(box))) for box in bands) if deep else 0
    opaque = "L" if deep or image.mode in ("1", "L", "LA") else "RGB"
    mode = opaque + "A" if image.has_transparency_data else opaque
    flat = Image.new(opaque, (-(-width // reduction), -(-height // reduction)), _TRANSPARENT_FILL)
    for box in bands:
        band = _band_to_eight_bits(image.crop(box), peak) if deep else image.crop(box)
        band = band.convert(mode).reduce(reduction)
        flat.paste(band, (0, box[1] // reduction), None if mode == opaque else band)
    return flat


def to_grey(pixels: Pixels) -> Pixels:
    return pixels if pixels.ndim == 2 else np.asarray(Image.fromarray(pixels).convert("L"))


def peak_value(samples: NDArray[Any]) -> float:
    """Return the largest finite sample."""
    return float(samples.max(initial=0, where=np.isfinite(samples)) if samples.dtype.kind == "f" else samples.max())


def to_eight_bits(samples: NDArray[Any], peak: float) -> Pixels:
    """Scale samples to 8 bits from the smallest bit depth that holds `peak`, the whole image's largest sample."""
    if samples.dtype.kind == "f":
        samples = np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0).clip(0, 2**30)
        # Resampling overshoots a little, so 0-1 data may exceed 1.
        samples = np.rint(np.minimum(samples * 255, 255) if peak < 2 else samples).astype(np.int32)
    depth = next((depth for depth in _BIT_DEPTHS if round(peak) < 2**depth), 32)
    return (samples.clip(0) >> (depth - 8)).astype(np.uint8)


def _band_to_eight_bits(band: Image.Image, peak: float) -> Image.Image:
    samples = np.asarray(band)
    grey = Image.fromarray(to_eight_bits(samples, peak))
    if "transparency" in band.info:
        grey.putalpha(Image.fromarray(samples != band.info["transparency"]))
    return grey


def to_picture(image: Image.Image, orientation: int | None = None, full_size: tuple[int, int] | None = None) -> Picture:
    """Flatten, reduce and orient an image, by default as its EXIF says. Give `full_size` if it is already reduced."""
    image.load()  # a PNG's EXIF may follow its pixels
    if orientation is None:
        orientation = exif_orientation(image.info.get("exif"))
    width, height = full_size or image.size
    image = _flatten(image, reduction_for(*image.size))
    if orientation in _EXIF_TRANSPOSES:
        image = image.transpose(_EXIF_TRANSPOSES[orientation])
    if orientation in _SIDEWAYS:
        width, height = height, width
    return Picture(np.asarray(image), width, height)


def reduction_for(width: int, height: int) -> int:
    """Return the power of two that brings the longer side below `WORKING_SIDE`."""
    return 1 << (max(width, height) // WORKING_SIDE).bit_length()


def exif_orientation(exif: bytes | None) -> int:
    """Read the orientation from EXIF only, as browsers do. Pillow's `getexif` also trusts XMP, which is often stale."""
    if not exif:
        return 1
    try:
        tags = Image.Exif()
        tags.load(exif[:MAX_EXIF_BYTES])
        return int(tags.get(ExifTags.Base.Orientation, 1))
    except Exception:  # Broken metadata is no reason to refuse good pixels.
        return 1


def with_gamma(pixels: Pixels, gamma: float) -> Pixels:
    return np.asarray(cv2.LUT(pixels, np.rint(255 * _LEVELS**gamma).astype(np.uint8)), np.uint8)


def lighten(pixels: Pixels) -> Pixels:
    """Brighten an image whose centre is dark. The gamma curve leaves black and white unchanged."""
    down, across = pixels.shape[0] // 4, pixels.shape[1] // 4
    middle = pixels[down : 3 * down + 1 : 3, across : 3 * across + 1 : 3]
    level = max(int(middle.sum()) / middle.size, 1) / 255
    return pixels if level >= _TARGET_BRIGHTNESS else with_gamma(pixels, log(_TARGET_BRIGHTNESS) / log(level))
