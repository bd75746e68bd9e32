"""A risky change is held, so a damaged list does no harm."""

import random

import pytest

from tests.support.api import problem
from tests.support.patterns import pattern
from tests.support.sheets import changes, listing, numbered, people, risks, sync

HEADER = "external_id,name,photo,valid_until,Face,Status"


def test_a_risky_change_is_held_until_it_is_released_and_the_rest_go_on(api):
    sync(api, listing("1,Ann Reed,,2020-01-31", "2,Ben Okafor,,2036-03-14", "3,Jon Lind,,2036-03-14"))
    sheet = listing("1,Ann Reed,,", "2,Dev Shah,,2037-03-14", "3,John Lind,,2037-03-14", "4,s4,,")
    before = people(api, "version")
    report = sync(api, sheet).json()
    assert risks(report) == {"1": ["end_date_removed"], "2": ["new_name"]}
    assert (changes(report), len(report["added"])) == ({"3": ["name", "valid_until"]}, 1)
    assert [people(api, "version")[number] for number in "12"] == [before["1"], before["2"]]
    report = sync(api, sheet, release="2").json()
    assert (list(risks(report)), people(api, "name")["2"]) == (["1"], "Dev Shah")


def test_many_risky_rows_stop_everything_that_is_not_released(api):
    sync(api, numbered(10))
    slipped = listing(*(f"{number + 1},s{number}" for number in range(9)), "50,s50", header="external_id,name")
    report = sync(api, slipped, missing="erase").json()
    assert (report["stopped"], report["postponed"], len(report["held"]), len(people(api))) == (True, 1, 10, 10)
    assert changes(sync(api, slipped, release="5").json()) == {"5": ["name"]}
    assert len(people(api)) == 10
    assert (sync(api, slipped, release_all=True).json()["held"], len(people(api))) == ([], 11)


def test_an_end_date_may_be_brought_forward_but_not_by_years_or_for_many(api):
    def sheet(*ends):
        return listing(*(f"{number},s{number},,{end}" for number, end in enumerate(ends)))

    sync(api, sheet(*["2136-03-14"] * 5))
    report = sync(api, sheet("2135-03-14", "14/03/20", *["2136-03-14"] * 3)).json()
    assert (changes(report), risks(report)) == ({"0": ["valid_until"]}, {"1": ["end_date_backdated"]})
    assert sync(api, sheet(*["2134-03-14"] * 5)).json()["stopped"]


def test_an_erase_date_needs_a_chosen_column_and_is_held_if_it_is_new_or_earlier(api):
    def sheet(year):
        return listing(f"1,s1,{year}-03-14", header="external_id,name,Expires at")

    assert sync(api, sheet(2136)).json()["ignored_columns"] == ["Expires at"]
    assert risks(sync(api, sheet(2136), column="expires_at=Expires at").json()) == {"1": ["erase_date"]}
    assert people(api, "expires_at") == {"1": None}
    sync(api, sheet(2136), release="1")
    assert risks(sync(api, sheet(2135)).json()) == {"1": ["erase_date"]}
    assert changes(sync(api, sheet(2137)).json()) == {"1": ["expires_at"]}


def test_a_new_number_for_a_member_neither_doubles_nor_erases_them(api):
    sync(api, numbered(20))
    report = sync(api, numbered(20).replace(b"\n3,s3", b"\n33,s3"), missing="erase").json()
    assert (risks(report), len(people(api))) == ({"33": ["new_number"], "3": ["list_has_faults"]}, 20)


def test_being_listed_again_undoes_only_the_lapse_that_sync_made(api):
    sync(api, listing("1,s1,,2020-01-31", "2,s2,,2136-01-31", "3,s3,,"))
    before = people(api, "valid_until")
    sync(api, listing("1,s1", "3,s3", header="external_id,name"), missing="lapse", confirm_missing=1)
    assert people(api, "lapsed") == {"1": True, "2": True, "3": False}
    sync(api, listing("1,s1", "2,s2", "3,s3", header="external_id,name"), missing="lapse")
    assert people(api, "valid_until") == before


