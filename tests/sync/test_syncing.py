"""A gallery follows its member list."""

import pytest

from kernelface.service.state.store import Store
from tests.support.api import enrol, identify, photo, problem, zipped
from tests.support.exports import exported, imported
from tests.support.patterns import pattern
from tests.support.sheets import changes, listing, people


def numbered(count):
    return listing(*(f"{number},s{number}" for number in range(count)), header="external_id,name")


def sync(api, sheet, photos=None, **params):
    files = {"photos": zipped(photos)} if photos else {}
    return api.post("/identities/sync", files=files | {"sheet": sheet}, params=params)


def codes(rows):
    return [(row["line"], row["code"]) for row in rows]


@pytest.fixture
def face(networks, orl):
    return lambda person, shot=0: photo((orl[f"s{person}"][shot], 2.5))


def test_a_list_is_loaded_then_followed_in_one_fit_each(face, api, monkeypatch):
    sheet = listing("1,s1,01.JPG,2020-01-31", "2,s2,02.jpg,", "3,s3,03.jpg,", "4,s4,../02.jpg,", "5,s5,,soon")
    photos = {"photos/01.jpg": face(1), "photos/02.jpg": face(2), "photos/03.jpg": photo()}
    preview = sync(api, sheet, photos, dry_run=True).json()
    assert api.get("/galleries").json()["items"] == []
    report = sync(api, sheet, photos).json()
    for answer in (preview, report):
        assert [(each["name"], each["has_photo"]) for each in answer["added"]] == [
            ("s1", True), ("s2", True), ("s3", False), ("s4", False)
        ]  # fmt: skip
        assert [row["line"] for row in answer["photo_problems"]] == [4, 5]
        assert codes(answer["skipped"]) == [(6, "invalid_request")]
    assert (api.get("/model").json()["revision"], identify(api, face(1, 2)).json()["lapsed"]) == (1, True)

    with monkeypatch.context() as patch:
        patch.delattr(Store, "changing")
        patch.delattr("kernelface.service.sync.applying.prepare")
        repeat = sync(api, sheet, photos).json()
    assert (repeat["unchanged"], repeat["photo_problems"]) == (4, report["photo_problems"])

    enrol(api, "s1", [face(1, 2)])
    sheet = listing("1,s1 b,01.jpg,2100-01-31", "2,s2,02.jpg,", "3,s3,03.jpg,", "6,s6,,")
    report = sync(api, sheet, photos | {"photos/01.jpg": face(1, 6), "photos/03.jpg": face(3)}).json()
    assert changes(report) == {"1": ["name", "valid_until", "photo"], "3": ["photo"]}
    assert report["changed"][0]["changes"][1] == {"field": "valid_until", "old": "2020-01-31", "new": "2100-01-31"}
    assert [(each["name"], each["action"]) for each in report["missing"]] == [("s4", "report")]
    assert (people(api), api.get("/model").json()["revision"]) == ({"1": 2, "2": 1, "3": 1, "4": 0, "6": 0}, 3)
    assert enrol(api, "s1 b", [face(1, 2)]).json()["enrolled"][0]["already_enrolled"]


def test_two_photos_that_were_mixed_up_are_put_right(face, api):
    sync(api, listing("1,s1,b.jpg,", "2,s2,a.jpg,"), photos := {"a.jpg": face(1), "b.jpg": face(2)})
    assert sync(api, listing("1,s1,a.jpg,", "2,s2,b.jpg,"), photos).json()["photo_problems"] == []
    assert [identify(api, face(number)).json()["identity"] for number in (1, 2)] == ["s1", "s2"]
    assert people(api) == {"1": 1, "2": 1}


def test_the_advice_on_a_group_photo_is_one_that_a_sheet_can_follow(networks, api, orl):
    group = {"1.jpg": photo((orl["s1"][0], 2), (orl["s2"][0], 2))}
    for _ in range(2):
        (trouble,) = sync(api, listing("1,s1,1.jpg,"), group).json()["photo_problems"]
        assert trouble["code"] == "several_faces"
        assert "`point`" not in trouble["detail"]


