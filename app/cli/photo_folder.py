"""A folder of members' photos. The server gets every file's checksum, and then a zip of the files that are new."""

import json
import os
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import IO
from zipfile import ZipFile

from platformdirs import user_cache_path

from ..enrolment.folders import is_clutter
from .batches import read_upload

_CLOCK_STEP = 2  # seconds, on FAT. A newer file could change again and keep its time


class PhotoFolder:
    def __init__(self, folder: Path) -> None:
        self._root = folder.resolve()
        self._files = dict(self._list_files())

    def checksums(self) -> dict[str, str]:
        """As in Git's index, a file whose size and times are unchanged is not read again."""
        cache = user_cache_path("kernelface") / "checksums" / sha256(os.fsencode(self._root)).hexdigest()
        cached: dict[str, str] = {}
        with suppress(OSError, ValueError):
            cached = json.loads(cache.read_bytes())
        checksums, cacheable = {}, {}
        for name, path in self._files.items():
            with suppress(OSError):  # its row then reports that it is not there
                state = os.stat(path)  # noqa: PTH116 - making a Path of each would double the cost
                key = f"{zlib.crc32(name.encode())} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}"
                checksums[name] = cached.get(key) or _checksum(read_upload(Path(path)))
                if time.time() - state.st_mtime > _CLOCK_STEP:
                    cacheable[key] = checksums[name]
        if cacheable != cached:
            with suppress(OSError):
                cache.parent.mkdir(parents=True, exist_ok=True)
                cache.write_text(json.dumps(cacheable))
        return checksums

    def write_zip(self, names: Iterable[str], file: IO[bytes]) -> None:
        with ZipFile(file, "w") as archive:
            for name in names:
                archive.writestr(name, read_upload(Path(self._files[name])))

    def _list_files(self) -> Iterator[tuple[str, str]]:
        """Each name begins with the folder's own, as in a zip of it. No link is followed out of the folder."""
        folders = [(str(self._root), self._root.name or "photos")]
        for folder, prefix in folders:
            with os.scandir(folder) as entries:
                for entry in entries:
                    name = f"{prefix}/{entry.name}".replace("\\", "_").encode(errors="replace").decode()
                    if is_clutter([entry.name]):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append((entry.path, name))
                    elif entry.is_file() and (not entry.is_symlink() or self._root in Path(entry).resolve().parents):
                        yield name, entry.path


def _checksum(data: bytes) -> str:
    return f"{len(data)}-{zlib.crc32(data):08x}"
