"""The paths in a zip, as text. Code pages overlap, so a name is read only where its encoding is known.

Bytes that cannot be read stay as surrogates, and `why_unreadable` explains them.
"""

import re
import struct
import unicodedata
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal
from zipfile import ZipInfo

# "auto" is what the zip itself says. The code pages are those in which Windows writes file names, by region.
NameEncoding = Literal[
    "auto", "utf-8", "cp437", "cp720", "cp737", "cp775", "cp850", "cp852", "cp857", "cp862", "cp866", "cp874",
    "cp932", "cp936", "cp949", "cp950", "cp1258",
]  # fmt: skip

_LIKELY = {
    "utf-8": "Unicode",
    "cp850": "Western",
    "cp852": "Central European",
    "cp857": "Turkish",
    "cp866": "Cyrillic",
    "cp936": "Chinese",
    "cp950": "traditional Chinese",
    "cp932": "Japanese",
    "cp949": "Korean",
}
_UTF8_FLAG = 0x800
_UNICODE_PATH_FIELD = 0x7075
_UNIX_AND_MACOS = (3, 19)
_UNREAD = r"[\udc80-\udcff]"
# After an unread byte, a backslash may be the second half of a Chinese or Japanese character.
_SEPARATOR = re.compile(rf"/|(?<!{_UNREAD})\\|\\(?=[^\\/]*$)")


def paths_of(members: Sequence[ZipInfo], encoding: NameEncoding) -> list[list[str]]:
    """Each file's path in parts, and no parts for a folder."""
    names = [_stated_name(member) for member in members]
    codec: str = encoding
    if encoding == "auto":
        unstated = (member for member, name in zip(members, names, strict=True) if name is None)
        codec = "utf-8" if all(map(_is_utf8_by_origin, unstated)) else "ascii"
    return [
        _split(_raw_name(member).decode(codec, "surrogateescape") if name is None else name)
        for member, name in zip(members, names, strict=True)
    ]


def why_unreadable(name: str) -> str | None:
    """Advice for one part of a path, if it has bytes that were not read."""
    if not re.search(_UNREAD, name):
        return None
    readings = []
    # A part that was half read has lost its bytes, so it has no readings to show.
    for codec, region in _LIKELY.items():
        with suppress(UnicodeError):
            readings.append(f'"{name[:60].encode("ascii", "surrogateescape").decode(codec)}" in {codec} ({region})')
    return (
        "The zip does not say how this folder's name is encoded. "
        + (f"It reads {', '.join(readings)}. " if readings else "")
        + "Send `name_encoding` with the code page of the computer that made the zip."
    )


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


def _is_utf8_by_origin(member: ZipInfo) -> bool:
    """macOS and Unix write UTF-8 without the flag, unless a program there converted the names for Windows."""
    raw = _raw_name(member)
    try:
        name = raw.decode()
    except UnicodeError:
        return False
    # Chinese bytes that happen to be valid UTF-8 come out as a jumble of the alphabets below U+0800.
    runs = re.findall(r"[\x80-\u02ff\u0370-\u07ff]{2,}", name)
    alphabets = ({unicodedata.name(letter).partition(" ")[0] for letter in run if letter.isalpha()} for run in runs)
    jumbled = any(len(used) > 1 for used in alphabets)
    return raw.isascii() or (member.create_system in _UNIX_AND_MACOS and not jumbled)


def _raw_name(member: ZipInfo) -> bytes:
    return member.orig_filename.encode("cp437")


def _split(path: str) -> list[str]:
    parts = _SEPARATOR.split(path)
    return [part for part in parts if part not in ("", ".")] if parts[-1] else []
