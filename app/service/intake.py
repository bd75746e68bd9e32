"""Whose the images of an enrolment are: someone in the roster, or a newcomer."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from ..enrolment.names import caseless, name_conflict
from ..errors import Code, KernelfaceError
from ..storage import identities
from ..storage.identities import IdentityRow
from ..storage.rows import new_id, now
from .details import Details, checked
from .names import Who
from .people import edit_person
from .state.roster import Roster, no_such_identity
from .state.writing import Change
from .times import seconds_of


@dataclass(frozen=True)
class Applicant:
    who: Who
    details: Details = field(default_factory=dict)
    only_new: bool = False

    @classmethod
    def of(cls, who: Who, details: Details, *, only_new: bool) -> "Applicant":
        """From a request's own values."""
        details = checked(details)
        if seconds_of(details.get("expires_at")) <= time.time():
            raise KernelfaceError(
                Code.INVALID_REQUEST, "`expires_at` has passed, so they would be erased at once. Check the date."
            )
        return cls(who, details, only_new)


class Enrollee(NamedTuple):
    id: str
    name: str
    external_id: str | None
    created: bool


class Intake:
    """It stores nothing until `keep`, so that someone with no usable image is neither created nor changed."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._newcomers: dict[str, IdentityRow] = {}  # by caseless name
        self._edits: dict[str, Details] = {}

    def person(self, applicant: Applicant) -> Enrollee:
        roster = self._roster
        label = roster.look_up(applicant.who)
        if label is None:
            newcomer = self._newcomer(applicant)
            return Enrollee(newcomer.id, newcomer.name, newcomer.external_id, created=True)
        person = Enrollee(roster.identity_ids[label], roster.names[label], roster.external_ids[label], created=False)
        if applicant.only_new:
            detail = f'"{person.name}" is already enrolled. Add to them by `identity_id`, or choose another name.'
            raise KernelfaceError(Code.NAME_CONFLICT, detail, identity_ids=[person.id])
        if applicant.details:
            self._edits[person.id] = applicant.details
        return person

    def keep(self, change: Change, identity_ids: Collection[str]) -> None:
        for identity_id, details in self._edits.items():
            if identity_id in identity_ids:
                edit_person(change, identity_id, details)
        newcomers = [row for row in self._newcomers.values() if row.id in identity_ids]
        identities.add(change.connection, change.gallery_id(), newcomers)

    def _newcomer(self, applicant: Applicant) -> IdentityRow:
        name, external_id = applicant.who.name, applicant.who.external_id
        if applicant.who.identity_id is not None:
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
        row = IdentityRow(new_id(), name, {}, now(), external_id)._replace(**applicant.details)
        row = self._newcomers.setdefault(caseless(name), row)
        if row.name != name:
            raise name_conflict(row.name)
        return row
