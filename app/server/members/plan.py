"""Compare a member list with the gallery's people, and decide what to do with each of them.

`Plan` makes one update for each person, and photos.py adds the new photos. `hold_risky_updates` then finds those
that a damaged list could have caused, and holds them until someone releases them. Nothing here uses the store.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, dropwhile, pairwise
from math import isinf
from time import time
from typing import Any

from ...errors import Code, KernelfaceError
from ...gallery.folders import natural_key
from ...gallery.names import caseless
from ...store.rows import IdentityRow, has_declined
from ...store.tables import new_id, now
from ...times import has_passed, seconds_of
from ..people.records import changed_fields, check_metadata
from .cells import is_small_correction, name_words, plain_number
from .member_list import MemberList, Row, end_of
from .memory import LastList, history_of, lapsed, refuses_in_list, reinstated, with_consent
from .schemas import LeftOutRow, MissingAction, PhotoProblem, Risk, SkippedRow, SyncOptions

_LARGE_SHARE = 0.1  # of the members: more than a club loses or corrects in a month or two
_MANY_ROWS = 3  # one mistake, such as two swapped photos, touches two rows
_MIN_SORTED_ROWS = 8  # the dates of fewer rows are too often in order by chance
_DAY = 86_400  # seconds
_MAX_BACKDATING = 365 * _DAY  # a cancellation is entered within weeks, but 14/03/2036 cut to 14/03/20 lies years back
_MAX_LATE_RENEWAL = 31 * _DAY  # after a longer gap, a new surname is more likely a new member with the old number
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
    is_left_out: bool = False  # the joiner is a person whom staff erased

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
        # These four are set by `hold_risky_updates`.
        self.applied: list[Update] = []
        self.held: list[Update] = []
        self.is_stopped = False  # so many rows are risky that the file is not trusted at all
        self.postponed_count = 0  # safe updates that wait because the sync is stopped

        self._listed_ids = {self.matches[row.external_id].id for row in members.rows if row.external_id in self.matches}
        self._plan_rows()
        self._plan_missing_members()
        self.removal_count = count = sum(update.removes_member for update in self.updates)
        self.removable_count = sum(self._action_if_missing(person) != "report" for person in people)
        # One missing member is no sign of a broken export, unless they are the only member.
        self.many_missing = count > max(1, _LARGE_SHARE * self.removable_count) or count == self.removable_count == 1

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
    external_id = max(before.external_id or "", row.external_id, key=len)  # a row with 7 leaves 007 as it is
    new = before._replace(external_id=external_id, **row.details)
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


def hold_risky_updates(plan: Plan) -> None:
    """Sort the plan's updates into applied and held. If many share a risk, apply only the released updates."""
    plan.updates = [update for update in plan.updates if not update.is_left_out]
    _add_risks(plan)
    held_rows = [update for update in plan.updates if not update.missing and _is_held(plan, update)]
    risk_counts = Counter(risk for update in held_rows for risk in set(update.risks))
    del risk_counts["may_be_erased"]  # this comes of deletions by staff, and is no sign of a damaged file
    plan.is_stopped = _is_many(plan, max(risk_counts.values(), default=0))
    # A member who seems to be missing may be in a skipped row, or in a held row under someone else's number.
    unclear_rows = [
        row for row in plan.skipped if row.external_id not in plan.matches or row.code is Code.EXTERNAL_ID_CONFLICT
    ]
    may_hide_a_member = unclear_rows or any(_may_be_someone_else(plan, update) for update in held_rows)

    for update in plan.updates:
        is_in_doubt = may_hide_a_member or update.row.external_id in plan.members.blank_filter_ids
        if (update.removes_member and plan.is_stopped) or (update.missing == "erase" and is_in_doubt):
            update.risks.append("list_has_faults")
        if _is_held(plan, update):
            plan.held.append(update)
            if not plan.is_stopped and (part := _urgent_part(plan, update)):
                plan.applied.append(part)
        elif plan.is_stopped and not update.risks and update.changes_anything:
            plan.postponed_count += 1
        else:
            plan.applied.append(update)


