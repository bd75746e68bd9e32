"""A keep-alive HTTP client that costs far less than the server it measures."""

import socket
import time
from collections.abc import Callable
from selectors import EVENT_READ, DefaultSelector

import httpx


def upload_request(port: int, path: str, image: bytes) -> bytes:
    request = httpx.Request("POST", f"http://127.0.0.1:{port}{path}", files={"image": ("probe.pgm", image)})
    headers = b"".join(b"%s: %s\r\n" % header for header in request.headers.raw)
    return b"POST %s HTTP/1.1\r\n%s\r\n%s" % (path.encode(), headers, request.read())


def drive(port: int, request: bytes, connections: int, done: Callable[[int], bool], status: int = 200) -> list[float]:
    """Keep one request in flight on each connection until `done(count)`, and return the latencies."""
    latencies: list[float] = []
    with DefaultSelector() as selector:
        sent = {}
        for _ in range(connections):
            connection = socket.create_connection(("127.0.0.1", port), timeout=120)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(connection, EVENT_READ, bytearray())
            sent[connection] = time.perf_counter()
            connection.sendall(request)
        while selector.get_map():
            for key, _ in selector.select():
                connection, received = key.fileobj, key.data
                chunk = connection.recv(65_536)
                received += chunk
                if not chunk or not received.startswith(b"HTTP/1.1 %d" % status):
                    raise RuntimeError(f"the server answered {bytes(received)!r}")
                head, _, body = received.partition(b"\r\n\r\n")
                if not body or len(body) < int(head.partition(b"content-length: ")[2].split()[0]):
                    continue
                latencies.append(time.perf_counter() - sent[connection])
                received.clear()
                if done(len(latencies)):
                    selector.unregister(connection)
                    connection.close()
                else:
                    sent[connection] = time.perf_counter()
                    connection.sendall(request)
    return latencies


def repeat(port: int, request: bytes, count: int, connections: int = 1, status: int = 200) -> list[float]:
    return drive(port, request, connections, lambda answered: answered >= count, status)
