"""Bring any of Pillow's pixel modes to 8-bit grey or RGB, which `convert` alone gets wrong."""

import numpy as np
from PIL import Image

from ..arrays import Pixels

_BACKDROP = "#808080"
# Cameras often put 10 or 12 bits in a 16-bit file without scaling them.
_DEPTHS = (8, 10, 12, 16, 32)


def flatten(image: Image.Image, reduction: int) -> Image.Image:
    """Return an opaque "L" or "RGB" image, `reduction` times smaller."""
    if image.mode[0] in "IF":
        image = _to_eight_bits(image)
    opaque = "L" if image.mode in ("1", "L", "LA") else "RGB"
    mode = opaque + "A" if image.has_transparency_data else opaque
    if image.mode != mode:
        image = image.convert(mode)
    if reduction > 1:
        image = image.reduce(reduction)
    if mode == opaque:
        return image
    backdrop = Image.new(opaque, image.size, _BACKDROP)
    backdrop.paste(image, mask=image)
    return backdrop


def to_grey(pixels: Pixels) -> Pixels:
    return pixels if pixels.ndim == 2 else np.asarray(Image.fromarray(pixels).convert("L"))


def _to_eight_bits(image: Image.Image) -> Image.Image:
    samples = np.asarray(image)
    if samples.dtype.kind == "f":
        samples = np.nan_to_num(samples, posinf=0, neginf=0).clip(0, 2**30)
        # Resampling overshoots a little, so 0-1 data may exceed 1.
        if samples.max() < 2:
            samples = np.minimum(samples * 255, 255)
        samples = np.rint(samples).astype(np.int32)
    depth = next(depth for depth in _DEPTHS if int(samples.max()) < 2**depth)
    grey = Image.fromarray((samples.clip(0) >> (depth - 8)).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(samples != image.info["transparency"]))
    return grey
