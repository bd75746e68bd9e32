"""A webhook's receiver on loopback."""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from typing import NamedTuple


class Message(NamedTuple):
    path: str
    headers: dict
    body: bytes
    received_at: float

    @property
    def data(self):
        return json.loads(self.body)["data"]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Receiver:
    """It notes each message, waits for `answering`, and answers with `status` and `headers`."""

    def __init__(self, tls=None):
        self.messages, self.status, self.headers, self.answering = [], 204, {}, Event()
        self.answering.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                status, headers = receiver.status, receiver.headers
                receiver.messages.append(Message(self.path, dict(self.headers), body, time.time()))
                receiver.answering.wait()
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a sender may have left
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}/hook"

    def names(self, at_least=0):
        eventually(lambda: len(self.messages) >= at_least)
        return [message.data["identity"] for message in self.messages]

    def __enter__(self):
        Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
