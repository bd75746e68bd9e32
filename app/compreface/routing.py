"""Our guard, with CompreFace's manners: unknown parameters and spare slashes pass, and errors take its shape."""

import re
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from ..api.auth.caller import Caller
from ..api.auth.guard import Guarded
from ..api.problems import invalid_request
from ..errors import Code, KernelfaceError
from ..service.names import DEFAULT_GALLERY
from .errors import CompreFaceError, Fault, error_response

_PREFIX = "/api/v1"
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


class CompreFaceRoute(Guarded):
    def prepare_query(self, scope: Scope, caller: Caller) -> None:
        """The key alone chooses the gallery, so there is nothing to check. To Spring, an empty value is none."""
        pairs = scope["query_string"].split(b"&")
        scope["query_string"] = b"&".join(pair for pair in pairs if pair.partition(b"=")[2])

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def translating(request: Request) -> Response:
            try:
                return await handler(request)
            except RequestValidationError as error:
                missing = any(fault["type"] == "missing" and fault["loc"][0] == "query" for fault in error.errors())
                fault = Fault.MISSING_PARAMETER if missing else Fault.INVALID
                return error_response(CompreFaceError(fault, invalid_request(error.errors()).detail))
            except HTTPException:  # FastAPI wraps whatever stops it from parsing a body
                unreadable = CompreFaceError(Fault.UNDEFINED, "The request cannot be read. Send JSON in UTF-8.")
                return error_response(unreadable)
            except CompreFaceError as error:
                return error_response(error)
            except KernelfaceError as error:
                return _refusal(request.scope, error)

        return translating

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().handle(scope, receive, send)
        except KernelfaceError as error:
            await _refusal(scope, error)(scope, receive, send)


class SpareSlashes:
    """CompreFace's nginx overlooks a slash after its address, as in Double Take's `url`, and Spring one at the end."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and f"{_PREFIX}/" in scope["path"]:
            before, _, route = scope["path"].partition(_PREFIX)
            # There the rest is a name, and an empty one must not come to mean everyone.
            if scope["method"] not in ("PUT", "DELETE") or not route.startswith("/recognition/subjects/"):
                route = route.removesuffix("/")
            scope["path"] = before.rstrip("/") + _PREFIX + route
        await self._app(scope, receive, send)


def new_router(prefix: str) -> APIRouter:
    return APIRouter(prefix=_PREFIX + prefix, route_class=CompreFaceRoute, include_in_schema=False)


def gallery_of(request: Request) -> str:
    return Caller.of(request).gallery or DEFAULT_GALLERY


def _refusal(scope: Scope, error: KernelfaceError) -> Response:
    return error_response(_key_error(scope) if error.code is Code.UNAUTHORISED else error)


def _key_error(scope: Scope) -> CompreFaceError:
    key = Headers(scope=scope).get("x-api-key")
    if not key:
        return CompreFaceError(Fault.MISSING_HEADER, "Missing header: x-api-key")
    fault = Fault.UNKNOWN_KEY if _UUID.fullmatch(key) else Fault.INVALID
    return CompreFaceError(fault, "This key opens no gallery. `kernelface keys create` makes one that does.")
