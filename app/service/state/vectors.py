"""Stored images to descriptors, and stored descriptors to training samples."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np
from sqlalchemy import Connection

from ...arrays import Floats, Ints
from ...faces.sample import Sample
from ...features.kinds import Channel, Source
from ...features.parallel import in_parallel
from ...images.geometry import Box
from ...matching.pipeline import Pipeline
from ...matching.review.misfits import MOST_COMPARED
from ...matching.samples import RECENT, Samples, Vectors, kinds_for
from ...storage import images, vectors
from ...storage.images import ImageRow
from ...storage.rows import batches
from .snapshot import Snapshot

Described = Mapping[str, Vectors]  # by image id


def describe_rows(
    pipeline: Pipeline, rows: Sequence[ImageRow], channels: Collection[Channel] | None = None
) -> Described:
    """By default in all of the recipe's channels."""

    def describe(row: ImageRow) -> Vectors:
        sample = Sample(row.digest, row.crop, row.region, Box(*row.box) if row.box else None, row.ear)
        return pipeline.extract_stored(sample, channels or None)

    return dict(zip((row.id for row in rows), in_parallel(partial(describe, row) for row in rows), strict=True))


def store_vectors(connection: Connection, pipeline: Pipeline, described: Described) -> None:
    for channel, kind in pipeline.kinds.items():
        for batch in batches([key for key, own in described.items() if channel in own]):
            stored = {key: described[key][channel].astype(kind.stored_as).tobytes() for key in batch}
            vectors.put(connection, kind.name, stored)


def undescribed(connection: Connection, pipeline: Pipeline, snapshot: Snapshot) -> tuple[list[str], set[Channel]]:
    """The images that lack a descriptor which the pipeline needs, and the channels concerned."""
    roster, ids, channels = snapshot.roster, set(), set()
    for channel, kind in pipeline.kinds.items():
        shown = roster.image_ids[np.flatnonzero(_shown(snapshot)[channel.source])]
        if lacking := vectors.lacking(connection, snapshot.gallery.id, kind.name).intersection(shown):
            ids |= lacking
            channels.add(channel)
    return [key for key in roster.image_ids if key in ids], channels


def samples_of(connection: Connection, snapshot: Snapshot, earlier: Snapshot) -> Samples:
    """Descriptors that the `earlier` snapshot has in memory are not read again."""
    roster, pipeline = snapshot.roster, snapshot.pipeline

    def fetch(channel: Channel, rows: Ints) -> Floats:
        ids = [roster.image_ids[row] for row in rows.tolist()]
        known = _in_memory(earlier, pipeline.kinds[channel].name) if 8 * len(ids) > len(roster.labels) else {}
        known |= _read(connection, pipeline, channel, [key for key in ids if key not in known])
        return np.array([known[key] for key in ids], np.float32)

    return Samples(
        roster.labels, kinds_for(pipeline.kinds, recently_detected(connection, snapshot)), _shown(snapshot), fetch
    )


def recent_vectors(connection: Connection, snapshot: Snapshot, identity_id: str) -> list[Floats]:
    """Those that say who a person is. A newcomer has none."""
    roster, pipeline = snapshot.roster, snapshot.pipeline
    if not roster.has(identity_id):
        return []
    rows = np.flatnonzero(roster.labels == roster.label_of(identity_id))[-MOST_COMPARED:]
    ids = [roster.image_ids[row] for row in rows.tolist()]
    return [own.astype(np.float32) for own in _read(connection, pipeline, pipeline.main_kind.channel, ids).values()]


def recently_detected(connection: Connection, snapshot: Snapshot) -> list[bool]:
    return [image.box is not None for image in images.fetch(connection, snapshot.roster.image_ids[-RECENT:])]


def _read(connection: Connection, pipeline: Pipeline, channel: Channel, ids: Sequence[str]) -> dict[str, Floats]:
    """Damaged ones are computed."""
    kind, found = pipeline.kinds[channel], dict[str, Floats]()
    for batch in batches(ids):
        found |= {
            key: np.frombuffer(v, kind.stored_as) for key, v in vectors.fetch(connection, kind.name, batch).items()
        }
        if damaged := [key for key in batch if key not in found]:
            described = describe_rows(pipeline, images.fetch(connection, damaged), [channel])
            found |= {key: own[channel] for key, own in described.items()}
    return found


def _shown(snapshot: Snapshot) -> dict[Source, np.ndarray]:
    return {"face": np.ones(len(snapshot.roster.labels), bool), "ear": snapshot.roster.has_ear}


def _in_memory(snapshot: Snapshot, kind: str) -> dict[str, Floats]:
    for matcher in snapshot.model.matchers.values() if snapshot.model else ():
        for term in matcher.space.terms:
            if term.kind.name == kind and len(term.rows):
                ids = (snapshot.roster.image_ids[row] for row in term.rows.tolist())
                return dict(zip(ids, term.vectors, strict=True))
    return {}
