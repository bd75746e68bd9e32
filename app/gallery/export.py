"""Read and write the export format, a zip that is also the library's saved file. See docs/reference.md.

Each field of `ExportedIdentity`, `ExportedCheckin` and `GallerySettings` is copied to and from the store's column of
the same name. A new field needs a default, for the files that were written without it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from io import SEEK_END, BufferedWriter
from typing import IO, Annotated, Any, Final, Literal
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

_FORMAT: Final = "kernelface-export"
VERSION = 4
MODEL = "model"
_MANIFEST, _CHECKINS = "manifest.json", "checkins.jsonl"

MAX_KEEP_DAYS = 3_650
MAX_DOOR_LENGTH, DOOR_PATTERN = 100, r"^[^\x00-\x1f]*$"  # as for a key's label
# A client that tracks a face reports it every 5 seconds, and one lost report must not end the stay.
MIN_INTERVAL_SECONDS = 10
MAX_INTERVAL_SECONDS = 24 * 3_600

DEFAULT_CONSENT_TEXT = (
    "I agree that a photo of my face, and a description computed from it, are stored and used to recognise me when I "
    "check in. I can withdraw my consent at any time by telling the staff."
)

# A zip may unpack to this multiple of its size, plus the spare bytes. Formats 1 and 2 compressed the manifest about
# fivefold.
_MAX_EXPANSION, _SPARE_BYTES = 10, 256 * 2**20
_MAX_CHECKIN_BYTES = 4_096

# Formats 1 and 2 kept their check-ins, which can be millions, in the manifest. They indented it by one space for each
# level, and a JSON string holds no line break, so these lines mark the list and its entries exactly.
_LAST_WITH_INLINE_CHECKINS = 2
_START_OF_CHECKINS, _END_OF_CHECKINS, _END_OF_ENTRY = b' "checkins": [\n', b" ]", b"  }"
_MAX_ENTRY_LINES = 10

_OLD_LIBRARY_MANIFEST = "recogniser.json"  # from before the library saved exports


def _in_utc(text: str) -> str:
    with suppress(OverflowError):
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return moment.astimezone(UTC).isoformat()
    raise ValueError("it must be a time with its zone")


PhotoCheckMode = Literal["off", "mark", "refuse"]
_OFF: PhotoCheckMode = "off"
KeepDays = Annotated[int, Field(ge=1, le=MAX_KEEP_DAYS)]
_Hex = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
_StoredTime = Annotated[str, AfterValidator(_in_utc)]
# The bounds let a time be converted to any zone without overflow.
_Time = Annotated[AwareDatetime, Field(gt=datetime(2, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC))]


class GallerySettings(BaseModel):
    """The settings that a user may change. `GalleryRow` inherits them, with their defaults."""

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
        description="The minimum time between two check-ins of one person. A longer stay is still one check-in.",
        examples=[3_600],
    )
    compreface_checkins: bool = Field(
        default_factory=lambda: False, description="Check in the people whom CompreFace's `recognize` route names."
    )
    photo_check: PhotoCheckMode = Field(
        default_factory=lambda: _OFF,
        description="What to do with a visit or check-in that looks like a picture held up to the camera. This is a "
        "deterrent, not a security control. Turning it on downloads its networks if they are missing.",
    )
    photo_check_threshold: float = Field(
        default_factory=lambda: 0.5,
        gt=0,
        lt=1,
        description="The minimum score that passes as live, by default 0.5. Cameras differ.",
        examples=[0.5],
    )
    consent_text: str = Field(
        default_factory=str,
        max_length=10_000,
        pattern=r"^[^\x00]*$",
        description=f"What an invitation asks a member to agree to. If it is empty: {DEFAULT_CONSENT_TEXT}",
    )
    invitation_url: str = Field(
        default_factory=str,
        max_length=300,
        pattern=r"^(https?://[^\x00-\x20?#/][^\x00-\x20?#]*)?$",
        description="Where members' phones reach this server. If it is empty, links use the address that staff called.",
        examples=["https://join.club.example"],
    )


class Consent(TypedDict):
    """A member's own answer to an invitation, with its time and the text that they were shown."""

    given: bool
    at: _StoredTime
    text: str


