"""Whose the images of an enrolment are: someone in the roster, or a newcomer."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..enrolment.names import caseless, name_conflict
from ..errors import Code, KernelfaceError
from ..storage import identities
from ..storage.identities import IdentityRow
from ..storage.rows import new_id, now
from .details import Details, check_erase_date, checked_anew
from .names import Who
from .people import Person, edit_person, person_in, require_as_seen
from .retention import erase_expired
from .state.roster import no_such_identity
from .state.snapshot import Snapshot
from .state.store import Store
from .state.writing import Change


@dataclass(frozen=True)
class Applicant:
    who: Who
    details: Details = field(default_factory=dict)  # as they were sent
    only_new: bool = False
    if_version: str | None = None


class Enrollee(NamedTuple):
    id: str
    name: str
    created: bool


def add_person(store: Store, gallery: str, name: str, details: Details) -> Person:
    """With no picture."""
    erase_expired(store, gallery)
    with store.changing(gallery) as change:
        intake = Intake(change.before)
        person = intake.person(Applicant(Who.of(name, details.get("external_id")), details, only_new=True))
        intake.keep(change, [person.id])
        change.audit("add_identity", identity_ids=[person.id])
        change.renamed()
        return person_in(change.after.roster, identities.fetch(change.connection, [person.id])[person.id])


class Intake:
    """It stores nothing until `keep`, so that someone with no usable image is neither created nor changed."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._roster, self._time_zone = snapshot.roster, snapshot.gallery.time_zone
        self._newcomers: dict[str, IdentityRow] = {}  # by caseless name
        self._edits: dict[str, Details] = {}
        self._versions: dict[str, str] = {}

    def person(self, applicant: Applicant) -> Enrollee:
        roster, who = self._roster, applicant.who
        details = checked_anew(applicant.details, self._time_zone)
        if who.identity_id and who.external_id and roster.external_ids[roster.label_of(who.identity_id)] is None:
            roster.require_free_external_id(who.external_id)
            details["external_id"], who = who.external_id, replace(who, external_id=None)
        label = roster.look_up(who)
        if label is None:
            newcomer = self._newcomer(who, details)
            return Enrollee(newcomer.id, newcomer.name, created=True)
        person = Enrollee(roster.identity_ids[label], roster.names[label], created=False)
        if applicant.only_new:
            detail = f'"{person.name}" is already enrolled. Add to them by `identity_id`, or choose another name.'
            raise KernelfaceError(Code.NAME_CONFLICT, detail, identity_ids=[person.id])
        if applicant.if_version is not None:
            self._versions[person.id] = applicant.if_version
        if details:
            self._edits[person.id] = details
        return person

    def keep(self, change: Change, identity_ids: Collection[str]) -> None:
        for identity_id, version in self._versions.items():
            require_as_seen(change, identity_id, version)
        for identity_id, details in self._edits.items():
            if identity_id in identity_ids:
                edit_person(change, identity_id, details)
        newcomers = [row for row in self._newcomers.values() if row.id in identity_ids]
        identities.add(change.connection, change.gallery_id(), newcomers)

    def _newcomer(self, who: Who, details: Details) -> IdentityRow:
        name, external_id = who.name, who.external_id
        if who.identity_id is not None:
            raise no_such_identity()
        if name is None:
            raise KernelfaceError(
                Code.IDENTITY_NOT_FOUND,
                "Nobody has this external id. To create them, send their name in `identity` too.",
            )
        if self._roster.has(name):
            raise KernelfaceError(Code.INVALID_NAME, "That is someone's id, and not a name. Send it as `identity_id`.")
        if external_id is None and (holder := self._roster.labels_by_external_id.get(name)) is not None:
            # A second record of a member would outlive their expiry and their erasure.
            raise KernelfaceError(
                Code.EXTERNAL_ID_CONFLICT,
                f'"{name}" is the external id of "{self._roster.names[holder]}". Use their name, or send it as '
                "`external_id`.",
                identity_ids=[self._roster.identity_ids[holder]],
            )
        self._roster.require_free_name(name, external_id)
        if external_id is not None:
            self._roster.require_free_external_id(external_id)
        row = IdentityRow(new_id(), name, {}, now(), external_id)._replace(**details)
        check_erase_date(None, row)
        row = self._newcomers.setdefault(caseless(name), row)
        if row.name != name:
            raise name_conflict(row.name)
        return row
