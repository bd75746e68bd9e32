"""What happens on the wire, before the app sees a request."""

import hashlib
import json
import shutil
import socket
import subprocess
import threading
import time

import pytest
import uvicorn

from kernelface.server.http import connection
from tests.support.api import enrol_people, first, pgm
from tests.support.optional import require
from tests.support.server import Server

OFFER = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA\r\n"


async def digest_of_body(scope, receive, send):
    digest, more = hashlib.sha256(), scope["path"] != "/unread"
    while more:
        message = await receive()
        digest.update(message.get("body", b""))
        more = message.get("more_body")
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"64")]})
    await send({"type": "http.response.body", "body": digest.hexdigest().encode()})


@pytest.fixture(scope="module")
def address():
    config = uvicorn.Config(digest_of_body, http=connection.Connection, ws="none", lifespan="off", log_config=None)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield listener.getsockname()
        server.should_exit = True
        thread.join()


def exchange(address, *pieces, pause=0.0):
    """Everything that the server says until it closes the connection."""
    with socket.create_connection(address, timeout=4) as client:
        for piece in pieces:
            client.sendall(piece)
            time.sleep(pause)
        return client.makefile("rb").read()


@pytest.mark.parametrize("cut", [0, 30, -3])
def test_an_offer_of_http2_loses_no_body(address, cut):
    sized = b"POST / HTTP/1.1\r\n" + OFFER + b"Content-Length: 3\r\n\r\none"
    chunked = b"POST / HTTP/1.1\r\n" + OFFER + b"Transfer-Encoding: chunked\r\n\r\n3\r\ntwo\r\n0\r\n\r\n"
    last = b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n"
    answers = exchange(address, sized[:cut], sized[cut:] + chunked + last, pause=0.02).split(b"HTTP/1.1 200")[1:]
    assert [answer[-64:].decode() for answer in answers] == [
        hashlib.sha256(body).hexdigest() for body in (b"one", b"two", b"")
    ]


def test_curl_uploads_while_offering_http2(tmp_path, orl):
    curl = require(shutil.which("curl"), "curl")
    with Server({"KERNELFACE_STORE": str(tmp_path)}) as server, server.client() as client:
        enrol_people(client, first(orl, 3))
        command = [curl, "--silent", "--noproxy", "*", "--http2", "--form", "image=@-", f"{server.url}/identify"]
        assert json.loads(subprocess.check_output(command, input=pgm(orl["s2"][0])))["identity"] == "s2"


@pytest.mark.parametrize(
    "pieces",
    [
        [],
        [b"POST / HTTP/1.1\r\nHo"],
        [b"GET / HTTP/1.1\r\n\r\n", b"GET /"],
        [b"GET / HTTP/1.1\r\n\r\n", b"\r\n"],
        [b"POST /unread HTTP/1.1\r\nContent-Length: 9\r\n\r\n", b"half"],
    ],
)
def test_a_connection_that_goes_silent_is_closed(address, monkeypatch, pieces):
    monkeypatch.setattr(connection, "HEAD_SECONDS", 0.3)
    assert exchange(address, *pieces, pause=0.05).count(b"200 OK") == (len(pieces) == 2)


def test_a_slow_body_is_not_taken_for_a_slow_head(address, monkeypatch):
    monkeypatch.setattr(connection, "HEAD_SECONDS", 0.3)
    head = b"POST / HTTP/1.1\r\nConnection: close\r\nContent-Length: 1\r\n\r\n"
    assert b"200 OK" in exchange(address, head, b"", b"x", pause=0.25)


@pytest.mark.parametrize(
    "head",
    [
        b"CONNECT a:1 HTTP/1.1\r\n\r\n",
        b"GET /?%s HTTP/1.1\r\n\r\n" % (b"a" * 2**16),
        b"GET / HTTP/1.1\r\nA: ".ljust(2**20 + 1, b"a"),
    ],
    ids=len,
)
def test_what_can_never_be_a_request_is_refused(address, head):
    answer = exchange(address, head)
    assert answer.startswith(b"HTTP/1.1 400")
    assert b'"code":"malformed_request"' in answer
