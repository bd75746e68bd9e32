"""A recogniser's file: a zip of a manifest, the kept pictures, their descriptors and the model. No pickles.

The pictures are the record. A later release that computes descriptors or models in another way makes them again.
"""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
from pydantic import BaseModel

from ..enrolment.admission import Entry
from ..errors import Code, KernelfaceError
from ..faces.face import Portrait
from ..features.kinds import Channel, Kind, kind_of
from ..images.geometry import Box
from ..matching.recipes.catalogue import AnyRecipe
from ..matching.recipes.recipe import Recipe
from .album import Album

FORMAT = 1
_MANIFEST, _MODEL = "recogniser.json", "model"


class Saved(NamedTuple):
    recipe: Recipe
    network: str
    album: Album  # on reading, without the vectors that this release computes in another way
    model: bytes


class _Version(BaseModel):
    format: int


class _Image(BaseModel):
    identity: str
    digest: str
    box: Box | None


class _Manifest(BaseModel):
    format: Literal[1]
    recipe: AnyRecipe
    network: str
    images: list[_Image]


def write_saved(path: Path, saved: Saved) -> None:
    """The file is replaced whole or not at all, and only its owner may read it: it holds faces."""
    people, entries = saved.album.people, saved.album.entries
    images = [
        _Image(identity=name, digest=entry.portrait.digest, box=entry.portrait.box)
        for name, entry in zip(people, entries, strict=True)
    ]
    manifest = _Manifest.model_validate(
        {"format": FORMAT, "recipe": saved.recipe, "network": saved.network, "images": images}
    )
    kinds = _kinds(saved.recipe, saved.network)
    with tempfile.TemporaryDirectory(dir=path.parent.resolve(strict=True), prefix=".saving-") as scratch:
        partial = Path(scratch) / path.name
        partial.touch(mode=0o600)
        with partial.open("wb") as file:
            with ZipFile(file, "w") as archive:
                archive.writestr(_MANIFEST, manifest.model_dump_json(indent=1))
                archive.writestr(_MODEL, saved.model)
                for row, entry in enumerate(entries):
                    for name, content in _parts(entry, kinds).items():
                        archive.writestr(f"{row}/{name}", content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)


def read_saved(path: Path) -> Saved:
    with path.open("rb") as file:
        try:
            with ZipFile(file) as archive:
                return _read(archive)
        except (BadZipFile, EOFError, KeyError, OSError, RuntimeError, ValueError) as error:
            raise KernelfaceError(
                Code.INVALID_ARCHIVE, f"{path} is damaged, or is not a file that Recogniser.save wrote."
            ) from error


def _read(archive: ZipFile) -> Saved:
    if any(member.compress_type for member in archive.infolist()):
        raise ValueError("ours are not compressed, and so cannot unpack to more than their own size")
    text = archive.read(_MANIFEST)
    if (version := _Version.model_validate_json(text).format) > FORMAT:
        raise KernelfaceError(
            Code.STORE_TOO_NEW, f"The file has format {version}, and this release reads {FORMAT}. Upgrade kernelface."
        )
    manifest = _Manifest.model_validate_json(text)
    kinds, members = _kinds(manifest.recipe, manifest.network), set(archive.namelist())

    def optional(name: str) -> bytes | None:
        return archive.read(name) if name in members else None

    entries = []
    for row, image in enumerate(manifest.images):
        portrait = Portrait(image.digest, archive.read(f"{row}/crop.png"), optional(f"{row}/region.jpg"), image.box)
        vectors = {
            channel: np.frombuffer(stored, kind.stored_as).astype(np.float32)
            for channel, kind in kinds.items()
            if (stored := optional(f"{row}/{kind.name}"))
        }
        entries.append(Entry(portrait, optional(f"{row}/ear.png"), vectors))
    album = Album(zip((image.identity for image in manifest.images), entries, strict=True))
    return Saved(manifest.recipe, manifest.network, album, archive.read(_MODEL))


def _parts(entry: Entry, kinds: Mapping[Channel, Kind]) -> dict[str, bytes]:
    pictures = {"crop.png": entry.portrait.crop, "region.jpg": entry.portrait.region, "ear.png": entry.ear}
    return {name: picture for name, picture in pictures.items() if picture} | {
        kinds[channel].name: vector.astype(kinds[channel].stored_as).tobytes()
        for channel, vector in entry.vectors.items()
    }


def _kinds(recipe: Recipe, network: str) -> dict[Channel, Kind]:
    return {channel: kind_of(channel, network) for channel in recipe.channels}
