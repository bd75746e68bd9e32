"""Request bodies that carry files, as multipart forms or as JSON with base64.

FastAPI's own form parsing accepts a truncated body, lets the last of two files win, corrupts a part that has no file
name, and writes any probe over 1 MB to disk. So each route declares a `Form`, which reads the body and also describes
it in OpenAPI.
"""

import binascii
import json
import re
from base64 import b64decode
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.errors import MessageError
from email.header import decode_header, make_header
from io import SEEK_CUR, SEEK_END, SEEK_SET, BufferedReader, BytesIO, RawIOBase
from tempfile import SpooledTemporaryFile
from threading import Lock
from typing import IO, Any, Literal

from fastapi import Request
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header
from starlette.requests import ClientDisconnect

from ...errors import Code, KernelfaceError
from ...gallery.names import PersonSelector
from ...imaging.formats import MAX_IMAGE_BYTES

MAX_FILES = 1_000
MAX_JSON_BYTES = 128 * 2**20  # JSON is parsed in memory, whereas a multipart form is streamed
_MAX_JSON_VALUES = 500_000  # twice the longest list that a route takes
_MAX_JSON_FIELDS = 50_000  # each unknown field also becomes an error
_SPOOL_BYTES = 8 * 2**20

# No image format starts with this many letters and digits in a row.
_BASE64_START = re.compile(rb"\s{0,8}(?:data:[^,]{0,100};base64,)?(?=[A-Za-z0-9+/_-]{32})")
_FILE_SCHEMA = {"type": "string", "format": "binary"}
_BASE64_SCHEMA = {"type": "string", "contentEncoding": "base64"}
_seek_lock = Lock()  # the threads of a batch share one buffer

# The errors of a request that names a person.
WHO_CODES = (
    Code.IDENTITY_NOT_FOUND,
    Code.INVALID_NAME,
    Code.NAME_CONFLICT,
    Code.AMBIGUOUS_NAME,
    Code.EXTERNAL_ID_CONFLICT,
)


@dataclass(frozen=True)
class FileField:
    description: str
    required: bool = True
    repeated: bool = False

    def multipart_schema(self) -> dict[str, Any]:
        several = {"type": "array", "items": _FILE_SCHEMA, "maxItems": MAX_FILES, "examples": [[]]}
        return (several if self.repeated else _FILE_SCHEMA) | {"description": self.description}

    def json_schema(self) -> dict[str, Any]:
        schema = {"type": "array", "items": _BASE64_SCHEMA, "maxItems": MAX_FILES} if self.repeated else _BASE64_SCHEMA
        return {**schema, "description": f"{self.description} In base64, or as a data URL."}


class TextField:
    """An optional field. A multipart form carries it as text, whatever its type in JSON."""

    required = repeated = False

    def __init__(self, description: str, json_type: Literal["string", "boolean", "object"] = "string") -> None:
        self.description, self.json_type = description, json_type

    def multipart_schema(self) -> dict[str, Any]:
        return {"type": "string", "examples": [""], "description": self.description}  # /docs sends the example

    def json_schema(self) -> dict[str, Any]:
        any_keys = {"additionalProperties": True} if self.json_type == "object" else {}
        return {"type": self.json_type, **any_keys, "description": self.description}


@dataclass
class Part:
    """One file or text field: a range of the buffer that holds all of a request's parts."""

    filename: str
    buffer: IO[bytes]
    start: int
    size: int = 0

    def read(self) -> bytes:
        """Return the file's contents, whether they were sent raw, in base64 or as a data URL."""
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
        with _seek_lock:
            self.buffer.seek(self.start)
            return self.buffer.read(self.size)

    def open(self) -> IO[bytes]:
        """Open the part as a file, for an upload that is too large to read at once."""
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
        with _seek_lock:
            self._part.buffer.seek(self._part.start + self._position)
            data = self._part.buffer.read(max(0, min(len(target), self._part.size - self._position)))
        target[: len(data)] = data
        self._position += len(data)
        return len(data)


class FormData(dict[str, list[Part]]):
    """Each field's parts, in the order sent."""

    def file(self, name: str) -> bytes | None:
        return self[name][0].read() if self[name] else None

    def text(self, name: str) -> str | None:
        return self[name][0].text() if self[name] else None

    def person(self) -> PersonSelector:
        return PersonSelector.of(self.text("identity"), self.text("external_id"), self.text("identity_id"))


