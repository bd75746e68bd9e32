"""Write a file of personal data: for its owner alone, and whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import IO

_OPEN_FILES = Path("/proc/self/fd")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """An older file at `path` stays until the new one is complete.

    On Linux the new one has no name until then, so that not even a kill leaves a part of it behind.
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
        with suppress(OSError):  # not every file system can
            return os.fdopen(os.open(folder, flag | os.O_WRONLY, 0o600), "wb")
    return None
