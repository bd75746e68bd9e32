"""A request's pictures, from multipart or from JSON with base64."""

import json
from io import BytesIO

from fastapi import Request

from ..api.auth.policy import MIB
from ..api.params.forms import Field, Form, Part
from ..api.params.json_bodies import read_json_bytes
from .errors import CompreFaceError, Fault

MAX_BODY = 32 * MIB  # CompreFace takes 5 MB for a picture

_FILE = Field("", required=False)
_FIELDS = {
    "file": _FILE,
    "source_image": _FILE,
    "target_image": _FILE,
    "subject": Field("", required=False, text_example="s1"),  # Spring takes a parameter from the form as well
}
_FORM = Form("CompreFaceForm", may_use_disk=False, bare=None, ignores_others=True, **_FIELDS)


class Body:
    def __init__(self, parts: dict[str, Part]) -> None:
        self._parts = parts

    @classmethod
    async def of(cls, request: Request) -> "Body":
        if not request.headers.get("content-type", "").lower().startswith("multipart/"):
            return cls({name: _held("", text.encode(errors="replace")) for name, text in await _json_texts(request)})
        async with _FORM.read(request) as form:
            return cls({name: _held(sent[0].filename, sent[0].as_sent()) for name, sent in form.items() if sent})

    def file(self, name: str) -> Part:
        if name not in self._parts:
            raise CompreFaceError(Fault.MISSING_PART, f"Send `{name}`, as a multipart file or as base64 in JSON.")
        return self._parts[name]

    def text(self, name: str) -> str | None:
        return self._parts[name].text() if name in self._parts else None


async def _json_texts(request: Request) -> list[tuple[str, str]]:
    try:
        document = json.loads(await read_json_bytes(request))
    except (ValueError, RecursionError):
        return []
    fields = document if isinstance(document, dict) else {}
    return [(name, fields[name]) for name in _FIELDS if isinstance(fields.get(name), str)]


def _held(filename: str, data: bytes) -> Part:
    return Part(filename, BytesIO(data), 0, len(data))
