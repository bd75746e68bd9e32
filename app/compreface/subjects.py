"""People as CompreFace's clients know them: by name, in any letter case, and sometimes with no face.

A person here always has an image, so a name without one is only reserved. It is released as soon as someone has it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..enrolment.names import caseless, clean_name
from ..enrolment.offers import Submission, Upload
from ..errors import Code, KernelfaceError
from ..service import people
from ..service.enrolment import enrol
from ..service.state.roster import Place, Roster
from ..service.state.store import Store
from ..service.state.writing import Change
from ..storage import images, reserved_names

MAX_RESERVED_NAMES = 10_000  # every write to the gallery reads them


class Example(NamedTuple):
    image_id: str
    subject: str


def list_subjects(store: Store, gallery: str) -> list[str]:
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        reserved = reserved_names.every(connection, snapshot.gallery.id).values()
    return sorted({*snapshot.roster.names, *reserved}, key=lambda name: Place.of(name, ""))


def add_subject(store: Store, gallery: str, name: str) -> str:
    name = clean_name(name)
    with store.changing(gallery) as change:
        if change.before.roster.namesakes(name) or _reservations(change, name):
            raise KernelfaceError(Code.NAME_CONFLICT, "This subject already exists.")
        if len(reserved_names.every(change.connection, change.gallery_id())) >= MAX_RESERVED_NAMES:
            raise KernelfaceError(
                Code.GALLERY_FULL, f"{MAX_RESERVED_NAMES:,} subjects have no face yet. Add their faces, or delete some."
            )
        reserved_names.add(change.connection, change.gallery_id(), [name])
        change.audit("reserve_name")
        change.renamed()
    return name


def rename_subject(store: Store, gallery: str, old: str, new: str) -> bool:
    """Merges the two if the new name is someone else's. False if the name stays as it is."""
    new = clean_name(new)
    with store.changing(gallery) as change:
        roster = change.before.roster
        source, target, reserved = _person(roster, old), _person(roster, new), _reservations(change, old)
        if source is None and not reserved:
            raise _no_such_subject()
        if new == old:
            return False
        if source is None:
            reserved_names.delete(change.connection, {*reserved, *_reservations(change, new)})
            reserved_names.add(change.connection, change.gallery_id(), [new] if target is None else [])
            change.audit("reserve_name")
        elif target in (None, source):
            people.edit_person(change, roster.identity_ids[source], {"name": new})
        else:
            people.merge(change, roster.identity_ids[target], roster.identity_ids[source])
    return True


def delete_subject(store: Store, gallery: str, name: str) -> int | None:
    """Returns how many images went, or None if there was no such subject."""
    with store.changing(gallery) as change:
        roster = change.before.roster
        if (label := _person(roster, name)) is not None:
            people.erase(change, [roster.identity_ids[label]], "delete_identity")
            return int(roster.image_counts[label])
        return 0 if _release(change, _reservations(change, name)) else None


def delete_subjects(store: Store, gallery: str) -> int:
    """Everyone, in one transaction. The gallery stays, and so do its keys."""
    with store.changing(gallery) as change:
        everyone = list(change.before.roster.identity_ids)
        released = _release(change, list(reserved_names.every(change.connection, change.before.gallery.id)))
        people.erase(change, everyone, "delete_identity")
    return len(everyone) + released


def add_example(store: Store, gallery: str, name: str, face: Upload) -> Example:
    """Raises the image's own reason if it is not enrolled."""
    roster = store.reader.current(gallery).roster
    label = _person(roster, name)
    submission = Submission(clean_name(name if label is None else roster.names[label]), face)
    try:
        enrolled = enrol(store, gallery, [submission], cropped=False).enrolled[0]
    except KernelfaceError as error:
        if isinstance(skipped := error.extra.get("skipped"), list):
            raise KernelfaceError(skipped[0]["code"], skipped[0]["detail"]) from error
        raise
    return Example(enrolled.image_id, name)


def list_examples(store: Store, gallery: str, name: str | None, start: int, count: int) -> tuple[list[Example], int]:
    """Some of them in enrolment order, and how many there are."""
    roster = store.reader.current(gallery).roster
    labels = range(len(roster.names)) if name is None else roster.namesakes(name)
    rows = np.flatnonzero(np.isin(roster.labels, labels))
    return [_example(roster, row) for row in rows[start : start + count]], len(rows)


def delete_examples(store: Store, gallery: str, image_ids: Sequence[str]) -> list[Example]:
    """Those that exist, in one refit. A person goes with their last image, and their name is then reserved."""
    with store.changing(gallery) as change:
        roster = change.before.roster
        rows = [roster.rows_by_id[image_id] for image_id in dict.fromkeys(image_ids) if image_id in roster.rows_by_id]
        if not rows:
            return []
        examples = [_example(roster, row) for row in rows]
        owners, counts = np.unique(roster.labels[rows], return_counts=True)
        emptied = owners[counts == roster.image_counts[owners]].tolist()
        for example in examples:
            images.delete(change.connection, example.image_id)
        change.audit(
            "delete_image",
            identity_ids=[roster.identity_ids[label] for label in owners],
            image_ids=[example.image_id for example in examples],
        )
        # No name outlives its expiry, and a reserved one has none.
        lasting = {roster.names[label] for label in emptied if roster.headings[label].expires_at is None}
        reserved_names.add(change.connection, change.gallery_id(), lasting)
        if emptied:
            people.erase(change, [roster.identity_ids[label] for label in emptied], "delete_identity")
        else:
            change.erased()
    return examples


def _person(roster: Roster, name: str) -> int | None:
    labels = roster.namesakes(name)
    if len(labels) > 1:
        raise KernelfaceError(
            Code.AMBIGUOUS_NAME, f"{len(labels)} people have this name. Use kernelface's own API, which goes by id."
        )
    return labels[0] if labels else None


def _reservations(change: Change, name: str) -> list[str]:
    reserved, wanted = reserved_names.every(change.connection, change.before.gallery.id), caseless(name)
    return [row_id for row_id, other in reserved.items() if caseless(other) == wanted]


def _release(change: Change, row_ids: list[str]) -> int:
    if row_ids:
        reserved_names.delete(change.connection, row_ids)
        change.audit("release_name")
    return len(row_ids)


def _example(roster: Roster, row: int) -> Example:
    return Example(roster.image_ids[row], roster.names[roster.labels[row]])


def _no_such_subject() -> KernelfaceError:
    return KernelfaceError(Code.IDENTITY_NOT_FOUND, "There is no such subject.")
