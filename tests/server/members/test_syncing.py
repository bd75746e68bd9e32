"""A gallery follows its member list."""

import pytest

from kernelface.store.store import Store
from tests.support.api import enrol, identify, photo, problem
from tests.support.exports import exported, imported
from tests.support.patterns import pattern
from tests.support.sheets import changes, listing, numbered, people, risks, sync


def codes(rows):
    return [(row["line"], row["code"]) for row in rows]


@pytest.fixture
def face(networks, orl):
    return lambda person, shot=0: photo((orl[f"s{person}"][shot], 2.5))


def test_a_list_is_loaded_then_followed_in_one_fit_each(face, api, monkeypatch):
    sheet = listing("1,s1,01.JPG,2020-01-31", "2,s2,02.jpg,", "3,s3,03.jpg,", "4,s4,../04.jpg,", "5,s5,,soon")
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
        patch.delattr("kernelface.server.members.photos.prepare_images")
        repeat = sync(api, sheet, photos).json()
    assert (repeat["unchanged"], repeat["photo_problems"]) == (4, report["photo_problems"])

    enrol(api, "s1", [face(1, 2)])
    sheet = listing("1,S1,01.jpg,2100-01-31", "2,s2,02.jpg,", "3,s3,03.jpg,", "6,s6,,")
    report = sync(api, sheet, photos | {"photos/01.jpg": face(1, 6), "photos/03.jpg": face(3)}).json()
    assert changes(report) == {"1": ["name", "valid_until", "photo"], "3": ["photo"]}
    assert report["changed"][0]["changes"][1] == {"field": "valid_until", "old": "2020-01-31", "new": "2100-01-31"}
    assert [(each["name"], each["action"]) for each in report["missing"]] == [("s4", "report")]
    assert (people(api), api.get("/model").json()["revision"]) == ({"1": 2, "2": 1, "3": 1, "4": 0, "6": 0}, 3)
    assert enrol(api, "S1", [face(1, 2)]).json()["enrolled"][0]["already_enrolled"]


def test_two_photos_that_were_mixed_up_are_put_right(face, api):
    sync(api, listing("1,s1,b.jpg,", "2,s2,a.jpg,"), photos := {"a.jpg": face(1), "b.jpg": face(2)})
    mended = listing("1,s1,a.jpg,", "2,s2,b.jpg,")
    assert risks(sync(api, mended, photos).json()) == {key: ["photo_of_another_member"] for key in "12"}
    assert sync(api, mended, photos, release_all=True).json()["photo_problems"] == []
    assert [identify(api, face(number)).json()["identity"] for number in (1, 2)] == ["s1", "s2"]
    assert people(api) == {"1": 1, "2": 1}


def test_the_advice_on_a_group_photo_is_one_that_a_sheet_can_follow(networks, api, orl):
    group = {"1.jpg": photo((orl["s1"][0], 2), (orl["s2"][0], 2))}
    for _ in range(2):
        (trouble,) = sync(api, listing("1,s1,1.jpg,"), group).json()["photo_problems"]
        assert trouble["code"] == "several_faces"
        assert "`point`" not in trouble["detail"]


def test_a_new_photo_is_compared_with_the_one_that_it_replaces(face, api):
    sync(api, sheet := listing("1,s1,1,", "2,s2,2,"), {"1.jpg": face(1), "2.jpg": face(2)})
    photos = {"1.jpg": face(8), "2.jpg": face(2, 1)}
    report = sync(api, sheet, photos).json()
    assert (risks(report), changes(report)) == ({"1": ["different_face"]}, {"2": ["photo"]})
    assert identify(api, face(1, 2)).json()["identity"] == "s1"
    assert changes(sync(api, sheet, photos, force=True).json()) == {"1": ["photo"]}


def test_a_photo_is_found_by_the_end_of_a_path_or_address_and_unused_files_are_listed(api):
    rows = [r"1,s1,C:\Club\1.pgm,", "2,s2,https://club.example/up/a%20b.pgm?v=2,", "3,s3,x.pgm,", "4,s4,x.pgm,"]
    photos = {"1.pgm": pattern(1), "a b.pgm": pattern(2), "x.pgm": pattern(3), "001005.pgm": pattern(5)}
    report = sync(api, listing(*rows), photos).json()
    assert (people(api), report["unused_photos"]) == ({"1": 1, "2": 1, "3": 0, "4": 0}, ["001005.pgm"])
    assert codes(report["photo_problems"]) == [(4, "enrolled_as_other"), (5, "enrolled_as_other")]


