"""Find the updates that a damaged list could have caused, and hold each of them until someone releases it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

from ...errors import Code
from ...gallery.folders import natural_key
from ...gallery.names import caseless
from ...store.rows import IdentityRow
from ...store.tables import now
from ...times import has_passed, seconds_of
from .member_list import is_small_correction, name_words
from .memory import LastList
from .plan import LARGE_SHARE, Plan, Update, refuses_in_list, reinstated, with_consent
from .schemas import Risk

_MANY_ROWS = 3  # one mistake, such as two swapped photos, touches two rows
_MIN_SORTED_DATES = 8  # fewer different dates could be in order by chance: 8 are, in 1 list of 40,320
_DAY = 86_400  # seconds
_MAX_BACKDATING = 365 * _DAY  # a cancellation is entered within weeks, but 14/03/2036 cut to 14/03/20 lies years back
_MAX_LATE_RENEWAL = 31 * _DAY  # after a longer gap, a new surname is more likely a new member with the old number


def decide(plan: Plan, last: LastList, is_released: Callable[[Update], bool]) -> None:
    """Sort the plan's updates into applied and held. If many share a risk, apply only the released updates."""
    enrolled_names = {caseless(person.name) for person in plan.people.values()}
    _add_risks_of_rows(plan, last, enrolled_names)
    for update in [*_slipped_dates(plan), *_slipped_consents(plan, last), *_slipped_statuses(plan, last)]:
        update.risks.append("column_slipped")
    for update in _possibly_cut_off(plan, last):
        update.risks.append("list_may_be_cut")

    held_rows = [update for update in plan.updates if update.risks and not update.missing and not is_released(update)]
    counts = Counter(risk for update in held_rows for risk in set(update.risks))
    plan.is_stopped = _is_many(max(counts.values(), default=0), plan)
    may_hide_a_member = any(
        row.external_id not in plan.matches or row.code is Code.EXTERNAL_ID_CONFLICT for row in plan.skipped
    ) or any(_may_be_someone_else(update, enrolled_names) for update in held_rows)

    for update in plan.updates:
        is_in_doubt = may_hide_a_member or update.row.external_id in plan.members.blank_filter_ids
        if (update.removes_member and plan.is_stopped) or (update.missing == "erase" and is_in_doubt):
            update.risks.append("list_has_faults")
        if update.risks and not is_released(update):
            plan.held.append(update)
            if not plan.is_stopped and (part := _safe_part(update, enrolled_names)):
                plan.applied.append(part)
        elif plan.is_stopped and not update.risks and update.changes_anything:
            plan.postponed_count += 1
        else:
            plan.applied.append(update)


def describe_list(plan: Plan, last: LastList) -> LastList:
    """Return what the next sync compares its list with. Whatever is still in doubt is carried over from `last`."""
    held = {update.new.id for update in plan.held}
    erased = {update.new.id for update in plan.applied if update.missing == "erase"}
    ids: dict[str, str | None] = {row.external_id or "": None for row in plan.left_out if row.reason == "erased"}
    ids |= {each.row.external_id: None for each in plan.held if {"no_photo_folder", "former_member"} & set(each.risks)}
    ids |= {update.row.external_id: update.new.id for update in plan.applied if update.old is None}
    ids |= {number: person.id for number, person in plan.matches.items() if person.id not in erased}

    reported = {update.new.id for update in plan.applied if update.missing == "report" and last.order}
    order = [ids[number] for number in plan.members.external_ids if number in ids]
    order += [key for key in _missing_tail(plan, last) if key in held or key in reported]
    if any("column_slipped" in update.risks for update in plan.held):
        return last._replace(order=order)
    return LastList(order, *_count_non_members(plan, erased))


def _is_many(count: int, plan: Plan) -> bool:
    return count >= _MANY_ROWS and count > LARGE_SHARE * len(plan.matches)


