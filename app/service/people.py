"""List, rename, merge and erase people and their images."""

from bisect import bisect_right
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..errors import Code, KernelfaceError
from ..storage import identities, images
from ..storage.identities import IdentityRow
from ..storage.images import ImageRow
from .names import caseless, check_metadata, clean_name, name_conflict
from .roster import Roster, no_such_identity, no_such_image
from .store import Store


class Listed(NamedTuple):
    id: str
    name: str
    image_count: int
    cover_image_id: str


class Person(NamedTuple):
    listed: Listed
    row: IdentityRow


def list_people(store: Store, gallery: str, containing: str, after: str, limit: int) -> tuple[list[Listed], str | None]:
    """A page in caseless name order, and the `after` of the next page if there is one."""
    roster = store.reader.current(gallery).roster
    wanted = caseless(containing.strip())
    rest = roster.alphabetical[bisect_right(roster.alphabetical, after, key=lambda entry: entry[0]) :]
    page = list(islice((entry for entry in rest if wanted in entry[0]), limit + 1))
    return [_listed(roster, label) for _, label in page[:limit]], page[limit - 1][0] if len(page) > limit else None


def get_person(store: Store, gallery: str, identity_id: str) -> Person:
    roster = store.reader.current(gallery).roster
    label = roster.label_of(identity_id)
    with store.database.read() as connection:
        row = identities.fetch(connection, [identity_id]).get(identity_id)
    if row is None:
        raise no_such_identity()
    return Person(_listed(roster, label), row)


def update_person(
    store: Store, gallery: str, identity_id: str, name: str | None, metadata: dict[str, Any] | None
) -> Person:
    with store.changing(gallery) as change:
        roster = change.before.roster
        label = roster.label_of(identity_id)
        row = identities.fetch(change.connection, [identity_id])[identity_id]
        if metadata is not None:
            row = row._replace(metadata=check_metadata(metadata))
        if name is not None:
            row = row._replace(name=clean_name(name))
        if caseless(row.name) != caseless(roster.names[label]) and roster.label_named(row.name) is not None:
            raise name_conflict(row.name)
        identities.update(change.connection, row)
        change.audit("update_identity", identity_ids=[identity_id])
        if row.name != roster.names[label]:
            change.renamed()
    return Person(_listed(change.after.roster, label), row)


def merge_people(store: Store, gallery: str, target_id: str, source_id: str) -> Person:
    """The target keeps its name and metadata, and gains the source's images and other metadata keys."""
    with store.changing(gallery) as change:
        if change.before.roster.label_of(target_id) == change.before.roster.label_of(source_id):
            raise KernelfaceError(Code.INVALID_REQUEST, "A person cannot be merged with themselves. Name another.")
        rows = identities.fetch(change.connection, [target_id, source_id])
        row = rows[target_id]._replace(metadata=check_metadata(rows[source_id].metadata | rows[target_id].metadata))
        identities.update(change.connection, row)
        images.reassign(change.connection, source_id, target_id)
        identities.delete(change.connection, source_id)
        change.audit("merge_identities", identity_ids=[target_id, source_id])
        change.refit()
    return Person(_listed(change.after.roster, change.after.roster.label_of(target_id)), row)


def delete_person(store: Store, gallery: str, identity_id: str) -> None:
    with store.changing(gallery) as change:
        change.before.roster.label_of(identity_id)
        identities.delete(change.connection, identity_id)
        change.audit("delete_identity", identity_ids=[identity_id])
        change.erased()


def list_images(
    store: Store, gallery: str, identity_id: str, after: int, limit: int
) -> tuple[list[ImageRow], int | None]:
    roster = store.reader.current(gallery).roster
    rows = np.flatnonzero((roster.labels == roster.label_of(identity_id)) & (roster.positions > after))
    with store.database.read() as connection:
        page = images.fetch(connection, [roster.image_ids[row] for row in rows[:limit]])
    return page, int(roster.positions[rows[limit - 1]]) if len(rows) > limit else None


def get_image(store: Store, gallery: str, image_id: str) -> ImageRow:
    store.reader.current(gallery).roster.row_of(image_id)
    with store.database.read() as connection:
        found = images.fetch(connection, [image_id])
    if not found:
        raise no_such_image()
    return found[0]


def delete_image(store: Store, gallery: str, image_id: str) -> None:
    """A person goes with their last image."""
    with store.changing(gallery) as change:
        roster = change.before.roster
        label = roster.labels[roster.row_of(image_id)]
        identity_id = roster.identity_ids[label]
        images.delete(change.connection, image_id)
        change.audit("delete_image", identity_ids=[identity_id], image_ids=[image_id])
        if roster.image_counts[label] == 1:
            identities.delete(change.connection, identity_id)
            change.audit("delete_identity", identity_ids=[identity_id])
        change.erased()


def _listed(roster: Roster, label: int) -> Listed:
    cover = roster.image_ids[roster.first_rows[label]]
    return Listed(roster.identity_ids[label], roster.names[label], int(roster.image_counts[label]), cover)
