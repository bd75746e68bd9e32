"""The middleware around every request: its id, security headers, error handling and log line."""

import logging
import random
import re
import sys
import time
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPMethod

from pydantic_core import to_json
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...errors import Code, KernelfaceError
from ...store.rows import request_id
from ...times import caller_time_zone
from .metrics import Metrics
from .problems import problem_response

_log = logging.getLogger("kernelface")
_REQUEST_ID = re.compile(rb"[\w.-]{1,64}")
_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_METHODS = frozenset(HTTPMethod)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {})
        if record.exc_info and record.exc_info[0]:
            # The exception's message is left out, because it may quote a person's name.
            fields = fields | {"error": record.exc_info[0].__name__, "trace": traceback.format_tb(record.exc_info[2])}
        return _line(record.levelname.lower(), record.getMessage(), fields)


def _log_request(method: str, route: str, status: int, seconds: float) -> None:
    """Write the line directly. A log record would add a tenth to the time of an identification."""
    if _log.isEnabledFor(logging.INFO):
        fields = {"method": method, "route": route, "status": status, "ms": round(1000 * seconds, 2)}
        with suppress(OSError):  # a full disk must not fail a request
            sys.stderr.write(_line("info", "request", fields) + "\n")


def _line(level: str, message: str, fields: dict[str, object]) -> str:
    line = {"time": datetime.now(UTC), "level": level, "message": message, "request_id": request_id.get()}
    return to_json(line | fields).decode()


def logging_config(level: str) -> dict[str, object]:
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": f"{__name__}.JsonFormatter"}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {name: {"level": level.upper()} for name in ("kernelface", "uvicorn")},
    }


class RequestMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics, root_path: str) -> None:
        self._app, self._metrics, self._root_path = app, metrics, root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        if self._root_path:  # uvicorn's own option also prefixes the path, which needs a proxy that strips it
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
        _log_request(method, route, status, seconds)
