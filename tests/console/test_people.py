from zipfile import ZipFile

from tests.support.api import enrol, enrol_people, first, upload


def leave_only(console, person, filename):
    for image in console.get(f"/identities/{person}/images")["items"]:
        if image["filename"] != filename:
            console.send("DELETE", f"/images/{image['id']}")


def test_the_page_and_the_search_outlast_a_reload(console, orl, expect):
    names = list(first(orl, 30))
    enrol_people(console.client, first(orl, 30, 1), gallery=console.gallery)
    console.open("people")
    expect(console.tiles).to_have_text(names[:24])
    console.press("Next")
    expect(console.tiles).to_have_text(names[24:])
    console.page.reload()
    expect(console.page.get_by_text("Showing 25 to 30 of 30")).to_be_visible()
    expect(console.page.locator(".person canvas")).to_have_count(6)
    console.press("Previous")
    expect(console.tiles).to_have_text(names[:24])
    console.type("Search", "S3")
    expect(console.tiles).to_have_text(["s3", "s30"])
    console.page.reload()
    expect(console.tiles).to_have_text(["s3", "s30"])


def test_rename_move_and_remove_an_image(console, people, expect):
    console.open("people")
    console.open_person("s1")
    console.press("Edit")
    console.type("Name", "s2")
    console.press("Save")
    expect(console.dialog.get_by_role("alert")).to_contain_text("already")
    console.type("Name", "s0")
    console.press("Save")
    expect(console.dialog.get_by_role("heading", level=2)).to_have_text("s0")

    console.press("Move 2.pgm")
    console.type("Whose is it?", "8")
    expect(console.dialog.get_by_role("radio")).to_have_count(1)
    console.dialog.get_by_role("radio", name="s8").check()
    console.press("Move", console.dialog)
    console.press("Remove 1.pgm")
    console.press("Remove", console.dialog)
    expect(console.dialog.get_by_role("listitem")).to_have_count(3)

    console.press("Close")
    expected = {"s0": 3} | {f"s{number}": 5 for number in range(2, 8)} | {"s8": 6}
    expect(console.tiles).to_have_text(list(expected))
    assert console.enrolled() == expected


def test_the_merge_list_starts_with_the_look_alike_and_reaches_everyone(console, orl, expect):
    enrol_people(console.client, first(orl, 30, 2) | {"s99": orl["s2"][5:7]}, gallery=console.gallery)
    console.open("people")
    console.open_person("s2")
    console.press("Merge")
    console.press("Show more")
    expect(console.dialog.get_by_role("radio")).to_have_count(30)
    expect(console.dialog.get_by_role("status")).to_have_text("30 people in this list.")
    expect(console.dialog.locator(".choice").first).to_have_text("s99Most alike")
    console.dialog.get_by_role("radio").first.check()
    console.press("Next", console.dialog)
    console.dialog.get_by_role("heading", name="Name to keep").wait_for()
    console.press("Merge", console.dialog)
    expect(console.dialog.get_by_role("status")).to_have_text("4 images")


def test_a_merge_that_keeps_the_other_name_shows_the_merged_person(console, people, orl, expect):
    enrol(console.client, "s99", orl["s2"][5:7], gallery=console.gallery)
    console.open("people")
    console.open_person("s2")
    console.press("Merge")
    console.dialog.get_by_role("radio", name="s99").check()
    console.press("Next", console.dialog)
    console.dialog.get_by_role("radiogroup", name="Name to keep").get_by_role("radio", name="s99").check()
    console.press("Merge", console.dialog)
    expect(console.dialog.get_by_role("status")).to_have_text("7 images")
    expect(console.dialog.get_by_role("heading", level=2)).to_have_text("s99")
    expect(console.toast).to_contain_text("now one: s99")


def test_number_consent_and_expiry_are_edited_alone_and_exported(console, people, expect):
    path = f"/identities/{people['s1']}"
    console.send("PATCH", f"/galleries/{console.gallery}", {"time_zone": "America/New_York"})
    console.open("people")
    console.open_person("s1")
    console.press("Edit")
    console.send("PATCH", path, {"name": "s0"})
    for label, value in {
        "Member number": "1011",
        "Consent given on": "2020-06-01",
        "Erase after": "2020-06-02",
    }.items():
        console.type(label, value)
    console.press("Save")
    expect(console.page.locator("input:invalid")).to_have_value("2020-06-02")  # it would erase them now
    console.type("Erase after", "2999-01-02")
    console.press("Save")
    expect(console.dialog.locator("dl")).to_contain_text("Jan 2, 2999")

    person = console.get(path)
    assert [person["name"], person["external_id"]] == ["s0", "1011"]
    # Days are the gallery's, though the browser is in Tokyo.
    assert [person["consented_at"][:16], person["expires_at"][:16]] == ["2020-06-01T04:00", "2999-01-03T04:59"]
    with console.page.expect_download() as download:
        console.press("Export")
    with ZipFile(download.value.path()) as archive:
        assert sum(name.endswith(".png") for name in archive.namelist()) == 5
    console.press("Close")
    console.type("Search", "1011")
    expect(console.tiles).to_have_text(["s0"])


def test_photos_go_to_the_person_and_not_to_their_old_name(console, people, orl, expect):
    def add(face):
        console.press("Add photos")
        console.choose("Choose photos", {"new.pgm": face})
        console.press("Enrol")

    console.open("people")
    console.open_person("s2")
    console.send("PATCH", f"/identities/{people['s2']}", {"name": "s0"})
    add(orl["s2"][5])
    console.press("Done")
    expect(console.dialog.get_by_role("status")).to_have_text("6 images")

    console.send("DELETE", f"/identities/{people['s2']}")
    add(orl["s2"][6])
    expect(console.dialog.get_by_role("alert").first).to_contain_text("no longer enrolled")
    assert console.enrolled().keys() == people.keys() - {"s2"}


