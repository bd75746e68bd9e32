"""deploy/nginx-invitations.conf, in a real nginx. Only its addresses and certificate are replaced."""

import re
import shutil
import subprocess
from pathlib import Path

from kernelface.main import create_app
from kernelface.server.http.routing import guarded_routes
from tests.support.api import photo
from tests.support.optional import require
from tests.support.server import Server

CONFIG = Path(__file__).parents[2] / "deploy" / "nginx-invitations.conf"
MAIN_KEY = {"X-API-Key": "main"}


class Proxy(Server):
    def __init__(self, folder, server):
        super().__init__({})
        nginx = require(shutil.which("nginx") or shutil.which("/usr/sbin/nginx"), "nginx")
        site = re.sub(r"ssl_certificate.*", "", CONFIG.read_text()).replace("443 ssl", f"127.0.0.1:{self.port}")
        site = site.replace("127.0.0.1:8000", f"127.0.0.1:{server.port}").replace("5r/s", "5000r/s")
        paths = [f"{name}_temp_path {folder}/{name};" for name in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")]
        http = f"access_log {folder}/access.log; {' '.join(paths)}\n{site}"
        (folder / "nginx.conf").write_text(f"pid {folder}/pid; error_log stderr; events {{}} http {{ {http} }}")
        self._command = [nginx, "-e", "stderr", "-c", folder / "nginx.conf", "-g", "daemon off;"]

    def __enter__(self):
        self.process = subprocess.Popen(self._command, stderr=self._log, start_new_session=True)
        return self.wait_until_ready(path="/invite")


def test_the_proxy_exposes_the_invitation_page_and_nothing_else(tmp_path, orl):
    variables = {"KERNELFACE_STORE": str(tmp_path / "store"), "KERNELFACE_API_KEY": "main"}
    with (
        Server(variables) as server,
        server.client(headers=MAIN_KEY) as staff,
        Proxy(tmp_path, server) as proxy,
        proxy.client() as internet,
    ):
        ann = staff.post("/identities", json={"name": "Ann"}).json()["id"]
        key = {"X-API-Key": staff.post(f"/identities/{ann}/invitation").json()["key"]}

        def reaches_server(response):
            return "X-Request-ID" in response.headers

        routes = {(method, route.path) for route in guarded_routes(create_app()) for method in route.methods}
        routes |= {("GET", path) for path in ("/console/main.js", "/console/invite/index.html", "/enrol/", "/enrol%0A")}
        reached = {
            path
            for method, path in routes
            if reaches_server(internet.request(method, re.sub(r"\{.*?\}", ann, path), headers=MAIN_KEY))
        }
        assert reached == {"/invite"}
        for path in ("/invitation/%2e%2e/identities", "/invite/..%2fidentities", "/enrol;/archive", "/key"):
            assert not reaches_server(internet.get(path, headers=key))
        assert internet.get("/identities/%2e%2e/invitation", headers=key).json()["name"] == "Ann"

        form = {"files": {"images": photo((orl["s1"][0], 2))}}
        both = [*key.items(), *MAIN_KEY.items()]
        for headers in (both, both[::-1], {}):
            assert not internet.post("/enrol", headers=headers, data={"identity": "Eve"}, **form).is_success

        page = internet.get("/invite")
        assert page.headers["Referrer-Policy"] == "no-referrer"
        files = re.findall(r'(?:href|src)="(.*?)"', page.text)
        assert [internet.get(path).status_code for path in files] == [200] * 3
        assert internet.post("/enrol", headers=key, data={"consent": "true"}, **form).status_code == 201
        assert [person["image_count"] for person in staff.get("/identities").json()["items"]] == [1]
        assert key["X-API-Key"] not in server.log() + proxy.log() + (tmp_path / "access.log").read_text()
