"""Find out who is calling, from a request's API key and origin."""

import hmac
import re
import time
from functools import partial

from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Scope

from ...errors import Code, KernelfaceError
from ...process import is_loopback
from ...settings import Settings
from ...store.store import Store
from .roles import (
    ANYONE,
    INVITATION_PREFIX,
    Caller,
    KeyAuthorisation,
    KeylessAuthorisation,
    Role,
    unauthorised_error,
)
from .workers import Backend, Capacity, Queue

_GALLERY_KEY = re.compile(rf"[0-9a-fA-F-]{{36}}|{INVITATION_PREFIX}[0-9a-f-]*".encode())
_KEYLESS = Caller(Role.MAIN, authorisation=KeylessAuthorisation())
# A proxy on this machine makes its clients look local, except for the headers that it adds.
_PROXY_HEADERS = frozenset(
    (b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip")
)
# How long identification trusts a key's last look-up, which saves each request a switch of threads.
# The answer is still checked against the store before it is sent.
_KEY_CACHE_SECONDS = 1

PROBE_MEMORY_BYTES = 512 * 2**20  # probes are never written to disk, so all waiting probes share this much memory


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