@pytest.mark.parametrize("missing", ["lapse", "erase"])
def test_a_cut_file_removes_nobody_however_often_it_is_synced(api, missing):
    sync(api, numbered(100))
    assert problem(sync(api, numbered(90) + b"9", missing=missing, confirm_missing=100)) == (422, "invalid_sheet")
    for _ in range(2):
        held = risks(sync(api, numbered(91), missing=missing).json())
        assert held == {str(number): ["list_may_be_cut"] for number in range(91, 100)}
        sync(api, numbered(91)).raise_for_status()  # staff look at the same file, and leave the missing alone
    assert len(sync(api, numbered(91), missing=missing, release_all=True).json()["missing"]) == 9


def without(sheet, *numbers):
    return b"".join(line for line in sheet.splitlines(True) if line.split(b",")[0].decode() not in map(str, numbers))


def test_only_the_exact_number_confirms_an_erasure_from_a_list_that_may_be_cut(api):
    sync(api, numbered(20))
    for count in (10, 18):
        report = sync(api, numbered(count), missing="erase", confirm_missing=2**31 - 1).json()
        assert (len(report["held"]), len(people(api))) == (20 - count, 20)
    sync(api, numbered(10), missing="erase", confirm_missing=10)
    assert len(people(api)) == 10


def test_a_whole_list_erases_its_leavers_even_at_its_first_sync(api):
    for number in range(20):
        api.post("/identities", json={"name": f"s{number}", "external_id": str(number)})
    report = sync(api, without(numbered(20), 5), missing="erase").json()
    assert (report["held"], len(people(api))) == ([], 19)


def test_the_last_member_leaving_holds_nobody_else_and_a_later_joiner_settles_it(api):
    sync(api, numbered(40))
    assert sync(api, without(numbered(39), 5), missing="lapse").json()["held"] == []
    sync(api, numbered(40))
    for _ in range(2):
        assert risks(sync(api, without(numbered(39), 5), missing="erase").json()) == {"39": ["list_may_be_cut"]}
    assert sync(api, without(numbered(41), 5, 39), missing="erase").json()["held"] == []
    assert {"5", "39"}.isdisjoint(people(api))


def test_a_cut_loses_no_newer_contract_and_no_member_who_moved_to_the_end(api):
    rows = [f"{number * 7 % 11},s{number},,{2130 + number}-01-31" for number in range(11)]
    sync(api, listing(*rows))
    assert risks(sync(api, listing(*rows[1:]), missing="erase").json()) == {"0": ["list_may_be_cut"]}
    sync(api, listing(*rows, "0,s0,,2150-01-31"))
    assert risks(sync(api, listing(*rows)).json()) == {"0": ["list_may_be_cut"]}


def test_a_cut_status_is_refused_and_a_cut_name_is_mended_by_the_whole_list(api):
    sheet = listing("1,s1,Active", "2,s2,Active", header="external_id,name,Status")
    sync(api, sheet, only="Status=Active")
    assert problem(sync(api, sheet[:-4], missing="erase")) == (422, "invalid_sheet")
    sheet = numbered(3) + b"3,Zoe Newcomer\n"
    sync(api, sheet[:-7], forget_choices=True)
    assert changes(sync(api, sheet).json()) == {"3": ["name"]}


def test_a_marriage_and_a_months_cancellations_do_not_stop_a_small_club(api):
    def sheet(name, *ends):
        names = [name, *(f"s{number}" for number in range(1, 25))]
        ends = [*ends, *["2136-12-31"] * 25]
        return listing(*(f"{number},{name},,{ends[number]}" for number, name in enumerate(names)))

    sync(api, sheet("Ann Berg"))
    tonight = without(sheet("Ann Kowalski", "2137-12-31", *["2136-01-31"] * 3), 9)
    report = sync(api, tonight, missing="erase").json()
    assert (risks(report), changes(report)) == ({"0": ["new_name"]}, {number: ["valid_until"] for number in "0123"})
    assert (people(api, "name")["0"], len(people(api))) == ("Ann Berg", 24)
    assert changes(sync(api, tonight.replace(b"Ann Kowalski,,2137", b"Mary Berg,,2138")).json()) == {}


