"""deploy/nginx.conf, in a real nginx before two replicas. Only its addresses and folder are replaced."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.support.api import enrol, identify, photo, problem
from tests.support.optional import require
from tests.support.server import Server

CONFIG = Path(__file__).parents[2] / "deploy" / "nginx.conf"


class Proxy(Server):
    def __init__(self, nginx, folder, replicas):
        super().__init__({})
        config = CONFIG.read_text().replace("/tmp/", f"{folder}/").replace("/dev/stdout", f"{folder}/access.log")
        config = config.replace("listen 8080", f"listen 127.0.0.1:{self.port}")
        for number, replica in enumerate(replicas, 1):
            config = config.replace(f"replica-{number}:8000", f"127.0.0.1:{replica.port}")
        (folder / "nginx.conf").write_text(config)
        self._command = [nginx, "-e", "stderr", "-c", folder / "nginx.conf", "-g", "daemon off;"]
        self._folder = folder

    def start(self):
        self.process = subprocess.Popen(self._command, stderr=self._log, start_new_session=True)
        return self

    def remove_buffer_folders(self):
        """From now on, a request that nginx tries to buffer on disk fails."""
        for name in ("body", "proxy"):
            (self._folder / name).rmdir()


def test_the_proxy_streams_shares_fails_over_and_logs_no_names(store_env, tmp_path, orl):
    nginx = require(shutil.which("nginx") or shutil.which("/usr/sbin/nginx"), "nginx")
    variables = store_env | {"KERNELFACE_API_KEY": "key"}
    with (
        Server(variables) as one,
        Server(variables) as other,
        Proxy(nginx, tmp_path, [one, other]) as proxy,
        proxy.client(headers={"X-API-Key": "key"}) as client,
    ):
        proxy.remove_buffer_folders()
        for name in ("s1", "s2", "s3"):
            assert enrol(client, f"{name}-private", orl[name][:5]).status_code == 201
        large = photo((orl["s2"][0], 2)) + bytes(12 * 2**20)
        assert identify(client, large, reject_unknown=False).json()["identity"] == "s2-private"
        assert problem(client.put("/model", content=bytes(2**20 + 1))) == (413, "too_large")

        one.kill()
        for _ in range(4):
            found = client.get("/identities", params={"name": "s1-private"})
            assert len(found.json()["items"]) == 1
            assert identify(client, orl["s1"][0]).json()["identity"] == "s1-private"
        other.kill()
        assert client.get("/identities", params={"name": "s1-private"}).status_code == 502
        proxy.process.terminate()
        proxy.process.wait(60)
        access_log = (tmp_path / "access.log").read_text()
        assert "private" not in access_log + proxy.log()

    lines = [json.loads(line) for line in access_log.splitlines()]
    assert {line["replica"] for line in lines if line["status"] == 201} == {f"127.0.0.1:{r.port}" for r in (one, other)}
    assert found.headers["X-Request-ID"] in {line["request_id"] for line in lines}
