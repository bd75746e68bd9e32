"""Who may call what. This is middleware, not a dependency, so that a refusal reads none of the body."""

import hmac
from functools import lru_cache
from ipaddress import ip_address

from starlette.types import ASGIApp, Receive, Scope, Send

from ..errors import Code, KernelfaceError
from ..settings import Settings

PROBE_PATHS = frozenset({"/identify", "/identify/batch", "/verify"})
OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
_OPEN_FOLDERS = ("/console/", "/docs/")


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class AccessControl:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._api_keys = [key.encode() for key in settings.api_keys]
        self._identify_keys = [key.encode() for key in settings.identify_keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            is_open = scope["path"] in OPEN_PATHS or scope["path"].startswith(_OPEN_FOLDERS)
            if not self._api_keys:
                _require_local(scope, headers, is_open)
            elif not is_open:
                self._require_key(scope["path"], headers.get(b"x-api-key", b""))
        await self._app(scope, receive, send)

    def _require_key(self, path: str, sent: bytes) -> None:
        if any(hmac.compare_digest(sent, key) for key in self._api_keys):
            return
        if not any(hmac.compare_digest(sent, key) for key in self._identify_keys):
            raise KernelfaceError(Code.UNAUTHORISED, "Send a valid API key in the X-API-Key header.")
        if path not in PROBE_PATHS:
            raise KernelfaceError(Code.KEY_NOT_ALLOWED, "This key may only identify and verify. Use the main key.")


def _require_local(scope: Scope, headers: dict[bytes, bytes], is_open: bool) -> None:
    """Without a key, keep out other machines, and web pages that this machine's browser has open."""
    authority = headers.get(b"host", b"").decode("latin-1")
    host = authority if authority.endswith("]") else authority.rsplit(":", 1)[0]
    origin = headers.get(b"origin")
    if (
        not is_loopback(host)
        or not is_loopback((scope.get("server") or ("localhost",))[0])
        or (origin is not None and origin.decode("latin-1").partition("://")[2] != authority)
        or (headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and not is_open)
    ):
        raise KernelfaceError(
            Code.FOREIGN_ORIGIN,
            "Without a key, kernelface answers only at localhost, and no other site's pages. "
            "Set KERNELFACE_API_KEY to reach it by another name.",
        )
