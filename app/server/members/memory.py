"""What a gallery remembers between syncs, so that erased pictures and merged records do not come back."""

import hmac
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from secrets import token_hex
from typing import Any, NamedTuple

from pydantic import ValidationError
from sqlalchemy import Connection, select

from ...gallery.export import ExportedSync, invalid_field_error
from ...store.people import IdentityRow, fetch_identities
from ...store.tables import batches, erased_files, images, sync_states
from ...store.transactions import Change
from .columns import SheetChoices


class SyncState(NamedTuple):
    choices: dict[str, Any]
    last_list: str | None = None  # the person with whom the list ended


def find_sync_state(connection: Connection, gallery_id: str) -> SyncState:
    query = select(sync_states.c.choices, sync_states.c.last_list).where(sync_states.c.gallery_id == gallery_id)
    row = connection.execute(query).first()
    return SyncState(*row) if row else SyncState({})


def save_sync_state(connection: Connection, gallery_id: str, new: SyncState) -> None:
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


# What a gallery remembers so that sync does not bring back an erased picture or a record that was merged away.
#
# Deleting, merging, export and import call this module. Of an erased picture it keeps only keyed hashes, with no
# name, member number or time.


class ErasedFiles:
    """A set of fingerprints. A fingerprint is the digest of a picture's pixels, or the checksum of its file."""

    def __init__(self, connection: Connection, gallery_id: str) -> None:
        # A gallery has one key, and gains another if an export is imported into it.
        self._hashes_by_key = erased_hashes(connection, gallery_id)

    def __contains__(self, fingerprint: str) -> bool:
        return any(_keyed_hash(key, fingerprint) in hashes for key, hashes in self._hashes_by_key.items())


def remember_erased(change: Change, fingerprints: Iterable[str]) -> None:
    key = any_hash_key(change.connection, change.gallery_id()) or token_hex(16)
    hashes = {_keyed_hash(key, fingerprint) for fingerprint in fingerprints}
    add_erased_hashes(change.connection, change.gallery_id(), key, hashes)


def remember_erased_images(change: Change, image_ids: Sequence[str]) -> None:
    """Call this before the images are deleted."""
    remember_erased(change, image_digests(change.connection, image_ids))


def remember_erased_people(change: Change, identity_ids: Sequence[str]) -> None:
    """Call this before the people are deleted. The checksum lets sync refuse a file without receiving it."""
    image_ids = image_ids_by_person(change.connection, identity_ids)
    remember_erased_images(change, [image_id for own in image_ids.values() for image_id in own])
    photos = [person.sheet_photo or {} for person in fetch_identities(change.connection, identity_ids).values()]
    remember_erased(change, [photo["checksum"] for photo in photos if "checksum" in photo])


def history_after_merge(kept: IdentityRow, other: IdentityRow) -> dict[str, Any] | None:
    """Note the member number that a merge drops. The note is on the merged record, so it is erased with the person."""
    numbers = {number for person in (kept, other) for number in (person.sheet_history or {}).get("merged_ids", ())}
    numbers |= {other.external_id} if other.external_id else set()
    return (kept.sheet_history or {}) | {"merged_ids": sorted(numbers)} if numbers else kept.sheet_history


def export_sync_memory(connection: Connection, gallery_id: str) -> ExportedSync:
    hashes = {key: sorted(values) for key, values in erased_hashes(connection, gallery_id).items()}
    return ExportedSync(choices=find_sync_state(connection, gallery_id).choices, erased_files=hashes)


def import_sync_memory(connection: Connection, gallery_id: str, exported: ExportedSync) -> None:
    try:
        choices = SheetChoices.model_validate(exported.choices).model_dump(exclude_defaults=True)
    except ValidationError as error:
        raise invalid_field_error("sync.choices", error) from error
    save_sync_state(connection, gallery_id, SyncState(choices))
    for key, hashes in exported.erased_files.items():
        add_erased_hashes(connection, gallery_id, key, set(hashes))


def _keyed_hash(key: str, fingerprint: str) -> str:
    return hmac.digest(key.encode(), fingerprint.encode(), "sha256")[:16].hex()
