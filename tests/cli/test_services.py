"""The shipped systemd units and compose service. No service manager runs here, so their command lines run directly."""

import re
import shlex
import shutil
import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path
from threading import Timer

import pytest
import yaml

from tests.support.api import pgm
from tests.support.cameras import PASSWORD, rtsp_camera
from tests.support.optional import require
from tests.support.scenes import Figure, open_club, scene, write_video
from tests.support.server import Server, environment
from tests.support.sheets import listing

ROOT = Path(__file__).parents[2]
UNITS = ROOT / "deploy" / "systemd"
INSTALLED, PROGRAM = "/opt/kernelface/bin/kernelface", str(Path(sys.executable).with_name("kernelface"))
MAIN_KEY = "k" * 32


def filled_in(example, **values):
    """Read an example settings file, and replace some of the values that it has."""
    lines = (UNITS / example).read_text().splitlines()
    variables = {name: value.strip("'") for name, value in (line.split("=", 1) for line in lines if line[0] != "#")}
    assert values.keys() <= variables.keys()
    return variables | values


def command_of(unit, variables):
    """Expand ExecStart as systemd does: ${NAME} is one argument, and $NAME is split into words."""
    parser = ConfigParser(interpolation=None)
    parser.read(UNITS / unit)
    command = []
    for word in parser["Service"]["ExecStart"].replace(INSTALLED, PROGRAM).split():
        if word.startswith("${"):
            command.append(variables[word[2:-1]])
        else:
            command += shlex.split(variables[word[1:]]) if word.startswith("$") else [word]
    return command


def systemd_camera(url, key, camera):
    values = {"KERNELFACE_CAMERA": camera, "KERNELFACE_CAMERA_PASSWORD": PASSWORD}
    variables = filled_in("camera.env", KERNELFACE_URL=url, KERNELFACE_API_KEY=key, **values)
    return command_of("kernelface-watch@.service", variables), variables


def compose_camera(url, key, camera):
    service = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["camera"]
    given = {"CAMERA_KEY": key, "KERNELFACE_CAMERA": camera, "KERNELFACE_CAMERA_PASSWORD": PASSWORD}
    variables = {
        name: re.sub(r"\$\{(\w+):-}", lambda found: given[found[1]], value).replace("http://proxy:8080", url)
        for name, value in service["environment"].items()
    }
    return [PROGRAM, *service["command"]], variables


@pytest.fixture
def server(networks, tmp_path):
    with Server({"KERNELFACE_STORE": str(tmp_path / "store"), "KERNELFACE_API_KEY": MAIN_KEY}) as server:
        yield server


@pytest.fixture
def client(server):
    # Under Compose, requests name the proxy as their host.
    with server.client(headers={"X-API-Key": MAIN_KEY, "Host": "proxy:8080"}) as client:
        yield client


def new_key(client, role):
    return client.post("/keys", json={"gallery": "default", "role": role, "label": "front"}).json()["key"]


def test_systemd_accepts_the_units_without_a_warning(tmp_path):
    analyse = require(shutil.which("systemd-analyze"), "systemd-analyze on the PATH")
    units = [tmp_path / path.name for path in UNITS.glob("kernelface-*")]
    for unit in units:
        unit.write_text((UNITS / unit.name).read_text().replace(INSTALLED, PROGRAM))
    result = subprocess.run([analyse, "verify", *units], capture_output=True, text=True)
    assert (len(units), result.returncode, result.stdout + result.stderr) == (3, 0, "")


@pytest.mark.parametrize("service", [systemd_camera, compose_camera])
def test_a_camera_service_checks_members_in_logs_no_name_and_stops_cleanly(service, server, client, orl, tmp_path):
    open_club(client, orl)
    folder = tmp_path / "working folder"
    folder.mkdir()
    with rtsp_camera(write_video(tmp_path / "door.mp4", scene(10, Figure(orl["s1"][2])) * 6)) as port:
        command, variables = service(server.url, new_key(client, "identify"), f"rtsp://admin@127.0.0.1:{port}/door")
        # A camera's machine has no networks, and nowhere to write.
        variables = environment(variables | {"KERNELFACE_WEIGHTS": str(folder), "HOME": str(folder)})
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=variables, cwd=folder, **pipes) as process:
            deadline = Timer(120, process.kill)
            deadline.start()
            logged = process.stdout.readline()
            process.terminate()
            logged += "".join(process.communicate())
            deadline.cancel()
    assert process.returncode == 0
    assert "  (named)  checked in\n" in logged
    assert "s1" not in logged and "s3cret" not in logged
    assert [row["identity"] for row in client.get("/checkins").json()["items"]] == ["s1"]
    assert list(folder.iterdir()) == []


def test_the_nightly_sync_applies_the_list_and_fails_when_a_change_is_held(server, client, orl, tmp_path):
    (photos := tmp_path / "member photos").mkdir()
    (photos / "1.pgm").write_bytes(pgm(orl["s1"][0]))
    sheet = tmp_path / "member list.csv"
    values = {"MEMBER_LIST": str(sheet), "SYNC_OPTIONS": f'--photos "{photos}"'}
    variables = filled_in("sync.env", KERNELFACE_URL=server.url, KERNELFACE_API_KEY=new_key(client, "manage"), **values)
    command = command_of("kernelface-sync.service", variables)
    variables = environment(variables | {"XDG_CACHE_HOME": str(tmp_path / "cache")})

    for name, status in (("Ada Byron", 0), ("Someone Else", 1)):
        sheet.write_bytes(listing(f"1,{name},1.pgm,"))
        assert subprocess.run(command, env=variables, stdin=subprocess.DEVNULL).returncode == status
        people = client.get("/identities").json()["items"]
        assert [(person["name"], person["image_count"]) for person in people] == [("Ada Byron", 1)]
