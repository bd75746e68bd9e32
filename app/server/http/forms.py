"""Request bodies: multipart forms and JSON."""

import binascii
import re
from base64 import b64decode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.errors import MessageError
from email.header import decode_header, make_header
from io import SEEK_CUR, SEEK_END, SEEK_SET, BufferedReader, BytesIO, RawIOBase
from tempfile import SpooledTemporaryFile
from threading import Lock
from typing import IO, Any

from fastapi import Request
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header
from starlette.requests import ClientDisconnect

from ...errors import Code, KernelfaceError
from ...gallery.names import PersonSelector
from ...imaging.formats import MAX_IMAGE_BYTES

_MAX_VALUES = 500_000  # twice the longest list that a route takes
_MAX_FIELDS = 50_000  # each unknown one also becomes an error

MAX_FILES = 1_000
_SPOOL_BYTES = 8 * 2**20
# No image format starts with this many letters and digits in a row.
_BASE64_START = re.compile(rb"\s{0,8}(?:data:[^,]{0,100};base64,)?(?=[A-Za-z0-9+/_-]{32})")
_FILE = {"type": "string", "format": "binary"}
_seeking = Lock()  # the threads of a batch share its buffer

WHO_CODES = (
    Code.IDENTITY_NOT_FOUND,
    Code.INVALID_NAME,
    Code.NAME_CONFLICT,
    Code.AMBIGUOUS_NAME,
    Code.EXTERNAL_ID_CONFLICT,
)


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


# Bodies that carry files.
#
# FastAPI's own parsing accepts a body that was cut off, lets the last of two files win, corrupts a part that
# has no file name, and writes any probe over 1 MB to disk. So each route declares a `Form`, which both reads
# the body and describes it to OpenAPI.


@dataclass(frozen=True)
class FormField:
    description: str
    required: bool = True
    repeated: bool = False
    text_example: str | None = None  # a text field has one, and a file has none

    def schema(self) -> dict[str, Any]:
        """/docs fills each field with its example and sends it, so a field that may be left out has an empty one."""
        if self.text_example:
            example = self.text_example if self.required else ""
            return {"type": "string", "description": self.description, "examples": [example]}
        shape = {"type": "array", "items": _FILE, "maxItems": MAX_FILES, "examples": [[]]} if self.repeated else _FILE
        return shape | {"description": self.description}


@dataclass
class Part:
    """A stretch of the one buffer that holds all of a request's parts."""

    filename: str
    buffer: IO[bytes]
    start: int
    size: int = 0

    def read(self) -> bytes:
        """The file, whether it was sent as it is, in base64 or as a data URL."""
        data = self.as_sent()
        if start := _BASE64_START.match(data):
            with suppress(binascii.Error):
                return b64decode(data[start.end() :] + b"==", altchars=b"-_")
        return data

    def text(self) -> str:
        try:
            return self.as_sent().decode()
        except UnicodeDecodeError:
            raise KernelfaceError(Code.INVALID_NAME, "A text field is not UTF-8. Send it as UTF-8.") from None

    def as_sent(self) -> bytes:
        if self.size > MAX_IMAGE_BYTES:
            raise KernelfaceError(
                Code.TOO_LARGE, f"The file is over {MAX_IMAGE_BYTES // 2**20} MiB. Send a smaller one."
            )
        with _seeking:
            self.buffer.seek(self.start)
            return self.buffer.read(self.size)

    def open(self) -> IO[bytes]:
        """As a file of its own, for one that is too large to read at once."""
        return BufferedReader(_PartFile(self))


class _PartFile(RawIOBase):
    def __init__(self, part: Part) -> None:
        self._part, self._position = part, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = SEEK_SET) -> int:
        self._position = max(0, offset + {SEEK_SET: 0, SEEK_CUR: self._position, SEEK_END: self._part.size}[whence])
        return self._position

    def readinto(self, target: Any) -> int:
        with _seeking:
            self._part.buffer.seek(self._part.start + self._position)
            data = self._part.buffer.read(max(0, min(len(target), self._part.size - self._position)))
        target[: len(data)] = data
        self._position += len(data)
        return len(data)


class Form:
    def __init__(
        self,
        title: str,
        *,
        may_use_disk: bool,
        bare: str | None = None,
        ignores_others: bool = False,
        **fields: FormField,
    ) -> None:
        """`bare` names the field that may come alone, as the whole body."""
        self._fields, self._may_use_disk, self._bare = fields, may_use_disk, bare
        self._ignores_others = ignores_others
        schema = {
            "title": title,
            "type": "object",
            "properties": {name: field.schema() for name, field in fields.items()},
            "required": [name for name, field in fields.items() if field.required],
            "additionalProperties": False,
        }
        content: dict[str, Any] = {"multipart/form-data": {"schema": schema}}
        if bare:
            content["application/octet-stream"] = {"schema": _FILE}
        self.openapi = {"requestBody": {"required": True, "content": content}}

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
            self._drop_blanks(parts)
            for name, field in self._fields.items():
                if field.required and not parts[name]:
                    raise self._invalid(f"`{name}` is missing")
            yield parts

    async def _parse(self, request: Request, buffer: IO[bytes]) -> dict[str, list[Part]]:
        media_type, options = parse_options_header(request.headers.get("content-type", ""))
        parts: dict[str, list[Part]] = {name: [] for name in self._fields}
        if self._bare and (media_type.startswith("image/") or media_type == "application/octet-stream"):
            size = sum([buffer.write(chunk) async for chunk in request.stream()])
            return parts | {self._bare: [Part("", buffer, 0, size)]}
        if media_type != "multipart/form-data" or "boundary" not in options:
            raise self._invalid("The body is not multipart")
        with PushMultipartParser(
            options["boundary"], max_segment_count=3 * MAX_FILES, header_charset="latin-1"
        ) as parser:
            async for chunk in request.stream():
                for event in parser.parse(chunk):
                    if isinstance(event, MultipartSegment):
                        name, part = event.name or "", Part(_label(event.filename or ""), buffer, buffer.tell())
                        if name not in parts and not self._ignores_others:
                            raise self._invalid(f"`{name[:40]}` is not a field of this route")
                    elif event:
                        part.size += buffer.write(event)
                    # Browsers and /docs send an empty, nameless part for a file input that was left unset.
                    elif name in parts and (part.size or part.filename or self._fields[name].text_example):
                        self._add(parts[name], name, part)
        buffer.flush()
        return parts

    def _drop_blanks(self, parts: dict[str, list[Part]]) -> None:
        """A page also sends the text inputs left empty. Where all are, they stay, to be refused as empty."""
        texts = [parts[name] for name, field in self._fields.items() if field.text_example and parts[name]]
        if any(sent[0].size for sent in texts):
            for sent in texts:
                sent[:] = [part for part in sent if part.size]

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
        bare = f", or the `{self._bare}` alone as an image/* body" if self._bare else ""
        return KernelfaceError(
            Code.INVALID_REQUEST,
            f"{fault}. Send multipart/form-data with {names}{bare}; options go in the query string.",
        )


def _label(filename: str) -> str:
    """From a file name read as Latin-1. Most clients mean UTF-8, and .NET sends a MIME encoded word."""
    with suppress(ValueError, LookupError, MessageError):
        if filename.startswith("=?"):
            return str(make_header(decode_header(filename)))
        return filename.encode("latin-1").decode()
    return filename


def read_person_selector(form: dict[str, list[Part]]) -> PersonSelector:
    return PersonSelector.of(
        *(form[name][0].text() if form[name] else None for name in ("identity", "external_id", "identity_id"))
    )
