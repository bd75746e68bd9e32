"""Our guard, with CompreFace's manners: unknown parameters pass, and errors take its shape."""

import re
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from ..api.caller import Caller
from ..api.guard import Guarded
from ..api.problems import invalid_request
from ..errors import Code, KernelfaceError
from ..service.names import DEFAULT_GALLERY
from .errors import CompreFaceError, Fault, error_response

_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


class CompreFaceRoute(Guarded):
    def prepare_query(self, scope: Scope, caller: Caller) -> None:
        """The key alone chooses the gallery, so there is nothing to check."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def translating(request: Request) -> Response:
            try:
                return await handler(request)
            except RequestValidationError as error:
                missing = any(fault["type"] == "missing" and fault["loc"][0] == "query" for fault in error.errors())
                fault = Fault.MISSING_PARAMETER if missing else Fault.INVALID
                return error_response(CompreFaceError(fault, invalid_request(error.errors()).detail))
            except HTTPException as error:  # FastAPI wraps whatever stops it from reading a body
                unreadable = CompreFaceError(Fault.UNDEFINED, "The request cannot be read. Send JSON in UTF-8.")
                return error_response(error.__cause__ if isinstance(error.__cause__, KernelfaceError) else unreadable)
            except (KernelfaceError, CompreFaceError) as error:
                return error_response(error)

        return translating

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().handle(scope, receive, send)
        except KernelfaceError as refusal:
            error = _key_error(scope) if refusal.code is Code.UNAUTHORISED else refusal
            await error_response(error)(scope, receive, send)


def new_router(prefix: str) -> APIRouter:
    return APIRouter(prefix=f"/api/v1{prefix}", route_class=CompreFaceRoute, include_in_schema=False)


def gallery_of(request: Request) -> str:
    return Caller.of(request).gallery or DEFAULT_GALLERY


def _key_error(scope: Scope) -> CompreFaceError:
    key = Headers(scope=scope).get("x-api-key")
    if not key:
        return CompreFaceError(Fault.MISSING_HEADER, "Missing header: x-api-key")
    fault = Fault.UNKNOWN_KEY if _UUID.fullmatch(key) else Fault.INVALID
    return CompreFaceError(fault, "This key opens no gallery. `kernelface keys create` makes one that does.")
