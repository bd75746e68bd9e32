"""Read untrusted zips within limits, and write private files atomically."""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader, RawIOBase
from pathlib import Path
from secrets import token_hex
from typing import IO, Any, Literal, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from ..errors import Code, KernelfaceError
from .folders import is_clutter

# "auto" uses the encoding that the zip states. The code pages are those in which Windows writes file names, by region.
NameEncoding = Literal[
    "auto", "utf-8", "cp437", "cp720", "cp737", "cp775", "cp850", "cp852", "cp857", "cp862", "cp866", "cp874",
    "cp932", "cp936", "cp949", "cp950", "cp1258",
]  # fmt: skip

_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800
_UNICODE_PATH_FIELD = 0x7075
_UNIX_AND_MACOS = (3, 19)  # zips from these systems hold UTF-8 without setting the flag
UNDECODED_BYTE = r"[\udc80-\udcff]"
# After an undecoded byte, a backslash may be the second half of a Chinese or Japanese character.
_SEPARATOR = re.compile(rf"/|(?<!{UNDECODED_BYTE})\\|\\(?=[^\\/]*$)")
_DAMAGE_ERRORS = (BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError, OverflowError)

_OPEN_FILES = Path("/proc/self/fd")


class _BoundedDirectory:
    """A file that limits the size of one read, because zipfile loads a zip's whole directory with a single read."""

    def __init__(self, file: IO[bytes], limit: int) -> None:
        self._file = file
        self.limit: int | None = limit

    def read(self, size: int = -1) -> bytes:
        if self.limit is not None and size > self.limit:
            raise KernelfaceError(Code.TOO_MANY_FILES, "The zip lists too many files. Split it into several.")
        return self._file.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def open_zip(file: IO[bytes], directory_bytes: int) -> ZipFile:
    bounded = _BoundedDirectory(file, directory_bytes)
    try:
        archive = ZipFile(cast(IO[bytes], bounded))
    except _DAMAGE_ERRORS as error:
        raise KernelfaceError(
            Code.INVALID_ARCHIVE, "The file is not a zip, or is cut short. Copy the whole file again."
        ) from error
    bounded.limit = None
    return archive


def list_files(archive: ZipFile, encoding: NameEncoding = "auto") -> dict[ZipInfo, list[str]]:
    """Return the parts of each file's path, without folders and clutter. Undecodable bytes become surrogates.

    Code pages overlap, so only the zip or the caller can say how a path is encoded.
    """
    files = {}
    for member in archive.infolist():
        pieces = _SEPARATOR.split(_decode_path(member, encoding))
        parts = [piece for piece in pieces if piece not in ("", ".")]
        if parts and pieces[-1] and not is_clutter(parts):
            files[member] = parts
    return files


def _decode_path(member: ZipInfo, encoding: NameEncoding) -> str:
    """Prefer a path that the zip states in Unicode: by its flag, or in the extra field of 7-Zip and WinRAR."""
    if member.flag_bits & _UTF8_FLAG:
        return member.orig_filename
    raw, extra = member.orig_filename.encode("cp437"), member.extra
    while len(extra) >= 4:
        field, size = struct.unpack_from("<HH", extra)
        content, extra = extra[4 : 4 + size], extra[4 + size :]
        # With another checksum, the file was renamed by a tool that left the field behind (APPNOTE 4.6.9).
        if field == _UNICODE_PATH_FIELD and content[:5] == struct.pack("<BI", 1, zlib.crc32(raw)) and content[5:]:
            return content[5:].decode("utf-8", "surrogateescape")
    unstated = "utf-8" if member.create_system in _UNIX_AND_MACOS else "ascii"
    return raw.decode(unstated if encoding == "auto" else encoding, "surrogateescape")


def read_member(archive: ZipFile, member: ZipInfo, limit: int) -> bytes:
    if member.file_size > limit:
        raise KernelfaceError(Code.TOO_LARGE, f"The file unzips to more than {limit // 2**20} MiB. Make it smaller.")
    with open_member(archive, member) as file:
        return file.read(member.file_size)


@contextmanager
def open_member(archive: ZipFile, member: ZipInfo) -> Iterator[IO[bytes]]:
    # Python unpacks the other methods without a bound on their output.
    if member.flag_bits & _ENCRYPTED_FLAG or member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise KernelfaceError(Code.INVALID_ARCHIVE, "Zip the file again with no password and ordinary compression.")
    try:
        with archive.open(member) as file:
            yield BufferedReader(cast(RawIOBase, file))  # buffering reads lines several times as fast
    except _DAMAGE_ERRORS as error:
        raise KernelfaceError(Code.INVALID_ARCHIVE, "The file is damaged inside the zip. Zip it again.") from error


@contextmanager
def atomic_private_file(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that only its owner can read. An older file at `path` stays until the new file is complete.

    On Linux the new file has no name until then, so a killed process leaves no partial file behind.
    """
    partial = path.parent.resolve(strict=True) / f"kernelface-{token_hex(8)}.part"
    nameless = _open_nameless(partial.parent)
    try:
        with nameless or open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                # Only when it is given a descriptor does Python call linkat, which follows the link in /proc.
                os.link(_OPEN_FILES / str(file.fileno()), partial, src_dir_fd=file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _open_nameless(folder: Path) -> IO[bytes] | None:
    if (flag := getattr(os, "O_TMPFILE", 0)) and _OPEN_FILES.is_dir():
        with suppress(OSError):  # not every file system supports O_TMPFILE
            return os.fdopen(os.open(folder, flag | os.O_WRONLY, 0o600), "wb")
    return None
