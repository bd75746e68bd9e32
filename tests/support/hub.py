"""A stand-in for Hugging Face and GitHub on a loopback port.

`python -m tests.support.hub FOLDER COMMAND...` runs a command beside one.
"""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, name = self.server, self.path.rpartition("/")[2]
        hub.requests.append((self.path, self.headers))
        if hub.refusals:
            status, headers = hub.refusals.pop(0)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
        elif not self.path.startswith("/blobs/"):
            hub.asked.append(name)
            self.send_response(302)
            self.send_header("Location", f"{hub.blobs}/blobs/{name}")
            self.end_headers()
        elif name not in hub.files:
            self.send_error(404)
        else:
            content = hub.files[name]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            with suppress(ConnectionError):
                for start in range(0, len(content), hub.piece):
                    time.sleep(hub.pause)
                    self.wfile.write(content[start : start + hub.piece])

    def do_CONNECT(self):
        """As a proxy, it allows nothing."""
        self.send_error(403)

    def log_message(self, *_):
        pass


@contextmanager
def serving(files, tls=None):
    """`asked` lists the files requested, which it redirects to the host `blobs`. It first gives any `refusals`, each a
    status and headers. It sends `piece` bytes after each `pause`.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hub:
        if tls:
            hub.socket = tls.wrap_socket(hub.socket, server_side=True)
        hub.files, hub.asked, hub.piece, hub.pause = files, [], 2**20, 0
        hub.requests, hub.refusals, hub.blobs = [], [], ""
        hub.url = f"{'https' if tls else 'http'}://127.0.0.1:{hub.server_port}"
        hub.variables = {
            "HF_ENDPOINT": f"{hub.url}/",
            "KERNELFACE_GITHUB_MIRROR": hub.url,
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.shutdown()


if __name__ == "__main__":
    with serving({path.name: path.read_bytes() for path in Path(sys.argv[1]).glob("*.onnx")}) as mirror:
        sys.exit(subprocess.call(sys.argv[2:], env=os.environ | mirror.variables))
