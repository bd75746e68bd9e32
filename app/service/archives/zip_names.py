"""The paths in a zip, as text. Code pages overlap, so only the zip or the caller can say which one a name is in.

Bytes that cannot be read stay as surrogates.
"""

import re
import struct
import zlib
from typing import Literal
from zipfile import ZipInfo

# "auto" is what the zip itself says. The code pages are those in which Windows writes file names, by region.
NameEncoding = Literal[
    "auto", "utf-8", "cp437", "cp720", "cp737", "cp775", "cp850", "cp852", "cp857", "cp862", "cp866", "cp874",
    "cp932", "cp936", "cp949", "cp950", "cp1258",
]  # fmt: skip

UNREADABLE_NAME = (
    "The zip does not say how this name is encoded. Send it again with `name_encoding` set to the code page of the "
    "computer that made it, such as cp850 for Western Europe, cp936 for China, or utf-8."
)

_UTF8_FLAG = 0x800
_UNICODE_PATH_FIELD = 0x7075
_UNIX_AND_MACOS = (3, 19)  # whose zips hold UTF-8 without the flag
_UNREAD = r"[\udc80-\udcff]"
# After an unread byte, a backslash may be the second half of a Chinese or Japanese character.
_SEPARATOR = re.compile(rf"/|(?<!{_UNREAD})\\|\\(?=[^\\/]*$)")


def path_of(member: ZipInfo, encoding: NameEncoding) -> list[str]:
    """In parts. A folder has none."""
    path = _stated_name(member)
    if path is None:
        unstated = "utf-8" if member.create_system in _UNIX_AND_MACOS else "ascii"
        path = _raw_name(member).decode(unstated if encoding == "auto" else encoding, "surrogateescape")
    parts = _SEPARATOR.split(path)
    return [part for part in parts if part not in ("", ".")] if parts[-1] else []


def is_unreadable(name: str) -> bool:
    return bool(re.search(_UNREAD, name))


def _stated_name(member: ZipInfo) -> str | None:
    """By the UTF-8 flag, or by Info-ZIP's extra field, which 7-Zip and WinRAR write beside a local name."""
    if member.flag_bits & _UTF8_FLAG:
        return member.orig_filename
    extra = member.extra
    while len(extra) >= 4:
        field, size = struct.unpack_from("<HH", extra)
        content, extra = extra[4 : 4 + size], extra[4 + size :]
        # With another checksum, the file was renamed by a tool that left the field behind (APPNOTE 4.6.9).
        if field == _UNICODE_PATH_FIELD and content[:5] == struct.pack("<BI", 1, zlib.crc32(_raw_name(member))):
            return content[5:].decode("utf-8", "surrogateescape") or None
    return None


def _raw_name(member: ZipInfo) -> bytes:
    return member.orig_filename.encode("cp437")
