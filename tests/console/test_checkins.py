"""The Check-ins page, and the settings that go with it."""

import csv
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from openpyxl import load_workbook

from tests.console.driver import MARKUP
from tests.support.api import enrol, identify
from tests.support.checkins import time_ago
from tests.support.receiver import Receiver


@pytest.fixture
def settings(console, people):
    return lambda **body: console.send("PATCH", f"/galleries/{console.gallery}", body).json()


@pytest.fixture
def log(console, people, settings):
    """The names in the table, with the log on."""
    settings(keep_checkins_days=30)
    return console.page.locator("td:first-child")


def came(console, identity_id, **ago):
    console.send("POST", "/checkins", {"identity_id": identity_id, "at": time_ago(**ago)})


def test_the_log_is_turned_on_listed_filtered_downloaded_and_erased(console, people, orl, expect):
    names = console.page.locator("td:first-child")
    console.open("checkins")
    console.press("Turn on")
    console.page.get_by_text("No check-ins to show").wait_for()
    for name in ("s2", "s3"):
        identify(console.client, orl[name][0], gallery=console.gallery, checkin=True)
    expect(names).to_have_text(["s3", "s2"])

    console.go_to("s2")
    expect(names).to_have_text(["s2"])
    expect(console.page.locator(".page-head")).to_contain_text("Of s2.")
    with console.page.expect_download() as download:
        console.press("Download CSV")
    rows = csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines())
    assert [row["name"] for row in rows] == ["s2"]
    with console.page.expect_download() as download:
        console.press("Download for Excel")
    with download.value.path().open("rb") as file:
        assert [cell.value for cell in load_workbook(file).active["A"]] == ["name", "s2"]
    console.type("To", "2020-01-01")
    expect(names).to_have_count(0)

    console.go_to("Settings")
    console.press("Turn off and erase")
    console.press("Erase")
    console.page.get_by_text("Nobody's visit is recorded").wait_for()
    assert console.get("/checkins")["items"] == []


def test_new_rows_come_after_earlier_ones_are_shown_and_after_an_outage(console, people, log, expect):
    for hours in range(60, 0, -1):
        came(console, people["s1"], hours=hours)
    console.open("checkins")
    console.press("Show earlier")
    expect(log).to_have_count(60)
    console.page.route("**/checkins?*", lambda route: route.abort(), times=1)
    came(console, people["s2"], minutes=2)
    console.page.get_by_text("New check-ins are not coming in").wait_for()
    came(console, people["s3"], minutes=1)
    expect(log).to_have_text(["s3", "s2", *["s1"] * 60])
    expect(console.page.get_by_text("New check-ins are not coming in")).to_have_count(0)


def test_staff_search_check_in_and_remove_a_wrong_row(console, people, log, expect):
    console.send("PATCH", f"/identities/{people['s1']}", {"name": MARKUP, "external_id": "101"})
    came(console, people["s2"], hours=1)
    console.open("checkins")
    console.type("Name or member number", "999")
    expect(console.page.get_by_text("Nobody has such a name or number.")).to_be_visible()
    console.type("Name or member number", "101")
    expect(log).to_have_count(0)
    console.press(f"Check in: {MARKUP} 101")
    expect(console.page.locator("tbody tr")).to_contain_text([MARKUP])
    console.press(f"Check in: {MARKUP} 101")
    expect(console.toast).to_contain_text("was already checked in")

    yesterday = (datetime.now(ZoneInfo("Asia/Tokyo")) - timedelta(days=1)).strftime("%Y-%m-%d")
    console.press(f"Came earlier: {MARKUP} 101")
    console.type("Day and time", "2999-01-01T18:30")
    expect(console.dialog.locator("input:out-of-range")).to_be_visible()
    console.type("Day and time", f"{yesterday}T18:30")
    console.press("Check in", console.dialog)
    expect(log).to_have_count(2)
    console.page.get_by_role("button", name="Remove the check-in").last.click()
    console.press("Remove", console.dialog)
    expect(log).to_have_count(1)
    *_, kept = items = console.get("/checkins")["items"]
    assert (len(items), kept["at"], kept["source"]) == (2, f"{yesterday}T09:30:00Z", "hand")


def test_a_person_is_checked_in_from_their_page_which_leads_to_their_visits(console, people, log, expect):
    came(console, people["s2"], hours=1)
    console.open("people")
    console.open_person("s3")
    console.press("Check in")
    expect(console.toast).to_contain_text("s3 is checked in")
    console.press("Visits")
    expect(log).to_have_text(["s3"])


def test_someone_who_often_comes_by_hand_gets_a_picture_there_and_then(console, people, log, expect):
    for days in (1, 2):
        came(console, people["s1"], days=days)
    console.page.context.grant_permissions(["camera"])
    console.open("checkins")
    needs = console.page.get_by_text("is often checked in by hand")
    needs.wait_for()
    console.page.wait_for_timeout(1_000)  # times are stored in whole seconds
    console.press("Take a picture: s1")
    console.press("Take picture")
    console.press("Enrol")
    console.press("Done")
    expect(needs).to_have_count(0)
    assert console.enrolled()["s1"] == 6


