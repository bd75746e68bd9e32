"""Compare a member list with the gallery's people, and plan one update for each person.

photos.py then adds the new photos, and holds.py decides which updates are safe to apply. Nothing here uses the store.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...errors import Code, KernelfaceError
from ...gallery.names import caseless
from ...store.rows import IdentityRow, has_declined
from ...store.tables import new_id, now
from ...times import has_passed, seconds_of
from ..people.service import changed_fields, check_metadata
from .member_list import MemberList, Row, is_small_correction, plain_number
from .schemas import LeftOutRow, MissingAction, PhotoProblem, Risk, SkippedRow

LARGE_SHARE = 0.1  # of the members: more than a club loses or corrects in a month or two
_MERGED = "This member number was merged into another record, so it adds nobody."


def refuses_in_list(person: IdentityRow) -> bool:
    """Whether the member list's latest answer for this person's consent is "no"."""
    return history_of(person).get("consent") == "no"


def may_enrol_photo(person: IdentityRow) -> bool:
    """Decide whether sync may enrol a photo of a person, whose record already includes their row's changes.

    This is the only place for that rule. A list's answer of "no", or an empty cell, stands until a list says "yes".
    No list overrules a member who declined their invitation.
    """
    return "consent" not in history_of(person) and not has_declined(person)


@dataclass
class Update:
    """What the list does to one person, which may be nothing."""

    row: Row  # for a missing person, a row that the filter excluded, or an empty row with line 0
    old: IdentityRow | None  # None for a joiner
    new: IdentityRow
    missing: MissingAction | None = None  # None for a listed member
    risks: list[Risk] = field(default_factory=list)
    new_photo: str | None = None  # the path of the file to enrol
    replaced_image_id: str | None = None  # the picture that came from the list before
    withdrawn_image_ids: Sequence[str] = ()  # the pictures of a member who has refused consent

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


@dataclass
class Plan:
    members: MemberList
    people: dict[str, IdentityRow]  # everyone who is enrolled, by identity id
    matches: dict[str, IdentityRow]  # each row's enrolled person, by the row's external id
    removable_count: int  # how many people the list could lapse or erase
    skipped: list[SkippedRow]
    updates: list[Update] = field(default_factory=list)
    left_out: list[LeftOutRow] = field(default_factory=list)
    photo_problems: list[PhotoProblem] = field(default_factory=list)
    unused_photos: list[str] = field(default_factory=list)
    # The remaining fields are set by holds.decide.
    applied: list[Update] = field(default_factory=list)
    held: list[Update] = field(default_factory=list)
    postponed_count: int = 0  # safe updates that wait because the sync is stopped
    is_stopped: bool = False  # so many rows are risky that the file is not trusted at all

    @property
    def removal_count(self) -> int:
        return sum(update.removes_member for update in self.updates)

    @property
    def many_missing(self) -> bool:
        """One leaver is no sign of a broken export, unless they are the only member."""
        count = self.removal_count
        return count > LARGE_SHARE * self.removable_count and (count > 1 or count == self.removable_count)


def make_plan(
    members: MemberList, people: Sequence[IdentityRow], missing: MissingAction, bring_back: Collection[str]
) -> Plan:
    def action_if_missing(person: IdentityRow) -> MissingAction:
        """Someone with no external id, such as a visitor, could never have been in the list."""
        is_spared = person.external_id is None or (missing == "lapse" and has_passed(person.valid_until))
        return "report" if is_spared else missing

    matches = _match_rows(members, people)
    removable_count = sum(action_if_missing(person) != "report" for person in people)
    plan = Plan(members, {person.id: person for person in people}, matches, removable_count, list(members.skipped))

    listed = {matches[row.external_id].id for row in members.rows if row.external_id in matches}
    merged_into = {number: person for person in people for number in history_of(person).get("merged_names", ())}
    unnumbered_names = {caseless(each.name) for each in people if each.external_id is None and each.id not in listed}
    for row in members.rows:
        old, name = matches.get(row.external_id), row.details.get("name")
        kept = None if old or row.external_id in bring_back else merged_into.get(row.external_id)
        fields = {"line": row.line, "external_id": row.external_id, "name": name}
        if kept and _is_merged_person(kept, row):
            plan.left_out.append(LeftOutRow(**fields, reason="merged", photo=None, detail=_MERGED))
            listed.add(kept.id)
            continue
        try:
            new = _apply_row(row, old, unnumbered_names)
        except KernelfaceError as error:
            plan.skipped.append(SkippedRow(**fields, code=error.code, detail=error.detail))
        else:
            plan.updates.append(Update(row, old, new, risks=["former_member"] if kept else []))

    in_skipped_rows = {_number_key(cell) for cell in members.skipped_cells}
    excluded_rows = {matches[number].id: row for number, row in members.excluded.items() if number in matches}
    for person in people:
        if person.id in listed or in_skipped_rows & {_number_key(person.external_id or person.name), person.name}:
            continue
        action, row = action_if_missing(person), excluded_rows.get(person.id) or Row(0, "", {}, {})
        new = with_consent(_lapsed(person) if action == "lapse" else person, row.consent)
        plan.updates.append(Update(row, person, new, action))
    return plan


def history_of(person: IdentityRow) -> dict[str, Any]:
    return person.sheet_history or {}


def with_consent(person: IdentityRow, answer: str | None) -> IdentityRow:
    """Record the answer in a row's consent cell. The answer is None if the list has no such column."""
    if answer is None:
        return person
    history = history_of(person) | {"consent": answer}
    if answer == "yes":
        del history["consent"]
    return person._replace(sheet_history=history or None, consented_at=None if answer == "no" else person.consented_at)


def _lapsed(person: IdentityRow) -> IdentityRow:
    """End a missing member's membership now, and save the end date that they get back if they return to the list."""
    history = history_of(person) | {"lapsed_at": (moment := now()), "valid_until": person.valid_until}
    return person._replace(valid_until=moment, sheet_history=history)


def reinstated(person: IdentityRow) -> IdentityRow:
    """Undo `_lapsed`, unless staff have set another end date since."""
    if "lapsed_at" not in history_of(person):
        return person
    history = dict(history_of(person))
    lapsed_at, earlier_end = history.pop("lapsed_at"), history.pop("valid_until", None)
    end = earlier_end if person.valid_until == lapsed_at else person.valid_until
    return person._replace(valid_until=end, sheet_history=history or None)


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
