"""People as CompreFace's clients know them: by name, in any letter case."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..enrolment.names import clean_name
from ..enrolment.offers import Offer, Submission, Upload
from ..errors import Code, KernelfaceError
from ..service import people
from ..service.enrolment import enrol
from ..service.intake import add_person
from ..service.merging import merge
from ..service.state.roster import Roster
from ..service.state.store import Store
from ..service.state.writing import Change
from ..storage import images


class Example(NamedTuple):
    image_id: str
    subject: str


def list_subjects(store: Store, gallery: str) -> list[str]:
    return list(dict.fromkeys(place.name for place in store.reader.current(gallery).roster.alphabetical))


def add_subject(store: Store, gallery: str, name: str) -> str:
    if store.reader.current(gallery).roster.namesakes(name):
        raise KernelfaceError(Code.NAME_CONFLICT, "This subject already exists.")
    return add_person(store, gallery, name, {}).row.name


def rename_subject(store: Store, gallery: str, old: str, new: str) -> bool:
    """Merges the two if the new name is someone else's. False if the name stays as it is."""
    new = clean_name(new)
    with store.changing(gallery) as change:
        roster = change.before.roster
        source, target = _person(roster, old), _person(roster, new)
        if source is None:
            raise _no_such_subject()
        if new == old:
            return False
        if target is None or target == source:
            people.edit_person(change, roster.identity_ids[source], {"name": new})
        else:
            merge(change, roster.identity_ids[target], roster.identity_ids[source])
            change.refit()
    return True


def delete_subject(store: Store, gallery: str, name: str) -> None:
    with store.changing(gallery) as change:
        roster = change.before.roster
        if (label := _person(roster, name)) is None:
            raise _no_such_subject()
        people.erase(change, [roster.identity_ids[label]], "delete_identity")


def delete_subjects(store: Store, gallery: str) -> int:
    """Everyone, in one transaction. The gallery stays, and so do its keys."""
    with store.changing(gallery) as change:
        everyone = list(change.before.roster.identity_ids)
        people.erase(change, everyone, "delete_identity")
    return len(everyone)


def add_example(store: Store, gallery: str, name: str, face: Upload) -> Example:
    """Raises the image's own reason if it is not enrolled."""
    roster = store.reader.current(gallery).roster
    label = _person(roster, name)
    submission = Submission(clean_name(name if label is None else roster.names[label]), face)
    try:
        enrolled = enrol(store, gallery, [submission], cropped=False, replacing=_same_pictures).enrolled[0]
    except KernelfaceError as error:
        if isinstance(skipped := error.extra.get("skipped"), list):
            raise KernelfaceError(skipped[0]["code"], skipped[0]["detail"]) from error
        raise
    return Example(enrolled.image_id, name)


def _same_pictures(change: Change, offers: Sequence[Offer]) -> Iterable[int]:
    """Double Take relabels a picture by adding it again under the right name, and deletes nothing."""
    twins = images.by_digest(change.connection, change.gallery_id(), [offer.sample.digest for offer in offers])
    return change.before.roster.image_ids.find_all(twin.id for twin in twins.values())


def list_examples(store: Store, gallery: str, name: str | None, start: int, count: int) -> tuple[list[Example], int]:
    """Some of them in enrolment order, and how many there are."""
    roster = store.reader.current(gallery).roster
    labels = range(len(roster.names)) if name is None else roster.namesakes(name)
    rows = np.flatnonzero(np.isin(roster.labels, labels))
    return [_example(roster, row) for row in rows[start : start + count]], len(rows)


def delete_examples(store: Store, gallery: str, image_ids: Sequence[str]) -> list[Example]:
    """Those that exist, in one refit."""
    with store.changing(gallery) as change:
        return _erase(change, change.before.roster.image_ids.find_all(image_ids))


def delete_examples_of(store: Store, gallery: str, name: str) -> int:
    """The person stays: Double Take sends this before it trains them again."""
    with store.changing(gallery) as change:
        label = _person(change.before.roster, name)
        return 0 if label is None else len(_erase(change, change.before.roster.rows_of(label).tolist()))


def _erase(change: Change, rows: Sequence[int]) -> list[Example]:
    if rows:
        people.erase_images(change, people.owners_of(change.before.roster, rows))
        change.erased()
    return [_example(change.before.roster, row) for row in rows]


def _person(roster: Roster, name: str) -> int | None:
    labels = roster.namesakes(name)
    if len(labels) > 1:
        raise KernelfaceError(
            Code.AMBIGUOUS_NAME, f"{len(labels)} people have this name. Use kernelface's own API, which goes by id."
        )
    return labels[0] if labels else None


def _example(roster: Roster, row: int) -> Example:
    return Example(roster.image_ids[row], roster.names[roster.labels[row]])


def _no_such_subject() -> KernelfaceError:
    return KernelfaceError(Code.IDENTITY_NOT_FOUND, "There is no such subject.")
