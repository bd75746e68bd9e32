"""What a gallery remembers between syncs: how its member list is read, and keyed hashes of erased pictures."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from .rows import batches
from .tables import erased_files, images, sync_states


class SyncState(NamedTuple):
    choices: dict[str, Any]
    last_member_id: str | None = None  # the person with whom the list ended


def state(connection: Connection, gallery_id: str) -> SyncState:
    query = select(sync_states.c.choices, sync_states.c.last_member_id).where(sync_states.c.gallery_id == gallery_id)
    row = connection.execute(query).first()
    return SyncState(*row) if row else SyncState({})


def set_state(connection: Connection, gallery_id: str, new: SyncState) -> None:
    connection.execute(sync_states.delete().where(sync_states.c.gallery_id == gallery_id))
    connection.execute(sync_states.insert(), {"gallery_id": gallery_id} | new._asdict())


def erased_hashes(connection: Connection, gallery_id: str) -> dict[str, set[str]]:
    """Return the hashes by the key with which they were made."""
    query = select(erased_files.c.hash_key, erased_files.c.hash).where(erased_files.c.gallery_id == gallery_id)
    hashes = defaultdict(set)
    for key, value in connection.execute(query):
        hashes[key].add(value)
    return hashes


def any_hash_key(connection: Connection, gallery_id: str) -> str | None:
    return connection.scalar(select(erased_files.c.hash_key).where(erased_files.c.gallery_id == gallery_id).limit(1))


def add_erased_hashes(connection: Connection, gallery_id: str, key: str, hashes: Collection[str]) -> None:
    for batch in batches(sorted(hashes)):
        own = erased_files.c.gallery_id == gallery_id
        connection.execute(erased_files.delete().where(own, erased_files.c.hash.in_(batch)))
        rows = [{"gallery_id": gallery_id, "hash_key": key, "hash": value} for value in batch]
        connection.execute(erased_files.insert(), rows)


def image_digests(connection: Connection, image_ids: Sequence[str]) -> list[str]:
    query = select(images.c.digest)
    return [
        digest for batch in batches(image_ids) for digest in connection.scalars(query.where(images.c.id.in_(batch)))
    ]


def image_ids_by_person(connection: Connection, identity_ids: Sequence[str]) -> dict[str, list[str]]:
    query, found = select(images.c.identity_id, images.c.id), defaultdict(list)
    for batch in batches(identity_ids):
        for identity_id, image_id in connection.execute(query.where(images.c.identity_id.in_(batch))):
            found[identity_id].append(image_id)
    return found
