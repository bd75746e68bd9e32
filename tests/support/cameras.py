"""Cameras on loopback."""

import os
import subprocess
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Event, Thread

from tests.support.optional import require

PASSWORD = "s3cret/@#?:word"
_PYTHON = "/usr/bin/python3"


@cache
def has_rtsp_server():
    check = "import gi; gi.require_version('GstRtspServer', '1.0')"
    return Path(_PYTHON).exists() and not subprocess.run([_PYTHON, "-c", check], capture_output=True).returncode


@contextmanager
def rtsp_camera(video, port=0, certificate=None):
    """Gives its port. The stream is rtsp://admin@127.0.0.1:PORT/door, or rtsps://, and takes `PASSWORD`."""
    require(has_rtsp_server(), "Debian's python3-gi, glib-networking and gir1.2-gst-rtsp-server-1.0")
    command = [_PYTHON, "-I", str(Path(__file__).with_name("rtsp_server.py")), str(video), str(port), "admin"]
    command += [str(certificate), str(certificate.with_suffix(".key"))] if certificate else []
    with subprocess.Popen(command, env=os.environ | {"RTSP_PASSWORD": PASSWORD}, stdout=subprocess.PIPE) as server:
        try:
            yield int(server.stdout.readline())
        finally:
            server.kill()


@contextmanager
def mjpeg_camera(jpegs, gap_seconds=0.1, tls=None):
    """Gives the address of an endless HTTP stream of these pictures."""
    closing = Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for jpeg in cycle(jpegs):
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                try:
                    self.wfile.write(head + jpeg + b"\r\n")
                except ConnectionError:
                    return
                if closing.wait(gap_seconds):
                    return

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}/video"
        finally:
            closing.set()
            server.shutdown()


@contextmanager
def refusing_camera(answer):
    """Gives the port of a server that sends `answer` to each request, and the requests that it has had."""
    requests = []

    class Handler(StreamRequestHandler):
        def handle(self):
            requests.append(self.request.recv(4096))
            self.wfile.write(answer.encode() + b"\r\nContent-Length: 0\r\n\r\n")

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_address[1], requests
        finally:
            server.shutdown()
