"""The plan of a sync: how a member list differs from the gallery, and which differences are safe to apply.

`propose` compares the rows with the people and notes the risks of each change. photos.py adds the photos and their
risks. `decide` then applies the one rule: a change with a risk is held until someone releases it. Nothing here reads
or writes the store.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ...errors import Code, KernelfaceError
from ...gallery.names import caseless
from ...store.people import IdentityRow
from ...store.tables import new_id, now
from ...times import has_passed, seconds_of
from ..people.service import changed_fields, check_erase_date, check_metadata
from .member_list import MemberList, Row, SkippedRow, is_small_correction, plain_number

MissingAction = Literal["report", "lapse", "erase"]
Risk = Literal[
    "new_name",
    "new_number",
    "different_face",
    "photo_of_another_member",
    "end_date_removed",
    "end_date_backdated",
    "erase_date",
    "one_of_many",
    "list_may_be_cut",
    "list_has_faults",
]
LeftOutReason = Literal["erased", "merged"]

RISK_DETAILS: dict[Risk, str] = {
    "new_name": "The name is more than a small correction. If the number went to someone new, delete the former "
    "member first, or the newcomer gets their consent and visits.",
    "new_number": "A member of this name is enrolled under a number that is not in the list. If they are one person, "
    "change the number on their record.",
    "different_face": "The photo does not seem to show the person who is enrolled.",
    "photo_of_another_member": "The photo is enrolled as another member, who would lose it.",
    "end_date_removed": "The membership would lose its end date.",
    "end_date_backdated": "The membership would now have ended over a year ago.",
    "erase_date": "The erase date is new or earlier. On that date the member is erased for good.",
    "one_of_many": "Many members would lose time or pictures at once, so a column may have slipped.",
    "list_may_be_cut": "The list may be cut short: it is not known to reach the member with whom it last ended.",
    "list_has_faults": "The list has empty, skipped or held rows, and one of them may be this member's.",
}

BOOKKEEPING_FIELDS = ("sheet_photo", "sheet_history")  # sync keeps these for itself, and does not report them

_LARGE_SHARE = 0.1  # of the members: more than a club loses or corrects in a month or two
_MANY_ROWS = 3  # one mistake, such as two swapped photos, touches two rows
_DAY = 86_400  # seconds
_MAX_BACKDATING = 365 * _DAY  # a cancellation is entered within weeks, but 14/03/2036 cut to 14/03/20 lies years back


def may_enrol_photo(row: Row, person: IdentityRow) -> bool:
    """The only place that decides whether sync may enrol a photo of a member. Unknown consent is not enough."""
    return row.consent is True and not has_refused_consent(row, person)


def has_refused_consent(row: Row, person: IdentityRow) -> bool:
    """Whether the member must also lose the pictures that they have."""
    return row.consent is False


@dataclass
class Update:
    """What one row does to one person. It may do nothing."""

    row: Row
    old: IdentityRow | None  # None for a joiner
    new: IdentityRow
    risks: list[Risk] = field(default_factory=list)
    shortens_membership: bool = False
    new_photo: str | None = None  # the path of the file to enrol
    replaced_image_id: str | None = None  # the picture that came from the list before
    withdrawn_image_ids: Sequence[str] = ()  # the pictures of a member who has refused consent

    @property
    def changes_anything(self) -> bool:
        return bool(not self.old or self.new_photo or self.withdrawn_image_ids or changed_fields(self.old, self.new))

    @property
    def takes_something_away(self) -> bool:
        return self.shortens_membership or bool(self.withdrawn_image_ids)


@dataclass
class Absence:
    """A person who is not in the list."""

    person: IdentityRow
    action: MissingAction
    risks: list[Risk] = field(default_factory=list)


class LeftOut(NamedTuple):
    """A row, or only its photo, that would bring back something that staff removed."""

    row: Row
    reason: LeftOutReason
    photo: str | None = None


@dataclass
class Proposal:
    updates: list[Update]
    absences: list[Absence]
    skipped: list[SkippedRow]
    left_out: list[LeftOut]
    missing: MissingAction
    removable_count: int  # how many people the list could have lapsed or erased
    listed_ids: dict[str, str]  # each row's person, by the row's external id, in the file's order
    reaches_last_member: bool | None  # whether the member with whom the list last ended is in it. None if unknown

    @property
    def removal_count(self) -> int:
        return sum(absence.action != "report" for absence in self.absences)

    @property
    def many_missing(self) -> bool:
        """One leaver is no sign of a broken export, unless they are the only member."""
        count = self.removal_count
        return count > _LARGE_SHARE * self.removable_count and (count > 1 or count == self.removable_count)


@dataclass(frozen=True)
class Release:
    """The risks that the user has accepted."""

    external_ids: Collection[str] = ()
    everything: bool = False
    risks: Collection[Risk] = ()

    def covers(self, external_id: str | None, risks: Collection[Risk]) -> bool:
        return self.everything or external_id in self.external_ids or all(risk in self.risks for risk in risks)


class Plan(NamedTuple):
    applied: list[Update]
    held: list[Update]
    postponed: list[Update]  # safe in themselves, and not applied because the sync is stopped
    absences: list[Absence]  # each with the action that is taken
    held_absences: list[Absence]
    is_stopped: bool  # so many rows are risky that the file is not trusted at all

    def people_to(self, action: MissingAction) -> list[IdentityRow]:
        return [absence.person for absence in self.absences if absence.action == action]


def propose(
    members: MemberList,
    people: Sequence[IdentityRow],
    missing: MissingAction,
    last_member_id: str | None,
    bring_back: Collection[str] = (),
) -> Proposal:
    matches = _match_rows(members, people)
    merged_into = {number: person for person in people for number in _history(person).get("merged_ids", ())}
    listed = {matches[row.external_id].id for row in members.rows if row.external_id in matches}
    unnumbered = {caseless(each.name) for each in people if each.external_id is None and each.id not in listed}
    updates, skipped, left_out = [], list(members.skipped), []
    for row in members.rows:
        old = matches.get(row.external_id)
        if old is None and row.external_id in merged_into and row.external_id not in bring_back:
            left_out.append(LeftOut(row, "merged"))
            listed.add(merged_into[row.external_id].id)
            continue
        try:
            updates.append(_update(row, old, unnumbered))
        except KernelfaceError as error:
            skipped.append(SkippedRow(row.line, row.external_id, row.details.get("name"), error.code, error.detail))

    def action_on(person: IdentityRow) -> MissingAction:
        """Someone with no external id, such as a visitor, could never have been in the list."""
        is_spared = person.external_id is None or (missing == "lapse" and has_passed(person.valid_until))
        return "report" if is_spared else missing

    in_skipped_rows = {_number_key(cell) for cell in members.skipped_cells}
    absences = [
        Absence(person, action_on(person))
        for person in people
        if person.id not in listed
        and not in_skipped_rows & {_number_key(person.external_id or person.name), person.name}
    ]
    ids = {number: person.id for number, person in matches.items()}
    _add_risks_between_members(updates, people, in_file=set(ids.values()))
    without_status = {ids.get(number) for number, is_blank in members.filtered_out.items() if is_blank}
    for absence in absences:
        if absence.action == "erase" and absence.person.id in without_status:
            absence.risks.append("list_has_faults")
    is_known = any(person.id == last_member_id for person in people)
    ids |= {update.row.external_id: update.new.id for update in updates}
    return Proposal(
        updates,
        absences,
        skipped,
        left_out,
        missing,
        removable_count=sum(action_on(person) != "report" for person in people),
        listed_ids={number: ids[number] for number in members.external_ids if number in ids},
        reaches_last_member=last_member_id in ids.values() if is_known else None,
    )


def decide(proposal: Proposal, release: Release) -> Plan:
    """Hold each risky change that has not been released. If many rows are held, apply only the released ones."""
    member_count = sum(update.old is not None for update in proposal.updates)

    def are_many(updates: list[Update]) -> bool:
        return len(updates) >= _MANY_ROWS and len(updates) > _LARGE_SHARE * member_count

    # A cancellation or a withdrawal of consent must take effect at once. Only their number can show damage.
    if are_many([update for update in proposal.updates if update.risks or update.takes_something_away]):
        for update in proposal.updates:
            if update.takes_something_away and not update.risks:
                update.risks.append("one_of_many")
    held = [update for update in proposal.updates if not release.covers(update.new.external_id, update.risks)]
    is_stopped, held_ids = are_many(held), {update.new.id for update in held}
    applied, postponed = list[Update](), list[Update]()
    for update in proposal.updates:
        if update.new.id not in held_ids:
            must_wait = is_stopped and update.changes_anything and not update.risks
            (postponed if must_wait else applied).append(update)

    absences, held_absences = list[Absence](), list[Absence]()
    for absence in proposal.absences:
        absence.risks = list(dict.fromkeys([*absence.risks, *_removal_risks(absence, proposal, held, is_stopped)]))
        is_released = release.covers(absence.person.external_id, absence.risks)
        (absences if is_released else held_absences).append(absence)
    return Plan(applied, held, postponed, absences, held_absences, is_stopped)


def _removal_risks(absence: Absence, proposal: Proposal, held: list[Update], is_stopped: bool) -> Iterator[Risk]:
    """A file that is cut between two lines looks whole. An erasure cannot be undone, so it needs more evidence."""
    if absence.action == "report":
        return
    is_erasure = absence.action == "erase"
    may_be_cut = proposal.reaches_last_member is False or (is_erasure and proposal.reaches_last_member is None)
    if may_be_cut and not proposal.many_missing:  # which the user is asked about in any case
        yield "list_may_be_cut"
    if is_stopped or (is_erasure and (held or proposal.skipped)):
        yield "list_has_faults"


def lapsed(person: IdentityRow) -> IdentityRow:
    """End a missing member's membership now, and note the end date that they get back if they return to the list."""
    history = _history(person) | {"lapsed_at": (moment := now()), "valid_until": person.valid_until}
    return person._replace(valid_until=moment, sheet_history=history)