def test_a_strangers_photo_or_a_reused_number_takes_nothing_from_a_member(face, api):
    sync(api, listing("1,s1,1,", "2,s2,2,"), {"1.jpg": face(1), "2.jpg": face(2)})
    enrol(api, "s1", [face(1, 2)])
    report = sync(api, listing("1,s1,1,", "2,s9,2,"), {"1.jpg": face(8), "2.jpg": face(30)}).json()
    assert codes(report["photo_problems"] + report["skipped"]) == [(2, "not_same_person"), (3, "not_same_person")]
    assert (people(api), people(api, "name"), report["missing"]) == ({"1": 2, "2": 1}, {"1": "s1", "2": "s2"}, [])


def test_those_enrolled_before_are_found_by_name_badge_or_shortened_number(api):
    enrol(api, "s1", [pattern(1)])
    enrol(api, "1012", [pattern(2)])
    api.post("/identities", json={"name": "s3", "external_id": "007"})
    enrol(api, "s4", [pattern(4)])
    report = sync(api, listing("1,S1,1.pgm,", "1012,s2,,", "7,s3,,", "4,s4,,", "5,s4,,"), {"1.pgm": pattern(1)}).json()
    assert (report["added"], codes(report["skipped"])) == ([], [(5, "name_conflict"), (6, "name_conflict")])
    assert people(api) == {"1": 1, "1012": 1, "007": 0, None: 1}


@pytest.mark.parametrize("missing", ["lapse", "erase"])
def test_many_missing_members_stop_the_sync_until_it_is_confirmed(api, missing):
    sync(api, numbered(30))
    api.post("/identities", json={"name": "a visitor"})

    def members():
        return [number for number, lapsed in people(api, "lapsed").items() if not lapsed]

    sync(api, numbered(27) + b"27,s27,a bad row\n", missing=missing).raise_for_status()
    assert len(members()) == 29
    for confirmation in ({}, {"confirm_missing": 27}):
        refusal = sync(api, numbered(0), missing=missing, **confirmation)
        assert (problem(refusal), refusal.json()["missing_count"]) == ((409, "many_missing"), 28)
    assert sync(api, numbered(0), missing=missing, dry_run=True).json()["many_missing"]
    assert len(members()) == 29
    sync(api, numbered(0), missing=missing, confirm_missing=28).raise_for_status()
    assert (members(), len(people(api))) == ([None], 31 if missing == "lapse" else 1)
    sync(api, numbered(30), missing=missing)
    assert len(members()) == 31


def test_a_failure_leaves_nothing_behind(api, monkeypatch):
    monkeypatch.setattr("kernelface.matching.recipes.recipe.Recipe.check_size", lambda *_: 1 / 0)
    assert sync(api, listing("1,s1,1.pgm,", "2,s2,,"), {"1.pgm": pattern(1)}).status_code == 500
    assert people(api) == {}


def test_only_the_columns_asked_for_reach_the_metadata(api):
    api.post("/identities", json={"name": "s1", "external_id": "1", "metadata": {"locker": 4}})
    for plan, metadata in (("gold", {"locker": 4, "Plan": "gold"}), ("", {"locker": 4})):
        sync(api, listing(f"1,{plan},x", header="external_id,Plan,IBAN"), keep="plan").raise_for_status()
        assert people(api, "metadata") == {"1": metadata}


def test_an_export_remembers_which_picture_was_the_sheets(api):
    sync(api, sheet := listing("1,s1,1.pgm,"), {"1.pgm": pattern(1)})
    data = exported(api)
    api.delete("/galleries/default")
    imported(api, data, "default")
    assert changes(sync(api, sheet, {"1.pgm": pattern(1, 1)}).json()) == {"1": ["photo"]}
    assert people(api) == {"1": 1}
