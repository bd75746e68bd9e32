"""Authenticate a request and apply its route's policy, before any of the body is read."""

import hmac
import json
import re
import time
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.datastructures import QueryParams
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Receive, Scope, Send

from ...errors import Code, KernelfaceError, is_lack_of_memory
from ...process import is_loopback
from ...settings import Settings
from ...store.store import Store
from .forms import read_json_bytes
from .problems import Problem, invalid_request
from .roles import (
    ANYONE,
    Caller,
    KeyAuthorisation,
    KeylessAuthorisation,
    Policy,
    Queue,
    Role,
    current_caller,
    unauthorised_error,
)
from .workers import Admission, Backend

_GALLERY_KEY = re.compile(rb"[0-9a-fA-F-]{36}")
_KEYLESS = Caller(Role.MAIN, permit=KeylessAuthorisation())
# A proxy on this machine makes its clients look local, but for the headers that it adds.
_FORWARDED = frozenset(
    (b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip")
)
# A stream of probes saves a hop to a thread each. Every answer is still checked against the store.
_LOOK_UP_SECONDS = 1


class AccessControl:
    """Decides when the headers come. `Backend` checks the caller's permit again when it does the work."""

    def __init__(self, settings: Settings, admission: Admission, *, serving: bool) -> None:
        self._serving = serving
        self._has_main_key = bool(settings.api_keys)
        self.environment_keys = {
            key.encode(): Caller(role, key_id=f"{role}-{number}")
            for role, keys in ((Role.MAIN, settings.api_keys), (Role.IDENTIFY, settings.identify_keys))
            for number, key in enumerate(keys, 1)
        }
        self._origins = {origin.encode() for origin in settings.allowed_origins}
        self._admission = admission
        self._admitted: dict[bytes, tuple[Caller, float]] = {}  # by key, with the time of its last look-up

    async def caller(self, scope: Scope, role: Role, queue: Queue) -> Caller:
        if not self._serving:  # a command that has opened the store itself, which no key could keep out
            return Caller(Role.MAIN)
        headers = dict(scope["headers"])
        if not self._has_main_key:
            _require_local(scope, headers, role is Role.ANYONE, self._origins)
        if role is Role.ANYONE:
            return ANYONE
        sent = headers.get(b"x-api-key", b"")
        for key, caller in self.environment_keys.items():
            if hmac.compare_digest(sent, key):
                return caller
        # Some clients must send a key. Where there has never been one, any will do.
        key = sent.lower() if _GALLERY_KEY.fullmatch(sent) else b""
        if self._has_main_key and not key:
            raise unauthorised_error()
        caller = await self._from_store(scope["app"].state.backend, key, queue)
        if caller is _KEYLESS and not _FORWARDED.isdisjoint(headers):
            raise KernelfaceError(
                Code.FOREIGN_ORIGIN, "A request that comes through a proxy needs a key. Set KERNELFACE_API_KEY."
            )
        return caller

    async def _from_store(self, backend: Backend, key: bytes, queue: Queue) -> Caller:
        known, looked_up = self._admitted.get(key, (None, 0.0))
        if known and queue is Queue.PROBE and time.monotonic() < looked_up + _LOOK_UP_SECONDS:
            return known
        with self._admission.place_in(Queue.LOOK_UP, known or ANYONE):
            caller = await backend.read(self._look_up, key, known)
        if caller is None:
            self._admitted.pop(key, None)
            raise unauthorised_error()
        if caller is not _KEYLESS or not key:  # made-up keys must not fill the memory
            self._admitted[key] = caller, time.monotonic()
        return caller

    def _look_up(self, store: Store, key: bytes, known: Caller | None) -> Caller | None:
        if known and known.permit:
            return known if known.permit.holds(store) else None
        if key and (permit := KeyAuthorisation(key.decode())).holds(store) and (record := permit.record):
            return Caller(Role(record.role), record.gallery, record.id, permit)
        return _KEYLESS if not self._has_main_key and KeylessAuthorisation().holds(store) else None


def cross_origin(settings: Settings) -> list[Middleware]:
    """What lets the listed origins' pages call us. It goes outermost, so that they can read errors too."""
    cors = Middleware(
        CORSMiddleware,
        allow_origins=settings.allowed_origins,
        allow_methods=["*"],
        allow_headers=["Time-Zone", "X-API-Key", "X-Request-ID"],
        expose_headers=["Content-Disposition", "Retry-After", "X-Request-ID"],
        allow_private_network=True,
    )
    return [cors] if settings.allowed_origins else []


def _require_local(scope: Scope, headers: dict[bytes, bytes], is_open: bool, allowed_origins: set[bytes]) -> None:
    """Without a key, keep out other machines, and web pages that this machine's browser has open."""
    authority = headers.get(b"host", b"").decode("latin-1")
    host = authority if authority.endswith("]") else authority.rsplit(":", 1)[0]
    origin = headers.get(b"origin")
    from_other_site = origin not in allowed_origins and (
        (origin is not None and origin.decode("latin-1").partition("://")[2] != authority)
        or (headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and not is_open)
    )
    if from_other_site or not is_loopback(host) or not is_loopback((scope.get("server") or ("localhost",))[0]):
        raise KernelfaceError(
            Code.FOREIGN_ORIGIN,
            "Without a key, kernelface answers only at localhost, and no other site's pages. "
            "Set KERNELFACE_API_KEY to reach it by another name, or KERNELFACE_CORS_ORIGINS to let a page call it.",
        )


class GuardedRoute(APIRoute):
    """Unless it says otherwise, a route needs the manage role if it takes a gallery, and the main key if not."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, endpoint, **options)
        policy: Policy = getattr(endpoint, "policy", Policy())
        self.parameters = {parameter.alias for parameter in self.dependant.query_params}
        self.role = policy.role or (Role.MANAGE if "gallery" in self.parameters else Role.MAIN)
        self.queue = policy.queue or (Queue.READ if self.methods == {"GET"} else Queue.WRITE)
        self.max_body = policy.max_body

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def with_bounded_json(request: Request) -> Response:
            await read_json_bytes(request)
            return await handler(request)

        return with_bounded_json if self.body_field else handler

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        state = scope["app"].state
        current_caller.set(ANYONE)  # a connection's next request may inherit this one's context
        caller = scope["caller"] = await state.access.caller(scope, self.role, self.queue)
        state.backend.metrics.count_call(caller.key_id)
        caller.require_role(self.role)
        if self.role is not Role.ANYONE:
            self.prepare_query(scope, caller)
        current_caller.set(caller)
        with state.admission.admit(self.queue, self.max_body, scope, receive) as receive_within_limits:
            try:
                await super().handle(scope, receive_within_limits, send)
            except Exception as error:
                if isinstance(error, KernelfaceError) or not is_lack_of_memory(error):
                    raise
                advice = "The server is short of memory. Send fewer or smaller pictures at a time, or try again."
                raise KernelfaceError(Code.OVERLOADED, advice) from None

    def prepare_query(self, scope: Scope, caller: Caller) -> None:
        """Refuse a misspelt option, which would pass for its default, and keep a key to its gallery."""
        query = QueryParams(scope["query_string"])
        # Clients may send `gallery` with every request.
        if unknown := [name for name in query if name not in self.parameters and name != "gallery"]:
            advice = f"Unknown parameter. This route takes {', '.join(sorted(self.parameters)) or 'none'}."
            raise invalid_request([_fault("extra_forbidden", name, advice) for name in unknown])
        if len(set(query.getlist("gallery"))) > 1:
            raise invalid_request([_fault("value_error", "gallery", "Name one gallery, not two.")])
        if "gallery" in query:
            caller.require_gallery(query["gallery"])
        elif caller.gallery:
            scope["query_string"] += b"&gallery=" + caller.gallery.encode()


def guarded_routes(app: FastAPI) -> list[GuardedRoute]:
    """All of the app's routes. Raises if one is of another class, and so open to anyone."""
    routes = []
    for context in iter_route_contexts(app.routes):
        if not isinstance(context.original_route, GuardedRoute):
            raise TypeError(f"The router of {context.path} needs route_class=Guarded.")
        routes.append(context.original_route)
    return routes


def _fault(kind: str, parameter: str, message: str) -> dict[str, Any]:
    return {"type": kind, "loc": ("query", parameter), "msg": message}


def complete_openapi(app: FastAPI) -> None:
    generate, routes = app.openapi, guarded_routes(app)

    def document() -> dict[str, Any]:
        if app.openapi_schema:
            return app.openapi_schema
        schema = generate()
        problem = Problem.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas = schema["components"]["schemas"]
        schemas |= problem.pop("$defs") | {"Problem": problem}
        schema["components"]["securitySchemes"] = {"ApiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"}}
        schema["security"] = [{"ApiKey": []}, {}]  # a server on loopback may have no key
        for route in routes:
            if route.include_in_schema and route.role is Role.ANYONE:
                schema["paths"][route.path]["get"]["security"] = []
        # A generated client would send the default, which a gallery's key does not open.
        for operation in (operation for methods in schema["paths"].values() for operation in methods.values()):
            for parameter in operation.get("parameters", ()):
                if parameter["name"] == "gallery":
                    parameter["schema"].pop("default", None)
        # A class that shares its name with one of the core's ends in Json, which clients need not see.
        app.openapi_schema = json.loads(re.sub(r'(?<=[a-z])Json(?=")', "", json.dumps(schema)))
        return app.openapi_schema

    app.openapi = document  # type: ignore[method-assign]