def _reinstated(person: IdentityRow) -> IdentityRow:
    """Undo `lapsed`, unless staff have set another end date since."""
    history = dict(_history(person))
    if "lapsed_at" not in history:
        return person
    lapsed_at, earlier_end = history.pop("lapsed_at"), history.pop("valid_until", None)
    end = earlier_end if person.valid_until == lapsed_at else person.valid_until
    return person._replace(valid_until=end, sheet_history=history or None)


def _update(row: Row, old: IdentityRow | None, unnumbered: set[str]) -> Update:
    if old is None and "name" not in row.details:
        raise KernelfaceError(Code.INVALID_NAME, "Nobody has this member number, and the row has no name.")
    before = _reinstated(old) if old else IdentityRow(new_id(), "", {}, now())
    new = before._replace(external_id=max(before.external_id or "", row.external_id, key=len), **row.details)
    if new.name != before.name and caseless(new.name) in unnumbered:
        detail = "Someone of this name is enrolled with no member number. Give them their number, or merge them."
        raise KernelfaceError(Code.NAME_CONFLICT, detail)
    if row.metadata:
        cells = before.metadata | row.metadata
        kept = {key: value for key, value in cells.items() if value or key not in row.metadata}
        new = new._replace(metadata=check_metadata(kept))
    if has_refused_consent(row, new):
        new = new._replace(consented_at=None)
    try:
        check_erase_date(before if old else None, new)
    except KernelfaceError as error:  # whose detail names the API's fields, and not the sheet's
        detail = "The member would be erased before their membership ends. Move or clear their erase date."
        raise KernelfaceError(error.code, detail) from error
    if old is None:
        return Update(row, None, new)
    is_shortened = (
        before.valid_until is not None and seconds_of(new.valid_until) < seconds_of(before.valid_until) - _DAY
    )
    return Update(row, old, new, list(_risks_of_edit(before, new, is_shortened)), is_shortened)


