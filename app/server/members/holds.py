"""Find the updates that a damaged list could have caused, and hold each of them until someone releases it."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import pairwise
from time import time

from ...errors import Code
from ...gallery.folders import natural_key
from ...gallery.names import caseless
from ...times import has_passed, seconds_of
from .cells import is_small_correction, name_words
from .member_list import end_of
from .memory import LastList, refuses_in_list, reinstated, with_consent
from .plan import LARGE_SHARE, Plan, Update
from .schemas import Risk

_MANY_ROWS = 3  # one mistake, such as two swapped photos, touches two rows
_MIN_SORTED_DATES = 8  # fewer different dates could be in order by chance: 8 are, in 1 list of 40,320
_DAY = 86_400  # seconds
_MAX_BACKDATING = 365 * _DAY  # a cancellation is entered within weeks, but 14/03/2036 cut to 14/03/20 lies years back
_MAX_LATE_RENEWAL = 31 * _DAY  # after a longer gap, a new surname is more likely a new member with the old number


def decide(plan: Plan) -> None:
    """Sort the plan's updates into applied and held. If many share a risk, apply only the released updates."""
    plan.updates = [update for update in plan.updates if not update.is_left_out]
    in_file = {person.id for person in plan.matches.values()}
    missing_names = {caseless(person.name) for person in plan.people.values() if person.id not in in_file}
    for update in plan.updates:
        if update.old is None and caseless(update.new.name) in missing_names:
            update.risks.append("new_number")
        update.risks += _risks_of_changes(plan, update)
    for update in [*_slipped_dates(plan), *_slipped_consents(plan), *_slipped_statuses(plan)]:
        update.risks.append("column_slipped")
    for update in _possibly_cut_off(plan):
        update.risks.append("list_may_be_cut")

    held_rows = [update for update in plan.updates if not update.missing and _is_held(plan, update)]
    risk_counts = Counter(risk for update in held_rows for risk in set(update.risks))
    plan.is_stopped = _is_many(plan, max(risk_counts.values(), default=0))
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


def outline_of_list(plan: Plan) -> LastList:
    """Return what the next sync compares its list with. Whatever is still in doubt is carried over."""
    erased = {update.new.id for update in plan.applied if update.missing == "erase"}
    ids: dict[str | None, str | None] = {row.external_id: None for row in plan.left_out if row.reason == "erased"}
    ids |= {each.row.external_id: None for each in plan.held if {"no_photo_folder", "former_member"} & set(each.risks)}
    ids |= {update.row.external_id: update.new.id for update in plan.applied if update.old is None}
    ids |= {number: person.id for number, person in plan.matches.items() if person.id not in erased}
    order = [ids[number] for number in plan.members.external_ids if number in ids]

    in_doubt = {update.new.id for update in plan.held}
    in_doubt |= {update.new.id for update in plan.applied if update.missing == "report" and plan.last.order}
    order += [identity_id for identity_id in _missing_tail(plan) if identity_id in in_doubt]
    if any("column_slipped" in update.risks for update in plan.held):
        return plan.last._replace(order=order)
    return LastList(order, *_count_non_members(plan, erased))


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
    # Only the exact number shows that someone has looked at this list. An erasure needs that, since it is final.
    return plan.options.missing != "erase" or plan.options.confirm_missing == plan.removal_count


def _is_many(plan: Plan, count: int) -> bool:
    return count >= _MANY_ROWS and count > LARGE_SHARE * len(plan.matches)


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
    """Only erasures are held for this reason, with the joiners. The mended list undoes a lapse."""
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
    doubted = [update for update in in_tail if update.missing == "erase" or _is_shortened(update)]
    lapses = [update for update in in_tail if update.missing == "lapse"]
    if len(lapses) >= _MANY_ROWS:  # the newest member or two often leave, and the whole list undoes a lapse
        doubted += lapses
    # In a list that is sorted by end date, a renewal moves a row to the end, so its earlier place proves nothing.
    erasures = [update for update in plan.updates if update.missing == "erase" and not update.row.line]
    if erasures and _is_sorted_by_end_date(plan):
        doubted += [update for update in erasures if not has_passed(update.new.valid_until)]
    return doubted


def _missing_tail(plan: Plan) -> list[str]:
    """Return the identity ids of the rows with which the last list ended, and which this list lacks."""
    numbers = plan.members.external_ids
    row_counts: Counter[str | None] = Counter(plan.matches[number].id for number in numbers if number in plan.matches)
    # With no earlier list, any member without a row could have been at the end.
    order = plan.last.order or sorted(plan.people, key=lambda key: (not row_counts[key], key))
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
    if tail and numbers and not (final and final.id in plan.last.order) and _is_sorted_by_number(plan):
        tail = [key for key in tail if natural_key(plan.people[key].external_id or "") > natural_key(numbers[-1])]
    return tail[::-1]


def _is_sorted_by_number(plan: Plan) -> bool:
    return all(first <= second for first, second in pairwise(map(natural_key, plan.members.external_ids)))


def _is_sorted_by_end_date(plan: Plan) -> bool:
    ends = list(map(end_of, plan.members.rows))
    return len(set(ends)) >= _MIN_SORTED_DATES and ends == sorted(ends) and not _is_sorted_by_number(plan)
