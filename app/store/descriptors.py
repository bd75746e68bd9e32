"""Extract, store and read the descriptors of stored images."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from zlib import crc32

import numpy as np
from sqlalchemy import Connection, exists, select

from ..arrays import Floats
from ..errors import Code, KernelfaceError
from ..process import in_parallel
from ..recognition.descriptors import Channel, DescriptorKind, Vectors
from ..recognition.hybrid import sampled_first_images
from ..recognition.pipeline import Pipeline
from .roster import Roster
from .rows import ImageRow, fetch_images
from .tables import batches, descriptors, images

VectorsByImage = Mapping[str, Vectors]  # by image id
# Provides a connection for one read. A dry run opens a transaction for each, so that it never blocks a commit for long.
Connect = Callable[[], AbstractContextManager[Connection]]


def in_transaction(connection: Connection) -> Connect:
    """Make every read use this one transaction."""
    return lambda: nullcontext(connection)


def extract_descriptors(
    pipeline: Pipeline, rows: Sequence[ImageRow], channels: Mapping[str, Collection[Channel]] | None = None
) -> VectorsByImage:
    """Extract descriptors from stored images. `channels` is by image id, and defaults to the stored channels."""
    tasks = (partial(pipeline.extract_stored, row.sample, channels[row.id] if channels else None) for row in rows)
    return dict(zip((row.id for row in rows), in_parallel(tasks), strict=True))


def store_descriptors(connection: Connection, pipeline: Pipeline, extracted: VectorsByImage) -> None:
    """Store or replace descriptors. Images that were deleted meanwhile are skipped."""
    for channel, kind in pipeline.kinds.items():
        for ids in batches([image_id for image_id, vectors in extracted.items() if channel in vectors]):
            connection.execute(
                descriptors.delete().where(descriptors.c.kind == kind.name, descriptors.c.image_id.in_(ids))
            )
            new_rows = []
            for image_id in connection.scalars(select(images.c.id).where(images.c.id.in_(ids))):
                data = extracted[image_id][channel].astype(kind.stored_as).tobytes()
                new_rows.append({"image_id": image_id, "kind": kind.name, "checksum": crc32(data), "vector": data})
            if new_rows:
                connection.execute(descriptors.insert(), new_rows)


def read_vectors(
    connect: Connect,
    pipeline: Pipeline,
    kind: DescriptorKind,
    ids: Sequence[str],
    on_extracted: Callable[[VectorsByImage], None] | None = None,
) -> Floats:
    """Read the (len(ids), n_features) descriptors of some images.

    Descriptors that are missing or fail their checksum are extracted again, and passed to `on_extracted`.
    """
    query = select(descriptors.c.image_id, descriptors.c.checksum, descriptors.c.vector)
    query = query.where(descriptors.c.kind == kind.name)
    matrix, filled = np.empty((0, 0), np.float32), 0
    for batch in batches(ids):
        with connect() as connection:
            stored = connection.execute(query.where(descriptors.c.image_id.in_(batch))).all()
        found = {key: np.frombuffer(data, kind.stored_as) for key, checksum, data in stored if crc32(data) == checksum}
        if missing := [key for key in batch if key not in found]:
            with connect() as connection:
                rows = fetch_images(connection, missing)
            if len(rows) < len(missing):  # only a dry run reads in several transactions
                raise KernelfaceError(Code.STALE_REVISION, "An image was deleted meanwhile. Try again.")
            extracted = extract_descriptors(pipeline, rows, dict.fromkeys(missing, (kind.channel,)))
            if on_extracted:
                on_extracted(extracted)
            found |= {key: vectors[kind.channel] for key, vectors in extracted.items()}
        if not filled:
            matrix = np.empty((len(ids), len(found[batch[0]])), np.float32)
        matrix[filled : filled + len(batch)] = [found[key] for key in batch]
        filled += len(batch)
    return matrix


def missing_descriptors(
    connection: Connection, pipeline: Pipeline, gallery_id: str, roster: Roster
) -> dict[str, list[Channel]]:
    """Return, by image id, the channels that the pipeline's fit needs and the store lacks."""
    missing: dict[str, list[Channel]] = {}
    for channel, kind in pipeline.kinds.items():
        is_stored = exists().where(descriptors.c.image_id == images.c.id, descriptors.c.kind == kind.name)
        lacking = set(connection.scalars(select(images.c.id).where(images.c.gallery_id == gallery_id, ~is_stored)))
        if channel.lazy:
            needed_rows = sampled_first_images(roster.labels)
        else:
            needed_rows = np.flatnonzero(roster.has_ear | (channel.modality == "face"))
        for image_id in roster.image_ids_at(needed_rows):
            if image_id in lacking:
                missing.setdefault(image_id, []).append(channel)
    return missing


def delete_unused_descriptors(connection: Connection, pipeline: Pipeline, gallery_id: str) -> None:
    """Delete the gallery's descriptors of every kind that the pipeline does not use."""
    in_gallery = descriptors.c.image_id.in_(select(images.c.id).where(images.c.gallery_id == gallery_id))
    used_kinds = [kind.name for kind in pipeline.kinds.values()]
    connection.execute(descriptors.delete().where(in_gallery, descriptors.c.kind.not_in(used_kinds)))
