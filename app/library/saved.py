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

from ..errors import Code, KernelfaceError
from ..faces.sample import Sample
from ..features.kinds import Channel, Kind, kind_of
from ..images.geometry import Box
from ..matching.recipes.catalogue import AnyRecipe
from ..matching.recipes.recipe import Recipe
from ..matching.samples import Vectors

FORMAT = 1
_MANIFEST, _MODEL = "recogniser.json", "model"


class Saved(NamedTuple):
    recipe: Recipe
    network: str
    # Each with its person's name. On reading, without the vectors that this release computes in another way.
    images: list[tuple[str, Sample, Vectors]]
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
    images = [_Image(identity=name, digest=sample.digest, box=sample.box) for name, sample, _ in saved.images]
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
                for row, (_, sample, vectors) in enumerate(saved.images):
                    for name, content in _parts(sample, vectors, kinds).items():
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

    images: list[tuple[str, Sample, Vectors]] = []
    for row, image in enumerate(manifest.images):
        region, ear = optional(f"{row}/region.jpg"), optional(f"{row}/ear.png")
        sample = Sample(image.digest, archive.read(f"{row}/crop.png"), region, image.box, ear)
        vectors = {
            channel: np.frombuffer(stored, kind.stored_as).astype(np.float32)
            for channel, kind in kinds.items()
            if (stored := optional(f"{row}/{kind.name}"))
        }
        images.append((image.identity, sample, vectors))
    return Saved(manifest.recipe, manifest.network, images, archive.read(_MODEL))


def _parts(sample: Sample, vectors: Vectors, kinds: Mapping[Channel, Kind]) -> dict[str, bytes]:
    pictures = {"crop.png": sample.crop, "region.jpg": sample.region, "ear.png": sample.ear}
    return {name: picture for name, picture in pictures.items() if picture} | {
        kinds[channel].name: vector.astype(kinds[channel].stored_as).tobytes() for channel, vector in vectors.items()
    }


def _kinds(recipe: Recipe, network: str) -> dict[Channel, Kind]:
    return {channel: kind_of(channel, network) for channel in recipe.channels}
