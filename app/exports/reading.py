"""Read an export of any format, as if it had today's."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from io import SEEK_END
from typing import IO
from zipfile import ZipFile, ZipInfo

from pydantic import BaseModel, ValidationError

from ..errors import KernelfaceError
from ..faces.alignment.framing import CROP_SIZE
from ..faces.sample import Sample
from ..images.decode import MAX_IMAGE_BYTES, decode
from ..images.geometry import Box
from . import older
from .manifest import (
    CHECKINS,
    MANIFEST,
    MODEL,
    VERSION,
    ExportedCheckin,
    ExportedImage,
    Manifest,
    check_manifest,
    check_version,
    invalid_export,
    invalid_field,
)
from .zips import open_member, open_zip, read_member

# What is read into memory may unpack to this many times the zip's size, and this much more. A manifest of the
# first two formats was compressed about fivefold.
_MAX_GROWTH, _SPARE_BYTES = 10, 256 * 2**20
_MAX_CHECKIN_BYTES = 4_096


class _Versioned(BaseModel):
    version: int


class ExportReader:
    def __init__(self, archive: ZipFile, limit: int) -> None:
        self._archive, self._limit = archive, limit
        self._paths = set(archive.namelist())
        self._old_checkins: list[object] = []
        if "backup.json" in self._paths:
            raise invalid_export("it is a backup of a whole store, which `kernelface restore` reads")
        whole = (member for member in archive.infolist() if member.filename not in (MANIFEST, CHECKINS))
        if sum(member.file_size for member in whole) > limit:
            raise invalid_export("it unpacks to far more than pictures do")
        path = older.SAVED_MANIFEST if older.SAVED_MANIFEST in self._paths else MANIFEST
        try:
            self.manifest = self._read_manifest(path)
        except ValidationError as error:
            raise invalid_field(path, error) from error
        except (ValueError, RecursionError) as error:
            raise invalid_export(f"{path} is not JSON") from error
        check_manifest(self.manifest)

    def sample(self, image: ExportedImage, *, checked: bool) -> Sample:
        """`checked` decodes each picture, to refuse one that could not be described."""

        def picture(path: str, shape: tuple[int, int] | None) -> bytes:
            data = read_member(self._archive, self._member(path), MAX_IMAGE_BYTES)
            if checked:
                _check_picture(path, data, shape)
            return data

        return Sample(
            image.digest,
            picture(image.crop, CROP_SIZE[::-1]),
            picture(image.region, None) if image.region else None,
            Box(*image.box) if image.box else None,
            picture(image.ear, CROP_SIZE[::-1]) if image.ear else None,
        )

    def descriptor(self, image: ExportedImage, kind: str) -> bytes | None:
        return self._read(image.descriptors[kind]) if kind in image.descriptors else None

    def model(self) -> bytes:
        """Empty if the file has none."""
        return self._read(MODEL) if MODEL in self._paths else b""

    def checkins(self) -> Iterator[ExportedCheckin]:
        """One at a time, in the order of their log."""
        people, found = {str(person.id) for person in self.manifest.identities}, 0
        try:
            for checkin in self._unchecked_checkins():
                if checkin.identity_id not in people:
                    raise invalid_export("it has a check-in with no person")
                found += 1
                yield checkin
        except ValidationError as error:
            raise invalid_field(f"check-in {found + 1}", error) from error
        if found != self.manifest.checkin_count:
            raise invalid_export(f"it has {found:,} check-ins of {self.manifest.checkin_count:,}")

    def _unchecked_checkins(self) -> Iterator[ExportedCheckin]:
        if self.manifest.version <= older.LAST_WITH_INLINE_CHECKINS:
            yield from map(ExportedCheckin.model_validate, self._old_checkins)
            if self.manifest.checkin_count > len(self._old_checkins):
                entries = older.checkins_in(self._lines(MANIFEST, self._limit))
                yield from map(ExportedCheckin.model_validate_json, entries)
        elif self.manifest.checkin_count:
            yield from map(ExportedCheckin.model_validate_json, self._lines(CHECKINS, _MAX_CHECKIN_BYTES))

    def _read_manifest(self, path: str) -> Manifest:
        if path == older.SAVED_MANIFEST:
            return older.manifest_of_saved(self._read(path), self._paths)
        text, passed_over = older.without_checkins(self._lines(path, self._limit), self._limit)
        document = json.loads(text)
        check_version(version := _Versioned.model_validate(document).version, VERSION)
        manifest = Manifest.model_validate(document)
        if version <= older.LAST_WITH_INLINE_CHECKINS:
            retired = older.RetiredFields.model_validate(document)
            self._old_checkins = retired.checkins
            manifest.checkin_count = passed_over + len(retired.checkins)
            manifest.identities += older.people_for(retired.reserved_names, manifest.identities)
        return manifest

    def _lines(self, path: str, longest: int) -> Iterator[bytes]:
        with open_member(self._archive, self._member(path)) as lines:
            while line := lines.readline(longest):
                yield line

    def _read(self, path: str) -> bytes:
        return read_member(self._archive, self._member(path), self._limit)

    def _member(self, path: str) -> ZipInfo:
        if path not in self._paths:
            raise invalid_export(f"it lacks {path}")
        return self._archive.getinfo(path)


@contextmanager
def reading_export(file: IO[bytes]) -> Iterator[ExportReader]:
    size = file.seek(0, SEEK_END)
    with open_zip(file, size + _SPARE_BYTES) as archive:
        yield ExportReader(archive, _MAX_GROWTH * size + _SPARE_BYTES)


def _check_picture(path: str, data: bytes, shape: tuple[int, int] | None) -> None:
    try:
        pixels = decode(data).pixels
    except KernelfaceError as error:
        raise invalid_export(f"{path}: {error.detail}") from error
    if shape and (pixels.shape != shape or not data.startswith(b"\x89PNG")):
        raise invalid_export(f"{path} is not a 92x112 grey PNG")
