"""The folder of photos that comes with a member list, and which file a row's `photo` cell means.

A cell is only looked up among the files that the caller offers, so it cannot reach any other file or an address.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import IO, NamedTuple
from urllib.parse import unquote

from ...enrolment.folders import is_clutter
from ...enrolment.names import caseless
from ...errors import Code, KernelfaceError
from ...exports.zips import open_zip, read_member
from ...images.decode import MAX_IMAGE_BYTES
from ..archives.zip_names import path_of

MAX_FILES = 200_000
_MAX_DIRECTORY_BYTES = 16 * 2**20
_MAX_PATH_DEPTH = 20


class Photo(NamedTuple):
    path: str
    checksum: str  # SIZE-CRC32. A zip lists both for each file, so no file has to be unpacked
    read: Callable[[], bytes] | None  # None if the caller has the file and has not sent it


class Folder:
    def __init__(self, zipped: IO[bytes] | None, unsent: Mapping[str, str]) -> None:
        """`unsent` has the checksum of each path that the caller can send if it is needed."""
        self.photos = {path: Photo(path, checksum, None) for path, checksum in unsent.items()}
        if zipped:
            archive = open_zip(zipped, _MAX_DIRECTORY_BYTES)
            for member in archive.infolist():
                if (parts := path_of(member, "auto")) and not is_clutter(parts):
                    path = "/".join(parts).encode(errors="replace").decode()
                    read = partial(read_member, archive, member, MAX_IMAGE_BYTES)
                    self.photos[path] = Photo(path, f"{member.file_size}-{member.CRC:08x}", read)
        # A cell may leave out the folder that holds all the files, and the file's extension.
        self._by_exact_path = dict(self.photos)
        if len({path.partition("/")[0] for path in self.photos}) == 1:
            self._by_exact_path = {path.partition("/")[2]: photo for path, photo in self.photos.items()} | self.photos
        self._by_spelling: dict[str, set[Photo]] = defaultdict(set)
        for path, photo in self._by_exact_path.items():
            for spelling in (key := caseless(path), key.rpartition(".")[0]):
                self._by_spelling[spelling].add(photo)

    def has(self, cell: str) -> bool:
        return caseless(cell) in self._by_spelling

    def find(self, cell: str) -> Photo:
        for path in _possible_paths(cell):
            if path in self._by_exact_path:
                return self._by_exact_path[path]
            if len(found := self._by_spelling.get(caseless(path), set())) > 1:
                raise KernelfaceError(Code.INVALID_REQUEST, "Several files have that name. Give its exact spelling.")
            if found:
                return next(iter(found))
        raise KernelfaceError(Code.IMAGE_NOT_FOUND, "The folder of photos has no such file.")


def _possible_paths(cell: str) -> list[str]:
    """An address or an absolute path comes from another computer, so only its end can match. The longest end wins."""
    if "://" in cell:
        cell = unquote(re.split(r"[?#]", cell)[0])
    parts = [part for part in re.split(r"[/\\]", cell) if part != "."]
    is_from_elsewhere = bool(parts) and (parts[0] in ("", "..") or ":" in parts[0])
    parts = parts[-_MAX_PATH_DEPTH:]
    paths = ["/".join(parts[start:]) for start in range(len(parts) if is_from_elsewhere else 1)]
    return [path for path in paths if path]