def _add_risks(plan: Plan) -> None:
    in_file = {person.id for person in plan.matches.values()}
    missing_names = {caseless(person.name) for person in plan.people.values() if person.id not in in_file}
    for update in plan.updates:
        if update.old is None and caseless(update.new.name) in missing_names:
            update.risks.append("new_number")
        update.risks += _risks_of_changes(plan, update)
    for update in [*_slipped_dates(plan), *_slipped_consents(plan), *_slipped_statuses(plan)]:
        update.risks.append("column_slipped")
    for update in _possibly_erased(plan):
        update.risks.append("may_be_erased")
    for update in _possibly_cut_off(plan):
        update.risks.append("list_may_be_cut")


def outline_of_list(plan: Plan) -> LastList:
    """Return the outline with which the next sync compares its list. It keeps the rows that a cut may have lost."""
    erased = {update.new.id for update in plan.applied if update.missing == "erase"}
    ids: dict[str | None, str | None] = dict.fromkeys(_known_former_numbers(plan))
    ids |= {update.row.external_id: None for update in plan.held if "may_be_erased" in update.risks}
    ids |= {update.row.external_id: update.new.id for update in plan.applied if update.old is None}
    ids |= {number: person.id for number, person in plan.matches.items() if person.id not in erased}
    order = [ids[number] for number in plan.members.external_ids if number in ids]

    in_doubt = {update.new.id for update in plan.held}
    in_doubt |= {update.new.id for update in plan.applied if update.missing == "report" and plan.last.order}
    order += [key for key in _missing_tail(plan) if key in in_doubt or key not in plan.people]
    dates = {update.new.id: date for update in plan.applied if (date := update.row.details.get("expires_at"))}
    if any("column_slipped" in update.risks for update in plan.held):
        return plan.last._replace(order=order, erase_dates=dates)
    return LastList(order, *_count_non_members(plan, erased), dates)


def _is_held(plan: Plan, update: Update) -> bool:
    options, risks = plan.options, set(update.risks)
    if options.force:
        risks.discard("different_face")
    if update.missing and _are_removals_confirmed(plan):
        risks.discard("list_may_be_cut")
    return bool(risks) and not options.release_all and update.new.external_id not in options.release


def _are_removals_confirmed(plan: Plan) -> bool:
    if plan.options.confirm_missing is None:
        return plan.many_missing  # this is then a dry run, which shows what a confirmation would do
    # An erasure is final, so it needs the exact count, which shows that someone has looked at this list.
    return plan.options.missing != "erase" or plan.options.confirm_missing == plan.removal_count


def _is_many(plan: Plan, count: int) -> bool:
    return count >= _MANY_ROWS and count > _LARGE_SHARE * len(plan.matches)


def _risks_of_changes(plan: Plan, update: Update) -> Iterator[Risk]:
    if update.old is None or update.missing:
        return
    old, new = reinstated(update.old), update.new
    if caseless(old.name) not in (caseless(new.name), caseless(new.external_id or "")):
        # The last row of the last list may have been cut, in which case the new name merely completes the old name.
        is_completed = plan.last.order[-1:] == [old.id] and new.name.startswith(old.name)
        if caseless(new.name) in plan.enrolled_names or not (is_completed or is_small_correction(old.name, new.name)):
            yield "new_name"
    if old.valid_until and not new.valid_until:
        yield "end_date_removed"
    if old.valid_until and not has_passed(old.valid_until) and seconds_of(new.valid_until) < time() - _MAX_BACKDATING:
        yield "end_date_backdated"
    if seconds_of(new.expires_at) < seconds_of(old.expires_at):
        yield "erase_date"


def _is_shortened(update: Update) -> bool:
    old_end = reinstated(update.old).valid_until if update.old and not update.missing else None
    return old_end is not None and seconds_of(update.new.valid_until) < seconds_of(old_end) - _DAY


def _may_be_someone_else(plan: Plan, update: Update) -> bool:
    """Whether a held row may not be about its number's member. A new surname alone is usually a marriage."""
    if update.old is None or "new_name" not in update.risks:
        return "new_number" in update.risks
    old_given, new_given = (name_words(person.name.rpartition(",")[2])[:1] for person in (update.old, update.new))
    return old_given != new_given or caseless(update.new.name) in plan.enrolled_names


