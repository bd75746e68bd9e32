import subprocess
import sys
from base64 import b64encode
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

from kernelface.errors import Code, KernelfaceError
from kernelface.imaging.codec import decode, encode_png
from kernelface.imaging.face import read_ear
from kernelface.imaging.formats import MAX_IMAGE_BYTES
from kernelface.imaging.pixels import WORKING_SIDE, to_grey
from tests.imaging.files import run_length_bmp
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


def text(key, value, compressed=True):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text(key, value, zip=compressed)
    return chunks


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


LOSSLESS = {
    "pgm": lambda face: HEADER + face.tobytes(),
    "pgm with comments": lambda face: b"P5\n# one 2\n92 # wide\n112\n255\n" + face.tobytes(),
    "pgm with a final newline": lambda face: HEADER + face.tobytes() + b"\r\n",
    "pgm ascii": lambda face: b"P2\r\n92 112\r\n255\r\n" + " ".join(map(str, face.ravel())).encode(),
    "pgm 16-bit": lambda face: encoded(face.astype(np.uint16) * 257, "PPM"),
    "pgm 10-bit": lambda face: b"P5 92 112 1023 " + np.rint(face / 255 * 1023).astype(">u2").tobytes(),
    "pgm 10 bits in 16": lambda face: b"P5 92 112 65535 " + (face.astype(np.uint16) * 4).astype(">u2").tobytes(),
    "ppm ascii with comments": lambda face: b"P3 92 112 255 " + b"".join(b"%d # 7\n" % v * 3 for v in face.flat),
    "ppm": lambda face: encoded(in_mode(face, "RGB"), "PPM"),
    "png": encoded,
    "png 16-bit": lambda face: encoded(face.astype(np.uint16) * 257),
    "png 12 bits in 16": lambda face: encoded(face.astype(np.uint16) * 16),
    "png palette": lambda face: encoded(in_mode(face, "P")),
    "png alpha": lambda face: encoded(in_mode(face, "RGBA")),
    "png grey alpha": lambda face: encoded(in_mode(face, "LA")),
    "bmp": lambda face: encoded(face, "BMP"),
    "bmp run-length": run_length_bmp,
    "gif": lambda face: encoded(face, "GIF"),
    "tiff": lambda face: encoded(face, "TIFF", compression="tiff_lzw"),
    "tiff big-endian": lambda face: encoded((face.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
    "tiff float": lambda face: encoded(face.astype(np.float32) / 255, "TIFF"),
    "tiff with 64-bit offsets": lambda face: encoded(face, "TIFF", big_tiff=True),
    "tiff white is zero": lambda face: encoded(face, "TIFF", tiffinfo={262: 0}),
    "tiff 16-bit white is zero": lambda face: encoded(~(face.astype(np.uint16) * 257), "TIFF", tiffinfo={262: 0}),
    "tiff big-endian white is zero": lambda face: encoded(
        (~(face.astype(np.uint16) * 257)).astype(">u2"), "TIFF", tiffinfo={262: 0}
    ),
    "png with a large profile": lambda face: encoded(face, icc_profile=bytes(2**21)),
    "png with large text": lambda face: encoded(face, pnginfo=text("Comment", "x" * 2**21)),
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


@pytest.mark.parametrize("compressed", [True, False])
def test_exif_written_as_png_text_is_applied(face, compressed):
    profile = text("Raw profile type exif", f"\nexif\n{len(turned(6))}\n{turned(6).hex()}\n", compressed)
    assert np.array_equal(decode(encoded(np.rot90(face), pnginfo=profile)).pixels, face)


XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


@pytest.mark.parametrize(
    ("kind", "options"),
    [(kind, {"xmp": XMP}) for kind in ("JPEG", "WEBP", "AVIF")]
    + [("TIFF", {"tiffinfo": {700: XMP}}), ("PNG", {"pnginfo": text("XML:com.adobe.xmp", XMP.decode(), False)})],
)
def test_an_orientation_left_in_xmp_turns_nothing(face, kind, options):
    data = encoded(face, kind, **options)
    assert XMP in data
    assert decode(data).pixels.shape[:2] == face.shape


def test_bitmaps_are_black_where_they_have_ones():
    assert decode(b"P1 3 2 100 # 1\n0 1 1").pixels.tolist() == [[0, 255, 255], [255, 0, 0]]
    assert decode(b"P4 3 2 \x80\x60").pixels.tolist() == [[0, 255, 255], [255, 0, 0]]


def test_run_length_bmp_keeps_its_colours(face):
    data = run_length_bmp(face, [(level, 0, 255 - level) for level in range(256)])
    assert np.array_equal(decode(data).pixels, np.dstack([face, 0 * face, ~face]))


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


@pytest.mark.parametrize("prefix", [b"", b"data:image/jpeg;base64,"])
def test_base64_text_is_named(face, prefix):
    assert "base64" in refusal(prefix + b64encode(encoded(face, "JPEG"))).detail


def test_oversized_file_is_refused():
    assert refusal(bytes(MAX_IMAGE_BYTES + 1)).code == Code.TOO_LARGE


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "PPM"])
def test_large_pictures_are_reduced_and_keep_their_size(kind):
    picture = decode(encoded(Image.new("L", (6000, 400)), kind))
    assert (picture.width, picture.height) == (6000, 400)
    assert WORKING_SIDE / 2 <= picture.pixels.shape[1] <= WORKING_SIDE


@pytest.mark.parametrize("mode", ["P", "RGBA", "CMYK", "I"])
def test_a_large_picture_has_no_seams(face, mode):
    image = in_mode(np.tile(face, (3, 29))[:333, :2601], mode)
    assert np.array_equal(to_grey(decode(image).pixels), image.convert("L").reduce(2))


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
    from pillow_heif import from_pillow

    file = BytesIO()
    from_pillow(in_mode(np.rot90(face), "RGB")).save(file, quality=95, exif=turned(6))
    picture = decode(file.getvalue())
    assert np.abs(to_grey(picture.pixels) - face.astype(int)).mean() < 2


def test_heic_without_the_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    error = refusal(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    assert error.code.status == 415
    assert "kernelface[heic]" in error.detail


def test_stored_crops_are_exact(face):
    assert np.array_equal(decode(encode_png(face)).pixels, face)


IN_MEMORY = {
    "grey": lambda face: face,
    "one channel": lambda face: face[..., None],
    "reversed channels": lambda face: np.dstack([face] * 3)[..., ::-1],
    "alpha": lambda face: np.dstack([face] * 3 + [np.full_like(face, 255)]),
    "0 to 1": lambda face: np.dstack([face] * 3) / 255,
    "0 to 255": lambda face: face.astype(np.float32),
    "integers": lambda face: face.astype(int),
    "16-bit": lambda face: np.dstack([face] * 3).astype(np.uint16) * 257,
    "pillow": lambda face: in_mode(face, "P"),
    "pillow on its side": lambda face: Image.open(BytesIO(encoded(np.rot90(face), exif=turned(6)))),
}


@pytest.mark.parametrize("name", IN_MEMORY)
def test_arrays_and_pillow_images_give_the_same_face(face, name):
    picture = decode(IN_MEMORY[name](face))
    assert np.array_equal(to_grey(picture.pixels), face)
    assert (picture.width, picture.height) == (92, 112)


@pytest.mark.parametrize(
    "array", [np.zeros(9), np.zeros((3, 9, 9)), np.zeros((0, 9)), np.full((9, 9), "a"), np.eye(9) * 2 - 1]
)
def test_an_array_that_is_no_image_is_refused(array):
    assert refusal(array).code == Code.UNSUPPORTED_IMAGE


def test_importing_and_decoding_leave_pillow_and_warnings_as_they_were(face):
    script = """
import sys, warnings, numpy
from PIL import Image, ImageFile, PngImagePlugin
state = lambda: (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, [*Image.OPEN], [*warnings.filters])
before = state()
from kernelface.imaging.codec import decode
decode(sys.stdin.buffer.read())
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], input=encoded(face), check=True)


def test_an_ear_is_the_whole_picture():
    picture = np.zeros((300, 100, 3), np.uint8)
    picture[:30] = 255
    ear = read_ear(encoded(picture))
    assert ear.shape == (112, 92)
    assert (ear[:8] > 240).all()
