"""Enrol a zip of many people."""

from functools import partial
from typing import IO, cast

from ...enrolment.folders import NAME_FROM_FILE, NameFrom, is_clutter, natural_key, read_layout
from ...enrolment.offers import Skipped, Submission, Upload
from ...errors import Code, KernelfaceError
from ...exports.zips import open_zip, read_member
from ...images.decode import MAX_IMAGE_BYTES
from ..enrolment import EnrolmentReport, enrol
from ..names import clean_filename
from ..state.store import Store
from .zip_names import UNREADABLE_NAME, NameEncoding, is_unreadable, path_of

MAX_ARCHIVE_FILES = 10_000
MAX_UNZIPPED_BYTES = 4 * 2**30
_MAX_DIRECTORY_BYTES = 8 * 2**20


def enrol_archive(
    store: Store,
    gallery: str,
    file: IO[bytes],
    *,
    cropped: bool,
    force: bool,
    name_encoding: NameEncoding,
    name_from: NameFrom | None,
) -> EnrolmentReport:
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
                skipped.append(Skipped(path, Code.NO_PERSON_FOLDER, layout.reason, parameter=parameter))
            elif is_unreadable(owner):
                skipped.append(Skipped(path, Code.INVALID_NAME, UNREADABLE_NAME))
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