def _add_risks_of_rows(plan: Plan, last: LastList, enrolled_names: set[str]) -> None:
    in_file = {person.id for person in plan.matches.values()}
    missing_names = {caseless(person.name) for person in plan.people.values() if person.id not in in_file}
    for update in plan.updates:
        if update.old is None:
            if caseless(update.new.name) in missing_names:
                update.risks.append("new_number")
        elif not update.missing:
            was_last = last.order[-1:] == [update.old.id]
            if _is_new_name(update.old.name, update.new, enrolled_names, may_be_cut=was_last):
                update.risks.append("new_name")
            update.risks += _risks_of_dates(update, reinstated(update.old))


def _is_new_name(old_name: str, new: IdentityRow, enrolled_names: set[str], *, may_be_cut: bool) -> bool:
    """`may_be_cut` says that the old name was in a file's last row, so the new name may merely complete it."""
    if caseless(old_name) in (caseless(new.name), caseless(new.external_id or "")):
        return False
    is_correction = is_small_correction(old_name, new.name) or (may_be_cut and new.name.startswith(old_name))
    return not is_correction or caseless(new.name) in enrolled_names


def _risks_of_dates(update: Update, old: IdentityRow) -> Iterator[Risk]:
    new = update.new
    if old.valid_until and not new.valid_until:
        yield "end_date_removed"
    if _is_shortened(update) and not has_passed(old.valid_until) and _seconds_ago(new.valid_until) > _MAX_BACKDATING:
        yield "end_date_backdated"
    if seconds_of(new.expires_at) < seconds_of(old.expires_at):
        yield "erase_date"


def _is_shortened(update: Update) -> bool:
    old_end = reinstated(update.old).valid_until if update.old and not update.missing else None
    return old_end is not None and seconds_of(update.new.valid_until) < seconds_of(old_end) - _DAY


def _seconds_ago(stored: str | None) -> float:
    return seconds_of(now()) - seconds_of(stored)


def _may_be_someone_else(update: Update, enrolled_names: set[str]) -> bool:
    """Whether a held row may not be about its number's member. A new surname alone is usually a marriage."""
    if update.old is None or "new_name" not in update.risks:
        return "new_number" in update.risks
    old_given, new_given = (name_words(each.name.rpartition(",")[2])[:1] for each in (update.old, update.new))
    return old_given != new_given or caseless(update.new.name) in enrolled_names


def _safe_part(update: Update, enrolled_names: set[str]) -> Update | None:
    """Return what must not wait for a held update's release: a withdrawal of consent, or a renamed member's renewal."""
    old = update.old
    if old is None or "column_slipped" in update.risks or _may_be_someone_else(update, enrolled_names):
        return None
    part = Update(update.row, old, old)
    if update.row.consent == "no":
        part = replace(part, new=with_consent(old, "no"), withdrawn_image_ids=update.withdrawn_image_ids)
    is_renewal = seconds_of(update.new.valid_until) > seconds_of(old.valid_until)
    if update.risks == ["new_name"] and is_renewal and _seconds_ago(old.valid_until) < _MAX_LATE_RENEWAL:
        part.new = part.new._replace(valid_until=update.new.valid_until, expires_at=update.new.expires_at)
    return part if part.changes_anything else None


# A true cancellation brings a new value into its column. A column that slips, or is sorted alone, only moves values
# from one row to another, so what one member loses another gains.


def _slipped_dates(plan: Plan) -> list[Update]:
    shortened = [update for update in plan.updates if _is_shortened(update)]
    moves = {
        update.new.id: (update.old.valid_until, update.new.valid_until)
        for update in plan.updates
        if update.old and update.old.valid_until != update.new.valid_until
    }
    exchanged = {old for old, _ in moves.values()} & {new for _, new in moves.values()}
    exchange_count = sum(exchanged.issuperset(moves.get(update.new.id, [""])) for update in shortened)
    affects_most = len(shortened) >= _MANY_ROWS and len(shortened) > len(plan.matches) / 2
    return shortened if affects_most or _is_many(exchange_count, plan) else []


