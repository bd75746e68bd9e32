"""Which file a row's `photo` means, and whether it is the one that was synced before.

A cell is only ever looked up among the files that the caller offers, so it cannot reach any other.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import IO, NamedTuple

from ...enrolment.folders import is_clutter
from ...enrolment.names import caseless
from ...enrolment.offers import Skipped
from ...errors import Code, KernelfaceError
from ...exports.zips import open_zip, read_member
from ...images.decode import MAX_IMAGE_BYTES
from ..archives.zip_names import path_of

MAX_FILES = 200_000
_MAX_DIRECTORY_BYTES = 16 * 2**20


class Photo(NamedTuple):
    path: str
    checksum: str  # SIZE-CRC32, both of which a zip lists for each file without its being unpacked
    read: Callable[[], bytes] | None  # None if the caller has the file, and has not sent it


class Photos:
    def __init__(self, zipped: IO[bytes] | None, unsent: Mapping[str, str]) -> None:
        """`unsent` has the checksum of each path that the caller can send if it is needed."""
        photos = {path: Photo(path, checksum, None) for path, checksum in unsent.items()}
        if zipped:
            archive = open_zip(zipped, _MAX_DIRECTORY_BYTES)
            for member in archive.infolist():
                if (parts := path_of(member, "auto")) and not is_clutter(parts):
                    path = "/".join(parts).encode(errors="replace").decode()
                    read = partial(read_member, archive, member, MAX_IMAGE_BYTES)
                    photos[path] = Photo(path, f"{member.file_size}-{member.CRC:08x}", read)
        # A row may leave out the folder that holds them all, and the file's extension.
        wrapped = len({path.partition("/")[0] for path in photos}) == 1
        self._exact = {path.partition("/")[2]: photo for path, photo in photos.items() if wrapped} | photos
        self._alike: dict[str, set[Photo]] = defaultdict(set)
        for path, photo in self._exact.items():
            for spelling in (key := caseless(path), key.rpartition(".")[0]):
                self._alike[spelling].add(photo)

    def has(self, cell: str) -> bool:
        return caseless(cell) in self._alike

    def find(self, cell: str) -> Photo:
        parts = [part for part in re.split(r"[/\\]", cell) if part != "."]
        if not parts or ".." in parts or not parts[0] or ":" in parts[0]:
            raise KernelfaceError(Code.INVALID_REQUEST, "A `photo` must be a path within the folder of photos.")
        path = "/".join(parts)
        found = {self._exact[path]} if path in self._exact else self._alike.get(caseless(path), set())
        if not found:
            raise KernelfaceError(Code.IMAGE_NOT_FOUND, "The folder of photos has no such file.")
        if len(found) > 1:
            raise KernelfaceError(Code.INVALID_REQUEST, "Several files have that name. Give its exact spelling.")
        return next(iter(found))


def synced(photo: Photo, digest: str) -> dict[str, str]:
    """A person's `sheet_photo`, once the file has become their image with this digest."""
    return {"checksum": photo.checksum, "digest": digest}


def refused(earlier: Mapping[str, str] | None, photo: Photo, recipe: str, refusal: Skipped) -> dict[str, str]:
    """The same, after a file has proved unusable. That is kept so that it is not sent and searched at every sync."""
    return {**(earlier or {}), "refused": f"{photo.checksum} {recipe}", "code": refusal.code, "detail": refusal.detail}


def earlier_refusal(state: Mapping[str, str], photo: Photo, recipe: str) -> Skipped | None:
    if state.get("refused") != f"{photo.checksum} {recipe}" or state.get("code") not in tuple(Code):
        return None
    return Skipped(photo.path, Code(state["code"]), state.get("detail", ""))
