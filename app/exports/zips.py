"""Open and read a zip that someone else made, within limits."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, RawIOBase
from typing import IO, Any, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from ..errors import Code, KernelfaceError

_ENCRYPTED = 0x1
_DAMAGE = (BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError, OverflowError)


class _BoundedDirectory:
    """zipfile reads the whole directory at once, and makes an object of each entry before we can count them."""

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
    except _DAMAGE as error:
        raise KernelfaceError(
            Code.INVALID_ARCHIVE, "The file is not a zip, or is cut short. Copy the whole file again."
        ) from error
    bounded.limit = None
    return archive


def read_member(archive: ZipFile, member: ZipInfo, limit: int) -> bytes:
    if member.file_size > limit:
        raise KernelfaceError(Code.TOO_LARGE, f"The file unzips to more than {limit // 2**20} MiB. Make it smaller.")
    with open_member(archive, member) as file:
        return file.read(member.file_size)


@contextmanager
def open_member(archive: ZipFile, member: ZipInfo) -> Iterator[IO[bytes]]:
    # Python unpacks the other methods without a bound on their output.
    if member.flag_bits & _ENCRYPTED or member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise KernelfaceError(Code.INVALID_ARCHIVE, "Zip the file again with no password and ordinary compression.")
    try:
        with archive.open(member) as file:
            yield BufferedReader(cast(RawIOBase, file))  # whose lines come several times as fast
    except _DAMAGE as error:
        raise KernelfaceError(Code.INVALID_ARCHIVE, "The file is damaged inside the zip. Zip it again.") from error
