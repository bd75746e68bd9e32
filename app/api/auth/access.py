"""Who is calling: the key that was sent, or on a server with no key, where the request comes from."""

import hmac
import re
from functools import lru_cache
from ipaddress import ip_address

from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Scope

from ...errors import Code, KernelfaceError
from ...service.keys import KnownKeys, keys_in_use
from ...service.state.store import Store
from ...settings import Settings
from ..server.admission import Admission
from ..server.backend import Backend
from .caller import Caller
from .policy import Queue, Role

_GALLERY_KEY = re.compile(rb"[0-9a-fA-F-]{36}")


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class AccessControl:
    def __init__(self, settings: Settings, admission: Admission) -> None:
        self._main_keys = [key.encode() for key in settings.api_keys]
        self._identify_keys = [key.encode() for key in settings.identify_keys]
        self._origins = {origin.encode() for origin in settings.allowed_origins}
        self._gallery_keys = KnownKeys()
        self._admission = admission

    async def caller(self, scope: Scope, *, is_open: bool) -> Caller:
        headers = dict(scope["headers"])
        if not self._main_keys:
            _require_local(scope, headers, is_open, self._origins)
        if is_open:
            return Caller(Role.ANYONE)
        sent = headers.get(b"x-api-key", b"")
        if _among(sent, self._main_keys) or not (sent or self._main_keys):
            return Caller(Role.MAIN)
        if _among(sent, self._identify_keys):
            return Caller(Role.IDENTIFY)
        if _GALLERY_KEY.fullmatch(sent) or not self._main_keys:
            backend: Backend = scope["app"].state.backend
            with self._admission.place_in(Queue.READ):
                if caller := await backend.read(self._look_up, sent.decode("latin-1")):
                    return caller
        raise KernelfaceError(Code.UNAUTHORISED, "Send a valid API key in the X-API-Key header.")

    def _look_up(self, store: Store, sent: str) -> Caller | None:
        if key := self._gallery_keys.find(store, sent):
            return Caller(Role[key.role.upper()], key.gallery)
        # Some clients must send a key. Where there has never been one, any will do.
        return None if self._main_keys or keys_in_use(store) else Caller(Role.MAIN)


def cross_origin(settings: Settings) -> list[Middleware]:
    """What lets the listed origins' pages call us. It goes outermost, so that they can read errors too."""
    cors = Middleware(
        CORSMiddleware,
        allow_origins=settings.allowed_origins,
        allow_methods=["*"],
        allow_headers=["X-API-Key", "X-Request-ID"],
        expose_headers=["Content-Disposition", "Retry-After", "X-Request-ID"],
        allow_private_network=True,
    )
    return [cors] if settings.allowed_origins else []


def _among(sent: bytes, keys: list[bytes]) -> bool:
    return any(hmac.compare_digest(sent, key) for key in keys)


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
