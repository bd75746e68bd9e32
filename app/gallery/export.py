"""The export format, which is also the library's saved file."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from io import SEEK_END, BufferedWriter
from typing import IO, Annotated, Any, Literal
from uuid import UUID, uuid4
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_json
from typing_extensions import TypedDict

from ..errors import Code, KernelfaceError
from ..imaging.alignment import CROP_SIZE
from ..imaging.codec import decode
from ..imaging.formats import MAX_IMAGE_BYTES
from ..imaging.geometry import Box
from ..imaging.sample import Sample
from ..recognition.model import AnyRecipe
from .names import caseless, clean_external_id, clean_name
from .zips import open_member, open_zip, read_member

MAX_KEEP_DAYS = 3_650
# A client that follows a face reports it every 5 seconds, and one lost report must not end the stay.
MIN_INTERVAL_SECONDS = 10
MAX_INTERVAL_SECONDS = 24 * 3_600

PhotoCheckMode = Literal["off", "mark", "refuse"]
_OFF: PhotoCheckMode = "off"
KeepDays = Annotated[int, Field(ge=1, le=MAX_KEEP_DAYS)]

VERSION = 4
MANIFEST, CHECKINS, MODEL = "manifest.json", "checkins.jsonl", "model"


_Hex = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
# So that it can be written in every zone.
_Time = Annotated[AwareDatetime, Field(gt=datetime(2, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC))]

SAVED_MANIFEST = "recogniser.json"
LAST_WITH_INLINE_CHECKINS = 2

# Format 2 kept its check-ins, which can be millions, in the manifest. It indented that by one space for each level,
# and a JSON string holds no line break, so these lines are exactly the list's start and the ends of its entries.
_START_OF_CHECKINS = b' "checkins": [\n'
_END_OF_CHECKINS, _END_OF_ENTRY = b" ]", b"  }"
_MAX_ENTRY_LINES = 10

# What is read into memory may unpack to this many times the zip's size, and this much more. A manifest of the
# first two formats was compressed about fivefold.
_MAX_GROWTH, _SPARE_BYTES = 10, 256 * 2**20
_MAX_CHECKIN_BYTES = 4_096


class GallerySettings(BaseModel):
    """Each field is a column of the gallery's row."""

    model_config = ConfigDict(strict=True)

    # The defaults are factories to keep them out of OpenAPI. A generated client would send them with every PATCH.
    time_zone: str = Field(
        default_factory=lambda: "UTC",
        max_length=64,
        description="An IANA name. The gallery's days begin and end in it, and its spreadsheets show its time.",
        examples=["America/New_York"],
    )
    checkin_interval_seconds: int = Field(
        default_factory=lambda: 60,
        ge=MIN_INTERVAL_SECONDS,
        le=MAX_INTERVAL_SECONDS,
        description="The least time between two check-ins of one person. A longer stay is still one check-in.",
        examples=[3_600],
    )
    compreface_checkins: bool = Field(
        default_factory=lambda: False, description="Check in the people whom CompreFace's `recognize` route names."
    )
    photo_check: PhotoCheckMode = Field(
        default_factory=lambda: _OFF,
        description="What becomes of a visit or check-in that looks like a picture held up to the camera. It is a "
        "deterrent, and no security control. Turning it on downloads its networks if they are lacking.",
    )
    photo_check_threshold: float = Field(
        default_factory=lambda: 0.5,
        gt=0,
        lt=1,
        description="The least score that passes as live, at first 0.5. Cameras differ.",
        examples=[0.5],
    )


# What an export says of a gallery. docs/backup.md describes the format.
#
# A field of `ExportedIdentity`, `ExportedCheckin` or `GallerySettings` is written from, and read into, the store's
# column of the same name. So a new fact is one line here, with a default for the files that were written without it.


def _in_utc(text: str) -> str:
    with suppress(OverflowError):
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return moment.astimezone(UTC).isoformat()
    raise ValueError("it must be a time with its zone")


