"""The image that scripts/check-image.sh has built, run as an engine would: its own user, environment and command,
as PID 1, on a read-only root with only its volumes writable."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from select import select

import psutil
import pytest
from PIL import Image
from pillow_heif import from_pillow

from tests.support.api import enrol, identify, photo, problem
from tests.support.cameras import PASSWORD, rtsp_camera
from tests.support.scenes import Figure, open_club, scene, write_video
from tests.support.server import Server

KEY = {"KERNELFACE_API_KEY": "key"}
# Arguments: the root, the folder that holds the volumes, their paths, the user, and the command.
ENGINE = """
root=$1 volumes=$2 paths=$3 user=$4; shift 4
mount --bind "$root" "$root" && mount -o remount,bind,ro "$root"
mount -t proc proc "$root/proc" && mount --rbind /dev "$root/dev"
for path in $paths; do
    [ -e "$volumes$path" ] || (cd "$root" && cp -a --parents ".$path" "$volumes")
    mount --bind "$volumes$path" "$root$path"
done
exec chroot --userspec "$user" "$root" "$@"
"""


class Container(Server):
    def __init__(self, volumes, variables):
        super().__init__({"HF_HUB_OFFLINE": "1"} | variables)
        self.volumes = volumes
        self.config = json.loads(Path(os.environ["KERNELFACE_TEST_IMAGE_JSON"]).read_text())["Docker"]["config"]

    def command(self, *arguments):
        config = self.config
        engine = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-ec", ENGINE, "sh"]
        engine += [os.environ["KERNELFACE_TEST_IMAGE"], self.volumes, " ".join(config["Volumes"]), config["User"]]
        variables = [f"{name}={value}" for name, value in (self.variables | {"KERNELFACE_PORT": self.port}).items()]
        return [*engine, "env", "-i", "--chdir", config["WorkingDir"], *config["Env"], *variables, *arguments]

    def run(self, *arguments):
        return subprocess.run(self.command(*arguments), capture_output=True, text=True, timeout=120)

    def start(self):
        command = self.command(*self.config["Entrypoint"], *self.config["Cmd"])
        self.process = subprocess.Popen(command, stderr=self._log, start_new_session=True)
        return self

    def is_healthy(self):
        return self.run(*self.config["Healthcheck"]["Test"][1:]).returncode == 0


@contextmanager
def serving(volumes, variables):
    """Stops with SIGTERM, which must end it cleanly."""
    with Container(volumes, KEY | variables) as container, container.client(headers={"X-API-Key": "key"}) as client:
        assert container.is_healthy()
        yield client
        (first,) = psutil.Process(container.process.pid).children()
        assert f"NSpid:\t{first.pid}\t1\n" in Path(f"/proc/{first.pid}/status").read_text()
        assert first.uids().effective != 0
        first.send_signal(signal.SIGTERM)
        assert container.process.wait(30) == 0, container.log()
        assert not container.is_healthy()


def test_it_does_not_start_without_a_key(tmp_path):
    result = Container(tmp_path, {}).run("kernelface", "serve")
    assert result.returncode == 1
    assert "KERNELFACE_API_KEY" in result.stderr


def test_the_root_is_read_only_here(tmp_path):
    assert "Read-only file system" in Container(tmp_path, {}).run("touch", "/var/tmp/file").stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_it_enrols_and_identifies_and_keeps_the_gallery(tmp_path, store_env, orl, workers):
    variables = {"KERNELFACE_WORKERS": workers} | store_env
    del variables["KERNELFACE_STORE"]
    with serving(tmp_path, variables) as client:
        for name in ("s1", "s2", "s3"):
            assert enrol(client, name, orl[name][:5]).status_code == 201
        too_large_for_memory = photo((orl["s4"][0], 2)) + bytes(12 * 2**20)
        assert enrol(client, "s4", [too_large_for_memory]).status_code == 201
        answer = identify(client, orl["s2"][5]).json()
        assert answer["identity"] == "s2"
        assert problem(client.get("/identities", headers={"X-API-Key": "wrong"})) == (401, "unauthorised")
        assert 'kernelface_gallery_images{gallery="default"} 16.0' in client.get("/metrics").text
    with serving(tmp_path, variables) as client:
        assert identify(client, orl["s2"][5]).json() == answer


def test_it_carries_the_networks_and_reads_an_iphones_photo(tmp_path, weights_folder, orl):
    heic = BytesIO()
    from_pillow(Image.open(BytesIO(photo((orl["s1"][0], 2))))).save(heic, quality=90)
    with serving(tmp_path, {}) as client:
        assert enrol(client, "s1", [heic.getvalue()]).status_code == 201
        assert client.get("/model").json()["recipe"] == "hybrid"
        assert identify(client, photo((orl["s1"][2], 2.5))).json()["identity"] == "s1"


def test_it_watches_an_rtsp_camera_and_a_file(tmp_path, weights_folder, orl):
    with serving(tmp_path, {}) as client:
        open_club(client, orl)
        video = write_video(tmp_path / "tmp" / "door.mp4", scene(10, Figure(orl["s1"][2])) * 6)
        watcher = Container(tmp_path, KEY | {"KERNELFACE_CAMERA_PASSWORD": PASSWORD})
        with rtsp_camera(video) as port:
            arguments = f"rtsp://admin@127.0.0.1:{port}/door", "--json", "--checkin", "--url", str(client.base_url)
            with subprocess.Popen(
                watcher.command("kernelface", "watch", *arguments), stdout=subprocess.PIPE
            ) as process:
                try:
                    assert select([process.stdout], [], [], 120)[0]
                    visit = json.loads(process.stdout.readline())
                    psutil.Process(process.pid).children()[0].terminate()
                    assert process.wait(30) == 0
                finally:
                    process.kill()
        assert (visit["identity"], visit["checkin"]["status"]) == ("s1", "recorded")
        on_the_store = watcher.run("kernelface", "watch", "/tmp/door.mp4", "--json")
        assert json.loads(on_the_store.stdout)["identity"] == "s1", on_the_store.stderr
