"""CompreFace's conventions for errors, request bodies and paths."""

import json
import re
from collections.abc import Callable, Coroutine
from contextlib import suppress
from enum import Enum
from io import BytesIO
from typing import Annotated, Any

from fastapi import Depends, Request, Response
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
from ..http.routing import GuardedRoute, Router

_PREFIX = "/api/v1"
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_FILES: dict[str, Any] = dict.fromkeys(("file", "source_image", "target_image"), FileField("", required=False))
_FORM = Form("CompreFace", ignores_others=True, subject=TextField(""), **_FILES)  # Spring reads `subject` here too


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
    def __init__(self, fault: Fault, message: str, status: int | None = None) -> None:
        code, usual_status = fault.value
        body = {"message": message.encode(errors="replace").decode(), "code": code}
        self.response = JSONResponse(body, status or usual_status, {"Retry-After": "1"} if status == 503 else None)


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


def _translate(error: KernelfaceError, scope: Scope) -> CompreFaceError:
    if error.code is Code.UNAUTHORISED:
        if not (key := Headers(scope=scope).get("x-api-key")):
            return CompreFaceError(Fault.MISSING_HEADER, "Missing header: x-api-key")
        fault = Fault.UNKNOWN_KEY if _UUID.fullmatch(key) else Fault.INVALID
        return CompreFaceError(fault, "This key opens no gallery. `kernelface keys create` makes one that does.")
    message, status = _MESSAGES.get(error.code, str(error)), error.code.status
    if error.code in _FAULTS or status in (409, 422):
        return CompreFaceError(_FAULTS.get(error.code, Fault.UNDEFINED), message)
    # CompreFace has no code for a key's role, a size limit or an overload, so these keep their status.
    return CompreFaceError(Fault.SERVICE_FAILED if status >= 500 else Fault.UNDEFINED, message, status)


class Body(dict[str, Part]):
    """A request's fields, from a multipart form or JSON. Like CompreFace, this ignores what it cannot use."""

    @classmethod
    async def of(cls, request: Request) -> "Body":
        body = cls()
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            async with _FORM.read(request) as form:
                for name in filter(form.get, form):
                    body._add(name, form[name][0].as_sent(), form[name][0].filename)
            return body
        with suppress(ValueError, RecursionError):
            document = json.loads(await read_json_bytes(request))
            for name in ("subject", *_FILES):
                if isinstance(document, dict) and isinstance(document.get(name), str):
                    body._add(name, document[name].encode(errors="replace"))
        return body

    def _add(self, name: str, data: bytes, filename: str = "") -> None:
        self[name] = Part(filename, BytesIO(data), 0, len(data))

    def __missing__(self, name: str) -> Part:
        raise CompreFaceError(Fault.MISSING_PART, f"Send `{name}`, as a multipart file or as base64 in JSON.")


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
                return CompreFaceError(Fault.INVALID, invalid_request(error.errors()).detail).response
            except HTTPException:  # FastAPI wraps whatever stops it from parsing a body
                return CompreFaceError(Fault.UNDEFINED, "The request cannot be read. Send JSON in UTF-8.").response
            except CompreFaceError as error:
                return error.response
            except KernelfaceError as error:
                return _translate(error, request.scope).response

        return with_compreface_errors

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().handle(scope, receive, send)
        except KernelfaceError as error:  # the key or the body's size was refused before the handler ran
            await _translate(error, scope).response(scope, receive, send)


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


async def _gallery_of(request: Request) -> str:
    return Caller.of(request).gallery or DEFAULT_GALLERY


KeyGallery = Annotated[str, Depends(_gallery_of)]
