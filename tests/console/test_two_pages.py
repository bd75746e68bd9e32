"""Two pages are open on one gallery. Neither changes anything that its user was not shown."""

import pytest

from tests.support.api import enrol
from tests.support.sheets import sync

CHANGED = "changed elsewhere"

pytestmark = pytest.mark.usefixtures("people")


def keep_for(console, days, verb="Save"):
    console.type("Days to keep each check-in", str(days))
    console.press(verb)


def edit(console, name, label, value):
    console.open("people")
    console.open_person(name)
    console.press("Edit")
    console.type(label, value)


def save(console):
    console.press("Save")
    console.page.get_by_role("button", name="Save").wait_for(state="detached")


def test_a_stale_page_neither_shortens_the_log_nor_turns_it_back_on(console, colleague, expect):
    path = f"/galleries/{console.gallery}"
    console.send("PATCH", path, {"keep_checkins_days": 30})
    console.open("settings")
    console.stop_following()
    colleague.open("settings")
    keep_for(colleague, 365)
    expect(colleague.toast).to_have_text(f"{console.gallery}: Check-ins are kept for 365 days.")
    keep_for(console, 60)
    expect(console.toast).to_contain_text(CHANGED)
    expect(console.page.get_by_label("Days to keep")).to_have_value("365")

    colleague.press("Turn off and erase")
    colleague.press("Erase")
    expect(colleague.toast).to_contain_text("No check-ins are kept")
    keep_for(console, 400)
    expect(console.page.get_by_role("button", name="Turn on")).to_be_visible()
    assert console.get(path)["keep_checkins_days"] is None


def test_saving_one_card_keeps_the_edits_in_others_unless_their_setting_changed_elsewhere(console, expect):
    path, field = f"/galleries/{console.gallery}", console.page.get_by_label
    console.open("settings")
    field("Time zone").select_option("Asia/Tokyo")
    field("CompreFace clients").check()
    console.type("Threshold", "0.3")
    console.send("PATCH", path, {"photo_check_threshold": 0.7})
    keep_for(console, 30, "Turn on")
    expect(console.page.get_by_role("button", name="Turn off and erase")).to_be_visible()
    expect(field("Threshold")).to_have_value("0.7")
    console.press("Save days and visits")
    expect(console.toast).to_contain_text("The settings are saved.")
    saved = console.get(path)
    assert (saved["keep_checkins_days"], saved["time_zone"], saved["compreface_checkins"]) == (30, "Asia/Tokyo", True)


@pytest.mark.parametrize("remade", ["before the question", "during the question"])
def test_a_stale_page_erases_nothing_in_a_gallery_that_was_made_again(console, orl, remade, expect):
    path = f"/galleries/{console.gallery}"
    console.send("PATCH", path, {"keep_checkins_days": 30})
    console.open("settings")
    console.stop_following()
    if remade == "during the question":
        console.press("Turn off and erase")
        console.dialog.wait_for()
    console.send("DELETE", path)
    person = enrol(console.client, "s1", orl["s1"][:1], gallery=console.gallery).json()["identity"]
    console.send("PATCH", path, {"keep_checkins_days": 30})
    console.send("POST", "/checkins", {"identity_id": person["id"]})
    console.press("Erase" if remade == "during the question" else "Turn off and erase")
    expect(console.page.get_by_text("This gallery was deleted elsewhere")).to_be_visible()
    assert len(console.get("/checkins")["items"]) == 1


def test_settings_follow_a_change_made_elsewhere(console, expect):
    console.open("settings")
    expect(console.page.get_by_label("Days to keep")).to_have_value("90")
    console.send("PATCH", f"/galleries/{console.gallery}", {"keep_checkins_days": 7})
    expect(console.page.get_by_label("Days to keep")).to_have_value("7")


def test_a_deleted_gallery_does_not_come_back_by_a_change_of_model(console, colleague, expect):
    console.open("model")
    console.type("Strangers who may be named, in %", "0.1")
    colleague.open("settings")
    colleague.press("Delete gallery")
    colleague.type("Type its name to confirm", console.gallery)
    colleague.press("Delete")
    expect(colleague.toast).to_contain_text("is deleted")
    console.press("Try this change")
    expect(console.page.locator(".alert:not(:empty)")).to_have_text("This gallery no longer exists.")
    assert console.get(f"/galleries/{console.gallery}")["code"] == "gallery_not_found"


def test_an_edit_does_not_overwrite_one_that_was_made_meanwhile(console, colleague, people, expect):
    edit(console, "s1", "Member until", "2040-01-01")
    edit(colleague, "s1", "Member until", "2050-01-01")
    save(colleague)
    console.press("Save")
    expect(console.dialog).to_contain_text(CHANGED)
    expect(console.page.get_by_label("Member until")).to_have_value("2050-01-01")
    assert console.get(f"/identities/{people['s1']}")["valid_until"].startswith("2050")


def test_someone_who_has_changed_is_shown_again_before_they_are_deleted(console, colleague, orl, expect):
    console.open("people")
    console.open_person("s1")
    console.press("Delete person")
    edit(colleague, "s1", "Member number", "1011")
    save(colleague)
    enrol(console.client, "s1", orl["s1"][5:7], gallery=console.gallery)
    console.press("Delete")
    expect(console.dialog.get_by_role("heading")).to_have_text("Delete s1 (1011)?")
    expect(console.dialog).to_contain_text("their 7 images")
    assert "s1" in console.enrolled()
    console.press("Delete")
    expect(console.tiles).to_have_count(7)


def test_an_image_that_has_moved_is_not_erased_from_its_new_owner_unasked(console, people, expect):
    console.open("people")
    console.open_person("s1")
    console.press("Remove s1/2.pgm")
    image = console.get(f"/identities/{people['s1']}/images")["items"][1]
    console.send("PATCH", f"/images/{image['id']}", {"identity_id": people["s2"]})
    console.press("Remove", console.dialog)
    expect(console.dialog).to_contain_text("It is erased from s2")
    assert console.enrolled()["s2"] == 6


def test_a_sync_erases_only_those_who_were_listed(console, people, expect):
    for name in ("s1", "s2"):
        console.send("PATCH", f"/identities/{people[name]}", {"external_id": name[1]})
    sync(console.client, b"external_id,name\n2,s2\n1,s1\n", gallery=console.gallery).raise_for_status()
    erased = console.dialog.get_by_label("Erased for good").locator("strong")
    console.open("people")
    console.press("Sync a list")
    console.choose("Choose list", {"members.csv": b"external_id,name\n1,s1\n"})
    console.page.get_by_label("Members who are not in the list").select_option("erase")
    console.press("Show changes")
    expect(erased).to_have_text(["s2"])
    for name, number in (("s2", None), ("s3", "3")):
        console.send("PATCH", f"/identities/{people[name]}", {"external_id": number})
    console.press("Apply")
    expect(erased).to_have_text(["s3"])
    assert len(console.enrolled()) == 8


def test_a_webhook_that_was_set_meanwhile_is_not_replaced(console, expect):
    console.open("settings")
    console.type("Address", "https://first.example/")  # the log is off, so nothing is posted
    console.send("PUT", f"/galleries/{console.gallery}/webhook", {"url": "https://second.example/"})
    console.press("Save webhook")
    expect(console.toast).to_contain_text(CHANGED)
    expect(console.page.get_by_label("Address")).to_have_value("https://second.example/")
