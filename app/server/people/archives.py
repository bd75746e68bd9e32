"""Enrol a zip of many people, and decode the paths in it.

Code pages overlap, so only the zip or the caller can say how a path is encoded. Undecodable bytes become surrogates.
"""

import re
import struct
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Literal, cast
from zipfile import ZipInfo

from ...errors import Code, KernelfaceError
from ...gallery.enrolment import SkippedImage, Submission, Upload
from ...gallery.folders import NAME_FROM_FILE, NameFrom, is_clutter, natural_key, read_layout
from ...gallery.names import clean_filename
from ...gallery.zips import open_zip, read_member
from ...imaging.formats import MAX_IMAGE_BYTES
from ...store.store import Store
from .enrolment import enrol
from .schemas import ArchiveEnrolment, FolderLayout, PlacedPath

# "auto" uses the encoding that the zip states. The code pages are those in which Windows writes file names, by region.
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
_UNIX_AND_MACOS = (3, 19)  # zips from these systems hold UTF-8 without setting the flag
_UNDECODED = r"[\udc80-\udcff]"
# After an undecoded byte, a backslash may be the second half of a Chinese or Japanese character.
_SEPARATOR = re.compile(rf"/|(?<!{_UNDECODED})\\|\\(?=[^\\/]*$)")

MAX_ARCHIVE_FILES = 10_000
MAX_UNZIPPED_BYTES = 4 * 2**30
_MAX_DIRECTORY_BYTES = 8 * 2**20


def path_of(member: ZipInfo, encoding: NameEncoding) -> list[str]:
    """Return the parts of a member's path, or no parts if the member is a folder."""
    path = _unicode_name(member)
    if path is None:
        unstated = "utf-8" if member.create_system in _UNIX_AND_MACOS else "ascii"
        path = _raw_name(member).decode(unstated if encoding == "auto" else encoding, "surrogateescape")
    parts = _SEPARATOR.split(path)
    return [part for part in parts if part not in ("", ".")] if parts[-1] else []


def _unicode_name(member: ZipInfo) -> str | None:
    """Return the name if the zip states it in Unicode: by its flag, or in the extra field of 7-Zip and WinRAR."""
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


def enrol_archive(
    store: Store,
    gallery: str,
    file: IO[bytes],
    *,
    cropped: bool,
    force: bool,
    name_encoding: NameEncoding,
    name_from: NameFrom | None,
) -> ArchiveEnrolment:
    with open_zip(file, _MAX_DIRECTORY_BYTES) as archive:
        listed = ((path_of(member, name_encoding), member) for member in archive.infolist())
        files = [(parts, member) for parts, member in listed if parts and not is_clutter(parts)]
        if len(files) > MAX_ARCHIVE_FILES:
            raise KernelfaceError(
                Code.TOO_MANY_FILES,
                f"A zip can hold {MAX_ARCHIVE_FILES:,} files, and this has {len(files):,}. Split it, or use "
                "`kernelface enrol FOLDER`.",
            )
        if sum(member.file_size for _, member in files) > MAX_UNZIPPED_BYTES:
            raise KernelfaceError(
                Code.TOO_LARGE, f"The zip unpacks to more than {MAX_UNZIPPED_BYTES // 2**30} GiB. Split it."
            )
        files.sort(key=lambda entry: natural_key("/".join(entry[0])))

        layout = read_layout([parts for parts, _ in files], name_from)
        submissions, skipped = [], []
        for (parts, member), owner in zip(files, layout.people, strict=True):
            path = clean_filename("/".join(parts))
            if owner is None:
                parameter = "name_from" if layout.flat else None
                skipped.append(SkippedImage(path, Code.NO_PERSON_FOLDER, layout.reason, parameter=parameter))
            elif re.search(_UNDECODED, owner):
                skipped.append(SkippedImage(path, Code.INVALID_NAME, UNREADABLE_NAME))
            else:
                submissions.append(
                    Submission(owner, Upload(path, partial(read_member, archive, member, MAX_IMAGE_BYTES)))
                )
        try:
            return enrol(store, gallery, submissions, cropped=cropped, skipped=skipped, force=force)
        except KernelfaceError as error:
            lone_folder = name_from is None and len({submission.person for submission in submissions}) == 1
            files_skipped = cast(list[dict[str, object]], error.extra.get("skipped", []))
            if lone_folder and any(file["code"] is Code.NOT_SAME_PERSON for file in files_skipped):
                raise KernelfaceError(error.code, f"{error.detail} {NAME_FROM_FILE}", **error.extra) from error
            raise


def preview_layout(paths: Sequence[str], name_from: NameFrom | None) -> FolderLayout:
    """Find the person that `enrol_archive` would give each path to."""
    items = [PlacedPath(path=path, ignored=True) for path in paths]
    kept = [(item, parts) for item in items if (parts := PurePosixPath(item.path).parts) and not is_clutter(parts)]
    layout = read_layout([parts for _, parts in kept], name_from)
    for (item, _), person in zip(kept, layout.people, strict=True):
        item.ignored, item.identity = False, person
        if person is None:
            item.code, item.detail = Code.NO_PERSON_FOLDER, layout.reason
            item.parameter = "name_from" if layout.flat else None
    return FolderLayout(items=items, flat=layout.flat)
