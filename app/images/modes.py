"""Bring any of Pillow's pixel modes to 8-bit grey or RGB, which `convert` alone gets wrong."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..arrays import Pixels

_BACKDROP = "#808080"
# Cameras often put 10 or 12 bits in a 16-bit file without scaling them.
_DEPTHS = (8, 10, 12, 16)
# Converting a band at a time spares full-size copies. Every reduction divides this.
_BAND_ROWS = 128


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