_StoredTime = Annotated[str, AfterValidator(_in_utc)]


class ExportedSheetHistory(TypedDict, total=False):
    merged_ids: list[str]
    lapsed_at: _StoredTime
    valid_until: _StoredTime | None
    consent: Literal["no", "blank"]


class ExportedIdentity(BaseModel):
    id: UUID
    name: str
    metadata: dict[str, Any] = {}
    created_at: AwareDatetime
    external_id: str | None = None
    consented_at: _StoredTime | None = None
    expires_at: _StoredTime | None = None
    valid_until: _StoredTime | None = None
    sheet_photo: dict[str, str] | None = None
    sheet_history: ExportedSheetHistory | None = None


class ExportedCheckin(BaseModel):
    identity_id: str
    at: _Time
    last_seen_at: _Time | None = None
    entered_at: _Time | None = None
    source: Literal["face", "hand"] = "face"
    distance_ratio: float | None = Field(None, allow_inf_nan=False)
    photo_check: str | None = Field(None, pattern="^[a-z_]+$")


class ExportedSync(BaseModel):
    """What the gallery remembers between syncs of a member list."""

    choices: dict[str, Any] = {}
    erased_files: dict[_Hex, list[_Hex]] = {}  # keyed hashes, by their key


class ExportedImage(BaseModel):
    id: UUID
    identity_id: UUID
    filename: str
    created_at: AwareDatetime
    digest: str = Field(pattern="^[0-9a-f]{64}$")
    box: tuple[int, int, int, int] | None
    # The rest are paths in the zip.
    crop: str
    region: str | None
    ear: str | None
    descriptors: dict[str, str] = {}  # by kind


class Manifest(BaseModel):
    format: Literal["kernelface-export"]
    version: int
    gallery: str
    revision: int = Field(ge=0, lt=2**62)
    recipe: AnyRecipe
    recipe_chosen: bool = True  # False for a fallback, which gives way to the default once the networks are there
    network: str | None = None  # empty if the recipe needs none, and None if the file does not say
    descriptor_kind: str
    settings: GallerySettings | None = None  # only a server's gallery has any
    keep_checkins_days: KeepDays | None = None
    checkin_count: int = 0
    identities: list[ExportedIdentity]
    distinct_pairs: list[tuple[UUID, UUID]] = []  # look-alikes who are known to be two people
    sync: ExportedSync | None = None  # only in the export of a server's whole gallery
    images: list[ExportedImage] = []  # in enrolment order


def dump_manifest(manifest: Manifest) -> str:
    """Metadata goes around pydantic, which gives up on nesting that the store accepts."""
    document = manifest.model_dump(mode="json", exclude={"identities": {"__all__": {"metadata"}}})
    for entry, person in zip(document["identities"], manifest.identities, strict=True):
        entry["metadata"] = person.metadata
    return json.dumps(document, indent=1, ensure_ascii=False)


def check_manifest(manifest: Manifest) -> None:
    people, images = manifest.identities, manifest.images
    # Names may repeat: a store of format 1 can hold two that differ only unseen, and it must arrive whole.
    for values in (
        [person.id for person in people] + [image.id for image in images],
        [clean_external_id(person.external_id) for person in people if person.external_id is not None],
        [image.digest for image in images],
    ):
        if len(set(values)) < len(values):
            raise invalid_export_error(f"{MANIFEST} lists an id, an external id or an image twice")
    if {image.identity_id for image in images} - {person.id for person in people}:
        raise invalid_export_error(f"{MANIFEST} has an image with no person")
    if manifest.checkin_count and not manifest.keep_checkins_days:
        raise invalid_export_error(f"{MANIFEST} has check-ins with no `keep_checkins_days`")


def check_version(version: int, known: int) -> None:
    if version > known:
        raise KernelfaceError(
            Code.STORE_TOO_NEW, f"The file has format {version}, from a newer kernelface. Upgrade to read it."
        )


