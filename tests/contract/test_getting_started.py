"""The programs of docs/getting-started.md print what their comments say, under the default recipe."""

import re
import shutil
import subprocess
import sys
from base64 import b64encode
from io import BytesIO
from pathlib import Path

import pytest
from PIL import Image

from tests.support.api import photo, problem
from tests.support.optional import require
from tests.support.server import Server, environment

PAGE = (Path(__file__).parents[2] / "docs" / "getting-started.md").read_text()
KEY = {"KERNELFACE_API_KEY": "key"}


@pytest.fixture(scope="module")
def server(tmp_path_factory, weights_folder):
    variables = {"KERNELFACE_STORE": str(tmp_path_factory.mktemp("store")), "KERNELFACE_WEIGHTS": str(weights_folder)}
    with Server(variables | KEY) as running:
        yield running


@pytest.fixture
def run(server, orl, tmp_path):
    for name, face in {"ann-1": orl["s1"][0], "ann-2": orl["s1"][2], "stranger": orl["s34"][0]}.items():
        (tmp_path / f"{name}.jpg").write_bytes(photo((face, 2)))

    def lines_printed_by(*command):
        variables = environment(KEY | {"no_proxy": "127.0.0.1"})
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True, timeout=120).splitlines()

    return lines_printed_by


def section(heading):
    return PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def code(heading, language, server):
    block = re.search(rf"```{language}\n(.*?)```", section(heading), re.DOTALL)[1]
    return block.replace("http://127.0.0.1:8000", server.url)


def comments(program):
    return re.findall(r" (?:#|//) (.*)", program)


def test_curl(server, run):
    for program in ("bash", "curl", "jq"):
        require(shutil.which(program), f"{program} on the PATH")
    script = code("curl", "sh", server)
    assert run("bash", "-euo", "pipefail", "-c", script) == comments(script)


def test_python(server, run):
    program = code("Python", "python", server)
    assert run(sys.executable, "-c", program) == comments(program)


def test_typescript(server, run, node_project, tmp_path):
    program = code("TypeScript", "ts", server)
    (tmp_path / "main.mts").write_text(program)
    assert run("bash", "-ec", code("TypeScript", "sh", server)) == comments(program)


def test_the_errors_are_as_listed(server, orl):
    wall = BytesIO()
    Image.linear_gradient("L").resize((640, 480)).save(wall, "JPEG")
    no_face, face = (b64encode(picture).decode() for picture in (wall.getvalue(), photo((orl["s1"][0], 2))))
    with server.client(headers={"X-API-Key": "key"}, params={"gallery": "errors"}) as api:
        answers = [api.post("/identify", json={"image": face})]
        api.post("/enrol", json={"external_id": "42", "images": [face]}).raise_for_status()
        answers += [
            api.post("/identify", json={"image": face}, headers={"X-API-Key": "wrong"}),
            api.delete("/identity", params={"external_id": "43"}),
            api.post("/identify", json={"image": no_face}),
            api.post("/enrol", json={"external_id": "42", "images": [no_face]}),
        ]
    listed = re.findall(r"^\| (\d+) \| `(\w+)`", section("Errors"), re.MULTILINE)
    assert sorted(map(problem, answers)) == [(int(status), name) for status, name in listed]
