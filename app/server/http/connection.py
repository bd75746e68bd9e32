"""uvicorn's HTTP/1.1 protocol, extended to handle offers of HTTP/2 and requests whose headers never end."""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...errors import Code, KernelfaceError
from .problems import problem_response
from .workers import server_stopping

# Limits on a request's line and headers. `GuardedRoute` limits the body.
HEAD_SECONDS = 20.0
_MAX_HEAD_BYTES = 2**20


class Connection(HttpToolsProtocol):
    _deadline: asyncio.TimerHandle | None = None
    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self.send_400_response("The request is not valid HTTP, or its URL is over 64 KiB.")
            return
        if self.cycle is None or self.cycle.scope is not self.scope:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self.send_400_response("The request's headers are too long.")
        if self.cycle is None or self.cycle.response_complete:
            self._await_head()

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._stop_waiting()
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        """Answer with a problem document, like every other error."""
        response = problem_response(KernelfaceError(Code.MALFORMED_REQUEST, msg))
        headers = [b"%s: %s" % header for header in response.raw_headers]
        self.transport.write(
            b"\r\n".join([b"HTTP/1.1 400 Bad Request", *headers, b"connection: close", b"", response.body])
        )
        self.transport.close()

    def shutdown(self) -> None:
        if self.cycle:
            server_stopping(self.cycle.scope).set()  # type: ignore[arg-type]
        super().shutdown()

    def _parse(self, data: bytes) -> None:
        """Parse data, ignoring the `Upgrade: h2c` that Java and `curl --http2` send (RFC 9110, 7.8).

        httptools treats the upgrade as agreed and skips the body, so the request is parsed again without the offer.
        """
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                kept = [name + b": " + value for name, value in self.headers if name != b"upgrade"]
                if len(kept) == len(self.headers):
                    raise httptools.HttpParserError("CONNECT is for proxies") from None
                line = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
                data = b"\r\n".join([line, *kept, b"", data[upgrade.args[0] :]])
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn sets it

    def _await_head(self) -> None:
        """Start the deadline for the headers. uvicorn's own timer stops at a request's first byte."""
        self._deadline = self._deadline or self.loop.call_later(HEAD_SECONDS, self.transport.close)

    def _stop_waiting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline, self._head_bytes = None, 0