def test_end_dates_that_slip_by_a_row_stop_the_sync(api):
    def sheet(years):
        return listing(*(f"{number},s{number},,{year}-01-31" for number, year in enumerate(years)))

    sync(api, sheet([2136, 2137] * 10))
    assert sync(api, sheet([2137, 2136] * 4 + [2136, 2137] * 6)).json()["stopped"]


@pytest.mark.parametrize("field", ["expires_at", "valid_until"])
def test_an_expires_at_column_is_not_ignored_unasked_while_members_have_dates(api, field):
    api.post("/identities", json={"name": "s1", "external_id": "1", field: "2136-01-05"})
    sheet = listing("1,s1,2137-01-05", header="external_id,name,expires_at")
    assert problem(sync(api, sheet)) == (422, "invalid_sheet")
    assert sync(api, sheet, column="expires_at=", dry_run=True).json()["unchanged"] == 1
    assert changes(sync(api, sheet, column=f"{field}=expires_at").json()) == {"1": [field]}


def damaged(rows, rng):
    """Cut the file, or shift, sort or blank a stretch of one column."""
    rows = [list(row) for row in rows]
    kind, column = rng.choice(["cut", "shift", "sort", "blank"]), rng.randrange(6)
    start = rng.choice([0, rng.randrange(len(rows) - 1)])
    end = rng.choice([len(rows), rng.randrange(start + 2, len(rows) + 1)])
    cells = [row[column] for row in rows[start:end]]
    moved = {
        "cut": cells,
        "shift": rng.choice([["", *cells[:-1]], [*cells[1:], ""], [*cells[1:], cells[0]]]),
        "sort": sorted(cells, reverse=rng.random() < 0.5),
        "blank": [cell if rng.random() < 0.5 else "" for cell in cells],
    }
    for row, cell in zip(rows[start:end], moved[kind], strict=True):
        row[column] = cell
    data = listing(*map(",".join, rows), header=HEADER)
    return data[: len(data) - rng.randrange(rng.choice([80, len(data)]))] if kind == "cut" else data


@pytest.mark.parametrize("seed", range(2))
def test_no_damage_moves_or_erases_a_face_removes_an_end_date_or_erases_anyone(either_recipe, api, seed):
    rng = random.Random(seed)
    names = [f"{first} {last}" for first in ("Ann", "Anne", "Jon", "John", "Dev") for last in ("Reed", "Reid", "Lind")]
    names = rng.sample([*names, "Ann Reed"], 16)
    consents = rng.sample(["yes"] * 13 + ["no"] * 3, 16)
    statuses = rng.sample(["Active"] * 13 + ["Cancelled"] * 3, 16)
    rows = [
        [str(number), name, f"{number}.pgm", f"{rng.randint(13, 28)}/03/{rng.choice([2021, 2136, 2137])}", *others]
        for number, name, *others in zip(rng.sample(range(1, 1200), 16), names, consents, statuses, strict=True)
    ]
    good = listing(*map(",".join, rows), header=HEADER)
    photos = {row[2]: pattern(index) for index, row in enumerate(rows)}

    def faces():
        everyone = api.get("/identities").json()["items"]
        assert all(person["valid_until"] for person in everyone)
        return {person["id"]: (person["external_id"], person["name"], person["cover_image_id"]) for person in everyone}

    sync(api, good, photos, column="consent=Face", only="Status=Active").raise_for_status()
    before = faces()
    assert sum(bool(image_id) for *_, image_id in before.values()) == good.count(b"yes,Active")
    for _ in range(40):
        sheet = damaged(rows, rng)
        confirmation = rng.choice([{}, {"confirm_missing": 2**31 - 1}])
        assert sync(api, sheet, photos, missing="erase", **confirmation).status_code in (200, 409, 422)
        after = faces()
        # A shift can push a "no" out of its column, which nothing tells from a true change.
        lost_a_refusal = sheet.count(b",no,") < 3
        for key, (number, name, image_id) in before.items():
            assert key in after, sheet.decode()
            expected_image_id = image_id or (after[key][2] if lost_a_refusal else None)
            assert after[key] == (number, name, expected_image_id), sheet.decode()
        sync(api, good, photos, missing="erase", release_all=True, confirm_missing=16).raise_for_status()
        assert faces() == before