def _slipped_consents(plan: Plan, last: LastList) -> list[Update]:
    refusing, relenting = list[Update](), list[Update]()
    for update in plan.updates:
        if update.old:
            had_refused, refuses = refuses_in_list(update.old), refuses_in_list(update.new)
            if refuses != had_refused:
                (refusing if refuses else relenting).append(update)
    _, refused_count = _count_non_members(plan, set())
    if (refusing or refused_count > last.refused_count) and (relenting or refused_count < last.refused_count):
        return refusing + relenting
    withdrawing = [update for update in refusing if update.withdrawn_image_ids]
    return withdrawing if _is_many(len(withdrawing), plan) else []


def _slipped_statuses(plan: Plan, last: LastList) -> list[Update]:
    """Only erasures are held for this reason, with the joiners. The mended list undoes a lapse."""
    erasures = [update for update in plan.updates if update.missing == "erase" and update.row.line]
    excluded_count, _ = _count_non_members(plan, set())
    if erasures and excluded_count < last.excluded_count:
        return erasures + [update for update in plan.updates if update.old is None]
    return []


def _count_non_members(plan: Plan, erased: set[str]) -> tuple[int, int]:
    """Count the rows that the filter excludes and that match nobody, and those of them that refuse consent."""
    rows = [
        row
        for number, row in plan.members.excluded.items()
        if number not in plan.matches or plan.matches[number].id in erased
    ]
    excluded_count = sum(row.external_id not in plan.members.blank_filter_ids for row in rows)
    return excluded_count, sum(row.consent == "no" for row in rows)


# A file that is cut between two lines looks whole. But a cut loses only the last rows, so a member has really left if
# the file has a row that used to follow theirs.


def _possibly_cut_off(plan: Plan, last: LastList) -> list[Update]:
    tail = set(_missing_tail(plan, last))
    updates = [update for update in plan.updates if update.new.id in tail]
    # A member's newer contract may have been lost, which leaves their older end date.
    doubted = [update for update in updates if update.missing == "erase" or _is_shortened(update)]
    lapses = [update for update in updates if update.missing == "lapse"]
    if len(lapses) >= _MANY_ROWS:  # the newest member or two often leave, and the whole list undoes a lapse
        doubted += lapses
    # In a list that is sorted by end date, a renewal moves a row to the end, so its earlier place proves nothing.
    others = [
        each for each in plan.updates if each.missing == "erase" and not each.row.line and each.new.id not in tail
    ]
    if others and _is_sorted_by_end_date(plan):
        doubted += [update for update in others if not has_passed(update.new.valid_until)]
    return doubted


def _missing_tail(plan: Plan, last: LastList) -> list[str]:
    """Return the identity ids of the rows with which the last list ended, and which this list lacks."""
    numbers = plan.members.external_ids
    row_counts: Counter[str | None] = Counter(plan.matches[number].id for number in numbers if number in plan.matches)
    # With no earlier list, any member without a row could have been at the end.
    order = last.order or sorted(plan.people, key=lambda key: (not row_counts[key], key))
    lost_counts = Counter(order) - row_counts
    tail = []
    for key in reversed(order):
        if key in plan.people:
            if not lost_counts[key]:
                break
            lost_counts[key] -= 1
            tail.append(key)
    # A list in the order of its numbers, which now ends with someone new, is whole up to that number.
    final = plan.matches.get(numbers[-1]) if numbers else None
    if tail and numbers and not (final and final.id in last.order) and _is_sorted_by_number(plan):
        tail = [key for key in tail if natural_key(plan.people[key].external_id or "") > natural_key(numbers[-1])]
    return tail[::-1]


def _is_sorted_by_number(plan: Plan) -> bool:
    return all(first <= second for first, second in pairwise(map(natural_key, plan.members.external_ids)))


def _is_sorted_by_end_date(plan: Plan) -> bool:
    ends = [seconds_of(row.details.get("valid_until")) for row in plan.members.rows]
    return len(set(ends)) >= _MIN_SORTED_DATES and ends == sorted(ends) and not _is_sorted_by_number(plan)