def test_a_deletion_under_way_cannot_be_cancelled_and_its_failure_is_shown(console, people, expect):
    console.open("people")
    console.open_person("s3")
    console.press("Delete person")
    with console.holding(f"**/identities/{people['s3']}?*") as held:
        console.press("Delete")
    expect(console.dialog.get_by_role("button", name="Cancel")).to_be_disabled()
    console.press("Close", console.dialog)
    for _ in range(3):
        console.page.keyboard.press("Escape")
        expect(console.page.locator("dialog[open]")).to_have_count(2)
    held[0].abort()
    expect(console.dialog.get_by_role("alert")).to_contain_text("did not answer")


def test_someone_whose_last_image_goes_stays_listed(console, people, expect):
    leave_only(console, people["s3"], "s3/1.pgm")
    console.send("PATCH", f"/identities/{people['s3']}", {"valid_until": "2020-01-31"})
    console.open("people")
    console.open_person("s3")
    expect(console.dialog.locator("dl")).to_contain_text("Lapsed afterJan 31, 2020")
    console.press("Move s3/1.pgm")
    expect(console.dialog).to_contain_text("It is their last")
    console.dialog.get_by_role("radio", name="s8").check()
    console.press("Move", console.dialog)
    expect(console.dialog.get_by_role("status")).to_contain_text("No picture")
    console.press("Close")
    expect(console.page.locator(".person").nth(2)).to_have_text("No pictures30 imagesLapsed")
    assert console.enrolled()["s8"] == 6


def test_an_image_is_replaced(console, people, orl, expect):
    console.open("people")
    console.open_person("s3")
    console.press("Replace s3/1.pgm")
    new = {"name": "new.pgm", "mimeType": "application/octet-stream", "buffer": upload(orl["s3"][7])}
    console.page.get_by_label("New photo").set_input_files(new)
    console.press("Replace", console.dialog)
    expect(console.dialog.get_by_role("listitem").last).to_contain_text("new.pgm")
    assert console.enrolled()["s3"] == 5


def test_deletion_by_keyboard_needs_a_confirmation(console, people, expect):
    keyboard, delete = console.page.keyboard, console.page.get_by_role("button", name="Delete person")
    console.open("people")
    console.page.get_by_role("button", name="s3").press("Enter")
    delete.press("Enter")
    expect(console.dialog.get_by_role("button", name="Cancel")).to_be_focused()
    keyboard.press("Enter")
    expect(delete).to_be_focused()
    assert "s3" in console.enrolled()

    keyboard.press("Enter")
    expect(console.dialog.get_by_role("button", name="Cancel")).to_be_focused()
    for key in ("Tab", "Enter"):
        keyboard.press(key)
    expect(console.tiles).to_have_count(7)
    expect(console.page.get_by_role("heading", name="People")).to_be_focused()
    assert "s3" not in console.enrolled()


def test_switching_gallery_shows_that_gallery_alone(console, people, expect):
    console.open("people")
    console.press(f"Gallery {console.gallery}")
    console.dialog.get_by_label("New gallery").fill("visitors")
    console.press("Open")
    expect(console.page.get_by_role("heading", name="Nobody is enrolled here yet")).to_be_visible()
    console.press("Gallery visitors")
    console.type("New gallery", console.gallery.upper())
    console.press("Open")
    expect(console.tiles).to_have_count(8)
    expect(console.page.locator(".switcher")).to_have_text(f"Gallery {console.gallery}")


def test_long_names_fit_a_phone(console, orl, expect):
    name = "s1" * 100
    enrol_people(console.client, {name: orl["s1"][:1], "s2": orl["s2"][:3]}, gallery=console.gallery)
    console.page.set_viewport_size({"width": 320, "height": 640})
    console.open("identify")
    console.identify(orl["s1"][0])
    for view in ("Identify", "People", "Model"):
        console.go_to(view)
        expect(console.page.get_by_role("heading", level=1)).to_have_text(view)
        expect(console.page.get_by_role("main")).to_contain_text(name)
        assert console.page.evaluate("document.documentElement.scrollWidth") == 320, view


def test_a_question_that_is_longer_than_the_screen_opens_at_its_top(console, people, expect):
    console.page.set_viewport_size({"width": 390, "height": 500})
    console.open("people")
    console.open_person("s1")
    console.press("Merge")
    console.dialog.get_by_role("radio").first.check()
    console.press("Next")
    expect(console.page.get_by_role("heading", name="Merge these two records?")).to_be_in_viewport(ratio=1)


def test_a_replacement_with_another_kind_of_warning_is_not_called_someone_else(console, people, orl, expect):
    console.page.route("**/images/*dry_run*", lambda route: route.fulfill(json={"warnings": [{"code": "other_faces"}]}))
    console.open("people")
    console.open_person("s3")
    console.press("Replace s3/1.pgm")
    new = {"name": "new.pgm", "mimeType": "application/octet-stream", "buffer": upload(orl["s3"][7])}
    console.page.get_by_label("New photo").set_input_files(new)
    console.press("Replace", console.dialog)
    expect(console.dialog.get_by_role("heading")).to_have_text("Use this photo?")
    expect(console.dialog).to_contain_text("It shows other people too")
