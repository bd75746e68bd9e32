import struct
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from kernelface.errors import Code, KernelfaceError
from kernelface.imaging import decode as decoder
from kernelface.imaging.decode import MAX_IMAGE_BYTES, WORKING_SIDE, decode
from kernelface.imaging.ears import read_ear
from kernelface.imaging.encode import decode_png, encode_png
from kernelface.imaging.modes import to_grey
from kernelface.imaging.plain_png import read_plain_crop
from tests.imaging.pictures import encoded
from tests.support.optional import require_module

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL.*")

HEADER = b"P5\n92 112\n255\n"


@pytest.fixture(scope="module")
def face(orl):
    pixels = orl["s1"][0].copy()
    pixels[0, :3] = 10  # line feeds, for conversion to damage
    return pixels


def in_mode(face, mode):
    return Image.fromarray(face).convert(mode)


def refusal(data):
    with pytest.raises(KernelfaceError) as caught:
        decode(data)
    return caught.value


LOSSLESS = {
    "pgm": lambda face: HEADER + face.tobytes(),
    "pgm with comments": lambda face: b"P5\n# one 2\n92 # wide\n112\n255\n" + face.tobytes(),
    "pgm with a final newline": lambda face: HEADER + face.tobytes() + b"\r\n",
    "pgm ascii": lambda face: b"P2\r\n92 112\r\n255\r\n" + " ".join(map(str, face.ravel())).encode(),
    "pgm 16-bit": lambda face: encoded(face.astype(np.uint16) * 257, "PPM"),
    "pgm 10-bit": lambda face: b"P5 92 112 1023 " + np.rint(face / 255 * 1023).astype(">u2").tobytes(),
    "ppm": lambda face: encoded(in_mode(face, "RGB"), "PPM"),
    "png": encoded,
    "png 16-bit": lambda face: encoded(face.astype(np.uint16) * 257),
    "png 12 bits in 16": lambda face: encoded(face.astype(np.uint16) * 16),
    "png palette": lambda face: encoded(in_mode(face, "P")),
    "png alpha": lambda face: encoded(in_mode(face, "RGBA")),
    "png grey alpha": lambda face: encoded(in_mode(face, "LA")),
    "bmp": lambda face: encoded(face, "BMP"),
    "gif": lambda face: encoded(face, "GIF"),
    "tiff": lambda face: encoded(face, "TIFF", compression="tiff_lzw"),
    "tiff big-endian": lambda face: encoded((face.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
    "tiff float": lambda face: encoded(face.astype(np.float32) / 255, "TIFF"),
    "webp": lambda face: encoded(face, "WEBP", lossless=True),
}
LOSSY = {
    "jpeg": lambda face: encoded(face, "JPEG", quality=95),
    "jpeg progressive": lambda face: encoded(face, "JPEG", quality=95, progressive=True),
    "jpeg cmyk": lambda face: encoded(in_mode(face, "CMYK"), "JPEG", quality=95),
    "mpo": lambda face: encoded(face, "MPO", quality=95, save_all=True, append_images=[in_mode(~face, "L")]),
    "avif": lambda face: encoded(in_mode(face, "RGB"), "AVIF", quality=95),
}
WRITERS = LOSSLESS | LOSSY


@pytest.mark.parametrize("name", WRITERS)
def test_every_container_gives_the_same_face(face, name):
    error = np.abs(to_grey(decode(WRITERS[name](face)).pixels) - face.astype(int)).mean()
    assert error <= (0 if name in LOSSLESS else 2)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(face, kind, orientation):
    sideways = Image.fromarray(face)
    sideways.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture = decode(encoded(np.asarray(ImageOps.exif_transpose(sideways)), kind, exif=exif))
    assert (picture.width, picture.height) == (92, 112)
    assert np.abs(to_grey(picture.pixels) - face.astype(int)).mean() < 5


def test_broken_exif_does_not_refuse_the_pixels(face):
    assert decode(encoded(face, exif=b"Exif\0\0nonsense")).pixels.shape == (112, 92)


def test_what_lies_under_transparency_stays_hidden(face):
    assert np.ptp(decode(encoded(np.dstack([face, np.zeros_like(face)]))).pixels) == 0


def test_all_of_pngsuite_decodes(shared):
    pictures = [decode(path.read_bytes()) for path in (shared / "pngsuite").glob("*.png")]
    assert [picture.pixels.dtype for picture in pictures] == [np.uint8] * 161


@pytest.mark.parametrize("header", [HEADER, b"P5\n# comment\n92 112\n255\n", b"P5 92 112 255 "])
@pytest.mark.parametrize("convert_header", [True, False])
def test_pgm_with_converted_line_endings_is_refused(face, header, convert_header):
    start = header.replace(b"\n", b"\r\n") if convert_header else header
    error = refusal(start + face.tobytes().replace(b"\n", b"\r\n"))
    assert error.code == Code.DAMAGED_IMAGE
    assert "line-ending" in error.detail


def test_pgm_with_only_a_converted_header_is_refused(face):
    assert "line-ending" in refusal(HEADER.replace(b"\n", b"\r\n") + face.tobytes()).detail


@pytest.mark.parametrize("ending", [b"", b"\n", b"\r\n"])
def test_pixels_that_look_like_line_endings_are_kept(ending):
    assert decode(b"P5\n4 1\n255\n\n\r\n " + ending).pixels.tolist() == [[10, 13, 10, 32]]


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "mpo"])
def test_truncated_files_are_refused(face, name):
    data = WRITERS[name](face)
    assert refusal(data[: len(data) // 2]).code == Code.DAMAGED_IMAGE


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"", Code.EMPTY_FILE),
        (b"hello", Code.UNSUPPORTED_IMAGE),
        (b"%!PS-Adobe-3.0 EPSF-3.0", Code.UNSUPPORTED_IMAGE),
        (b"P5\n0 0\n255\n", Code.DAMAGED_IMAGE),
        (b"P5\n60000 60000\n255\n", Code.TOO_MANY_PIXELS),
    ],
)
def test_refusals_name_their_cause(data, code):
    assert refusal(data).code == code


