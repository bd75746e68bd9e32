"""Enrol a zip with one folder per person."""

import re
import struct
from functools import partial
from typing import IO, Literal
from zipfile import ZipInfo

from ..errors import Code, KernelfaceError
from ..imaging.decode import MAX_IMAGE_BYTES
from ..imaging.folders import MISPLACED, is_clutter, natural_key, owners
from .enrolment import Report, Skipped, Submission, Upload, enrol
from .names import clean_filename
from .store import Store
from .zips import open_zip, read_member

MAX_ARCHIVE_FILES = 10_000
MAX_UNZIPPED_BYTES = 4 * 2**30
_MAX_DIRECTORY_BYTES = 8 * 2**20

# The code pages in which Windows writes file names, by region.
NameEncoding = Literal[
    "utf-8", "cp437", "cp720", "cp737", "cp775", "cp850", "cp852", "cp857", "cp862", "cp866", "cp874",
    "cp932", "cp936", "cp949", "cp950", "cp1258",
]  # fmt: skip

_UTF8_FLAG = 0x800
_UNICODE_PATH_FIELD = 0x7075
# Letters that have the same byte in both Western code pages, 437 and 850.
_WESTERN = re.compile(rb"[\x00-\x7f\x80-\x9a\xa0-\xa5\xe1]*")


def enrol_archive(store: Store, gallery: str, file: IO[bytes], *, cropped: bool, name_encoding: NameEncoding) -> Report:
    with open_zip(file, _MAX_DIRECTORY_BYTES) as archive:
        listed = [(_path(member, name_encoding), member) for member in archive.infolist()]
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

        submissions, skipped = [], []
        for (parts, member), owner in zip(files, owners([parts for parts, _ in files]), strict=True):
            path = clean_filename("/".join(parts))
            if owner is None:
                skipped.append(Skipped(path, Code.NO_PERSON_FOLDER, MISPLACED))
            elif owner != clean_filename(owner):
                detail = (
                    "The zip does not say how this folder's name is encoded. Send `name_encoding` with the code page "
                    "of the computer that made it, such as cp936 (Chinese), cp932 (Japanese) or cp850 (Western)."
                )
                skipped.append(Skipped(path, Code.INVALID_NAME, detail))
            else:
                submissions.append(
                    Submission(owner, Upload(path, partial(read_member, archive, member, MAX_IMAGE_BYTES)))
                )
        return enrol(store, gallery, submissions, cropped=cropped, skipped=skipped)


def _path(member: ZipInfo, encoding: NameEncoding) -> list[str]:
    """A file's path in parts, and none for a folder. Bytes that cannot be read stay as surrogates."""
    name = member.orig_filename
    if not member.flag_bits & _UTF8_FLAG:
        # macOS writes UTF-8 without saying so, and Windows writes its local code page.
        raw = name.encode("cp437")
        if unicode_path := _unicode_path(member.extra):
            name = unicode_path
        elif encoding != "utf-8":
            name = raw.decode(encoding, "surrogateescape")
        else:
            name = "/".join(map(_utf8_or_western, raw.replace(b"\\", b"/").split(b"/")))
    parts = name.replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".")] if parts[-1] else []


def _utf8_or_western(raw: bytes) -> str:
    """Western names are mostly ASCII with an accent or two. Any other code page would be a guess."""
    name = raw.decode("utf-8", "surrogateescape")
    mostly_ascii = 2 * len(re.findall(rb"[A-Za-z]", raw)) > len(raw)
    return raw.decode("cp437") if name != clean_filename(name) and mostly_ascii and _WESTERN.fullmatch(raw) else name


def _unicode_path(extra: bytes) -> str | None:
    """Info-ZIP's extra field, which 7-Zip and WinRAR write beside a name in the local code page."""
    while len(extra) >= 4:
        field, size = struct.unpack_from("<HH", extra)
        if field == _UNICODE_PATH_FIELD:
            return extra[9 : 4 + size].decode("utf-8", "surrogateescape")
        extra = extra[4 + size :]
    return None