def test_the_gallery_remembers_how_its_list_is_read(api):
    def sheet(*rows):
        return "\n".join(["No;Who;Status;Until;Plan", *rows, ""]).encode("cp1252")

    choices = {"column": ["external_id=No", "name=Who", "valid_until=Until"], "only": "status=active", "keep": "Plan"}
    first = sheet("1;José;Active;03/14/2036;gold", "2;s2;Cancelled;;")
    sync(api, first, dry_run=True, encoding="cp1252", **choices).raise_for_status()
    assert sync(api, first).json()["parameter"] == "encoding"
    assert sync(api, first, encoding="cp1252", **choices).json()["filtered_out"] == 1
    second = sheet("1;José;Cancelled;03/14/2036;gold", "2;Zoë;Active;01/02/2036;day")
    report = sync(api, second).json()
    assert [(each["name"], each["dates"]) for each in report["added"]] == [("Zoë", {"valid_until": "2036-01-02"})]
    assert ([each["name"] for each in report["missing"]], people(api, "metadata")["2"]) == (["José"], {"Plan": "day"})
    assert sync(api, second, only="").json()["missing"] == []
    assert sync(api, numbered(0)).json()["headings"] == ["external_id", "name"]
    sync(api, numbered(0), forget_choices=True).raise_for_status()


def test_a_member_without_consent_has_no_picture(api):
    def sheet(*answers):
        rows = (f"{number},s{number},{answer}" for number, answer in enumerate(answers))
        return listing(*rows, header="external_id,name,Face")

    photos = {f"{number}.pgm": pattern(number) for number in range(4)}
    sync(api, sheet("Yes", "yes", "No", ""), photos, column="consent=Face").raise_for_status()
    assert people(api) == {"0": 1, "1": 1, "2": 0, "3": 0}
    enrol(api, "s0", [pattern(0, 1)])
    report = sync(api, sheet("no", "", "no", "maybe"), photos).json()
    assert (people(api), codes(report["skipped"])) == ({"0": 0, "1": 1, "2": 0, "3": 0}, [(5, "invalid_request")])
    sync(api, sheet("no", "", "no", ""), photos, column="consent=")
    assert people(api) == {"0": 0, "1": 1, "2": 0, "3": 0}
    sync(api, sheet("yes", "", "yes", ""), photos, column="consent=Face")
    assert people(api) == {"0": 1, "1": 1, "2": 1, "3": 0}


def test_a_refusal_counts_in_a_row_that_is_filtered_out_or_held(api):
    def sheet(*rows):
        return listing(*rows, "3,s3,Active,yes,", header="external_id,name,Status,Face,valid_until")

    photos = {f"{number}.pgm": pattern(number) for number in (1, 2, 3)}
    first = sheet("1,s1,Active,yes,", "2,s2,Active,yes,2136-01-31")
    sync(api, first, photos, column="consent=Face", only="Status=Active").raise_for_status()
    report = sync(api, sheet("1,s1,Cancelled,no,", "2,s2,Active,no,"), photos, missing="lapse").json()
    assert (risks(report), changes(report)) == ({"2": ["end_date_removed"]}, {"1": ["pictures"], "2": ["pictures"]})
    assert (people(api), people(api, "lapsed")["1"]) == ({"1": 0, "2": 0, "3": 1}, True)


def test_a_first_photo_that_shows_another_member_is_held(face, api):
    sync(api, listing("1,s1,1,", "2,s2,,"), {"1.jpg": face(1)})
    photos = {"1.jpg": face(1), "2.jpg": face(1, 2), "3.jpg": face(1, 6), "4.jpg": face(4)}
    report = sync(api, listing("1,s1,1,", "2,s2,2,", "3,s3,3,", "4,s4,4,"), photos).json()
    assert (risks(report), people(api)) == ({key: ["different_face"] for key in "23"}, {"1": 1, "2": 0, "4": 1})


def test_an_old_contract_with_a_passed_erase_date_is_passed_over(api):
    rows = ["1,s1,2020-01-01,2021-01-01", "1,s1,2136-01-01,2137-01-01", "2,s2,2020-01-01,2021-01-01"]
    sheet = listing(*rows, header="external_id,name,valid_until,Erase")
    report = sync(api, sheet, column="expires_at=Erase").json()
    assert (list(people(api)), codes(report["skipped"])) == (["1"], [(4, "invalid_request")])


def test_a_visitor_who_joins_is_not_silently_left_with_their_erase_date(api):
    api.post("/identities", json={"name": "s1", "expires_at": "2136-01-31"})
    assert "would be erased" in sync(api, listing("1,s1,,")).json()["skipped"][0]["detail"]


def test_the_end_date_that_a_lapse_saves_follows_a_change_of_zone(api):
    api.patch("/galleries/default?create=true", json={"time_zone": "UTC"})
    sync(api, listing("1,s1,,2136-01-14", "2,s2,,"))
    sync(api, listing("2,s2,,"), missing="lapse")
    api.patch("/galleries/default", json={"time_zone": "America/Los_Angeles"})
    sync(api, listing("1,s1", "2,s2", header="external_id,name"))
    assert people(api, "valid_until")["1"] == "2136-01-15T07:59:59Z"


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

    sync(api, numbered(30).replace(b"\n3,s3\n4,s4", b""), missing=missing).raise_for_status()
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
    monkeypatch.setattr("kernelface.recognition.recipes.Recipe.check_size", lambda *_: 1 / 0)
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
