"""CompreFace's conventions for errors, request bodies and paths."""

import json
import re
from collections.abc import Callable, Coroutine
from enum import Enum
from io import BytesIO
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from ...errors import Code, KernelfaceError
from ...gallery.names import DEFAULT_GALLERY
from ..http.forms import FileField, Form, Part, TextField, read_json_bytes
from ..http.problems import invalid_request
from ..http.roles import Caller
from ..http.routing import MIB, GuardedRoute, Router

MAX_BODY = 32 * MIB  # CompreFace takes 5 MB for a picture

_PREFIX = "/api/v1"
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_FILE = FileField("", required=False)
_FIELDS: dict[str, Any] = {
    "file": _FILE,
    "source_image": _FILE,
    "target_image": _FILE,
    "subject": TextField(""),  # Spring also reads query parameters from a form
}
_FORM = Form("CompreFace", ignores_others=True, **_FIELDS)


class Fault(Enum):
    """CompreFace's error codes, each with its HTTP status."""

    UNDEFINED = 0, 400
    NOT_SERVED = 0, 404
    UNKNOWN_KEY = 10, 404
    PREDICTION_COUNT = 12, 400
    MISSING_HEADER = 20, 400
    FILE_TYPE = 21, 400
    INVALID = 26, 400
    NO_FACE = 28, 400
    SEVERAL_FACES = 31, 400
    MISSING_PARAMETER = 33, 400
    MISSING_PART = 34, 400
    SERVICE_FAILED = 41, 500
    NO_SUBJECT = 42, 404
    SUBJECT_EXISTS = 43, 400
    NO_EXAMPLE = 44, 404


class CompreFaceError(Exception):
    """An error for which CompreFace has a code, and kernelface has none."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


_FAULTS = {
    Code.UNSUPPORTED_IMAGE: Fault.FILE_TYPE,
    Code.DAMAGED_IMAGE: Fault.FILE_TYPE,
    Code.EMPTY_FILE: Fault.FILE_TYPE,
    Code.INVALID_REQUEST: Fault.INVALID,
    Code.INVALID_NAME: Fault.INVALID,
    Code.NO_FACE: Fault.NO_FACE,
    Code.BLANK_IMAGE: Fault.NO_FACE,
    Code.SEVERAL_FACES: Fault.SEVERAL_FACES,
    Code.WEIGHTS_MISSING: Fault.SERVICE_FAILED,
    Code.WEIGHTS_INVALID: Fault.SERVICE_FAILED,
    Code.NETWORK_UNCALIBRATED: Fault.SERVICE_FAILED,
    Code.PHOTO_CHECK_UNAVAILABLE: Fault.SERVICE_FAILED,
    Code.EMBEDDING_MISMATCH: Fault.SERVICE_FAILED,
    Code.FIT_FAILED: Fault.SERVICE_FAILED,
    Code.IDENTITY_NOT_FOUND: Fault.NO_SUBJECT,
    Code.NAME_CONFLICT: Fault.SUBJECT_EXISTS,
    Code.IMAGE_NOT_FOUND: Fault.NO_EXAMPLE,
}
_MESSAGES = {
    Code.NO_FACE: "No face is found in the given image",  # CompreFace's own words
    Code.IMAGE_NOT_FOUND: "There is no example with this id.",
    Code.NOT_SAME_PERSON: "This face is clearly not the one in the subject's other examples. Check the subject's name.",
}


def _error_response(error: KernelfaceError | CompreFaceError) -> Response:
    if isinstance(error, CompreFaceError):
        code, status = error.fault.value
    elif error.code in _FAULTS or error.code.status in (409, 422):
        code, status = _FAULTS.get(error.code, Fault.UNDEFINED).value
    else:  # CompreFace has no code for a key's role, a size limit or an overload, so these keep their status
        status = error.code.status
        code = (Fault.SERVICE_FAILED if status >= 500 else Fault.UNDEFINED).value[0]
    message = str(error).encode(errors="replace").decode()
    if isinstance(error, KernelfaceError):
        message = _MESSAGES.get(error.code, message)
    return JSONResponse({"message": message, "code": code}, status, {"Retry-After": "1"} if status == 503 else None)


class Body(dict[str, Part]):
    """A request's fields, from a multipart form or JSON. Like CompreFace, this ignores what it cannot use."""

    @classmethod
    async def of(cls, request: Request) -> "Body":
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            async with _FORM.read(request) as form:
                return cls(
                    {name: _in_memory(sent[0].filename, sent[0].as_sent()) for name, sent in form.items() if sent}
                )
        try:
            document = json.loads(await read_json_bytes(request))
        except (ValueError, RecursionError):
            return cls()
        fields = document if isinstance(document, dict) else {}
        texts = {name: fields[name] for name in _FIELDS if isinstance(fields.get(name), str)}
        return cls({name: _in_memory("", text.encode(errors="replace")) for name, text in texts.items()})

    def file(self, name: str) -> Part:
        if name not in self:
            raise CompreFaceError(Fault.MISSING_PART, f"Send `{name}`, as a multipart file or as base64 in JSON.")
        return self[name]

    def text(self, name: str) -> str | None:
        return self[name].text() if name in self else None


