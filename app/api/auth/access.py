"""Who is calling: the key that was sent, or on a server with no key, where the request comes from."""

import hmac
import re
import time

from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Scope

from ...errors import Code, KernelfaceError
from ...proxies import is_loopback
from ...service.keys import KeylessPermit, KeyPermit, unauthorised
from ...service.state.store import Store
from ...settings import Settings
from ..server.admission import Admission
from ..server.backend import Backend
from .caller import ANYONE, Caller
from .policy import Queue, Role

_GALLERY_KEY = re.compile(rb"[0-9a-fA-F-]{36}")
_KEYLESS = Caller(Role.MAIN, permit=KeylessPermit())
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
            raise unauthorised()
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
            raise unauthorised()
        if caller is not _KEYLESS or not key:  # made-up keys must not fill the memory
            self._admitted[key] = caller, time.monotonic()
        return caller

    def _look_up(self, store: Store, key: bytes, known: Caller | None) -> Caller | None:
        if known and known.permit:
            return known if known.permit.holds(store) else None
        if key and (permit := KeyPermit(key.decode())).holds(store) and (record := permit.record):
            return Caller(Role(record.role), record.gallery, record.id, permit)
        return _KEYLESS if not self._has_main_key and KeylessPermit().holds(store) else None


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
