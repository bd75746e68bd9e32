"""`kernelface watch`, as a real process, on files and on cameras at loopback."""

import json
import subprocess
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from itertools import islice
from threading import Timer
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from kernelface.cli.watch import open_source
from kernelface.errors import KernelfaceError
from kernelface.tracking.frames import Frame, watch
from kernelface.tracking.video import Recording, Stream, live_frames
from tests.support.cameras import PASSWORD, mjpeg_camera, rtsp_camera
from tests.support.certificates import self_signed
from tests.support.scenes import Figure, jpeg, open_club, scene, write_video
from tests.support.server import COMMAND, Server, environment, free_port

PATIENCE_SECONDS = 120


@contextmanager
def watching(*arguments, **variables):
    """It is killed if the test waits too long for a line."""
    command = [*COMMAND, "watch", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment(variables), **pipes) as process:
        deadline = Timer(PATIENCE_SECONDS, process.kill)
        deadline.start()
        try:
            yield process
        finally:
            deadline.cancel()
            process.kill()


def rows(client):
    return [(row["identity"], row["at"]) for row in client.get("/checkins", params={"order": "oldest"}).json()["items"]]


@pytest.fixture(scope="module")
def morning(orl, tmp_path_factory):
    """A frame each second. s1 stays for 70 s, then a stranger comes, and s1 again after 70 s."""
    member, stranger = scene(5, Figure(orl["s1"][2])), scene(3, Figure(orl["s34"][2]))
    frames = scene(2) + member * 14 + stranger + scene(1) * 67 + member
    return write_video(tmp_path_factory.mktemp("video") / "morning.mp4", frames, fps=1)


def test_a_file_goes_by_its_own_timestamps_and_one_stay_is_one_row(networks, api, store_env, orl, morning):
    open_club(api, orl)
    start = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=5)
    with watching(morning, "--json", "--checkin", "--start", start.isoformat(), **store_env) as process:
        visits = [json.loads(line) for line in process.stdout]
        assert (process.wait(), process.stderr.read()) == (0, "")
    assert [(visit["identity"], visit["first_seen"]) for visit in visits] == [("s1", 2), (None, 72), ("s1", 142)]
    assert [(name, (datetime.fromisoformat(at) - start).seconds) for name, at in rows(api)] == [("s1", 3), ("s1", 143)]


def test_an_rtsp_camera_is_watched_through_its_outage_and_the_servers(networks, orl, tmp_path):
    videos = [write_video(tmp_path / f"{name}.mp4", scene(10, Figure(orl[name][2])) * 6) for name in ("s1", "s2")]
    port, variables = free_port(), {"KERNELFACE_STORE": str(tmp_path / "store"), "KERNELFACE_API_KEY": "k" * 32}
    with Server(variables) as server, server.client(headers={"X-API-Key": "k" * 32}) as client:
        open_club(client, orl)
        key = client.post("/keys", json={"gallery": "default", "role": "identify"}).json()["key"]
        arguments = f"rtsp://admin@127.0.0.1:{port}/door", "--checkin", "--names", "--url", server.url
        with watching(*arguments, KERNELFACE_API_KEY=key, KERNELFACE_CAMERA_PASSWORD=PASSWORD) as process:
            said = [process.stderr.readline()]
            assert said[0].startswith(f"No picture from 127.0.0.1:{port}.")
            with rtsp_camera(videos[0], port):
                assert process.stdout.readline().endswith("  s1  checked in\n")
                server.kill()
                while "Still watching" not in said[-1]:
                    said.append(process.stderr.readline() or pytest.fail("It has ended."))
            server.start().wait_until_ready()
            with rtsp_camera(videos[1], port):
                assert process.stdout.readline().endswith("  s2  checked in\n")
                said += psutil.Process(process.pid).cmdline()
                process.terminate()
                assert process.wait() == 0
            assert "s3cret" not in "".join(said) + process.stderr.read() + server.log()
        assert [name for name, _ in rows(client)] == ["s1", "s2"]


def test_two_cameras_that_see_one_stay_make_one_row(networks, api, store_env, orl):
    open_club(api, orl)
    with (
        mjpeg_camera([jpeg(frame) for frame in scene(7, Figure(orl["s1"][2]))]) as address,
        watching(address, "--json", "--checkin", **store_env) as first,
        watching("--json", "--checkin", KERNELFACE_CAMERA=address, **store_env) as second,
    ):
        statuses = [json.loads(process.stdout.readline())["checkin"]["status"] for process in (first, second)]
    assert (sorted(statuses), len(rows(api))) == (["recorded", "repeat"], 1)


