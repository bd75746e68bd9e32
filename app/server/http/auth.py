"""Authenticate a request before its body is read, and apply its route's role, queue and body limits."""

import asyncio
import hmac
import re
import time
from collections.abc import Callable, Coroutine
from contextlib import closing
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.datastructures import QueryParams
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Message, Receive, Scope, Send

from ...errors import Code, KernelfaceError, is_lack_of_memory
from ...process import is_loopback
from ...settings import Settings
from ...store.store import Store
from .forms import read_json_bytes
from .problems import invalid_request
from .roles import (
    ANYONE,
    INVITATION_PREFIX,
    MIB,
    Caller,
    KeyAuthorisation,
    KeylessAuthorisation,
    Policy,
    Queue,
    Role,
    unauthorised_error,
)
from .workers import Backend, Capacity

_GALLERY_KEY = re.compile(rf"[0-9a-fA-F-]{{36}}|{INVITATION_PREFIX}[0-9a-f-]*".encode())
_KEYLESS = Caller(Role.MAIN, authorisation=KeylessAuthorisation())
# A proxy on this machine makes its clients look local, except for the headers that it adds.
_PROXY_HEADERS = frozenset(
    (b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip")
)
# How long identification trusts a key's last look-up, which saves each request a switch of threads.
# The answer is still checked against the store before it is sent.
_KEY_CACHE_SECONDS = 1

PROBE_MEMORY_BYTES = 512 * MIB  # probes are never written to disk, so all waiting probes share this much memory
# A body gets a grace period, and more time for the bytes that arrive, at a rate that any mobile link exceeds.
UPLOAD_GRACE_SECONDS = 30
UPLOAD_BYTES_PER_SECOND = 16 * 2**10
_UPLOAD_MAX_SECONDS = 3600  # enough for 2 GiB at 5 Mbit/s
_UPLOAD_PAUSE_SECONDS = 30
UPLOAD_KEY_CHECK_SECONDS = 2  # so that the uploads of a revoked key release their slots


class AccessControl:
    """Identify the caller from a request's headers. `Backend` checks the authorisation again when it does the work."""

    def __init__(self, settings: Settings, *, serving: bool) -> None:
        self._serving = serving
        self._has_main_key = bool(settings.api_keys)
        self.environment_keys = {
            key.encode(): Caller(role, key_id=f"{role}-{number}")
            for role, keys in ((Role.MAIN, settings.api_keys), (Role.IDENTIFY, settings.identify_keys))
            for number, key in enumerate(keys, 1)
        }
        self.probe_memory = Capacity(PROBE_MEMORY_BYTES)
        self._origins = {origin.encode() for origin in settings.allowed_origins}
        self._known_keys: dict[bytes, tuple[Caller, float]] = {}  # with the time of the last look-up

    async def authenticate(self, scope: Scope, required: Role) -> Caller:
        if not self._serving:  # a command that opened the store itself needs no key
            return Caller(Role.MAIN)
        headers = dict(scope["headers"])
        if not self._has_main_key:
            _require_local(scope, headers, required is Role.ANYONE, self._origins)
        if required is Role.ANYONE:
            return ANYONE
        sent = headers.get(b"x-api-key", b"")
        for key, caller in self.environment_keys.items():
            if hmac.compare_digest(sent, key):
                return caller
        # Some clients always send a key, so a server that has never had a key accepts any.
        key = sent.lower() if _GALLERY_KEY.fullmatch(sent) else b""
        if self._has_main_key and not key:
            raise unauthorised_error()
        caller = await self._stored_caller(scope["app"].state.backend, key, may_cache=required is Role.IDENTIFY)
        if caller is _KEYLESS and not _PROXY_HEADERS.isdisjoint(headers):
            raise KernelfaceError(
                Code.FOREIGN_ORIGIN, "A request that comes through a proxy needs a key. Set KERNELFACE_API_KEY."
            )
        return caller

    async def _stored_caller(self, backend: Backend, key: bytes, *, may_cache: bool) -> Caller:
        known, looked_up = self._known_keys.get(key, (None, 0.0))
        if known and may_cache and time.monotonic() < looked_up + _KEY_CACHE_SECONDS:
            return known
        queue = backend.queues[Queue.KEY_CHECK]
        with queue.slot(known or ANYONE):
            caller = await queue.run(known or ANYONE, partial(self._look_up, backend.store, key, known))
        if caller is None:
            self._known_keys.pop(key, None)
            raise unauthorised_error()
        if caller is not _KEYLESS or not key:  # invented keys must not fill the memory
            self._known_keys[key] = caller, time.monotonic()
        return caller

    def _look_up(self, store: Store, key: bytes, known: Caller | None) -> Caller | None:
        if known and known.authorisation:
            return known if known.authorisation.holds(store) else None
        if key and (authorisation := KeyAuthorisation(key.decode())).holds(store) and (row := authorisation.record):
            # Invitations count as one key, so that together they cannot fill a queue and keep the staff out.
            key_id = "invitations" if row.identity_id else row.id
            return Caller(Role(row.role), row.gallery, key_id, authorisation, row.label, row.identity_id)
        if key.startswith(INVITATION_PREFIX.encode()):
            return None
        return _KEYLESS if not self._has_main_key and KeylessAuthorisation().holds(store) else None


def cross_origin(settings: Settings) -> list[Middleware]:
    """Return the CORS middleware. Install it outermost, so that the allowed origins can read errors too."""
    cors = Middleware(
        CORSMiddleware,
        allow_origins=settings.allowed_origins,
        allow_methods=["*"],
        allow_headers=["Time-Zone", "X-API-Key", "X-Request-ID"],
        expose_headers=["Content-Disposition", "Retry-After", "X-Request-ID"],
        allow_private_network=True,
    )
    return [cors] if settings.allowed_origins else []


def _require_local(scope: Scope, headers: dict[bytes, bytes], is_public: bool, allowed_origins: set[bytes]) -> None:
    """Protect a server that has no key from other machines, and from other sites open in a local browser."""
    authority = headers.get(b"host", b"").decode("latin-1")
    host = authority if authority.endswith("]") else authority.rsplit(":", 1)[0]
    origin = headers.get(b"origin")
    from_other_site = origin not in allowed_origins and (
        (origin is not None and origin.decode("latin-1").partition("://")[2] != authority)
        or (headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and not is_public)
    )
    if from_other_site or not is_loopback(host) or not is_loopback((scope.get("server") or ("localhost",))[0]):
        raise KernelfaceError(
            Code.FOREIGN_ORIGIN,
            "Without a key, kernelface answers only at localhost, and no other site's pages. "
            "Set KERNELFACE_API_KEY to reach it by another name, or KERNELFACE_CORS_ORIGINS to let a page call it.",
        )


class GuardedRoute(APIRoute):
    """A route that applies its `Policy`.

    By default a route requires the manage role if it takes a gallery, and the main key if it does not. GET requests
    and identification use the read queue, and other requests the write queue.
    """

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, endpoint, **options)
        policy: Policy = getattr(endpoint, "policy", Policy())
        self.parameters = {parameter.alias for parameter in self.dependant.query_params}
        self.role = policy.role or (Role.MANAGE if "gallery" in self.parameters else Role.MAIN)
        only_reads = self.methods == {"GET"} or self.role is Role.IDENTIFY
        self.queue = policy.queue or (Queue.READ if only_reads else Queue.WRITE)
        self.max_body, self._max_invitation_body = policy.max_body, policy.max_invitation_body

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def with_bounded_json(request: Request) -> Response:
            await read_json_bytes(request)
            return await handler(request)

        return with_bounded_json if self.body_field else handler

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        state = scope["app"].state
        caller = scope["caller"] = await state.access.authenticate(scope, self.role)
        state.backend.metrics.count_call(caller.key_id)
        role, max_body = self.role, self.max_body
        if caller.role is Role.INVITATION and self._max_invitation_body:
            role, max_body = Role.INVITATION, self._max_invitation_body
        caller.require_role(role)
        if role is Role.INVITATION:
            if scope["query_string"]:
                raise KernelfaceError(Code.KEY_NOT_ALLOWED, "An invitation's key may send no query parameters.")
        elif role is not Role.ANYONE:
            self.prepare_query(scope, caller)
        memory = state.access.probe_memory if self.role is Role.IDENTIFY else None
        body = _LimitedBody(scope, receive, max_body, memory)
        with state.backend.admit(caller, self.queue) as scope["backend"], closing(body):
            try:
                await super().handle(scope, body.receive, send)
            except Exception as error:
                if isinstance(error, KernelfaceError) or not is_lack_of_memory(error):
                    raise
                advice = "The server is short of memory. Send fewer or smaller pictures at a time, or try again."
                raise KernelfaceError(Code.OVERLOADED, advice) from None

    def prepare_query(self, scope: Scope, caller: Caller) -> None:
        """Refuse unknown parameters, so that a misspelling is not ignored, and confine a key to its gallery."""
        query = QueryParams(scope["query_string"])
        # Clients may send `gallery` with every request.
        if unknown := [name for name in query if name not in self.parameters and name != "gallery"]:
            advice = f"Unknown parameter. This route takes {', '.join(sorted(self.parameters)) or 'none'}."
            raise invalid_request([_query_error("extra_forbidden", name, advice) for name in unknown])
        for name in ("gallery", "external_id"):  # FastAPI would act on the last value alone
            if len(set(query.getlist(name))) > 1:
                raise invalid_request([_query_error("value_error", name, f"Name one {name}, not two.")])
        if "gallery" in query:
            caller.require_gallery(query["gallery"])
        elif caller.gallery:
            scope["query_string"] += b"&gallery=" + caller.gallery.encode()


