"""What staff have removed does not come back from an unchanged list and folder."""

import json
from datetime import datetime
from io import BytesIO
from zipfile import ZipFile

import pytest

from tests.support.api import enrol, pgm
from tests.support.exports import exported, imported
from tests.support.patterns import pattern
from tests.support.sheets import listing, people, risks, sync

SHEET = listing("1011,s1,1.pgm,", "1012,s2,2.pgm,")


def photos():
    return {"1.pgm": pattern(1), "2.pgm": pattern(2)}


def left_out(report):
    return [(row["external_id"], row["reason"]) for row in report["left_out"]]


@pytest.fixture
def ids(either_recipe, api):
    sync(api, SHEET, photos()).raise_for_status()
    return people(api, "id")


def test_a_deleted_person_stays_deleted_until_they_are_brought_back(api, ids):
    api.delete(f"/identities/{ids['1011']}")
    report = sync(api, SHEET, photos(), release_all=True).json()
    assert (left_out(report), report["held"], people(api)) == ([("1011", "erased")], [], {"1012": 1})
    sync(api, SHEET, photos(), bring_back="1011")
    assert (left_out(sync(api, SHEET, photos()).json()), people(api)) == ([], {"1011": 1, "1012": 1})


def test_a_deleted_person_stays_deleted_however_their_file_was_enrolled(api):
    enrol(api, "s1", [pattern(1)])
    api.delete(f"/identities/{people(api, 'id')[None]}")
    assert (left_out(sync(api, SHEET, photos()).json()), people(api)) == ([("1011", "erased")], {"1012": 1})


def test_a_deleted_or_replaced_picture_stays_away_and_a_new_file_is_taken(api, ids):
    pictures = people(api, "cover_image_id")
    api.delete(f"/images/{pictures['1011']}").raise_for_status()
    api.put(f"/images/{pictures['1012']}", files={"image": pgm(pattern(2, 1))}).raise_for_status()
    pictures = people(api, "cover_image_id")
    assert left_out(sync(api, SHEET, photos()).json()) == [("1011", "erased"), ("1012", "erased")]
    assert people(api, "cover_image_id") == pictures
    sync(api, SHEET, photos() | {"1.pgm": pattern(1, 1)})
    assert people(api) == {"1011": 1, "1012": 1}


def test_a_record_that_was_merged_away_stays_away(api, ids):
    body = {"source_id": ids["1012"], "external_id": "1011"}
    api.post(f"/identities/{ids['1011']}/merge", json=body, params={"force": True}).raise_for_status()
    assert (left_out(sync(api, SHEET).json()), people(api)) == ([("1012", "merged")], {"1011": 2})
    assert sync(api, listing("1012,s2,,"), missing="erase").json()["missing"] == []
    api.delete(f"/identities/{ids['1011']}")
    assert (sync(api, SHEET, photos()).json()["added"], people(api)) == ([], {})


def test_a_merged_number_that_goes_to_a_newcomer_is_held(api, ids):
    body = {"source_id": ids["1012"], "external_id": "1011"}
    api.post(f"/identities/{ids['1011']}/merge", json=body, params={"force": True}).raise_for_status()
    data = exported(api)
    api.delete("/galleries/default")
    imported(api, data, "default")
    sheet = listing("1011,s1,,", "1012,Zoe Newcomer,,")
    assert risks(sync(api, sheet).json()) == {"1012": ["former_member"]}
    sync(api, sheet, release="1012")
    assert people(api, "name") == {"1011": "s1", "1012": "Zoe Newcomer"}


@pytest.mark.parametrize("row", ["1011,Zoe Newcomer,1.pgm,", "1011,s1,1.pgm,2136-01-31"])
def test_a_newcomer_or_a_renewal_with_an_erased_photo_is_held_and_added_without_it(api, ids, row):
    api.delete(f"/identities/{ids['1011']}")
    sheet = listing(row, "1012,s2,2.pgm,")
    assert risks(sync(api, sheet, photos()).json()) == {"1011": ["former_member"]}
    assert risks(sync(api, sheet).json()) == {"1011": ["may_be_erased"]}
    sync(api, sheet, photos(), release="1011")
    assert (sync(api, sheet, photos()).json()["held"], people(api)) == ([], {"1011": 0, "1012": 1})


def test_a_member_whom_the_list_erased_can_rejoin(api, ids):
    sync(api, listing("1012,s2,2.pgm,"), photos(), missing="erase")
    assert people(api) == {"1012": 1}
    sync(api, SHEET, photos())
    assert people(api) == {"1011": 1, "1012": 1}


def test_a_sync_without_the_folder_does_not_bring_back_a_deleted_person(api, ids):
    api.delete(f"/identities/{ids['1011']}")
    for _ in range(2):
        assert risks(sync(api, SHEET).json()) == {"1011": ["may_be_erased"]}
    sync(api, SHEET, photos())
    assert risks(sync(api, SHEET).json()) == {"1011": ["may_be_erased"]}
    sync(api, listing("1012,s2,2.pgm,"), photos())
    assert len(sync(api, listing("1012,s2,,", "1013,s3,,")).json()["added"]) == 1


@pytest.mark.parametrize("change", ["removed", "recompressed", "never there"])
def test_a_deleted_person_stays_deleted_whatever_happens_to_their_file(api, change):
    others = {"2.pgm": pattern(2)}
    sync(api, SHEET, others if change == "never there" else photos())
    api.delete(f"/identities/{people(api, 'id')['1011']}")
    sync(api, SHEET, others if change == "never there" else photos())
    folder = others | {"1.pgm": pattern(1) ^ 1} if change == "recompressed" else others
    for _ in range(2):
        assert risks(sync(api, SHEET, folder).json()) == {"1011": ["may_be_erased"]}
    assert people(api) == {"1012": 1}
    sync(api, SHEET, folder, release="1011")
    assert (sync(api, SHEET, folder).json()["held"], set(people(api))) == ([], {"1011", "1012"})


