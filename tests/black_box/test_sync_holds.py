"""A risky change is held, so a damaged list does no harm."""

import random

import pytest

from tests.support.api import problem
from tests.support.patterns import pattern
from tests.support.sheets import changes, listing, numbered, people, risks, sync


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


def damaged(rows, rng):
    """Cut the file, or shift, sort or blank a stretch of one column."""
    rows = [list(row) for row in rows]
    kind, column = rng.choice(["cut", "shift", "sort", "blank"]), rng.randrange(4)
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
    data = listing(*map(",".join, rows))
    return data[: len(data) - rng.randrange(rng.choice([80, len(data)]))] if kind == "cut" else data


@pytest.mark.parametrize("seed", range(2))
def test_no_damage_moves_a_face_removes_an_end_date_or_erases_anyone(either_recipe, api, seed):
    rng = random.Random(seed)
    names = [f"{first} {last}" for first in ("Ann", "Anne", "Jon", "John", "Dev") for last in ("Reed", "Reid", "Lind")]
    names = rng.sample([*names, "Ann Reed"], 16)
    rows = [
        [str(number), name, f"{number}.pgm", f"{rng.randint(13, 28)}/03/{rng.choice([2021, 2136, 2137])}"]
        for number, name in zip(rng.sample(range(1, 1200), 16), names, strict=True)
    ]
    good, photos = listing(*map(",".join, rows)), {row[2]: pattern(index) for index, row in enumerate(rows)}

    def faces():
        everyone = api.get("/identities").json()["items"]
        assert all(person["valid_until"] for person in everyone)
        return {person["id"]: (person["external_id"], person["name"], person["cover_image_id"]) for person in everyone}

    sync(api, good, photos).raise_for_status()
    before = faces()
    assert all(image_id for *_, image_id in before.values())
    for _ in range(40):
        sheet = damaged(rows, rng)
        assert sync(api, sheet, photos, missing="erase").status_code in (200, 409, 422)
        assert faces() == before, sheet.decode()
        sync(api, good, photos, release_all=True).raise_for_status()  # a moved date is the only thing to put back