def invalid_field_error(path: str, error: ValidationError) -> KernelfaceError:
    first = error.errors()[0]
    return invalid_export_error(f"{path} {'.'.join(map(str, first['loc']))}: {first['msg']}")


def invalid_export_error(reason: str) -> KernelfaceError:
    return KernelfaceError(Code.INVALID_ARCHIVE, f"This is not an export that can be read: {reason}.")


class RetiredFields(BaseModel):
    checkins: list[object] = []  # those of a manifest that was laid out in another way
    reserved_names: list[str] = []


def without_checkins(lines: Iterable[bytes], limit: int) -> tuple[bytearray, int]:
    """A manifest's text with that list left empty, and the number of its entries."""
    text, count, lines = bytearray(), 0, iter(lines)
    for line in lines:
        text += line
        if line == _START_OF_CHECKINS:
            for inner in lines:
                if inner.startswith(_END_OF_CHECKINS):
                    text += inner
                    break
                count += inner.startswith(_END_OF_ENTRY)
        if len(text) > limit:
            raise invalid_export_error(f"{MANIFEST} is too long for a zip of this size")
    return text, count


def checkins_in(lines: Iterator[bytes]) -> Iterator[bytes]:
    """The text of each entry that `without_checkins` left out."""
    entry = []
    if _START_OF_CHECKINS in lines:  # which reads up to it
        for line in lines:
            if line.startswith(_END_OF_CHECKINS):
                return
            entry.append(line)
            if line.startswith(_END_OF_ENTRY) or len(entry) > _MAX_ENTRY_LINES:
                yield b"".join(entry).rstrip(b",\n")
                entry = []


def people_for(reserved_names: Sequence[str], others: Sequence[ExportedIdentity]) -> list[ExportedIdentity]:
    """A name that CompreFace's clients had reserved is now a person with no picture."""
    taken = {caseless(person.name) for person in others}
    free = {caseless(name): name for name in map(clean_name, reserved_names) if caseless(name) not in taken}
    return [new_person(name) for name in free.values()]


def new_person(name: str) -> ExportedIdentity:
    return ExportedIdentity(id=uuid4(), name=name, created_at=datetime.now(UTC).replace(microsecond=0))


class _SavedVersion(BaseModel):
    format: int


class _SavedImage(BaseModel):
    identity: str
    digest: str
    box: tuple[int, int, int, int] | None


class _Saved(BaseModel):
    recipe: AnyRecipe
    network: str
    images: list[_SavedImage]


def manifest_of_saved(text: bytes, paths: Collection[str]) -> Manifest:
    """The library kept each image's pictures and descriptors in a folder that was named by its row."""
    check_version(_SavedVersion.model_validate_json(text).format, 1)
    saved = _Saved.model_validate_json(text)
    people = {name: new_person(name) for name in dict.fromkeys(image.identity for image in saved.images)}
    folders: dict[str, dict[str, str]] = {}
    for path in paths:
        folder, _, name = path.partition("/")
        folders.setdefault(folder, {})[name] = path
    images = []
    for row, image in enumerate(saved.images):
        person, files = people[image.identity], folders.get(str(row), {})
        images.append(
            ExportedImage(
                id=uuid4(),
                identity_id=person.id,
                filename="",
                created_at=person.created_at,
                digest=image.digest,
                box=image.box,
                crop=files.pop("crop.png", f"{row}/crop.png"),
                region=files.pop("region.jpg", None),
                ear=files.pop("ear.png", None),
                descriptors=files,
            )
        )
    return Manifest(
        format="kernelface-export",
        version=VERSION,
        gallery="default",
        revision=1,
        recipe=saved.recipe,
        network=saved.network,
        descriptor_kind="",
        identities=list(people.values()),
        images=images,
    )


class _Versioned(BaseModel):
    version: int


