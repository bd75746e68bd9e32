"""Around every request: its id, safe response headers, a problem document for any failure, a log line, metrics."""

import logging
import random
import re
import time
from http import HTTPMethod

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...errors import Code, KernelfaceError
from ...service.state.writing import request_id
from ...service.times import caller_time_zone
from ..problems import problem_response
from .logs import log_request
from .metrics import Metrics

_log = logging.getLogger("kernelface")
_REQUEST_ID = re.compile(rb"[\w.-]{1,64}")
_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_METHODS = frozenset(HTTPMethod)


class Envelope:
    def __init__(self, app: ASGIApp, metrics: Metrics, root_path: str) -> None:
        self._app, self._metrics, self._root_path = app, metrics, root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        if self._root_path:  # uvicorn's own option also prefixes the path, which suits only a proxy that strips it
            scope["root_path"] = self._root_path
        started, status = time.perf_counter(), 0
        headers = dict(scope["headers"])
        sent = headers.get(b"x-request-id", b"")
        identifier = sent.decode() if _REQUEST_ID.fullmatch(sent) else random.randbytes(8).hex()
        request_id.set(identifier)
        caller_time_zone.set(headers.get(b"time-zone", b"").decode("latin-1"))

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_HEADERS, (b"x-request-id", identifier.encode())]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except Exception as error:
            if not isinstance(error, KernelfaceError):
                _log.exception("request failed")
                error = KernelfaceError(
                    Code.INTERNAL_ERROR, f"This is a bug. Report it with the log of request {identifier}."
                )
            if not status:
                await problem_response(error)(scope, receive, send_with_headers)

        seconds = time.perf_counter() - started
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in _METHODS else "OTHER"
        self._metrics.count_request(method, route, status, seconds)
        log_request(method, route, status, seconds)