def test_an_old_settings_page_erases_nothing_unseen(console, settings, log, orl, expect):
    console.open("settings")
    console.type("Days to keep each check-in", "60")
    settings(keep_checkins_days=365)
    console.press("Save")
    expect(console.toast).to_contain_text("was changed elsewhere")
    expect(console.page.get_by_label("Days to keep each check-in")).to_have_value("365")

    enrol(console.client, "s9", orl["s9"][:1], gallery=console.gallery)
    console.page.get_by_label("Time zone").select_option("Europe/Berlin")
    console.page.get_by_label("Least time").select_option("2 hours")
    console.press("Save days and visits")
    expect(console.toast).to_contain_text("are saved")
    saved = {"keep_checkins_days": 365, "time_zone": "Europe/Berlin", "checkin_interval_seconds": 7_200}
    assert settings().items() >= saved.items()

    console.press("Delete gallery")
    expect(console.dialog).to_contain_text("9 people")
    enrol(console.client, "s10", orl["s10"][:1], gallery=console.gallery)
    console.type("Type its name to confirm", console.gallery)
    console.press("Delete")
    expect(console.dialog).to_contain_text("10 people")
    assert len(console.enrolled()) == 10
    console.press("Delete")
    expect(console.toast).to_contain_text("is deleted")


def test_a_webhook_is_set_shown_failing_mended_and_removed(console, people, log, settings, expect):
    with Receiver() as receiver:
        receiver.status, receiver.headers = 503, {"retry-after": "300"}  # so that only the button retries
        console.open("settings")
        console.type("Address", receiver.url)
        console.page.get_by_label("Post removed check-ins").check()
        console.press("Save webhook")
        secret = console.page.get_by_label("Signing secret")
        console.page.get_by_text("None is waiting").wait_for()
        saved = console.get(f"/galleries/{console.gallery}/webhook")
        assert (saved["secret"], saved["removals"]) == (secret.input_value(), True)
        came(console, people["s1"], hours=1)
        console.page.get_by_text("1 check-in could not be posted").wait_for()
        receiver.status = 410
        console.press("Save and try now")
        expect(console.toast).to_contain_text("the try failed. The receiver answered 410")
        expect(console.page.get_by_text("Nothing more is tried until")).to_be_visible()
        console.go_to("Check-ins")
        came(console, people["s2"], hours=1)
        console.page.get_by_text("2 check-ins could not be posted").wait_for()
        console.go_to("Settings")
        console.page.get_by_role("button", name="Save and try now").wait_for()
        receiver.status = 204
        console.press("Save and try now")
        expect(console.toast).to_contain_text("accepted what was sent")
        console.press("Remove webhook")
        console.press("Remove")
        expect(secret).to_have_value("")
        assert settings()["webhook"] is None


def test_a_phone_shows_a_rows_name_on_one_line_and_its_button(console, people, log, expect):
    console.send("PATCH", f"/identities/{people['s1']}", {"name": "Maximiliana Bergerdorff"})
    came(console, people["s1"], hours=1)
    console.page.set_viewport_size({"width": 390, "height": 800})
    console.open("checkins")
    expect(console.page.get_by_role("button", name="Remove the check-in")).to_be_in_viewport(ratio=1)
    assert log.locator("bdi").evaluate("name => name.getClientRects().length") == 1


def test_each_erase_dialog_counts_the_check_ins(console, people, log, expect):
    for name, days in (("s1", 1), ("s1", 10), ("s2", 2)):
        came(console, people[name], days=days)
    console.open("settings")
    console.type("Days to keep each check-in", "5")
    questions = {"Save": "the 1 check-in older", "Turn off and erase": "3 check-ins", "Delete gallery": "3 check-ins"}
    for button, words in questions.items():
        console.press(button)
        expect(console.dialog).to_contain_text(words)
        console.press("Cancel")
    console.go_to("People")
    console.open_person("s1")
    console.press("Delete person")
    expect(console.dialog).to_contain_text("their 2 check-ins")


def test_the_log_follows_what_is_removed_elsewhere(console, people, log, settings, expect):
    for name in ("s1", "s2", "s3"):
        came(console, people[name], hours=1)
    console.open("checkins")
    expect(log).to_have_text(["s3", "s2", "s1"])
    console.send("DELETE", f"/identities/{people['s2']}")
    expect(log).to_have_text(["s3", "s1"])
    console.send("DELETE", f"/checkins/{console.get('/checkins')['items'][0]['id']}")
    expect(log).to_have_text(["s3"])
    settings(keep_checkins_days=None)
    expect(console.page.get_by_text("The check-in log is off")).to_be_visible()


@pytest.mark.parametrize("search", ["lovelace, ada", "471"])
def test_search_takes_the_surname_first_and_part_of_a_number(console, people, log, search, expect):
    console.send("PATCH", f"/identities/{people['s1']}", {"name": "Ada Lovelace", "external_id": "104711"})
    for name in ("s1", "s2"):
        came(console, people[name], hours=1)
    console.open("checkins")
    console.type("Name or member number", search)
    expect(log).to_have_text(["Ada Lovelace104711"])
    expect(console.page.get_by_label("By hand").locator("strong")).to_have_text(["Ada Lovelace"])
    console.go_to("People")
    console.type("Search", search)
    expect(console.tiles).to_have_text(["Ada Lovelace"])


def test_a_hold_on_erasure_is_shown_without_a_reload(console, log, expect):
    def held(route):
        route.fulfill(json=route.fetch().json() | {"erasure_held_until": "2040-01-01T00:00:00Z"})

    console.open("checkins")
    console.page.route(f"**/galleries/{console.gallery}?*", held)
    expect(console.page.get_by_text("not erased until Jan 1, 2040")).to_be_visible()
    console.page.unroute_all(behavior="ignoreErrors")
