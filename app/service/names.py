"""What a person or a gallery may be called, and when two names are the same."""

import json
import re
import unicodedata
from typing import Any

from pydantic_core import to_json

from ..errors import Code, KernelfaceError

MAX_NAME_LENGTH = 200
MAX_METADATA_BYTES = 4_096
DEFAULT_GALLERY = "default"
GALLERY_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"

_PADDING = r"[\s\u200b\ufeff]"  # the last two come invisibly with pasted text


def clean_name(name: str) -> str:
    if len(name) <= 10 * MAX_NAME_LENGTH:
        name = unicodedata.normalize("NFC", re.sub(f"^{_PADDING}+|{_PADDING}+$", "", name))
    if len(name) > MAX_NAME_LENGTH:
        raise KernelfaceError(Code.INVALID_NAME, f"A name can have at most {MAX_NAME_LENGTH} characters. Shorten it.")
    categories = set(map(unicodedata.category, name))
    if categories & {"Cc", "Cs"}:
        raise KernelfaceError(Code.INVALID_NAME, "The name holds a control character, such as a line break. Remove it.")
    if categories <= {"Cf", "Zs"}:
        raise KernelfaceError(Code.INVALID_NAME, "The name is empty. Give the person a name.")
    return name


def caseless(name: str) -> str:
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold())


def name_conflict(existing: str) -> KernelfaceError:
    return KernelfaceError(
        Code.NAME_CONFLICT,
        f'"{existing}" is already enrolled. Use exactly that name for the same person, or a name that differs '
        "by more than letter case for another.",
    )


def clean_filename(filename: str) -> str:
    """A file name is only a label, so it is made storable and never refused."""
    return re.sub(r"[\x00-\x1f\ud800-\udfff]", "\ufffd", filename[-255:])


def check_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(metadata, allow_nan=False)
        size = len(to_json(metadata))
        to_json([[metadata]])  # an answer nests it deeper, and what is stored must be fetchable
    except ValueError as error:
        raise KernelfaceError(
            Code.INVALID_REQUEST, "Metadata must be plain JSON, with no NaN, broken text or deep nesting."
        ) from error
    if size > MAX_METADATA_BYTES:
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            f"Metadata can take at most {MAX_METADATA_BYTES} bytes as JSON. Keep the rest elsewhere.",
        )
    return metadata


def check_gallery_name(name: str) -> str:
    if not re.fullmatch(GALLERY_PATTERN, name):
        raise KernelfaceError(
            Code.INVALID_NAME,
            "A gallery's name has 1 to 64 of A-Z, a-z, 0-9 and . _ -, and starts with a letter or digit.",
        )
    return name
