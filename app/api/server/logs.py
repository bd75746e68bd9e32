"""One JSON object a line. Names and images never reach it: no paths, queries, bodies or error messages."""

import logging
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime

from pydantic_core import to_json

from ...service.state.writing import request_id

_log = logging.getLogger("kernelface")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {})
        if record.exc_info and record.exc_info[0]:
            # An exception's own message may quote a name.
            fields = fields | {"error": record.exc_info[0].__name__, "trace": traceback.format_tb(record.exc_info[2])}
        return _line(record.levelname.lower(), record.getMessage(), fields)


def log_request(method: str, route: str, status: int, seconds: float) -> None:
    """Written directly, because a log record would cost a tenth of an identification."""
    if _log.isEnabledFor(logging.INFO):
        fields = {"method": method, "route": route, "status": status, "ms": round(1000 * seconds, 2)}
        with suppress(OSError):  # a full disk must not fail a probe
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