class _LimitedBody:
    """Receive a request's body within the limits on its size, its duration and, for a probe, the shared memory."""

    def __init__(self, scope: Scope, receive: Receive, max_bytes: int, memory: Capacity | None) -> None:
        self._scope, self._receive, self._max_bytes, self._memory = scope, receive, max_bytes, memory
        self._started = self._key_checked = time.monotonic()
        self._received, self._complete = 0, False
        self._check_size(int(dict(scope["headers"]).get(b"content-length", 0)))

    async def receive(self) -> Message:
        if self._complete:  # only a disconnection can follow, which has no deadline
            return await self._receive()
        allowed = min(UPLOAD_GRACE_SECONDS + self._received / UPLOAD_BYTES_PER_SECOND, _UPLOAD_MAX_SECONDS)
        try:
            async with asyncio.timeout(min(self._started + allowed - time.monotonic(), _UPLOAD_PAUSE_SECONDS)):
                message = await self._receive()
        except TimeoutError:
            raise KernelfaceError(Code.REQUEST_TIMEOUT, "The upload stalled, or is too slow. Send it again.") from None
        size = len(message.get("body", b""))
        self._check_size(self._received + size)
        if self._memory and size:
            self._memory.take(self._scope["caller"], size)
        self._received += size
        self._complete = not message.get("more_body")
        if not self._complete and time.monotonic() > self._key_checked + UPLOAD_KEY_CHECK_SECONDS:
            await self._scope["backend"].confirm_caller()
            self._key_checked = time.monotonic()
        return message

    def close(self) -> None:
        if self._memory:
            self._memory.add(self._scope["caller"], -self._received)

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise KernelfaceError(
                Code.TOO_LARGE, f"This route takes at most {self._max_bytes // MIB} MiB. Send fewer or smaller files."
            )


def guarded_routes(app: FastAPI) -> list[GuardedRoute]:
    """Return the app's routes. Raise if a route is not guarded, because it would be open to anyone."""
    routes = []
    for context in iter_route_contexts(app.routes):
        if not isinstance(context.original_route, GuardedRoute):
            raise TypeError(f"The router of {context.path} needs route_class=GuardedRoute.")
        routes.append(context.original_route)
    return routes


def _query_error(kind: str, parameter: str, message: str) -> dict[str, Any]:
    return {"type": kind, "loc": ("query", parameter), "msg": message}
