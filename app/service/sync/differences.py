"""How a sheet's rows differ from a gallery's people. Nothing here reads or writes the store."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...enrolment.names import caseless
from ...errors import Code, KernelfaceError
from ...storage.identities import IdentityRow
from ...storage.rows import new_id, now
from ..details import check_metadata
from ..times import has_passed
from .sheet import Row, RowFault, Sheet

Missing = Literal["report", "lapse", "erase"]

_LARGE_SHARE = 0.1  # more than a club loses in a month or two


@dataclass
class Member:
    row: Row
    old: IdentityRow | None  # None for a joiner
    new: IdentityRow

    @property
    def is_relabelled(self) -> bool:
        """Whether the row says that a record is someone else's than it was."""
        old, new = self.old, self.new
        return old is not None and (caseless(old.name), old.external_id) != (caseless(new.name), new.external_id)

    def fault(self, code: Code, detail: str) -> RowFault:
        return RowFault(self.row.line, self.row.external_id, self.new.name, code, detail)


class Absent(NamedTuple):
    person: IdentityRow
    action: Missing


class Differences(NamedTuple):
    members: list[Member]
    faults: list[RowFault]
    absent: list[Absent]
    at_stake: int  # how many people the sheet could have lapsed or erased

    def leavers(self, *actions: Missing) -> list[IdentityRow]:
        return [person for person, action in self.absent if action in actions]

    @property
    def many_missing(self) -> bool:
        """One leaver is no sign of a broken export, unless they are the only member."""
        count = len(self.leavers("lapse", "erase"))
        return count > _LARGE_SHARE * self.at_stake and (count > 1 or count == self.at_stake)


def compare(sheet: Sheet, people: Sequence[IdentityRow], missing: Missing) -> Differences:
    found = _people_of_rows(sheet.rows, people)
    listed = {person.id for person in found.values()}
    unnumbered = {caseless(each.name) for each in people if each.external_id is None and each.id not in listed}
    # Where leaving the list ends a membership and no column says otherwise, being back on it renews one.
    renews = missing == "lapse" and "valid_until" not in sheet.columns
    members, faults = [], list(sheet.faults)
    for row in sheet.rows:
        old = found.get(row.external_id)
        try:
            new = _as_listed(row, old, unnumbered)
        except KernelfaceError as error:
            faults.append(RowFault(row.line, row.external_id, row.details.get("name"), error.code, error.detail))
            continue
        members.append(
            Member(row, old, new._replace(valid_until=None) if renews and has_passed(new.valid_until) else new)
        )

    def action_on(person: IdentityRow) -> Missing:
        """Someone with no external id, such as a visitor, could never have been in the sheet."""
        spared = person.external_id is None or (missing == "lapse" and has_passed(person.valid_until))
        return "report" if spared else missing

    in_faults = {_unpadded(cell) for cell in sheet.in_faults}
    absent = [
        Absent(person, action_on(person))
        for person in people
        if person.id not in listed and not in_faults & {_unpadded(person.external_id or person.name), person.name}
    ]
    return Differences(members, faults, absent, sum(action_on(person) != "report" for person in people))


def _people_of_rows(rows: Sequence[Row], people: Sequence[IdentityRow]) -> dict[str, IdentityRow]:
    """By each row's external id. Where nobody has that id, a row and a person that fit only each other are one."""
    numbers = {row.external_id for row in rows}
    found = {key: person for person in people if (key := person.external_id) is not None and key in numbers}
    others: dict[tuple[str | None, str], list[IdentityRow]] = defaultdict(list)
    for person in people:
        if person.external_id not in numbers:
            others[person.external_id and _unpadded(person.external_id), caseless(person.name)].append(person)

    def fitting(row: Row) -> list[IdentityRow]:
        name = caseless(row.details.get("name", ""))
        return (
            others.get((_unpadded(row.external_id), name))  # a spreadsheet has made 7 of 007
            or others.get((None, name))  # enrolled by name
            or others.get((None, caseless(row.external_id)), [])  # enrolled from a badge photo, 1011.jpg
        )

    fits = {row.external_id: fitting(row) for row in rows if row.external_id not in found}
    claims = Counter(person.id for fit in fits.values() for person in fit)
    return found | {key: fit[0] for key, fit in fits.items() if len(fit) == 1 and claims[fit[0].id] == 1}


def _as_listed(row: Row, old: IdentityRow | None, unnumbered: set[str]) -> IdentityRow:
    if old is None and "name" not in row.details:
        raise KernelfaceError(Code.INVALID_NAME, "Nobody has this `external_id`, and the row has no `name`.")
    person = old or IdentityRow(new_id(), "", {}, now())
    new = person._replace(external_id=max(row.external_id, person.external_id or "", key=len), **row.details)
    if new.name != person.name and caseless(new.name) in unnumbered:
        raise KernelfaceError(
            Code.NAME_CONFLICT, "Someone of this name is enrolled with no external id. Give them theirs, or merge them."
        )
    if row.metadata:
        cells = person.metadata | row.metadata
        new = new._replace(metadata=check_metadata({k: v for k, v in cells.items() if v or k not in row.metadata}))
    return new


def _unpadded(external_id: str) -> str:
    return external_id.lstrip("0") or "0"
