"""What a gallery remembers between syncs: how its list is read, each person's history, and what must not come back.

Of an erased picture it keeps only keyed hashes of its fingerprints. A fingerprint is the digest of the picture's
pixels, or the checksum of its file. Deleting, merging, inviting, export and import all call this module.
"""

import hmac
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from secrets import token_hex
from typing import Any, NamedTuple

from pydantic import ValidationError
from sqlalchemy import Connection, select

from ...gallery.export import ExportedSync, invalid_field_error
from ...gallery.names import caseless
from ...store.rows import IdentityRow, fetch_identities, has_declined
from ...store.store import Change
from ...store.tables import batches, erased_files, images, now, sync_states
from ..http.problems import SheetChoices

BOOKKEEPING_FIELDS = ("sheet_photo", "sheet_history")  # sync keeps these for itself, and does not report or audit them


class LastList(NamedTuple):
    """The outline of the last synced list, with which the next list is compared for damage."""

    order: list[str | None]  # the identity id of each member's row. None stands for a person whom staff erased
    excluded_count: int = 0  # rows of non-members that the filter excluded
    refused_count: int = 0  # how many of those rows refused consent
    erase_dates: Mapping[str, str] = {}  # by identity id, the `expires_at` of each row that has one


def find_sync_state(connection: Connection, gallery_id: str) -> tuple[SheetChoices, LastList]:
    row = connection.execute(select(sync_states).filter_by(gallery_id=gallery_id)).first()
    if row is None:
        return SheetChoices(), LastList([])
    return SheetChoices.model_validate(row.choices), LastList(**row.last_list)


def save_sync_state(connection: Connection, gallery_id: str, choices: SheetChoices, last: LastList) -> None:
    row = {"gallery_id": gallery_id, "choices": choices.model_dump(exclude_defaults=True), "last_list": last._asdict()}
    connection.execute(sync_states.delete().filter_by(gallery_id=gallery_id))
    connection.execute(sync_states.insert(), row)


def history_of(person: IdentityRow) -> dict[str, Any]:
    """Return sync's notes on a person: any of `consent`, `merged_names`, `lapsed_at` and the earlier `valid_until`."""
    return person.sheet_history or {}


def refuses_in_list(person: IdentityRow) -> bool:
    """Whether the member list's latest answer for this person's consent is "no"."""
    return history_of(person).get("consent") == "no"


def may_enrol_photo(person: IdentityRow) -> bool:
    """Decide whether sync may enrol a photo of a person, whose record already includes their row's changes.

    This is the only place for that rule. A list's answer of "no", or an empty cell, stands until a list says "yes".
    No list overrules a member who declined their invitation.
    """
    return "consent" not in history_of(person) and not has_declined(person)


def with_consent(person: IdentityRow, answer: str | None) -> IdentityRow:
    """Record the answer in a row's consent cell. The answer is None if the list has no such column."""
    if answer is None:
        return person
    history = history_of(person) | {"consent": answer}
    if answer == "yes":
        del history["consent"]
    return person._replace(sheet_history=history or None, consented_at=None if answer == "no" else person.consented_at)


def lapsed(person: IdentityRow) -> IdentityRow:
    """End a missing member's membership now, and save the end date that they get back if they return to the list."""
    history = history_of(person) | {"lapsed_at": (moment := now()), "valid_until": person.valid_until}
    return person._replace(valid_until=moment, sheet_history=history)


def reinstated(person: IdentityRow) -> IdentityRow:
    """Undo `lapsed`, unless staff have set another end date since."""
    if "lapsed_at" not in history_of(person):
        return person
    history = dict(history_of(person))
    lapsed_at, earlier_end = history.pop("lapsed_at"), history.pop("valid_until", None)
    end = earlier_end if person.valid_until == lapsed_at else person.valid_until
    return person._replace(valid_until=end, sheet_history=history or None)


def history_after_merge(kept: IdentityRow, other: IdentityRow) -> dict[str, Any] | None:
    """Record the number and name that a merge drops. They are stored in the merged record, and erased with it."""
    names = history_of(kept).get("merged_names", {}) | history_of(other).get("merged_names", {})
    if other.external_id:
        names[other.external_id] = other.name
    return history_of(kept) | {"merged_names": names} if names else kept.sheet_history


