"""Compare a member list with the gallery's people, and plan one update for each person.

photos.py then adds the new photos, and holds.py decides which updates are safe to apply. Nothing here uses the store.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...errors import Code, KernelfaceError
from ...gallery.names import caseless
from ...store.rows import IdentityRow, has_declined
from ...store.tables import new_id, now
from ...times import has_passed, seconds_of
from ..people.service import changed_fields, check_metadata
from .cells import is_small_correction, plain_number
from .member_list import MemberList, Row
from .memory import LastList, history_of, lapsed, reinstated, with_consent
from .schemas import LeftOutRow, MissingAction, PhotoProblem, Risk, SkippedRow, SyncOptions

LARGE_SHARE = 0.1  # of the members: more than a club loses or corrects in a month or two
_MERGED = "This member number was merged into another record, so it adds nobody."
_NO_ROW = Row(0, "", {}, {})


@dataclass
class Update:
    """What the list does to one person, which may be nothing."""

    row: Row  # a missing person has a row that the filter excluded, or an empty row with line 0
    old: IdentityRow | None  # None for a joiner
    new: IdentityRow
    missing: MissingAction | None = None  # None for a listed member
    risks: list[Risk] = field(default_factory=list)
    new_photo: str = ""  # the path of the file to enrol
    replaced_image_id: str | None = None  # the picture that came from the list before
    withdrawn_image_ids: Sequence[str] = ()  # the pictures of a member who has refused consent
    is_left_out: bool = False  # the row of a joiner is that of a person whom staff erased

    @property
    def removes_member(self) -> bool:
        return self.missing in ("lapse", "erase")

    @property
    def changes_anything(self) -> bool:
        if self.old is None or self.removes_member:
            return True
        return bool(self.new_photo or self.withdrawn_image_ids or changed_fields(self.old, self.new))

    def row_fields(self) -> dict[str, Any]:
        """Return the fields with which the report identifies a row."""
        return {"line": self.row.line, "external_id": self.new.external_id, "name": self.new.name}


class Plan:
    """The updates that a list asks for, and the rows and photos that cannot be used."""

    def __init__(self, members: MemberList, people: list[IdentityRow], last: LastList, options: SyncOptions) -> None:
        self.members, self.last, self.options = members, last, options
        self.people = {person.id: person for person in people}
        self.enrolled_names = {caseless(person.name) for person in people}
        self.matches = _match_rows(members, people)  # each row's enrolled person, by the row's external id
        self.updates: list[Update] = []
        self.skipped = list(members.skipped)
        self.left_out: list[LeftOutRow] = []
        self.photo_problems: list[PhotoProblem] = []
        self.unused_photos: list[str] = []
        # These four are set by holds.decide.
        self.applied: list[Update] = []
        self.held: list[Update] = []
        self.is_stopped = False  # so many rows are risky that the file is not trusted at all
        self.postponed_count = 0  # safe updates that wait because the sync is stopped

        self._listed_ids = {self.matches[row.external_id].id for row in members.rows if row.external_id in self.matches}
        self._plan_rows()
        self._plan_missing_members()
        self.removal_count = count = sum(update.removes_member for update in self.updates)
        self.removable_count = sum(self._action_if_missing(person) != "report" for person in people)
        # One leaver is no sign of a broken export, unless they are the only member.
        self.many_missing = count > LARGE_SHARE * self.removable_count and (count > 1 or count == self.removable_count)

    def is_brought_back(self, update: Update) -> bool:
        return update.new.external_id in self.options.bring_back or update.row.external_id in self.options.bring_back

    def _plan_rows(self) -> None:
        people = self.people.values()
        merged_into = {number: person for person in people for number in history_of(person).get("merged_names", ())}
        unlisted = (person for person in people if person.id not in self._listed_ids)
        unnumbered_names = {caseless(person.name) for person in unlisted if person.external_id is None}
        for row in self.members.rows:
            number, old = row.external_id, self.matches.get(row.external_id)
            was_merged = old is None and number in merged_into and number not in self.options.bring_back
            fields = {"line": row.line, "external_id": number, "name": row.details.get("name")}
            if was_merged and _is_merged_person(merged_into[number], row):
                self.left_out.append(LeftOutRow(**fields, reason="merged", photo=None, detail=_MERGED))
                self._listed_ids.add(merged_into[number].id)
                continue
            try:
                new = _apply_row(row, old, unnumbered_names)
                self.updates.append(Update(row, old, new, risks=["former_member"] if was_merged else []))
            except KernelfaceError as error:
                self.skipped.append(SkippedRow(**fields, code=error.code, detail=error.detail))

    def _plan_missing_members(self) -> None:
        in_skipped_rows = {_number_key(cell) for cell in self.members.skipped_cells}
        excluded = self.members.excluded
        excluded_rows = {person.id: excluded[number] for number, person in self.matches.items() if number in excluded}
        for person in self.people.values():
            mentions = {_number_key(person.external_id or person.name), person.name}
            if person.id not in self._listed_ids and in_skipped_rows.isdisjoint(mentions):
                action, row = self._action_if_missing(person), excluded_rows.get(person.id, _NO_ROW)
                new = with_consent(lapsed(person) if action == "lapse" else person, row.consent)
                self.updates.append(Update(row, person, new, action))

    def _action_if_missing(self, person: IdentityRow) -> MissingAction:
        """Someone with no external id, such as a visitor, could never have been in the list."""
        is_spared = person.external_id is None or (self.options.missing == "lapse" and has_passed(person.valid_until))
        return "report" if is_spared else self.options.missing


def _is_merged_person(kept: IdentityRow, row: Row) -> bool:
    """Tell the row of a record that was merged into `kept` from the row of a newcomer who was given its number."""
    names = (kept.name, history_of(kept)["merged_names"][row.external_id])
    return any(is_small_correction(name, row.details.get("name", name)) for name in names)


def _apply_row(row: Row, old: IdentityRow | None, unnumbered_names: set[str]) -> IdentityRow:
    """Return the person's record with the row's changes, or raise if the row has to be skipped."""
    if old is None and "name" not in row.details:
        raise KernelfaceError(Code.INVALID_NAME, "Nobody has this member number, and the row has no name.")
    if has_passed(row.details.get("expires_at")):
        raise KernelfaceError(Code.INVALID_REQUEST, "The erase date has passed. Check it, or delete the member.")
    before = reinstated(old) if old else IdentityRow(new_id(), "", {}, now())
    new = before._replace(external_id=max(before.external_id or "", row.external_id, key=len), **row.details)
    # The member's own answer outranks the list's date, unless the consent that they gave was since withdrawn.
    if before.consent and (before.consented_at or has_declined(before)):
        new = new._replace(consented_at=before.consented_at)
    if new.name != before.name and caseless(new.name) in unnumbered_names:
        detail = "Someone of this name is enrolled with no member number. Give them their number, or merge them."
        raise KernelfaceError(Code.NAME_CONFLICT, detail)
    if _is_erased_while_a_member(before, new, row):
        detail = "The member would be erased before their membership ends. Move or clear their erase date."
        raise KernelfaceError(Code.INVALID_REQUEST, detail)
    if row.metadata:
        cells = before.metadata | row.metadata
        kept = {key: value for key, value in cells.items() if value or key not in row.metadata}
        new = new._replace(metadata=check_metadata(kept))
    return with_consent(new, row.consent)


def _is_erased_while_a_member(old: IdentityRow, new: IdentityRow, row: Row) -> bool:
    if new.valid_until:
        return seconds_of(new.expires_at) < seconds_of(new.valid_until)
    # With no end date, the erase date must come from the row. A visitor who joins must not keep their day pass's.
    becomes_endless = old.valid_until is not None or old.external_id is None
    return becomes_endless and new.expires_at is not None and "expires_at" not in row.details


def _match_rows(members: MemberList, people: Sequence[IdentityRow]) -> dict[str, IdentityRow]:
    """Find each row's person by external id. Failing that, match a row and a person who fit only each other."""
    numbers = set(members.external_ids)
    matches = {person.external_id: person for person in people if person.external_id and person.external_id in numbers}
    by_number_key: dict[str, list[IdentityRow]] = defaultdict(list)
    by_name: dict[str, list[IdentityRow]] = defaultdict(list)
    for person in people:
        if person.external_id is None:
            by_name[caseless(person.name)].append(person)
        elif person.external_id not in numbers:
            by_number_key[_number_key(person.external_id)].append(person)
    names = {row.external_id: row.details.get("name", "") for row in members.rows}
    candidates = {
        number: by_number_key.get(_number_key(number))  # a spreadsheet has turned 007 into 7
        or by_name.get(caseless(names.get(number, "")))  # enrolled by name
        or by_name.get(caseless(number), [])  # enrolled from a badge photo, such as 1011.jpg
        for number in numbers - matches.keys()
        if number
    }
    claims = Counter(person.id for fitting in candidates.values() for person in fitting)
    return matches | {
        number: fitting[0] for number, fitting in candidates.items() if len(fitting) == 1 and claims[fitting[0].id] == 1
    }


def _number_key(external_id: str) -> str:
    return plain_number(external_id).lstrip("0") or "0"
