"""What earlier releases wrote: exports of formats 1 and 2, and the library's own format."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from uuid import uuid4

from pydantic import BaseModel

from ..enrolment.names import caseless, clean_name
from ..matching.recipes.catalogue import AnyRecipe
from .manifest import MANIFEST, VERSION, ExportedIdentity, ExportedImage, Manifest, check_version, invalid_export

SAVED_MANIFEST = "recogniser.json"
LAST_WITH_INLINE_CHECKINS = 2

# Format 2 kept its check-ins, which can be millions, in the manifest. It indented that by one space for each level,
# and a JSON string holds no line break, so these lines are exactly the list's start and the ends of its entries.
_START_OF_CHECKINS = b' "checkins": [\n'
_END_OF_CHECKINS, _END_OF_ENTRY = b" ]", b"  }"
_MAX_ENTRY_LINES = 10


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
            raise invalid_export(f"{MANIFEST} is too long for a zip of this size")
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
