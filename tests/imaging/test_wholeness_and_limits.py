"""A file is read if all of its picture is there, and refused at once if it would cost too much."""

import struct
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from kernelface.errors import Code, KernelfaceError
from kernelface.imaging.codec import decode
from tests.imaging.files import bmp_of_runs, jpeg_resized, jpeg_with_more_scans, png, png_chunk
from tests.imaging.pictures import encoded

JPEGS = [{}, {"restart_marker_blocks": 3}, {"progressive": True}, {"progressive": True, "restart_marker_blocks": 3}]


@pytest.fixture(scope="module")
def colours(orl):
    return np.dstack(orl["s1"][:3])[30:78, 20:68]


def outcome(data):
    try:
        return decode(data).pixels.shape
    except KernelfaceError as error:
        return error.code


@pytest.mark.parametrize("options", JPEGS)
@pytest.mark.parametrize("ending", [b"", b"\xff", bytes(100)])
def test_a_jpeg_needs_no_end_marker(colours, options, ending):
    data = encoded(colours, "JPEG", **options)
    assert np.array_equal(decode(data[:-2] + ending).pixels, decode(data).pixels)


@pytest.mark.parametrize("options", JPEGS)
def test_a_jpeg_cut_anywhere_before_its_last_blocks_or_scan_is_refused(colours, options):
    data = encoded(colours, "JPEG", quality=90, **options)
    needed = data.rindex(b"\xff\xda") if options.get("progressive") else len(data) - 40
    markers = [at for at in range(2, needed + 1) if data[at] == 0xFF and data[at + 1]]
    assert {outcome(data[:end]) for end in [*range(3, needed, 11), *markers]} == {Code.DAMAGED_IMAGE}


def test_a_progressive_jpeg_cut_in_its_last_scan_lacks_only_fine_detail(colours):
    data = encoded(colours, "JPEG", quality=90, progressive=True)
    cut = decode(data[: data.rindex(b"\xff\xda") + 20]).pixels
    assert np.abs(cut - decode(data).pixels.astype(int)).mean() < 4


def test_half_a_jpeg_is_refused_even_with_an_end_marker(orl):
    data = encoded(orl["s1"][0], "JPEG", quality=90)
    assert outcome(data[: len(data) // 2] + data[-2:]) == Code.DAMAGED_IMAGE
    assert outcome(data[:-30] + data[-2:]) == (112, 92)


def test_what_follows_a_jpeg_is_ignored(colours):
    for options in JPEGS:
        assert outcome(encoded(colours, "JPEG", **options) + b"\xff\xda" * 9000) == colours.shape


@pytest.mark.parametrize(("interlaced", "length"), [(False, 9 * 11), (True, 9 * 10 + 19)])
@pytest.mark.parametrize("level", [0, 1])
def test_a_png_needs_all_of_its_rows(interlaced, length, level):
    raster = bytes([level]) * length
    assert outcome(png((10, 9), raster, interlaced=interlaced)) == (9, 10)
    for rows_short in (1, 4):
        assert outcome(png((10, 9), raster[: -11 * rows_short], interlaced=interlaced)) == Code.DAMAGED_IMAGE


def small(kind, **options):
    return encoded(Image.new("RGB", (16, 16)), kind, **options)


def webp_of(width, height):
    data = small("WEBP", lossless=True)
    return data[:21] + struct.pack("<I", width - 1 | (height - 1) << 14) + data[25:]


def tiff_with_entry(tag, kind, count, value):
    data = small("TIFF")
    return data[:10] + struct.pack("<HHII", tag, kind, count, value) + data[22:]


TOO_MANY_PIXELS = {
    "png": lambda: png((9000, 9000), b""),
    "thin png": lambda: png((1, 10**7), b""),
    "deep png": lambda: png((6000, 6000), b"", 16, 6),
    "jpeg": lambda: jpeg_resized(small("JPEG"), 20_000, 20_000),
    "progressive jpeg": lambda: jpeg_resized(small("JPEG", progressive=True), 9000, 9000),
    "arithmetic jpeg": lambda: jpeg_resized(small("JPEG"), 5000, 5000).replace(b"\xff\xc0", b"\xff\xc9"),
    "webp": lambda: webp_of(8000, 8000),
    "bmp": lambda: bmp_of_runs((9000, 9000), b"\0\1"),
    "tiff": lambda: tiff_with_entry(256, 4, 1, 10**7),
    "ascii pgm": lambda: b"P2 9000 9000 255 0",
}
TOO_COMPLEX = {
    "scans": lambda: jpeg_resized(jpeg_with_more_scans(small("JPEG", progressive=True), 485), 4000, 3000),
    "jpeg segments": lambda: b"\xff\xd8" + b"\xff\xfe\0\2" * 10**4 + small("JPEG")[2:],
    "png chunks": lambda: png((1, 1), b"\0\0", extra=png_chunk(b"IDAT") * 10**5),
    "gif padding": lambda: b"GIF89a\1\0\1\0\0\0\0" + bytes(10**6),
    "tiff values": lambda: tiff_with_entry(273, 4, 10**7, 8),
    "webp bytes": lambda: small("WEBP") + bytes(33 * 2**20),
}


@pytest.mark.parametrize("name", TOO_MANY_PIXELS)
def test_too_many_pixels_are_refused_from_the_header(name):
    assert outcome(TOO_MANY_PIXELS[name]()) == Code.TOO_MANY_PIXELS


@pytest.mark.parametrize("name", TOO_COMPLEX)
def test_a_file_that_would_hold_a_worker_is_refused(name):
    assert outcome(TOO_COMPLEX[name]()) == Code.TOO_LARGE


def test_a_baseline_jpeg_may_be_larger_than_a_progressive_one():
    assert outcome(encoded(Image.new("L", (9000, 9000)), "JPEG")) == (2250, 2250)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
def test_short_memory_is_not_blamed_on_the_file():
    script = """
import resource, sys, psutil
from kernelface.imaging.codec import decode
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**27,) * 2)
decode(sys.stdin.buffer.read())
"""
    result = subprocess.run([sys.executable, "-c", script], input=webp_of(6000, 4000), capture_output=True)
    assert b"KernelfaceError: There is not enough free memory" in result.stderr