class ErasedFiles:
    """The set of fingerprints that sync must not enrol again."""

    def __init__(self, connection: Connection, gallery_id: str) -> None:
        # A gallery has one key, and gains another if an export is imported into it.
        self.hashes_by_key: dict[str, set[str]] = defaultdict(set)
        for row in connection.execute(select(erased_files).filter_by(gallery_id=gallery_id)):
            self.hashes_by_key[row.hash_key].add(row.hash)

    def __contains__(self, fingerprint: str) -> bool:
        return any(_keyed_hash(key, fingerprint) in hashes for key, hashes in self.hashes_by_key.items())


def row_fingerprint(fingerprint: str, name: str, valid_until: str | None) -> str:
    """Salt a fingerprint with a row's name and end date. Without the file, its hash reveals nothing of either.

    This tells an erased person's unchanged row from that of a newcomer, or a renewal, that points to the same file.
    """
    return f"{fingerprint} {valid_until} {caseless(name)}"


def remember_erased(change: Change, fingerprints: Iterable[str]) -> None:
    gallery_id = change.gallery_id()
    query = select(erased_files.c.hash_key).filter_by(gallery_id=gallery_id).limit(1)
    key = change.connection.scalar(query) or token_hex(16)
    _insert_hashes(change.connection, gallery_id, key, {_keyed_hash(key, each) for each in fingerprints})


def remember_erased_images(change: Change, image_ids: Sequence[str]) -> None:
    """Call this before the images are deleted."""
    for batch in batches(image_ids):
        remember_erased(change, change.connection.scalars(select(images.c.digest).where(images.c.id.in_(batch))).all())


def remember_erased_people(change: Change, identity_ids: Sequence[str]) -> None:
    """Call this before the people are deleted. The checksum lets sync refuse a file without receiving it."""
    digests, fingerprints = digests_by_person(change.connection, identity_ids), []
    for person in fetch_identities(change.connection, identity_ids).values():
        checksums = [(person.sheet_photo or {}).get(key) for key in ("checksum", "withheld")]
        for each in filter(None, [*checksums, *digests[person.id].values()]):
            # The list may or may not have a column for the end date.
            fingerprints += [each, *(row_fingerprint(each, person.name, end) for end in (person.valid_until, None))]
    remember_erased(change, fingerprints)


def digests_by_person(connection: Connection, identity_ids: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return the digests of each person's pictures, by image id."""
    query = select(images.c.identity_id, images.c.id, images.c.digest)
    digests: dict[str, dict[str, str]] = {identity_id: {} for identity_id in identity_ids}
    for batch in batches(identity_ids):
        for identity_id, image_id, digest in connection.execute(query.where(images.c.identity_id.in_(batch))):
            digests[identity_id][image_id] = digest
    return digests


def export_sync_memory(connection: Connection, gallery_id: str) -> ExportedSync:
    choices, _ = find_sync_state(connection, gallery_id)
    hashes = {key: sorted(values) for key, values in ErasedFiles(connection, gallery_id).hashes_by_key.items()}
    return ExportedSync(choices=choices.model_dump(exclude_defaults=True), erased_files=hashes)


def import_sync_memory(connection: Connection, gallery_id: str, exported: ExportedSync) -> None:
    try:
        choices = SheetChoices.model_validate(exported.choices)
    except ValidationError as error:
        raise invalid_field_error("sync.choices", error) from error
    save_sync_state(connection, gallery_id, choices, LastList([]))
    for key, hashes in exported.erased_files.items():
        _insert_hashes(connection, gallery_id, key, set(hashes))


def _insert_hashes(connection: Connection, gallery_id: str, key: str, hashes: Collection[str]) -> None:
    for batch in batches(sorted(hashes)):
        connection.execute(erased_files.delete().filter_by(gallery_id=gallery_id).where(erased_files.c.hash.in_(batch)))
        rows = [{"gallery_id": gallery_id, "hash_key": key, "hash": value} for value in batch]
        connection.execute(erased_files.insert(), rows)


def _keyed_hash(key: str, fingerprint: str) -> str:
    return hmac.digest(key.encode(), fingerprint.encode(), "sha256")[:16].hex()
