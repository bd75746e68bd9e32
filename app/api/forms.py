"""Multipart bodies.

FastAPI's own parsing accepts a body that was cut off, lets the last of two files win, corrupts a part that
has no file name, and writes any probe over 1 MB to disk. So each route declares a `Form`, which both reads
the body and describes it to OpenAPI.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from io import BytesIO
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from fastapi import Request
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header
from starlette.requests import ClientDisconnect

from ..errors import Code, KernelfaceError
from ..imaging.decode import MAX_IMAGE_BYTES

MAX_FILES = 1_000
_SPOOL_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Field:
    description: str
    required: bool = True
    repeated: bool = False
    text_example: str | None = None  # a text field has one, and a file has none

    def schema(self) -> dict[str, Any]:
        if self.text_example:
            return {"type": "string", "description": self.description, "examples": [self.text_example]}
        file = {"type": "string", "format": "binary"}
        shape = {"type": "array", "items": file, "maxItems": MAX_FILES} if self.repeated else file
        return shape | {"description": self.description}


@dataclass
class Part:
    """A stretch of the one buffer that holds all of a request's parts."""

    filename: str
    buffer: IO[bytes]
    start: int
    size: int = 0

    def read(self) -> bytes:
        if self.size > MAX_IMAGE_BYTES:
            raise KernelfaceError(
                Code.TOO_LARGE, f"The file is over {MAX_IMAGE_BYTES // 2**20} MiB. Send a smaller one."
            )
        self.buffer.seek(self.start)
        return self.buffer.read(self.size)

    def text(self) -> str:
        try:
            return self.read().decode()
        except UnicodeDecodeError:
            raise KernelfaceError(Code.INVALID_NAME, "The name is not UTF-8. Send it as UTF-8.") from None


class Form:
    def __init__(self, title: str, *, may_use_disk: bool, **fields: Field) -> None:
        self._fields, self._may_use_disk = fields, may_use_disk
        schema = {
            "title": title,
            "type": "object",
            "properties": {name: field.schema() for name, field in fields.items()},
            "required": [name for name, field in fields.items() if field.required],
            "additionalProperties": False,
        }
        self.openapi = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[dict[str, list[Part]]]:
        """Each field's parts, in the order sent."""
        with SpooledTemporaryFile(_SPOOL_BYTES) if self._may_use_disk else BytesIO() as buffer:
            try:
                parts = await self._parse(request, buffer)
            except (MultipartError, ClientDisconnect) as error:
                raise KernelfaceError(
                    Code.MALFORMED_REQUEST, "The multipart body is cut short or malformed. Send it again."
                ) from error
            except OSError as error:
                raise KernelfaceError(
                    Code.STORAGE_FULL, "The temporary folder cannot hold the upload. Free some space, or send less."
                ) from error
            for name, field in self._fields.items():
                if field.required and not parts[name]:
                    raise self._invalid(f"`{name}` is missing")
            yield parts

    async def _parse(self, request: Request, buffer: IO[bytes]) -> dict[str, list[Part]]:
        media_type, options = parse_options_header(request.headers.get("content-type", ""))
        if media_type != "multipart/form-data" or "boundary" not in options:
            raise self._invalid("The body is not multipart")
        parts: dict[str, list[Part]] = {name: [] for name in self._fields}
        with PushMultipartParser(options["boundary"], max_segment_count=3 * MAX_FILES) as parser:
            async for chunk in request.stream():
                for event in parser.parse(chunk):
                    if isinstance(event, MultipartSegment):
                        name, part = event.name or "", Part(event.filename or "", buffer, buffer.tell())
                        if name not in parts:
                            raise self._invalid(f"`{name[:40]}` is not a field of this route")
                    elif event:
                        part.size += buffer.write(event)
                    # Browsers and /docs send an empty, nameless part for a file input that was left unset.
                    elif part.size or part.filename or self._fields[name].text_example:
                        self._add(parts[name], name, part)
        buffer.flush()
        return parts

    def _add(self, parts: list[Part], name: str, part: Part) -> None:
        if parts and not self._fields[name].repeated:
            raise self._invalid(f"`{name}` was sent more than once")
        if len(parts) == MAX_FILES:
            raise KernelfaceError(
                Code.TOO_MANY_FILES, f"One request takes {MAX_FILES:,} files. Send the rest in another."
            )
        parts.append(part)

    def _invalid(self, fault: str) -> KernelfaceError:
        names = ", ".join(f"`{name}`" for name in self._fields)
        return KernelfaceError(
            Code.INVALID_REQUEST, f"{fault}. Send multipart/form-data with {names}; options go in the query string."
        )
