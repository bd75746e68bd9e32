"""Bodies of JSON, which is parsed on the event loop, at some 40 times its size if it is all tiny values."""

from fastapi import Request
from starlette.requests import ClientDisconnect

from ...errors import Code, KernelfaceError

_MAX_VALUES = 500_000  # twice the longest list that a route takes
_MAX_FIELDS = 50_000  # each unknown one also becomes an error


async def read_json_bytes(request: Request) -> bytes:
    """The body, unless it has too many parts to parse quickly. The request keeps it for the next reader."""
    try:
        body = await request.body()
    except ClientDisconnect:
        raise KernelfaceError(Code.MALFORMED_REQUEST, "The body is cut short. Send it again.") from None
    # Counting also takes in the marks inside strings, for which the limits leave room.
    if body.count(b":") > _MAX_FIELDS or sum(map(body.count, (b",", b"[", b"{"))) > _MAX_VALUES:
        raise KernelfaceError(
            Code.TOO_LARGE, f"JSON may hold {_MAX_VALUES:,} values, of which {_MAX_FIELDS:,} are fields. Send fewer."
        )
    return body
