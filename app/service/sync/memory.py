"""What a gallery remembers so that sync does not bring back an erased picture or a record that was merged away.

Deleting, merging, export and import call this module. Of an erased picture it keeps only keyed hashes, with no
name, member number or time.
"""

import hmac
from collections.abc import Iterable, Mapping, Sequence
from secrets import token_hex
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Connection

from ...exports.manifest import ExportedSync, invalid_field
from ...storage import identities, sync
from ...storage.identities import IdentityRow
from ..state.writing import Change
from .choices import SheetChoices


class ErasedFiles:
    """A set of fingerprints. A fingerprint is the digest of a picture's pixels, or the checksum of its file."""

    def __init__(self, connection: Connection, gallery_id: str) -> None:
        # A gallery has one key, and gains another if an export is imported into it.
        self._hashes_by_key = sync.erased_hashes(connection, gallery_id)

    def __contains__(self, fingerprint: str) -> bool:
        return any(_keyed_hash(key, fingerprint) in hashes for key, hashes in self._hashes_by_key.items())


def remember_erased(change: Change, fingerprints: Iterable[str]) -> None:
    key = sync.any_hash_key(change.connection, change.gallery_id()) or token_hex(16)
    hashes = {_keyed_hash(key, fingerprint) for fingerprint in fingerprints}
    sync.add_erased_hashes(change.connection, change.gallery_id(), key, hashes)


def remember_erased_images(change: Change, image_ids: Sequence[str]) -> None:
    """Call this before the images are deleted."""
    remember_erased(change, sync.image_digests(change.connection, image_ids))


def remember_erased_people(change: Change, identity_ids: Sequence[str]) -> None:
    """Call this before the people are deleted. The checksum lets sync refuse a file without receiving it."""
    image_ids = sync.image_ids_by_person(change.connection, identity_ids)
    remember_erased_images(change, [image_id for own in image_ids.values() for image_id in own])
    photos = [person.sheet_photo or {} for person in identities.fetch(change.connection, identity_ids).values()]
    remember_erased(change, [photo["checksum"] for photo in photos if "checksum" in photo])


def history_after_merge(kept: IdentityRow, other: IdentityRow) -> dict[str, Any] | None:
    """Note the member number that a merge drops. The note is on the merged record, so it is erased with the person."""
    numbers = {number for person in (kept, other) for number in (person.sheet_history or {}).get("merged_ids", ())}
    numbers |= {other.external_id} if other.external_id else set()
    return (kept.sheet_history or {}) | {"merged_ids": sorted(numbers)} if numbers else kept.sheet_history


def export_sync_memory(connection: Connection, gallery_id: str) -> ExportedSync:
    hashes = {key: sorted(values) for key, values in sync.erased_hashes(connection, gallery_id).items()}
    return ExportedSync(**sync.state(connection, gallery_id)._asdict(), erased_files=hashes)


def import_sync_memory(connection: Connection, gallery_id: str, exported: ExportedSync, ids: Mapping[str, str]) -> None:
    """`ids` has the stored id for each of the export's ids."""
    try:
        choices = SheetChoices.model_validate(exported.choices).model_dump(exclude_defaults=True)
    except ValidationError as error:
        raise invalid_field("sync.choices", error) from error
    sync.set_state(connection, gallery_id, sync.SyncState(choices, ids.get(str(exported.last_member_id))))
    for key, hashes in exported.erased_files.items():
        sync.add_erased_hashes(connection, gallery_id, key, set(hashes))


def _keyed_hash(key: str, fingerprint: str) -> str:
    return hmac.digest(key.encode(), fingerprint.encode(), "sha256")[:16].hex()