class ExportedSheetHistory(TypedDict, total=False):
    merged_names: dict[str, str]  # by the member number that a merge dropped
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
    consent: Consent | None = None


class ExportedCheckin(BaseModel):
    identity_id: str
    at: _Time
    last_seen_at: _Time | None = None
    entered_at: _Time | None = None
    source: Literal["face", "hand"] = "face"
    distance_ratio: float | None = Field(None, allow_inf_nan=False)
    photo_check: str | None = Field(None, pattern="^[a-z_]+$")
    door: str | None = Field(None, max_length=MAX_DOOR_LENGTH, pattern=DOOR_PATTERN)


class ExportedSync(BaseModel):
    """What the gallery remembers between syncs of a member list."""

    choices: dict[str, Any] = {}
    erased_files: dict[_Hex, list[_Hex]] = {}  # keyed hashes of erased pictures, grouped by key


class ExportedImage(BaseModel):
    id: UUID
    identity_id: UUID
    filename: str
    created_at: AwareDatetime
    digest: str = Field(pattern="^[0-9a-f]{64}$")
    box: tuple[int, int, int, int] | None
    by_invitation: bool = False
    # The rest are paths in the zip.
    crop: str
    region: str | None
    ear: str | None
    descriptors: dict[str, str] = {}  # by kind


class Manifest(BaseModel):
    format: Literal["kernelface-export"]
    version: int = Field(le=VERSION)
    gallery: str
    revision: int = Field(ge=0, lt=2**62)
    recipe: AnyRecipe
    recipe_chosen: bool = True  # False for the fallback recipe, which is replaced once the networks are installed
    network: str | None = None  # empty if the recipe needs none, and None if the file does not say
    descriptor_kind: str
    settings: GallerySettings | None = None  # only a server's gallery has any
    keep_checkins_days: KeepDays | None = None
    checkin_count: int = 0
    identities: list[ExportedIdentity]
    distinct_pairs: list[tuple[UUID, UUID]] = []  # look-alikes who are known to be two people
    sync: ExportedSync | None = None  # only in the export of a server's whole gallery
    images: list[ExportedImage] = []  # in enrolment order
    # Only formats 1 and 2 had the rest. Their check-ins get here only if the manifest was indented in another way.
    checkins: list[object] = Field([], exclude=True)
    reserved_names: list[str] = Field([], exclude=True)  # by CompreFace clients, for people with no picture


def new_person(name: str) -> ExportedIdentity:
    return ExportedIdentity(id=uuid4(), name=name, created_at=datetime.now(UTC).replace(microsecond=0))


def invalid_export_error(reason: str) -> KernelfaceError:
    return KernelfaceError(Code.INVALID_ARCHIVE, f"This is not an export that can be read: {reason}.")


def invalid_field_error(path: str, error: ValidationError) -> KernelfaceError:
    first = error.errors()[0]
    return invalid_export_error(f"{path} {'.'.join(map(str, first['loc']))}: {first['msg']}")