def test_oversized_file_is_refused():
    assert refusal(bytes(MAX_IMAGE_BYTES + 1)).code == Code.TOO_LARGE


@pytest.mark.parametrize("size", [(9000, 9000), (60000, 60000), (1, 10**7)])
def test_png_bomb_is_refused_from_its_header(face, size):
    data = encoded(face)
    header = b"IHDR" + struct.pack(">II", *size) + data[24:29]
    assert refusal(data[:12] + header + zlib.crc32(header).to_bytes(4) + data[33:]).code == Code.TOO_MANY_PIXELS


def test_only_a_baseline_jpeg_may_exceed_the_buffered_limit(face, monkeypatch):
    monkeypatch.setattr(decoder, "MAX_BUFFERED_PIXELS", 1000)
    assert decode(encoded(in_mode(face, "RGB"), "JPEG")).width == 92
    assert refusal(LOSSY["jpeg progressive"](face)).code == Code.TOO_MANY_PIXELS


def test_jpeg_with_endless_scans_is_refused(face):
    data = LOSSY["jpeg progressive"](face)
    assert "scans" in refusal(data[:-2] + data[data.rindex(b"\xff\xda") : -2] * 600 + data[-2:]).detail


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "PPM"])
def test_large_pictures_are_reduced_and_keep_their_size(kind):
    picture = decode(encoded(Image.new("L", (6000, 400)), kind))
    assert (picture.width, picture.height) == (6000, 400)
    assert WORKING_SIDE / 2 <= picture.pixels.shape[1] <= WORKING_SIDE


@given(st.sampled_from(list(WRITERS)), st.lists(st.tuples(st.integers(0, 150), st.integers(0, 255)), min_size=1))
def test_corruption_gives_pixels_or_a_client_error(face, name, edits):
    data = bytearray(WRITERS[name](face))
    for position, value in edits:
        data[position] = value
    try:
        assert decode(bytes(data)).pixels.dtype == np.uint8
    except KernelfaceError as error:
        assert 400 <= error.code.status < 500


def test_heic_decodes_with_the_extra(face):
    require_module("pillow_heif")
    __import__("pillow_heif").register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = 6
    picture = decode(encoded(in_mode(np.rot90(face), "RGB"), "HEIF", quality=95, exif=exif.tobytes()))
    assert np.abs(to_grey(picture.pixels) - face.astype(int)).mean() < 2


def test_heic_without_the_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    decoder._enable_heif.cache_clear()
    error = refusal(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    assert error.code.status == 415
    assert "kernelface[heic]" in error.detail


def test_stored_crops_are_exact_and_take_the_short_cut(face):
    assert np.array_equal(decode_png(encode_png(face)), face)
    assert np.array_equal(read_plain_crop(encode_png(face)), face)


def test_damage_inside_a_plain_png_is_refused(face):
    data = encode_png(face)
    assert refusal(data[:41] + bytes(200) + data[241:]).code == Code.DAMAGED_IMAGE


def test_an_ear_is_the_whole_picture():
    picture = np.zeros((300, 100, 3), np.uint8)
    picture[:30] = 255
    ear = read_ear(encoded(picture))
    assert ear.shape == (112, 92)
    assert (ear[:8] > 240).all()
