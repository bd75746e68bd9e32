"""A list that was cut between two lines erases nobody."""

import pytest

from tests.support.sheets import listing, people, risks, sync


@pytest.mark.parametrize(
    "ends",
    [
        [f"{2130 + number}-01-31" for number in range(20)],
        ["2020-01-31"] + [f"{2130 + number}-01-31" for number in range(19)],
        ["2130-06-30"] * 10 + ["2130-12-31"] * 10,
    ],
    ids=["each has their own date", "the first had lapsed", "two dates a year"],
)
def test_a_member_who_renewed_is_not_erased_when_the_list_is_cut_before_their_new_place(api, ends):
    first, *others = [f"{number},s{number},,{end}" for number, end in enumerate(ends)]
    sync(api, listing(first, *others))
    assert risks(sync(api, listing(*others), missing="erase").json()) == {"0": ["list_may_be_cut"]}
    assert len(people(api)) == 20

    whole = sync(api, listing(*others, "0,s0,,2160-01-31"), missing="erase").json()
    assert (whole["held"], people(api, "valid_until")["0"][:4]) == ([], "2160")


def test_lifetime_members_at_the_top_do_not_hide_that_a_list_is_sorted_by_end_date(api):
    lifetime = ["90,s90,,", "91,s91,,Lifetime"]  # most databases sort an empty date first
    first, *others = [f"{number},s{number},,{2130 + number}-01-31" for number in range(20)]
    sync(api, listing(*lifetime, first, *others))
    assert risks(sync(api, listing(*lifetime, *others), missing="erase").json()) == {"0": ["list_may_be_cut"]}


def test_a_list_that_has_lost_its_last_rows_erases_nobody_who_may_have_moved_among_them(api):
    rows = [f"{number},s{number},," for number in range(50)]
    sync(api, listing(*rows))
    by_last_visit = [*rows[1:], rows[0]]
    report = sync(api, listing(*by_last_visit[:-4]), missing="erase").json()
    assert (set(risks(report)), len(people(api))) == ({"0", "47", "48", "49"}, 50)


def test_a_leaver_is_erased_at_once_from_a_list_that_is_sorted_by_number_alone(api):
    rows = [f"{number},s{number},,{2130 + number % 7}-01-31" for number in range(20)]
    sync(api, listing(*rows))
    assert sync(api, listing(*rows[1:]), missing="erase").json()["held"] == []
    assert "0" not in people(api)