class Form:
    """The fields of a route's body.

    Args:
        name: The start of the names of the form's schemas in OpenAPI.
        may_use_disk: Whether a large body may be written to a temporary file. A probe never is.
        takes_json: Whether the same fields may be sent as JSON.
        bare: The field that may be sent alone, as the whole body.
        ignores_others: Whether to ignore unknown multipart fields instead of refusing them.
    """

    def __init__(
        self,
        name: str,
        *,
        may_use_disk: bool = False,
        takes_json: bool = False,
        bare: str | None = None,
        ignores_others: bool = False,
        **fields: FileField | TextField,
    ) -> None:
        self._fields, self._may_use_disk, self._bare = fields, may_use_disk, bare
        self._takes_json, self._ignores_others = takes_json, ignores_others
        content = {"multipart/form-data": self._media(f"{name}Form", lambda field: field.multipart_schema())}
        if takes_json:
            content["application/json"] = self._media(f"{name}Body", lambda field: field.json_schema())
        if bare:
            content["application/octet-stream"] = {"schema": _FILE_SCHEMA}
        self.openapi = {"requestBody": {"required": True, "content": content}}

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[FormData]:
        with SpooledTemporaryFile(_SPOOL_BYTES) if self._may_use_disk else BytesIO() as buffer:
            try:
                parts = await self._parse(request, buffer)
                buffer.flush()
            except (MultipartError, ClientDisconnect) as error:
                raise KernelfaceError(
                    Code.MALFORMED_REQUEST, "The body is cut short or malformed. Send it again."
                ) from error
            except OSError as error:
                raise KernelfaceError(
                    Code.STORAGE_FULL, "The temporary folder cannot hold the upload. Free some space, or send less."
                ) from error
            self._drop_empty_text(parts)
            for name, field in self._fields.items():
                if field.required and not parts[name]:
                    raise self._invalid(f"`{name}` is missing")
            yield parts

    def _media(self, title: str, schema_of: Callable[[FileField | TextField], dict[str, Any]]) -> dict[str, Any]:
        properties = {name: schema_of(field) for name, field in self._fields.items()}
        required = [name for name, field in self._fields.items() if field.required]
        schema = {"title": title, "type": "object", "properties": properties, "required": required}
        return {"schema": schema | {"additionalProperties": False}}

    async def _parse(self, request: Request, buffer: IO[bytes]) -> FormData:
        media_type, options = parse_options_header(request.headers.get("content-type", ""))
        parts = FormData({name: [] for name in self._fields})
        if media_type == "multipart/form-data" and "boundary" in options:
            await self._parse_multipart(request, options["boundary"], buffer, parts)
        elif self._takes_json and media_type == "application/json":
            await self._parse_json(request, buffer, parts)
        elif self._bare and (media_type.startswith("image/") or media_type == "application/octet-stream"):
            size = sum([buffer.write(chunk) async for chunk in request.stream()])
            parts[self._bare].append(Part("", buffer, 0, size))
        else:
            raise self._invalid("This route cannot read a body of that Content-Type")
        return parts

    async def _parse_multipart(self, request: Request, boundary: str, buffer: IO[bytes], parts: FormData) -> None:
        with PushMultipartParser(boundary, max_segment_count=3 * MAX_FILES, header_charset="latin-1") as parser:
            async for chunk in request.stream():
                for event in parser.parse(chunk):
                    if isinstance(event, MultipartSegment):
                        name = event.name or ""
                        part = Part(_decode_filename(event.filename or ""), buffer, buffer.tell())
                        if not self._ignores_others:
                            self._require_field(name)
                    elif event:
                        part.size += buffer.write(event)
                    # Browsers and /docs send an empty, nameless part for a file input that was left unset.
                    elif name in parts and (part.size or part.filename or self._is_text(name)):
                        self._add(parts[name], name, part)

    async def _parse_json(self, request: Request, buffer: IO[bytes], parts: FormData) -> None:
        """Turn each value into the part that a multipart form would carry. `Part.read` decodes the base64."""
        async for chunk in request.stream():
            buffer.write(chunk)
            if buffer.tell() > MAX_JSON_BYTES:
                raise KernelfaceError(
                    Code.TOO_LARGE,
                    f"A JSON body may have {MAX_JSON_BYTES // 2**20} MiB. Send more as a multipart form.",
                )
        buffer.seek(0)
        try:
            document = json.loads(_check_json_size(buffer.read()))
        except (ValueError, RecursionError):
            raise KernelfaceError(Code.MALFORMED_REQUEST, "The body is not valid JSON. Send JSON in UTF-8.") from None
        if not isinstance(document, dict):
            raise self._invalid("The JSON body is not an object")
        buffer.seek(0)
        buffer.truncate()
        for name, value in document.items():
            field = self._require_field(name)
            if value is None:
                continue
            if field.repeated and not isinstance(value, list):
                raise self._invalid(f"`{name}` must be a list")
            for index, item in enumerate(value if field.repeated else [value]):
                label = f"{name}[{index}]" if field.repeated else name
                start, data = buffer.tell(), self._json_value_bytes(field, label, item)
                self._add(parts[name], name, Part(label, buffer, start, buffer.write(data)))

    def _json_value_bytes(self, field: FileField | TextField, label: str, value: object) -> bytes:
        json_type = field.json_type if isinstance(field, TextField) else "file"
        if (json_type, type(value)) in (("object", dict), ("boolean", bool)):
            return json.dumps(value).encode()
        if json_type == "object" or not isinstance(value, str):
            raise self._invalid(f"`{label}` must be {'an object' if json_type == 'object' else 'a string'}")
        data = value.encode(errors="surrogatepass")  # `Part.text` refuses a lone surrogate
        if data and json_type == "file" and not _BASE64_START.match(data):
            raise KernelfaceError(
                Code.INVALID_REQUEST,
                f"`{label}` is not a picture in base64. Send the file's contents: the server opens no URL or path.",
            )
        return data

    def _is_text(self, name: str) -> bool:
        return isinstance(self._fields[name], TextField)

    def _require_field(self, name: str) -> FileField | TextField:
        if name not in self._fields:
            raise self._invalid(f"`{name[:40]}` is not a field of this route")
        return self._fields[name]

    def _add(self, parts: list[Part], name: str, part: Part) -> None:
        if parts and not self._fields[name].repeated:
            raise self._invalid(f"`{name}` was sent more than once")
        if len(parts) == MAX_FILES:
            raise KernelfaceError(
                Code.TOO_MANY_FILES, f"One request takes {MAX_FILES:,} files. Send the rest in another."
            )
        parts.append(part)

    def _drop_empty_text(self, parts: FormData) -> None:
        """Drop the empty text inputs that a web page sends. If all are empty they stay, and are refused as empty."""
        texts = [sent for name, sent in parts.items() if sent and self._is_text(name)]
        if any(sent[0].size for sent in texts):
            for sent in texts:
                sent[:] = [part for part in sent if part.size]

    def _invalid(self, cause: str) -> KernelfaceError:
        types = "multipart/form-data or application/json" if self._takes_json else "multipart/form-data"
        names = ", ".join(f"`{name}`" for name in self._fields)
        bare = f", or the `{self._bare}` alone as an image/* body" if self._bare else ""
        return KernelfaceError(
            Code.INVALID_REQUEST, f"{cause}. Send {types} with {names}{bare}; options go in the query string."
        )


def _decode_filename(filename: str) -> str:
    """Decode a file name that was read as Latin-1. Most clients mean UTF-8, and .NET sends a MIME encoded word."""
    with suppress(ValueError, LookupError, MessageError):
        if filename.startswith("=?"):
            return str(make_header(decode_header(filename)))
        return filename.encode("latin-1").decode()
    return filename


async def read_json_bytes(request: Request) -> bytes:
    """Return a JSON body that is small enough to parse quickly. The request keeps the body for later readers."""
    try:
        return _check_json_size(await request.body())
    except ClientDisconnect:
        raise KernelfaceError(Code.MALFORMED_REQUEST, "The body is cut short. Send it again.") from None


def _check_json_size(body: bytes) -> bytes:
    # This also counts punctuation inside strings, for which the limits leave room.
    if body.count(b":") > _MAX_JSON_FIELDS or sum(map(body.count, (b",", b"[", b"{"))) > _MAX_JSON_VALUES:
        raise KernelfaceError(
            Code.TOO_LARGE,
            f"JSON may hold {_MAX_JSON_VALUES:,} values, of which {_MAX_JSON_FIELDS:,} are fields. Send fewer.",
        )
    return body
