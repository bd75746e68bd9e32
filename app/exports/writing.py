"""Write an export. Pictures and check-ins pass through, and only the manifest is held in memory."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from io import BufferedWriter
from typing import IO, Any
from uuid import UUID
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from pydantic_core import to_json

from ..faces.sample import Sample
from .manifest import CHECKINS, MANIFEST, VERSION, ExportedCheckin, ExportedImage, Manifest, dump_manifest


class ExportWriter:
    def __init__(self, archive: ZipFile, manifest: Manifest) -> None:
        self._archive, self.manifest = archive, manifest
        # Readable, and safe to unzip on any system. The manifest has the exact name.
        self._folders = {
            person.id: f"people/{_safe(person.name)[:50].lstrip(' -')}_{str(person.id)[:8]}"
            for person in manifest.identities
        }

    def add_image(
        self, sample: Sample, descriptors: Mapping[str, bytes], *, id: str, identity_id: str, **facts: Any
    ) -> None:
        """`descriptors` are by kind, and `facts` are the other fields of an `ExportedImage`."""

        def written(suffix: str, data: bytes | None) -> str | None:
            return self.add_file(f"{self._folders[UUID(identity_id)]}/{id}.{suffix}", data) if data else None

        fields = {
            "id": id,
            "identity_id": identity_id,
            "digest": sample.digest,
            "box": sample.box,
            "crop": written("png", sample.crop),
            "region": written("region.jpg", sample.region),
            "ear": written("ear.png", sample.ear),
            "descriptors": {kind: written(f"{_safe(kind)}.descriptor", data) for kind, data in descriptors.items()},
        }
        self.manifest.images.append(ExportedImage.model_validate(fields | facts))

    def add_checkins(self, rows: Iterable[Any]) -> None:
        """Each row has the fields of an `ExportedCheckin` as its attributes."""
        member, fields = ZipInfo(CHECKINS), list(ExportedCheckin.model_fields)
        member.compress_type, member.external_attr = ZIP_DEFLATED, 0o600 << 16
        with BufferedWriter(self._archive.open(member, "w", force_zip64=True)) as lines:
            for row in rows:
                lines.write(to_json({name: getattr(row, name) for name in fields}) + b"\n")
                self.manifest.checkin_count += 1

    def add_file(self, path: str, data: bytes | str) -> str:
        self._archive.writestr(path, data)
        return path


@contextmanager
def writing_export(file: IO[bytes], **fields: Any) -> Iterator[ExportWriter]:
    """`fields` are the manifest's, less those that the writer fills in."""
    manifest = Manifest(format="kernelface-export", version=VERSION, **fields)
    with ZipFile(file, "w") as archive:
        yield ExportWriter(archive, manifest)
        # It is not compressed, so that a reader's bound on what a file may unpack to never refuses one of ours.
        archive.writestr(MANIFEST, dump_manifest(manifest))


def _safe(text: str) -> str:
    return re.sub(r"[^\w' -]", "_", text)