class ExportReader:
    def __init__(self, archive: ZipFile, limit: int) -> None:
        self._archive, self._limit = archive, limit
        self._paths = set(archive.namelist())
        self._old_checkins: list[object] = []
        if "backup.json" in self._paths:
            raise invalid_export_error("it is a backup of a whole store, which `kernelface restore` reads")
        whole = (member for member in archive.infolist() if member.filename not in (MANIFEST, CHECKINS))
        if sum(member.file_size for member in whole) > limit:
            raise invalid_export_error("it unpacks to far more than pictures do")
        path = SAVED_MANIFEST if SAVED_MANIFEST in self._paths else MANIFEST
        try:
            self.manifest = self._read_manifest(path)
        except ValidationError as error:
            raise invalid_field_error(path, error) from error
        except (ValueError, RecursionError) as error:
            raise invalid_export_error(f"{path} is not JSON") from error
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
                    raise invalid_export_error("it has a check-in with no person")
                found += 1
                yield checkin
        except ValidationError as error:
            raise invalid_field_error(f"check-in {found + 1}", error) from error
        if found != self.manifest.checkin_count:
            raise invalid_export_error(f"it has {found:,} check-ins of {self.manifest.checkin_count:,}")

    def _unchecked_checkins(self) -> Iterator[ExportedCheckin]:
        if self.manifest.version <= LAST_WITH_INLINE_CHECKINS:
            yield from map(ExportedCheckin.model_validate, self._old_checkins)
            if self.manifest.checkin_count > len(self._old_checkins):
                entries = checkins_in(self._lines(MANIFEST, self._limit))
                yield from map(ExportedCheckin.model_validate_json, entries)
        elif self.manifest.checkin_count:
            yield from map(ExportedCheckin.model_validate_json, self._lines(CHECKINS, _MAX_CHECKIN_BYTES))

    def _read_manifest(self, path: str) -> Manifest:
        if path == SAVED_MANIFEST:
            return manifest_of_saved(self._read(path), self._paths)
        text, passed_over = without_checkins(self._lines(path, self._limit), self._limit)
        document = json.loads(text)
        check_version(version := _Versioned.model_validate(document).version, VERSION)
        manifest = Manifest.model_validate(document)
        if version <= LAST_WITH_INLINE_CHECKINS:
            retired = RetiredFields.model_validate(document)
            self._old_checkins = retired.checkins
            manifest.checkin_count = passed_over + len(retired.checkins)
            manifest.identities += people_for(retired.reserved_names, manifest.identities)
        return manifest

    def _lines(self, path: str, longest: int) -> Iterator[bytes]:
        with open_member(self._archive, self._member(path)) as lines:
            while line := lines.readline(longest):
                yield line

    def _read(self, path: str) -> bytes:
        return read_member(self._archive, self._member(path), self._limit)

    def _member(self, path: str) -> ZipInfo:
        if path not in self._paths:
            raise invalid_export_error(f"it lacks {path}")
        return self._archive.getinfo(path)


@contextmanager
def open_export(file: IO[bytes]) -> Iterator[ExportReader]:
    size = file.seek(0, SEEK_END)
    with open_zip(file, size + _SPARE_BYTES) as archive:
        yield ExportReader(archive, _MAX_GROWTH * size + _SPARE_BYTES)


def _check_picture(path: str, data: bytes, shape: tuple[int, int] | None) -> None:
    try:
        pixels = decode(data).pixels
    except KernelfaceError as error:
        raise invalid_export_error(f"{path}: {error.detail}") from error
    if shape and (pixels.shape != shape or not data.startswith(b"\x89PNG")):
        raise invalid_export_error(f"{path} is not a 92x112 grey PNG")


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
def create_export(file: IO[bytes], **fields: Any) -> Iterator[ExportWriter]:
    """`fields` are the manifest's, less those that the writer fills in."""
    manifest = Manifest(format="kernelface-export", version=VERSION, **fields)
    with ZipFile(file, "w") as archive:
        yield ExportWriter(archive, manifest)
        # It is not compressed, so that a reader's bound on what a file may unpack to never refuses one of ours.
        archive.writestr(MANIFEST, dump_manifest(manifest))


def _safe(text: str) -> str:
    return re.sub(r"[^\w' -]", "_", text)
