"""Log and count every request, give it an id and security headers, and answer for any unhandled error."""

import logging
import os
import random
import re
import sys
import time
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from pydantic_core import to_json
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...errors import Code, KernelfaceError
from ...recognition.spaces import Decision, Refusal
from ...store.tables import request_id
from ...times import caller_time_zone
from .problems import problem_response

LAST_CALL = "kernelface_key_last_call_timestamp_seconds"

_BUCKET_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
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


class Metrics:
    """Prometheus counters. Several workers share their counts through files in PROMETHEUS_MULTIPROC_DIR."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        requests = Counter("kernelface_requests", "HTTP requests.", ["method", "route", "status"], registry=registry)
        latency = Histogram(
            "kernelface_request_seconds",
            "Time to answer.",
            ["method", "route"],
            buckets=_BUCKET_SECONDS,
            registry=registry,
        )
        # `labels` takes a lock and builds strings, which is a measurable part of a request's time.
        self._requests, self._latency = cache(requests.labels), cache(latency.labels)
        faces = Counter("kernelface_identifications", "Pictures, by their subject.", ["outcome"], registry=registry)
        self._outcomes = {True: faces.labels("named"), False: faces.labels("unknown")}
        self._fits = Histogram(
            "kernelface_fit_seconds", "Time to fit a model.", buckets=_BUCKET_SECONDS, registry=registry
        )
        self._visits = Counter("kernelface_visits", "Visits decided.", ["gallery", "outcome"], registry=registry)
        self._checkins = Counter("kernelface_checkins", "Reports to the log.", ["gallery", "status"], registry=registry)
        calls = Gauge(LAST_CALL, "", ["key_id"], registry=registry, multiprocess_mode="max")
        self._calls = cache(calls.labels)

    def count_call(self, key_id: str) -> None:
        if key_id:
            self._calls(key_id).set_to_current_time()

    def count_visit(self, gallery: str, *, named: bool) -> None:
        self._visits.labels(gallery, "named" if named else "unknown").inc()

    def count_checkin(self, gallery: str, status: str) -> None:
        self._checkins.labels(gallery, status).inc()

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests(method, route, status).inc()
        self._latency(method, route).observe(seconds)

    def count_identification(self, subject: Decision) -> None:
        """Count a picture once, by its subject. A blank picture is not counted."""
        if subject.refusal is not Refusal.BLANK:
            self._outcomes[subject.accepted].inc()

    def count_fit(self, seconds: float) -> None:
        self._fits.observe(seconds)

    def collect(self) -> dict[str, Metric]:
        """Return each metric by name, summed over the server's workers."""
        collector: Collector = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            collector = MultiProcessCollector(None)  # type: ignore[no-untyped-call]
        return {family.name: family for family in collector.collect()}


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