@pytest.mark.parametrize("order", [[1, 3, 5, 7], [5, 3, 1, 7]])
def test_only_a_joiner_in_the_deleted_persons_place_is_held_unless_the_list_was_sorted_anew(api, order):
    def sheet(numbers):
        return listing(*(f"{number},s{number},," for number in numbers))

    sync(api, sheet(order))
    api.delete(f"/identities/{people(api, 'id')['3']}")
    assert list(risks(sync(api, sheet([*order, 9])).json())) == ["3"]
    assert list(risks(sync(api, sheet([11, *reversed(order), 9])).json())) == ["11", "3"]


def test_a_deleted_member_whose_row_is_removed_holds_no_joiner_elsewhere_in_the_list(api):
    sync(api, listing("7,s1,,", "2,s2,,", "5,s3,,"))
    api.delete(f"/identities/{people(api, 'id')['2']}")
    report = sync(api, listing("7,s1,,", "5,s3,,", "8,s4,,")).json()
    assert (report["held"], len(report["added"])) == ([], 1)


def test_a_renewal_that_moves_a_row_holds_no_joiner_and_lets_no_deleted_member_back(api):
    rows = [f"{number},s{number},,{2130 + number}-01-31" for number in range(10)]
    sync(api, listing(*rows))
    api.delete(f"/identities/{people(api, 'id')['5']}")
    rows = [*rows[:4], *rows[5:], "10,s10,,2150-01-31", "4,s4,,2150-02-28"]
    assert risks(sync(api, listing(*rows)).json()) == {"5": ["may_be_erased"]}
    rows = [*rows[1:], "0,s0,,2151-01-31", "11,s11,,2151-02-28"]
    assert risks(sync(api, listing(*rows)).json()) == {"5": ["may_be_erased"]}
    assert {"10", "11"} <= people(api).keys()


def test_deleted_members_who_are_still_listed_do_not_stop_the_renewals_of_others(api):
    rows = [f"{number},s{number},,2130-01-31" for number in range(20)]
    sync(api, listing(*rows))
    api.post("/identities/delete", json={"external_ids": ["2", "5", "8"]}).raise_for_status()
    report = sync(api, listing("0,s0,,2131-01-31", *rows[1:], "20,s20,,")).json()
    assert (report["stopped"], list(risks(report))) == (False, ["2", "5", "8"])
    assert (people(api, "valid_until")["0"][:4], len(report["added"])) == ("2131", 1)


def test_a_row_that_is_known_as_an_erased_or_merged_persons_holds_no_joiner(api):
    rows, folder = ["3,s3,3.pgm,", "2,s2,2.pgm,", "1,s1,1.pgm,"], photos() | {"3.pgm": pattern(3)}
    sync(api, listing(*rows), folder)
    ids = people(api, "id")
    api.delete(f"/identities/{ids['3']}")
    body = {"source_id": ids["2"], "external_id": "1"}
    api.post(f"/identities/{ids['1']}/merge", json=body, params={"force": True}).raise_for_status()
    for number in (4, 5):
        rows.append(f"{number},s{number},,")
        report = sync(api, listing(*rows), folder).json()
        assert (report["held"], len(report["added"])) == ([], 1)
    del folder["3.pgm"]
    assert risks(sync(api, listing(*rows), folder).json()) == {"3": ["may_be_erased"]}


def test_a_cut_list_does_not_make_sync_forget_a_deleted_member(api):
    rows = [f"{number},s{number},," for number in range(10)]
    sync(api, listing(*rows))
    api.delete(f"/identities/{people(api, 'id')['7']}")
    for _ in range(2):
        sync(api, listing(*rows[:5])).raise_for_status()
    assert risks(sync(api, listing(*rows)).json()) == {"7": ["may_be_erased"]}


def test_a_pass_whose_listed_erase_date_has_passed_holds_no_joiner(api, monkeypatch):
    class NextDay(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime(2136, 1, 16, tzinfo=tz)

    header = "external_id,name,Erase"
    sync(api, listing("1,s1,2136-01-14", header=header), column="expires_at=Erase")
    api.delete(f"/identities/{people(api, 'id')['1']}")
    monkeypatch.setattr("kernelface.times.datetime", NextDay)
    report = sync(api, listing("1,s1,2136-01-14", "2,s2,2136-01-17", header=header)).json()
    assert (report["held"], people(api)) == ([], {"2": 0})


def test_an_export_carries_what_sync_remembers_and_nothing_of_the_erased_person(api, ids):
    sync(api, SHEET, photos(), date_order="mdy")
    before = ZipFile(BytesIO(exported(api))).read("manifest.json")
    (person,) = (each for each in json.loads(before)["identities"] if each["name"] == "s1")
    api.delete(f"/identities/{ids['1011']}")
    manifest = ZipFile(BytesIO(data := exported(api))).read("manifest.json").decode()
    assert not any(fact in manifest for fact in ['"1011"', '"s1"', *person["sheet_photo"].values()])
    own = json.loads(ZipFile(BytesIO(api.get(f"/identities/{ids['1012']}/export").content)).read("manifest.json"))
    assert own["sync"] is None

    api.delete("/galleries/default")
    imported(api, data, "default")
    report = sync(api, SHEET, photos()).json()
    assert (left_out(report), report["choices"]["date_order"]) == ([("1011", "erased")], "mdy")