def _risks_of_edit(old: IdentityRow, new: IdentityRow, is_shortened: bool) -> Iterator[Risk]:
    is_named_after_number = caseless(old.name) == caseless(new.external_id or "")
    if not is_named_after_number and not is_small_correction(old.name, new.name):
        yield "new_name"
    if old.valid_until and not new.valid_until:
        yield "end_date_removed"
    if is_shortened and not has_passed(old.valid_until) and _seconds_ago(new.valid_until) > _MAX_BACKDATING:
        yield "end_date_backdated"
    if seconds_of(new.expires_at) < seconds_of(old.expires_at):
        yield "erase_date"


def _seconds_ago(stored: str | None) -> float:
    return seconds_of(now()) - seconds_of(stored)


def _add_risks_between_members(updates: list[Update], people: Sequence[IdentityRow], in_file: set[str]) -> None:
    """A name that belongs to another member is no correction, however close the spelling."""
    names = {caseless(person.name) for person in people}
    missing_names = {caseless(person.name) for person in people if person.id not in in_file}
    for update in updates:
        if update.old is None:
            if caseless(update.new.name) in missing_names:
                update.risks.append("new_number")
        elif update.new.name != update.old.name and "new_name" not in update.risks:
            name = caseless(update.new.name)
            if name != caseless(update.old.name) and name in names and update.old.name != update.new.external_id:
                update.risks.append("new_name")


def _match_rows(members: MemberList, people: Sequence[IdentityRow]) -> dict[str, IdentityRow]:
    """Find each row's person, by external id. Failing that, a row and a person who fit only each other are matched."""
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


def _history(person: IdentityRow) -> dict[str, Any]:
    return person.sheet_history or {}
