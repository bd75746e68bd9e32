"""Video files as recorders leave them, and cameras on loopback that are secure or that refuse."""

import shutil
import subprocess
import threading
from contextlib import ExitStack, closing
from urllib.parse import quote

import certifi
import cv2
import pytest

from kernelface.errors import KernelfaceError
from kernelface.tracking.video import Recording, Stream, Webcam, live_frames
from tests.support.cameras import PASSWORD, mjpeg_camera, refusing_camera, rtsp_camera
from tests.support.certificates import self_signed
from tests.support.optional import require
from tests.support.scenes import jpeg, scene, write_video
from tests.support.server import free_port


def piped(path, *options):
    """Six seconds at ten frames a second. In a pipe, ffmpeg cannot go back to write the length."""
    command = [require(shutil.which("ffmpeg"), "ffmpeg on the PATH"), "-v", "error", "-f", "lavfi"]
    path.write_bytes(subprocess.check_output([*command, "-i", "testsrc=s=96x64:r=10:d=6", *options, "-"]))
    return path


def test_a_webm_with_no_duration_is_measured(tmp_path):
    recording = Recording(piped(tmp_path / "browser.webm", "-c:v", "libvpx", "-f", "webm"))
    assert (recording.seconds, recording.missing_seconds) == (pytest.approx(6), 0)


@pytest.mark.parametrize("codec", ["h264", "mjpeg"])
def test_a_raw_stream_needs_its_frame_rate(tmp_path, codec):
    path = piped(tmp_path / f"raw.{codec}", "-f", codec)
    with pytest.raises(KernelfaceError, match="--fps"):
        Recording(path)
    recording = Recording(path, fps=10)
    assert recording.seconds == pytest.approx(6)
    assert [frame.seconds for frame in recording.frames()] == pytest.approx([number / 5 for number in range(30)])


@pytest.mark.parametrize("suffix", ["mkv", "avi"])
def test_a_file_that_ends_early_says_how_much_is_missing(tmp_path, suffix):
    path = write_video(tmp_path / f"door.{suffix}", scene(5) * 10)
    assert Recording(path).missing_seconds == 0
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    recording = Recording(path)
    assert recording.seconds == pytest.approx(5, abs=1)
    assert recording.seconds + recording.missing_seconds == pytest.approx(10)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("door.mkv", []),
        ("door.flv", ["-c:a", "aac"]),
        ("door.avi", []),
        ("door.mp4", ["-movflags", "faststart"]),
        ("fragments.mp4", ["-movflags", "frag_keyframe+empty_moov"]),
        ("door.ts", []),
    ],
)
def test_sound_that_outlasts_the_picture_is_not_taken_for_truncation(tmp_path, name, options):
    path, command = tmp_path / name, [require(shutil.which("ffmpeg"), "ffmpeg on the PATH"), "-v", "error"]
    tracks = ["-f", "lavfi", "-i", "testsrc=s=320x240:r=10:d=6", "-f", "lavfi", "-i", "anullsrc=d=9"]
    subprocess.run([*command, *tracks, "-g", "5", *options, path], check=True)
    assert (Recording(path).seconds, Recording(path).missing_seconds) == (pytest.approx(6, abs=0.3), 0)
    if name not in ("fragments.mp4", "door.ts"):  # these two declare no duration
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        assert Recording(path).missing_seconds > 1


class NoPictureError(Exception):
    pass


def trouble_with(source):
    """Why the camera gives no picture, or None once it has given a frame."""

    def stop(trouble):
        if trouble:
            raise NoPictureError(trouble)

    try:
        with closing(live_frames(source, stop)) as frames:
            assert next(frames).pixels.ndim == 3
    except NoPictureError as error:
        return str(error)
    return None


@pytest.fixture(params=["https", "rtsps"])
def secure_camera(request, tmp_path, monkeypatch):
    """A function that starts a camera with a new certificate, and returns the address and that certificate."""
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(variable, raising=False)

    def start(name):
        certificate = tmp_path / "IP camera.pem"
        tls = self_signed(certificate, name)
        if request.param == "https":
            return stack.enter_context(mjpeg_camera([jpeg(scene(1)[0])], 0.01, tls)), certificate
        port = stack.enter_context(rtsp_camera(write_video(tmp_path / "a.mp4", scene(1) * 25, 25), 0, certificate))
        return f"rtsps://admin:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/door", certificate

    with ExitStack() as stack:
        yield start


def test_a_secure_camera_is_trusted_through_the_public_authorities_or_ssl_cert_file(secure_camera, monkeypatch):
    address, certificate = secure_camera("IP:127.0.0.1")
    trouble = trouble_with(Stream(address))
    assert "certificate is not trusted" in trouble and "--certificate" in trouble and "password" not in trouble
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert trouble_with(Stream(address)) is None
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate.with_name("mistyped.pem")))
    assert "mistyped.pem, which cannot be used" in trouble_with(Stream(address))
    monkeypatch.setattr(certifi, "where", lambda: str(certificate))
    assert trouble_with(Stream(address)) is None


@pytest.mark.parametrize("name", [None, "DNS:camera.invalid", "IP:192.0.2.64"])
def test_a_self_signed_camera_is_trusted_by_its_own_certificate_under_any_name(secure_camera, tmp_path, name):
    address, certificate = secure_camera(name)
    assert trouble_with(Stream(address, certificate)) is None
    self_signed(tmp_path / "other.pem")
    assert "does not match the one in" in trouble_with(Stream(address, tmp_path / "other.pem"))
    with pytest.raises(KernelfaceError, match="no certificate"):
        Stream(address, tmp_path / "other.key")


DIGEST = '\r\nWWW-Authenticate: Digest realm="camera", nonce="1", algorithm='


@pytest.mark.parametrize(
    ("scheme", "answer", "cause"),
    [
        ("rtsp", f"RTSP/1.0 401 Unauthorized\r\nCSeq: 1{DIGEST}SHA-256", "digest to MD5"),
        ("http", f"HTTP/1.1 401 Unauthorized{DIGEST}MD5{DIGEST}SHA-256", "digest to MD5"),
        ("http", f"HTTP/1.1 401 Unauthorized{DIGEST}MD5", "the password"),
        ("http", "HTTP/1.1 404 Not Found", "answered 404"),
        ("http", "HTTP/1.1 200 OK", "no video"),
        ("http", "220 ready", "scheme and port"),
        ("https", "HTTP/1.1 200 OK", "speaks TLS"),
    ],
)
def test_the_cause_of_a_refusal_is_named_and_no_password_is_sent_to_find_it(scheme, answer, cause):
    with refusing_camera(answer) as (port, requests):
        assert cause in trouble_with(Stream(f"{scheme}://admin:s3cret@127.0.0.1:{port}/door"))
    assert b"s3cret" not in requests[-1] and b"Authorization" not in requests[-1]


def test_a_camera_that_is_off_is_not_blamed_on_the_password():
    assert trouble_with(Stream(f"rtsp://admin:s3cret@127.0.0.1:{free_port()}/door")).startswith("Nothing answers")


def test_a_local_camera_is_opened_on_the_callers_thread(tmp_path, monkeypatch):
    video, open_video, threads = write_video(tmp_path / "a.mp4", scene(2)), cv2.VideoCapture, []
    monkeypatch.setattr(
        cv2, "VideoCapture", lambda _: threads.append(threading.current_thread()) or open_video(str(video))
    )
    assert (trouble_with(Webcam(0)), threads) == (None, [threading.current_thread()])
