"""The wheel that scripts/check-wheel.sh has installed carries every file that is not Python."""

import os
import re
import subprocess
from pathlib import Path

from tests.support.api import enrol, identify, photo
from tests.support.server import Server, environment

CONSOLE = Path(__file__).parents[2] / "app" / "console"


class Installed(Server):
    def __init__(self, folder):
        super().__init__({"PYTHONPATH": ""})
        self._folder = folder

    def start(self):
        command = [os.environ["KERNELFACE_TEST_INSTALLED"], "serve", "--port", str(self.port)]
        self.process = subprocess.Popen(
            command, cwd=self._folder, env=environment(self.variables), stderr=self._log, start_new_session=True
        )
        return self


def test_it_migrates_and_serves_faces_the_console_and_the_docs(tmp_path, orl):
    with Installed(tmp_path) as server, server.client() as client:
        for name in ("s1", "s2", "s3"):
            assert enrol(client, name, orl[name][:5]).status_code == 201
        assert identify(client, photo((orl["s2"][0], 2)), reject_unknown=False).json()["identity"] == "s2"
        assert (tmp_path / "models_store" / "kernelface.db").exists()

        assert client.get("/").content == (CONSOLE / "index.html").read_bytes()
        for file in set(CONSOLE.rglob("*.*")) - {CONSOLE / "index.html"}:  # that one redirects to the root
            assert client.get(f"/console/{file.relative_to(CONSOLE)}").content == file.read_bytes()
        assets = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
        assert assets
        assert all("//" not in asset and client.get(asset).status_code == 200 for asset in assets)


def test_it_has_every_file_of_the_source():
    def files(package):
        found = (file.relative_to(package) for file in package.rglob("*.*"))
        return {file for file in found if file.suffix != ".pyc" and not file.name.startswith(".")}

    (installed,) = Path(os.environ["KERNELFACE_TEST_INSTALLED"]).parents[1].glob("lib/*/site-packages/kernelface")
    assert files(installed) == files(CONSOLE.parent)