def _urgent_part(plan: Plan, update: Update) -> Update | None:
    """Return what must not wait for a held update's release: a withdrawal of consent, or a renamed member's renewal."""
    old, new = update.old, update.new
    if old is None or "column_slipped" in update.risks or _may_be_someone_else(plan, update):
        return None
    person = with_consent(old, "no") if update.row.consent == "no" else old
    is_renewal = time() - _MAX_LATE_RENEWAL < seconds_of(old.valid_until) < seconds_of(new.valid_until)
    if is_renewal and update.risks == ["new_name"]:
        person = person._replace(valid_until=new.valid_until, expires_at=new.expires_at)
    part = Update(update.row, old, person, withdrawn_image_ids=update.withdrawn_image_ids)
    return part if part.changes_anything else None


def _possibly_erased(plan: Plan) -> list[Update]:
    """Return the joiners who may be erased members of the last list, and whom no erased photo identifies.

    Nothing is kept of an erased person's row but its place, which is the count of unmoved members above it.
    """
    old_ids, numbers = plan.last.order, plan.members.external_ids
    if all(key in plan.people for key in old_ids):
        return []
    new_ids = [plan.matches[number].id if number in plan.matches else "" for number in numbers]
    unmoved = _unmoved_members(plan, new_ids)
    erased_places = Counter(
        place
        for key, place in zip(old_ids, accumulate(key in unmoved for key in old_ids), strict=True)
        # A row whose own erase date has passed is skipped, so it cannot be a joiner's.
        if key not in plan.people and not has_passed(plan.last.erase_dates.get(key or ""))
    )
    places = dict(zip(numbers, accumulate(key in unmoved for key in new_ids), strict=True))
    known = _known_former_numbers(plan)
    erased_places -= Counter(places[number] for number in numbers if number in known)
    joiners = [update for update in plan.updates if update.old is None and update.row.external_id not in known]
    in_place = [update for update in joiners if erased_places[places[update.row.external_id]]]
    return [update for update in in_place if not plan.is_brought_back(update)]


def _unmoved_members(plan: Plan, new_ids: list[str]) -> set[str]:
    """Return the members whose rows have kept their order, or nobody if the list was sorted anew."""
    in_both = set(new_ids).intersection(plan.last.order)
    # In a sorted list, a new end date, name or status moves a row, and the other rows keep their order.
    unchanged = in_both - {update.new.id for update in plan.updates if update.missing or update.changes_anything}
    for members in (in_both, unchanged):
        is_most = len(members) > len(in_both) / 2
        if is_most and [key for key in plan.last.order if key in members] == [key for key in new_ids if key in members]:
            return members
    return set()


def _known_former_numbers(plan: Plan) -> set[str | None]:
    """Return the numbers of the rows that an erased photo or a merge shows to be those of former members."""
    numbers = {row.external_id for row in plan.left_out}
    numbers |= {update.row.external_id for update in plan.updates if "former_member" in update.risks}
    return numbers - plan.matches.keys()


# A true cancellation brings a new value into its column. A column that slips, or is sorted alone, only moves values
# from one row to another, so what one member loses another gains.


def _slipped_dates(plan: Plan) -> list[Update]:
    ends = {update.new.id: (update.old.valid_until, update.new.valid_until) for update in plan.updates if update.old}
    changes = {(old, new) for old, new in ends.values() if old != new}
    moved_dates = {old for old, _ in changes} & {new for _, new in changes}
    shortened = [update for update in plan.updates if _is_shortened(update)]
    moved_count = sum(moved_dates.issuperset(ends[update.new.id]) for update in shortened)
    affects_most = len(shortened) >= _MANY_ROWS and len(shortened) > len(plan.matches) / 2
    return shortened if affects_most or _is_many(plan, moved_count) else []


