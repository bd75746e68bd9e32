"""Stored images to descriptors, and descriptors to the store and back."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from ...arrays import Floats
from ...errors import Code, KernelfaceError
from ...faces.sample import Sample
from ...features.kinds import Channel, Kind, Source
from ...features.parallel import in_parallel
from ...images.geometry import Box
from ...matching.pipeline import Pipeline
from ...matching.review.misfits import MOST_COMPARED
from ...matching.samples import Vectors
from ...matching.spaces.embedding_fit import sampled
from ...storage import images, vectors
from ...storage.images import ImageRow
from ...storage.rows import batches
from .roster import Roster
from .snapshot import Snapshot

Described = Mapping[str, Vectors]  # by image id
Connect = Callable[[], AbstractContextManager[Connection]]

DESCRIBED_AT_A_TIME = 100


def through(connection: Connection) -> Connect:
    return lambda: nullcontext(connection)


def describe_rows(
    pipeline: Pipeline, rows: Sequence[ImageRow], channels: Mapping[str, Collection[Channel]] | None = None
) -> Described:
    """`channels` has those of each image. By default they are the ones that every image has."""

    def describe(row: ImageRow) -> Vectors:
        sample = Sample(row.digest, row.crop, row.region, Box(*row.box) if row.box else None, row.ear)
        return pipeline.extract_stored(sample, channels[row.id] if channels else None)

    return dict(zip((row.id for row in rows), in_parallel(partial(describe, row) for row in rows), strict=True))


def store_vectors(connection: Connection, pipeline: Pipeline, described: Described) -> None:
    for channel, kind in pipeline.kinds.items():
        for batch in batches([key for key, own in described.items() if channel in own]):
            stored = {key: described[key][channel].astype(kind.stored_as).tobytes() for key in batch}
            vectors.put(connection, kind.name, stored)


def undescribed(connection: Connection, pipeline: Pipeline, snapshot: Snapshot) -> dict[str, list[Channel]]:
    """For each image that lacks a descriptor which the pipeline's fit needs, the channels concerned."""
    roster, found = snapshot.roster, dict[str, list[Channel]]()
    for channel, kind in pipeline.kinds.items():
        rows = sampled(roster.labels) if channel.lazy else np.flatnonzero(shown_in(roster)[channel.source])
        lacking = vectors.lacking(connection, snapshot.gallery.id, kind.name)
        for image_id in filter(lacking.__contains__, roster.image_ids[rows]):
            found.setdefault(image_id, []).append(channel)
    return found


def read_vectors(
    connect: Connect,
    pipeline: Pipeline,
    kind: Kind,
    ids: Sequence[str],
    on_described: Callable[[Described], None] = lambda described: None,
) -> Floats:
    """Of one batch of images. Those that are missing or damaged are computed, and given to `on_described`."""
    with connect() as connection:
        stored = vectors.fetch(connection, kind.name, ids)
    found = {key: np.frombuffer(vector, kind.stored_as) for key, vector in stored.items()}
    for batch in batches([key for key in ids if key not in found], DESCRIBED_AT_A_TIME):
        with connect() as connection:
            rows = images.fetch(connection, batch)
        if len(rows) < len(batch):  # only a dry run reads in several transactions
            raise KernelfaceError(Code.STALE_REVISION, "An image was deleted meanwhile. Try again.")
        described = describe_rows(pipeline, rows, dict.fromkeys(batch, (kind.channel,)))
        on_described(described)
        found |= {key: own[kind.channel] for key, own in described.items()}
    return np.array([found[key] for key in ids], np.float32)


def recent_vectors(
    connection: Connection, snapshot: Snapshot, identity_id: str, without: Collection[str] = ()
) -> list[Floats]:
    """Those that say who a person is. A newcomer has none."""
    roster, pipeline = snapshot.roster, snapshot.pipeline
    if not roster.has(identity_id):
        return []
    ids = roster.image_ids[roster.rows_of(roster.label_of(identity_id))[-MOST_COMPARED:]]
    staying = [image_id for image_id in ids if image_id not in without]
    return list(read_vectors(through(connection), pipeline, pipeline.main_kind, staying))


def shown_in(roster: Roster) -> dict[Source, NDArray[np.bool_]]:
    return {"face": np.ones(len(roster.labels), bool), "ear": roster.has_ear}
