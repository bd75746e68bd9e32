"""Who may call what."""

import hmac
from functools import lru_cache
from ipaddress import ip_address

from starlette.types import Scope

from ..errors import Code, KernelfaceError
from ..settings import Settings
from .policy import Role


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class AccessControl:
    def __init__(self, settings: Settings) -> None:
        self._api_keys = [key.encode() for key in settings.api_keys]
        self._identify_keys = [key.encode() for key in settings.identify_keys]

    def require(self, role: Role, scope: Scope) -> None:
        headers = dict(scope["headers"])
        if not self._api_keys:
            _require_local(scope, headers, role is Role.ANYONE)
        elif role is not Role.ANYONE and self._role_of(headers.get(b"x-api-key", b"")) < role:
            raise KernelfaceError(Code.KEY_NOT_ALLOWED, "This key may only identify and verify. Use the main key.")

    def _role_of(self, sent: bytes) -> Role:
        if any(hmac.compare_digest(sent, key) for key in self._api_keys):
            return Role.MAIN
        if any(hmac.compare_digest(sent, key) for key in self._identify_keys):
            return Role.IDENTIFY
        raise KernelfaceError(Code.UNAUTHORISED, "Send a valid API key in the X-API-Key header.")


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
