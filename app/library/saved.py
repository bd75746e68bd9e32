"""A recogniser's file is an export, with the descriptors and the model too, so that loading it needs no fit.

The pictures are the record. A later release that computes descriptors or models in another way makes them again.
"""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from uuid import UUID, uuid4

import numpy as np

from ..enrolment.names import caseless
from ..exports.manifest import MODEL, ExportedIdentity, ExportedImage
from ..exports.older import new_person
from ..exports.private_file import replacing
from ..exports.reading import ExportReader
from ..exports.writing import writing_export
from ..faces.sample import Sample
from ..features.parallel import in_parallel
from ..matching.pipeline import Pipeline
from ..matching.samples import Vectors

NamedImage = tuple[str, Sample, Vectors]


def write_saved(path: Path, pipeline: Pipeline, images: Sequence[NamedImage], model: bytes) -> None:
    people = {name: new_person(name) for name in dict.fromkeys(name for name, _, _ in images)}
    with (
        replacing(path) as file,
        writing_export(
            file,
            gallery="default",
            revision=1,
            recipe=pipeline.recipe,
            network=pipeline.network,
            descriptor_kind=pipeline.descriptor_kind,
            identities=list(people.values()),
        ) as export,
    ):
        export.add_file(MODEL, model)
        for name, sample, vectors in images:
            person, kinds = people[name], pipeline.kinds
            stored = {kinds[key].name: vector.astype(kinds[key].stored_as).tobytes() for key, vector in vectors.items()}
            export.add_image(
                sample, stored, id=str(uuid4()), identity_id=str(person.id), filename="", created_at=person.created_at
            )


def read_images(export: ExportReader, pipeline: Pipeline) -> Iterable[NamedImage]:
    """With the vectors that the file has, and the others computed."""
    names = _names(export.manifest.identities, export.manifest.images)

    def read(image: ExportedImage) -> tuple[Sample, Vectors]:
        vectors = {
            channel: np.frombuffer(stored, kind.stored_as).astype(np.float32)
            for channel, kind in pipeline.kinds.items()
            if (stored := export.descriptor(image, kind.name))
        }
        return export.sample(image, checked=not vectors), vectors

    def completed(name: str, sample: Sample, vectors: Vectors) -> NamedImage:
        lacking = [channel for channel in pipeline.kinds if channel not in vectors]
        return name, sample, {**vectors, **pipeline.extract_stored(sample, lacking)}

    wanted = (image for image in export.manifest.images if image.identity_id in names)
    return in_parallel(partial(completed, names[image.identity_id], *read(image)) for image in wanted)


def _names(people: Sequence[ExportedIdentity], images: Sequence[ExportedImage]) -> dict[UUID, str]:
    """A recogniser knows people only by name and by face, so a server's namesakes are told apart in their names."""
    pictured, now = {image.identity_id for image in images}, datetime.now(UTC)
    people = [person for person in people if person.id in pictured]
    current = [person for person in people if not person.expires_at or datetime.fromisoformat(person.expires_at) > now]
    if left_out := len(people) - len(current):
        warnings.warn(f"Left out {left_out} of {len(people)} people, whose erase date has passed.", stacklevel=4)
    counts = Counter(caseless(person.name) for person in current)
    return {
        person.id: f"{person.name} ({person.external_id or person.id})"
        if counts[caseless(person.name)] > 1
        else person.name
        for person in current
    }