def _slipped_consents(plan: Plan) -> list[Update]:
    changed = [each for each in plan.updates if each.old and refuses_in_list(each.old) != refuses_in_list(each.new)]
    refusing = [update for update in changed if refuses_in_list(update.new)]
    _, refused_count = _count_non_members(plan)
    gains_a_refusal = refusing or refused_count > plan.last.refused_count
    loses_a_refusal = len(changed) > len(refusing) or refused_count < plan.last.refused_count
    if gains_a_refusal and loses_a_refusal:
        return changed
    withdrawing = [update for update in refusing if update.withdrawn_image_ids]
    return withdrawing if _is_many(plan, len(withdrawing)) else []


def _slipped_statuses(plan: Plan) -> list[Update]:
    """Find erasures by a status that may belong to a non-member's row. A corrected list undoes a mere lapse."""
    erasures = [update for update in plan.updates if update.missing == "erase" and update.row.line]
    excluded_count, _ = _count_non_members(plan)
    if erasures and excluded_count < plan.last.excluded_count:
        return erasures + [update for update in plan.updates if update.old is None]
    return []


def _count_non_members(plan: Plan, erased_ids: Collection[str] = ()) -> tuple[int, int]:
    """Count the rows that the filter excludes and that match nobody, and how many of them refuse consent."""
    enrolled = {number for number, person in plan.matches.items() if person.id not in erased_ids}
    rows = [row for number, row in plan.members.excluded.items() if number not in enrolled]
    excluded_count = sum(row.external_id not in plan.members.blank_filter_ids for row in rows)
    return excluded_count, sum(row.consent == "no" for row in rows)


# A file that is cut between two lines looks whole. But a cut loses only the last rows, so a member has really left if
# the file has a row that used to follow theirs.


def _possibly_cut_off(plan: Plan) -> list[Update]:
    tail = set(_missing_tail(plan))
    in_tail = [update for update in plan.updates if update.new.id in tail]
    # A member's newer contract may have been lost, which leaves their older end date.
    suspect = [update for update in in_tail if update.missing == "erase" or _is_shortened(update)]
    lapses = [update for update in in_tail if update.missing == "lapse"]
    if len(lapses) >= _MANY_ROWS:  # the newest member or two often leave, and the whole list undoes a lapse
        suspect += lapses
    # A row may have moved into the lost part. In a list that is sorted by end date, every renewal moves to the end.
    if len(tail) >= _MANY_ROWS or _is_sorted_by_end_date(plan):
        suspect += [update for update in plan.updates if update.missing == "erase" and not update.row.line]
    return suspect


def _missing_tail(plan: Plan) -> Sequence[str | None]:
    """Return the identity ids of the rows with which the last list ended, and which this list lacks."""
    numbers = plan.members.external_ids
    row_counts: Counter[str | None] = Counter(plan.matches[number].id for number in numbers if number in plan.matches)
    # With no earlier list, any member without a row could have been at the end.
    order = plan.last.order or sorted(plan.people, key=lambda key: (not row_counts[key], key))
    lost_counts = Counter(order) - row_counts  # a member has a row for each contract
    tail = []
    for identity_id in reversed(order):
        if identity_id in plan.people and not lost_counts[identity_id]:
            break
        lost_counts[identity_id] -= 1
        tail.append(identity_id)
    tail.reverse()
    members = [key for key in tail if key in plan.people]
    last_member = plan.matches.get(numbers[-1]) if numbers else None
    if last_member and last_member.id in plan.last.order:
        # After a likely cut, the places of erased people count too, since their rows will be back with the rest.
        return tail if len(members) >= _MANY_ROWS else members
    # A list in the order of its numbers, which now ends with someone new, is whole up to that number.
    if members and numbers and _is_sorted_by_number(plan):
        return [key for key in members if natural_key(plan.people[key].external_id or "") > natural_key(numbers[-1])]
    return members


def _is_sorted_by_number(plan: Plan) -> bool:
    return all(first <= second for first, second in pairwise(map(natural_key, plan.members.external_ids)))


def _is_sorted_by_end_date(plan: Plan) -> bool:
    ends = list(dropwhile(isinf, map(end_of, plan.members.rows)))  # an empty date may be sorted first or last
    return len(ends) >= _MIN_SORTED_ROWS and ends[0] < ends[-1] and ends == sorted(ends)
