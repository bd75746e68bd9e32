"""Symmetric signatures, as the Standard Webhooks specification 1.0.0 defines them."""

import hmac
import secrets
import time
from base64 import b64decode, b64encode
from contextlib import suppress

from ...errors import Code, KernelfaceError

_PREFIX = "whsec_"
_KEY_BYTES = range(24, 65)


def new_secret() -> str:
    return _written(secrets.token_bytes(32))


def clean_secret(secret: str) -> str:
    with suppress(ValueError):
        if len(key := _key(secret.strip())) in _KEY_BYTES:
            return _written(key)
    raise KernelfaceError(
        Code.INVALID_REQUEST,
        "The secret must be whsec_ and then 24 to 64 bytes in base64, as `openssl rand -base64 32` prints them. "
        "Leave it out, and one is made for you.",
    )


def signed_headers(secret: str, message_id: str, body: bytes) -> dict[str, str]:
    attempted_at = str(int(time.time()))
    signature = hmac.digest(_key(secret), f"{message_id}.{attempted_at}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": attempted_at,
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }


def _key(secret: str) -> bytes:
    text = secret.removeprefix(_PREFIX).rstrip("=")
    return b64decode(text + "=" * (-len(text) % 4), validate=True)


def _written(key: bytes) -> str:
    return _PREFIX + b64encode(key).decode()