def test_a_slow_reader_gets_the_cameras_newest_frame_and_no_backlog():
    sent = []

    class Counted(bytes):
        def __len__(self):
            sent.append(1)
            return super().__len__()

    greys = [Counted(jpeg(np.full((48, 64), level, np.uint8))) for level in range(256)]
    with mjpeg_camera(greys, 0.05) as address, closing(live_frames(Stream(address), lambda _: None)) as frames:
        before = len(sent) if next(frames) else 0
        while len(sent) < before + 40:
            time.sleep(0.05)
        assert next(frames).pixels.mean() > before + 20


def test_a_fast_recording_is_read_at_five_frames_a_second(tmp_path):
    recording = Recording(write_video(tmp_path / "fast.mkv", scene(1) * 50, fps=25))
    assert [frame.seconds for frame in recording.frames()] == pytest.approx(np.arange(10) / 5)
    assert recording.seconds == pytest.approx(2)


def test_an_unchanged_room_is_looked_at_only_now_and_then(orl):
    pictures = [*islice(scene(4) * 10, 30), *scene(1, Figure(orl["s1"][2], zoom=0.8))]
    looked = []
    frames = (Frame(picture, index / 5) for index, picture in enumerate(pictures))
    assert list(watch(frames, lambda frame: looked.append(frame.seconds) or [])) == []
    assert looked == [0, 5, 6]


def test_every_frame_is_looked_at_only_while_someone_is_undecided():
    looked = []

    def look(frame):
        """One person, who is named in their third frame and leaves after a second and a half."""
        looked.append(frame.seconds)
        status = "named" if len(looked) >= 3 else "undecided"
        return [SimpleNamespace(id="a", status=status, first_seen=0, last_seen=min(frame.seconds, 1.5))]

    frames = (Frame(picture, index / 5) for index, picture in enumerate(scene(1) * 20))
    assert [visit.status for visit in watch(frames, look)] == ["named"]
    assert looked == [0, 0.2, 0.4, 0.8, 1.2, 1.6, 2.6, 3.6]


@pytest.mark.parametrize(
    "argument",
    [
        "rtsp://admin:s3cret@camera/door",
        "rtsp://admin:s3cret/x@camera/door",
        "http://camera/flv?user=admin&password=s3cret",
        "rtsp://camera/user=admin_password=s3cret_channel=1",
        "admin:s3cret@camera/door",
        "ftp://camera/s3cret",
    ],
)
def test_a_password_on_the_command_line_is_refused_and_not_repeated(argument):
    with pytest.raises(KernelfaceError) as refusal:
        open_source(argument, None, None)
    assert "s3cret" not in refusal.value.detail


def test_a_source_is_named_by_its_host_alone(monkeypatch):
    monkeypatch.setenv("KERNELFACE_CAMERA", "rtsp://admin:s3@cret@[::1]:8554/door?password=s3cret")
    assert open_source(None, None, None).name == "[::1]:8554"
    assert [open_source(local, None, None).name for local in ("0", "/dev/video2")] == ["camera 0", "camera 2"]


def test_a_file_that_is_no_video_is_an_error(tmp_path):
    (tmp_path / "notes.mp4").write_text("no video")
    with watching(tmp_path / "notes.mp4") as process:
        assert (process.wait(), process.stderr.read()) == (
            1,
            f"Error: {tmp_path}/notes.mp4 cannot be read as a video.\n",
        )


def test_a_file_that_ends_early_is_watched_with_a_warning(networks, api, store_env, orl, tmp_path):
    open_club(api, orl)
    video = write_video(tmp_path / "door.mkv", scene(10, Figure(orl["s1"][2])) * 6)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    with watching(video, "--names", **store_env) as process:
        printed, warned = process.communicate()
    assert (process.returncode, printed.split()[-1]) == (0, "s1")
    assert "may be cut short" in warned


def test_a_self_signed_camera_is_watched_once_its_certificate_is_given(networks, api, store_env, orl, tmp_path):
    open_club(api, orl)
    tls = self_signed(tmp_path / "IPC.pem", name=None)
    with mjpeg_camera([jpeg(frame) for frame in scene(7, Figure(orl["s1"][2]))], tls=tls) as address:
        with watching(address, **store_env) as process:
            assert "certificate is not trusted" in process.stderr.readline()
        with watching(address, "--certificate", tmp_path / "IPC.pem", **store_env) as process:
            assert process.stdout.readline().endswith("  (named)\n")