class ExportReader:
    """Reads an export from an open file, and validates its manifest at once."""

    def __init__(self, file: IO[bytes]) -> None:
        size = file.seek(0, SEEK_END)
        self._archive = open_zip(file, size + _SPARE_BYTES)
        self._limit = _MAX_EXPANSION * size + _SPARE_BYTES  # bytes that may be unpacked into memory
        self._paths = set(self._archive.namelist())
        if "backup.json" in self._paths:
            raise invalid_export_error("it is a backup of a whole store, which `kernelface restore` reads")
        read_whole = (member for member in self._archive.infolist() if member.filename not in (_MANIFEST, _CHECKINS))
        if sum(member.file_size for member in read_whole) > self._limit:
            raise invalid_export_error("its unpacked size is too large for a zip of pictures")
        path = _OLD_LIBRARY_MANIFEST if _OLD_LIBRARY_MANIFEST in self._paths else _MANIFEST
        try:
            self.manifest = self._read_manifest() if path == _MANIFEST else self._read_old_library_manifest()
        except ValidationError as error:
            raise invalid_field_error(path, error) from error
        except (ValueError, RecursionError) as error:
            raise invalid_export_error(f"{path} is not JSON") from error
        _check_manifest(self.manifest)

    def sample(self, image: ExportedImage, *, checked: bool) -> Sample:
        """Read an image's pictures. With `checked`, decode each picture and refuse a damaged one."""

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
        """Return the stored model, or no bytes if the file has no model."""
        return self._read(MODEL) if MODEL in self._paths else b""

    def checkins(self) -> Iterator[ExportedCheckin]:
        """Yield the check-ins in the order of the log."""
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
        if self.manifest.version <= _LAST_WITH_INLINE_CHECKINS:
            yield from map(ExportedCheckin.model_validate, self.manifest.checkins)
            for text, is_checkin in _split_manifest(self._lines(_MANIFEST, self._limit)):
                if is_checkin:
                    yield ExportedCheckin.model_validate_json(text)
        elif self.manifest.checkin_count:
            yield from map(ExportedCheckin.model_validate_json, self._lines(_CHECKINS, _MAX_CHECKIN_BYTES))

    def _read_manifest(self) -> Manifest:
        without_checkins, inline_count = bytearray(), 0
        for text, is_checkin in _split_manifest(self._lines(_MANIFEST, self._limit)):
            if is_checkin:
                inline_count += 1
            else:
                without_checkins += text
            if len(without_checkins) > self._limit:
                raise invalid_export_error(f"{_MANIFEST} is too long for a zip of this size")
        manifest = Manifest.model_validate(_parse_json(without_checkins, "version", VERSION))
        if manifest.version <= _LAST_WITH_INLINE_CHECKINS:
            manifest.checkin_count = inline_count + len(manifest.checkins)
            taken = {caseless(person.name) for person in manifest.identities}
            reserved = {caseless(name): name for name in map(clean_name, manifest.reserved_names)}
            manifest.identities += [new_person(name) for key, name in reserved.items() if key not in taken]
        return manifest

    def _read_old_library_manifest(self) -> Manifest:
        saved = _parse_json(self._read(_OLD_LIBRARY_MANIFEST), "format", 1)
        try:
            return Manifest.model_validate(_upgrade_old_library_manifest(saved, self._paths))
        except (KeyError, TypeError) as error:
            raise invalid_export_error(f"{_OLD_LIBRARY_MANIFEST} is damaged") from error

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


def _parse_json(text: bytes | bytearray, version_field: str, latest_version: int) -> Any:
    """Parse a manifest. Check its version before any other field, because a newer format may have changed them."""
    document = json.loads(text)
    version = document.get(version_field) if isinstance(document, dict) else None
    if isinstance(version, int) and version > latest_version:
        raise KernelfaceError(
            Code.STORE_TOO_NEW, f"The file has format {version}, from a newer kernelface. Upgrade to read it."
        )
    return document


def _check_manifest(manifest: Manifest) -> None:
    people, images = manifest.identities, manifest.images
    # Names may repeat: a store of format 1 can hold two names that differ only in invisible characters.
    for values in (
        [person.id for person in people] + [image.id for image in images],
        [clean_external_id(person.external_id) for person in people if person.external_id is not None],
        [image.digest for image in images],
    ):
        if len(set(values)) < len(values):
            raise invalid_export_error(f"{_MANIFEST} lists an id, an external id or an image twice")
    if {image.identity_id for image in images} - {person.id for person in people}:
        raise invalid_export_error(f"{_MANIFEST} has an image with no person")
    if manifest.checkin_count and not manifest.keep_checkins_days:
        raise invalid_export_error(f"{_MANIFEST} has check-ins with no `keep_checkins_days`")


def _check_picture(path: str, data: bytes, shape: tuple[int, int] | None) -> None:
    try:
        pixels = decode(data).pixels
    except KernelfaceError as error:
        raise invalid_export_error(f"{path}: {error.detail}") from error
    if shape and (pixels.shape != shape or not data.startswith(b"\x89PNG")):
        raise invalid_export_error(f"{path} is not a 92x112 grey PNG")