def _in_memory(filename: str, data: bytes) -> Part:
    return Part(filename, BytesIO(data), 0, len(data))


class CompreFaceRoute(GuardedRoute):
    def prepare_query(self, scope: Scope, caller: Caller) -> None:
        """Drop empty parameters, as Spring does. The key alone chooses the gallery, so the query needs no check."""
        pairs = scope["query_string"].split(b"&")
        scope["query_string"] = b"&".join(pair for pair in pairs if pair.partition(b"=")[2])

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def with_compreface_errors(request: Request) -> Response:
            try:
                return await handler(request)
            except RequestValidationError as error:
                missing = any(fault["type"] == "missing" and fault["loc"][0] == "query" for fault in error.errors())
                fault = Fault.MISSING_PARAMETER if missing else Fault.INVALID
                return _error_response(CompreFaceError(fault, invalid_request(error.errors()).detail))
            except HTTPException:  # FastAPI wraps whatever stops it from parsing a body
                unreadable = CompreFaceError(Fault.UNDEFINED, "The request cannot be read. Send JSON in UTF-8.")
                return _error_response(unreadable)
            except CompreFaceError as error:
                return _error_response(error)
            except KernelfaceError as error:
                return _translate_error(request.scope, error)

        return with_compreface_errors

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().handle(scope, receive, send)
        except KernelfaceError as error:
            await _translate_error(scope, error)(scope, receive, send)


class SpareSlashes:
    """Ignore the extra slashes that CompreFace ignores: one before /api, which Double Take sends, and a final one."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and f"{_PREFIX}/" in scope["path"]:
            before, _, route = scope["path"].partition(_PREFIX)
            # On these routes the rest of the path is a name, and an empty name must not come to mean everyone.
            if scope["method"] not in ("PUT", "DELETE") or not route.startswith("/recognition/subjects/"):
                route = route.removesuffix("/")
            scope["path"] = before.rstrip("/") + _PREFIX + route
        await self._app(scope, receive, send)


def new_router(prefix: str, **defaults: Any) -> Router:
    return Router(_PREFIX + prefix, CompreFaceRoute, include_in_schema=False, **defaults)


def gallery_of(request: Request) -> str:
    return Caller.of(request).gallery or DEFAULT_GALLERY


def _translate_error(scope: Scope, error: KernelfaceError) -> Response:
    return _error_response(_key_error(scope) if error.code is Code.UNAUTHORISED else error)


def _key_error(scope: Scope) -> CompreFaceError:
    key = Headers(scope=scope).get("x-api-key")
    if not key:
        return CompreFaceError(Fault.MISSING_HEADER, "Missing header: x-api-key")
    fault = Fault.UNKNOWN_KEY if _UUID.fullmatch(key) else Fault.INVALID
    return CompreFaceError(fault, "This key opens no gallery. `kernelface keys create` makes one that does.")
