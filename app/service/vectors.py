"""Stored images to descriptors, and stored descriptors to training samples."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection

from ..arrays import Floats, Ints
from ..descriptors.describer import Describer, Describers
from ..descriptors.kinds import kind_named
from ..imaging.encode import decode_png
from ..imaging.faces import Portrait, restore_face
from ..imaging.geometry import Box
from ..recognition.recipes import Modality
from ..recognition.samples import Samples
from ..storage import images
from ..storage.images import ImageRow
from ..storage.rows import batches
from .snapshot import Snapshot

Described = dict[Modality, dict[str, Floats]]  # by image id


def describe_rows(describer: Describer, rows: Sequence[ImageRow]) -> Described:
    """Always from the stored pixels, so that a later refit finds the very same descriptors."""
    described: Described = {"face": {}, "ear": {}}
    for batch in batches(rows, 64):
        portraits = [Portrait(row.digest, row.crop, row.region, Box(*row.box) if row.box else None) for row in batch]
        faces = describer.faces([restore_face(portrait) for portrait in portraits])
        described["face"].update(zip((row.id for row in batch), faces, strict=True))
        if ears := {row.id: decode_png(row.ear) for row in batch if row.ear}:
            described["ear"].update(zip(ears, describer.ears(list(ears.values())), strict=True))
    return described


def store_vectors(connection: Connection, describer: Describer, described: Described) -> None:
    for modality, vectors in described.items():
        for batch in batches(list(vectors)):
            stored = {key: vectors[key].astype(describer.kind.stored_as).tobytes() for key in batch}
            images.put_vectors(connection, modality, stored)


def samples_of(connection: Connection, describers: Describers, snapshot: Snapshot, earlier: Snapshot) -> Samples:
    """Descriptors that the `earlier` snapshot has in memory are not read again."""
    roster, kind = snapshot.roster, kind_named(snapshot.gallery.kind)

    def read(modality: Modality, ids: Sequence[str]) -> list[Floats]:
        stored = images.vectors(connection, modality, ids)
        found = {key: np.frombuffer(vector, kind.stored_as) for key, vector in stored.items()}
        if damaged := [key for key in ids if key not in found]:
            found |= describe_rows(snapshot.describer(describers), images.fetch(connection, damaged))[modality]
        return [found[key] for key in ids]

    def fetch(modality: Modality, rows: Ints) -> Floats:
        ids = [roster.image_ids[row] for row in rows.tolist()]
        known = _in_memory(earlier, modality) if earlier.gallery.kind == kind.name else {}
        for batch in batches([key for key in ids if key not in known]):
            known.update(zip(batch, read(modality, batch), strict=True))
        return np.array([known[key] for key in ids], np.float32)

    return Samples(roster.labels, roster.has_ear, kind, fetch)


def _in_memory(snapshot: Snapshot, modality: Modality) -> dict[str, Floats]:
    matcher = snapshot.model.matchers.get((modality,)) if snapshot.model else None
    if matcher is None or matcher.fitted_rows is not None:
        return {}
    ids = (snapshot.roster.image_ids[row] for row in matcher.rows.tolist())
    return dict(zip(ids, matcher.support.own()[modality], strict=True))