def _split_manifest(lines: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Yield each inline check-in's JSON with True, and each of the manifest's other lines with False."""
    in_checkins, entry = False, []
    for line in lines:
        if not in_checkins or line.startswith(_END_OF_CHECKINS):
            in_checkins = line == _START_OF_CHECKINS
            yield line, False
            continue
        entry.append(line)
        if line.startswith(_END_OF_ENTRY) or len(entry) > _MAX_ENTRY_LINES:
            yield b"".join(entry).rstrip(b",\n"), True
            entry = []


def _upgrade_old_library_manifest(saved: dict[str, Any], paths: Collection[str]) -> dict[str, Any]:
    """Convert the library's old format, which kept each image's files in a folder named after its row number."""
    folders = defaultdict[str, dict[str, str]](dict)
    for path in paths:
        folder, _, name = path.partition("/")
        folders[folder][name] = path
    people = {image["identity"]: new_person(image["identity"]) for image in saved["images"]}
    for row, image in enumerate(saved["images"]):
        person, files = people[image["identity"]], folders[str(row)]
        image.update(id=uuid4(), identity_id=person.id, filename="", created_at=person.created_at)
        image["crop"] = files.pop("crop.png", f"{row}/crop.png")
        image["region"] = files.pop("region.jpg", None)
        image["ear"] = files.pop("ear.png", None)
        image["descriptors"] = files
    saved.update(format=_FORMAT, version=VERSION, gallery="default", revision=1, descriptor_kind="")
    return saved | {"identities": list(people.values())}


class ExportWriter:
    """An export being written. Adding an image or a check-in also updates the manifest."""

    def __init__(self, archive: ZipFile, manifest: Manifest) -> None:
        self._archive, self.manifest = archive, manifest
        # The folder names are readable, and safe to unzip on any system. The manifest has the exact name.
        self._folders = {
            person.id: f"people/{_safe_filename(person.name)[:50].lstrip(' -')}_{str(person.id)[:8]}"
            for person in manifest.identities
        }

    def add_image(
        self, sample: Sample, descriptors: Mapping[str, bytes], *, id: str, identity_id: str, **others: Any
    ) -> None:
        """Write an image's files. `descriptors` maps kinds to bytes, and `others` are `ExportedImage` fields."""

        def write_part(suffix: str, data: bytes | None) -> str | None:
            return self.add_file(f"{self._folders[UUID(identity_id)]}/{id}.{suffix}", data) if data else None

        fields = {
            "id": id,
            "identity_id": identity_id,
            "digest": sample.digest,
            "box": sample.box,
            "crop": write_part("png", sample.crop),
            "region": write_part("region.jpg", sample.region),
            "ear": write_part("ear.png", sample.ear),
            "descriptors": {
                kind: write_part(f"{_safe_filename(kind)}.descriptor", data) for kind, data in descriptors.items()
            },
        }
        self.manifest.images.append(ExportedImage.model_validate(fields | others))

    def add_checkins(self, rows: Iterable[Mapping[Any, Any]]) -> None:
        """Write check-ins from rows that have at least the fields of an `ExportedCheckin`."""
        member, fields = ZipInfo(_CHECKINS), list(ExportedCheckin.model_fields)
        member.compress_type, member.external_attr = ZIP_DEFLATED, 0o600 << 16
        with BufferedWriter(self._archive.open(member, "w", force_zip64=True)) as lines:
            for row in rows:
                lines.write(to_json({name: row[name] for name in fields}) + b"\n")
                self.manifest.checkin_count += 1

    def add_file(self, path: str, data: bytes | str) -> str:
        self._archive.writestr(path, data)
        return path


@contextmanager
def create_export(file: IO[bytes], **fields: Any) -> Iterator[ExportWriter]:
    """Start an export whose manifest has these `fields`. The manifest is written when the block ends."""
    manifest = Manifest(format=_FORMAT, version=VERSION, **fields)
    with ZipFile(file, "w") as archive:
        yield ExportWriter(archive, manifest)
        # The manifest is not compressed, so that our own exports stay within the reader's limit on expansion.
        archive.writestr(_MANIFEST, _dump_manifest(manifest))


def _dump_manifest(manifest: Manifest) -> str:
    # Metadata bypasses pydantic, which refuses deep nesting that the store accepts.
    document = manifest.model_dump(mode="json", exclude={"identities": {"__all__": {"metadata"}}})
    for entry, person in zip(document["identities"], manifest.identities, strict=True):
        entry["metadata"] = person.metadata
    return json.dumps(document, indent=1, ensure_ascii=False)


def _safe_filename(text: str) -> str:
    return re.sub(r"[^\w' -]", "_", text)
