"""What the dearest accepted file of each format costs to decode. It takes some minutes, and needs Linux.

python -m benchmarks.formats [WORD...]
"""

import io
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image

from kernelface.errors import KernelfaceError
from kernelface.imaging import formats
from kernelface.imaging.codec import decode
from kernelface.imaging.formats import Limit
from tests.imaging import files
from tests.imaging.pictures import encoded

from .memory import memory_mb

# Address space, on top of what the interpreter and the file take. Threads and libraries reserve more than they use.
_MEMORY_CAP = 2**30


def _size(limit: Limit) -> tuple[int, int]:
    height = int((limit.megapixels * 1e6 * 3 / 4) ** 0.5)
    return height * 4 // 3, height


def _filled(limit: Limit, mode: str, write: Callable[[Image.Image], bytes]) -> bytes:
    """Make a picture at the pixel limit, with as many rows of noise as the byte limit allows."""
    width, height = _size(limit)
    noise = Image.fromarray(np.random.default_rng(0).integers(96, 160, (512, width, 4), np.uint8)).convert(mode)
    rows = min(height, int(0.9 * 512 * (limit.mebibytes << 20) / len(write(noise))))
    image = noise.resize((1, 1)).resize((width, height))
    for top in range(0, rows, 512):
        image.paste(noise.crop((0, 0, width, min(512, rows - top))), (0, top))
    return write(image)


def _saved(limit: Limit, mode: str, kind: str, **options: object) -> Callable[[], bytes]:
    return partial(_filled, limit, mode, partial(encoded, kind=kind, **options))


def _heic(image: Image.Image) -> bytes:
    from pillow_heif import from_pillow

    file = io.BytesIO()
    from_pillow(image).save(file, quality=50, tile_size=512, enc_params={"preset": "ultrafast"})
    return file.getvalue()


def _deep_png() -> bytes:
    width, height = _size(formats.DEEP_PNG)
    return files.png(
        (width, height),
        (b"\4" + np.resize(np.random.default_rng(0).integers(0, 256, 999, np.uint8), 8 * width).tobytes()) * height,
        16,
        6,
    )


def _many_scans() -> bytes:
    return files.jpeg_with_more_scans(
        encoded(Image.new("L", _size(formats.PROGRESSIVE_JPEG)), "JPEG", progressive=True), 10
    )


def _text_pgm() -> bytes:
    return b"P2 6000 5500 9 " + b"1 " * 33_000_000


_FILES: dict[str, Callable[[], bytes]] = {
    "JPEG": _saved(formats.BASELINE_JPEG, "RGB", "JPEG", quality=95, subsampling=0),
    "JPEG, progressive": _saved(formats.PROGRESSIVE_JPEG, "RGB", "JPEG", quality=95, subsampling=0, progressive=True),
    "JPEG, many scans": _many_scans,
    "PNG": _saved(formats.PNG, "RGBA", "PNG", compress_level=1),
    "PNG, 16-bit": _deep_png,
    "PGM": _saved(formats.NETPBM._replace(megapixels=67), "L", "PPM"),
    "PGM, ASCII": _text_pgm,
    "BMP": _saved(formats.BMP._replace(megapixels=67), "L", "BMP"),
    "BMP, run-length": lambda: files.bmp_of_runs(
        (4080, 3180), (b"\4\1" * 1020 + b"\0\0") * 3180 + b"\0\1", [(9, 0, 0)] * 256
    ),
    "GIF": _saved(formats.GIF, "L", "GIF"),
    "TIFF": _saved(formats.TIFF, "RGBA", "TIFF", compression="tiff_lzw"),
    "TIFF, float in one strip": _saved(formats.TIFF, "F", "TIFF", compression="tiff_deflate", strip_size=2**30),
    "WebP": _saved(formats.WEBP, "RGB", "WEBP", quality=100, method=3),
    "WebP, lossless": _saved(formats.WEBP, "RGBA", "WEBP", lossless=True, quality=0, method=0),
    "AVIF": _saved(formats.AVIF, "RGB", "AVIF", quality=80, speed=10, subsampling="4:4:4"),
    "HEIC": partial(_filled, formats.HEIC, "RGB", _heic),
}


def _measure(data: bytes) -> str:
    import psutil

    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + _MEMORY_CAP,) * 2)
    memory, started = memory_mb(), time.process_time()
    try:
        picture = decode(data)
    except KernelfaceError as error:
        return error.detail
    seconds, megabytes = time.process_time() - started, memory_mb(peak=True) - memory
    megapixels = picture.width * picture.height / 1e6
    return f"{megapixels:.0f} MP, {len(data) / 2**20:.0f} MiB: {seconds:.1f} s, {megabytes:.0f} MB"


if __name__ == "__main__":
    if sys.argv[1:] == ["-"]:
        print(_measure(sys.stdin.buffer.read()))
    else:
        for name, make in _FILES.items():
            if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
                print(f"{name:26}", end="", flush=True)
                subprocess.run([sys.executable, "-m", "benchmarks.formats", "-"], input=make(), check=True)
