"""A member list, chosen in the browser."""

import os

from tests.support.api import pgm, photo
from tests.support.sheets import listing, sync


def sheet(*rows):
    return {"members.csv": "\r\n".join(["No;First;Last;Photo;Valid until", *rows, ""]).encode("cp1252")}


def test_a_list_is_mapped_previewed_and_applied(console, orl, expect, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for name in ("s1", "s2"):
        (folder / f"{name}.pgm").write_bytes(pgm(orl[name][0]))
    console.open("people")
    console.press("Sync a list")
    console.choose("Choose list", sheet("1;s1;é;S1.pgm;01/02/2036", "2;s2;b;s2.pgm;", "3;s3;c;s3.pgm;", "4;s4;d;;x"))
    console.choose("Choose photo folder", folder)
    console.page.set_viewport_size({"width": 390, "height": 700})
    console.press("Show changes")
    console.page.get_by_label("Encoding").select_option(label="é (Western European)")
    console.press("Show changes")
    expect(console.dialog.get_by_text("Choose which column is which")).to_be_in_viewport(ratio=1)
    console.page.get_by_text("Choose which column is which").click(trial=True)  # and the buttons do not cover it
    for label, heading in {"Member number": "No", "Name": "First", "Rest of the name": "Last"}.items():
        console.page.get_by_label(label, exact=True).select_option(heading)
    expect(console.dialog.get_by_role("checkbox", name="Keep")).to_have_count(0)  # no column is left over to keep
    console.press("Show changes")
    expect(console.dialog.get_by_role("alert")).to_contain_text("Day and month cannot be told apart")
    console.page.get_by_label("Dates", exact=True).select_option("dmy")
    console.press("Show changes")
    expect(console.dialog.get_by_role("status")).to_contain_text("Nothing is changed yet: 3 new")
    expect(console.dialog.get_by_label("Skipped rows")).to_contain_text(
        'Line 5: "x" is not a clear date, in "Valid until"'
    )
    expect(console.dialog.get_by_label("New")).to_contain_text("Member until 2036-02-01")
    assert console.enrolled() == {}
    console.press("Apply")
    console.press("Done")
    expect(console.tiles).to_have_text(["s1 é", "s2 b", "s3 c"])
    assert console.enrolled() == {"s1 é": 1, "s2 b": 1, "s3 c": 0}
    assert console.get("/identities")["items"][0]["valid_until"][:10] == "2036-02-01"

    console.press("Sync a list")  # the gallery has remembered every choice
    console.choose("Choose list", sheet("1;s1;é;S1.pgm;01/02/2037"))
    console.press("Show changes")
    expect(console.dialog.get_by_label("Changed")).to_contain_text("Member until: 2036-02-01 → 2037-02-01")
    console.press("Back")
    console.page.get_by_text("Columns, rows and dates").click()
    expect(console.page.get_by_label("Rest of the name")).to_have_value("Last")
    console.page.get_by_label("Forget how earlier lists were read").check()
    console.press("Show changes")
    expect(console.page.get_by_label("Encoding")).to_be_visible()


def test_the_face_that_was_taken_from_a_photo_with_a_bystander_is_shown(console, orl, expect, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    (folder / "1.jpg").write_bytes(photo((orl["s1"][0], 3), (orl["s5"][0], 0.42)))
    console.open("people")
    console.press("Sync a list")
    console.choose("Choose list", {"members.csv": listing("1,s1,1.jpg,")})
    console.choose("Choose photo folder", folder)
    console.press("Show changes")
    problems = console.dialog.get_by_label("Photos to look at")
    expect(problems).to_contain_text("It shows other people too")
    console.press("Apply")
    expect(problems.get_by_role("img", name="The enrolled face").locator("canvas")).to_be_visible()


def test_held_changes_are_released_one_by_one_or_together(console, expect):
    sync(console.client, listing("1,s1,,2020-01-31", "2,s2,,"), gallery=console.gallery)
    console.open("people")
    console.press("Sync a list")
    console.choose("Choose list", {"members.csv": listing("1,s1,,", "2,s9,,")})
    console.press("Show changes")
    held = console.dialog.get_by_label("Held")
    expect(held).to_contain_text("Member until: 2020-01-31 → none. The membership would lose its end date.")
    held.get_by_label("s2").check()
    console.press("Release ticked")
    expect(console.dialog.get_by_role("status")).to_contain_text("1 changed, 0 unchanged, 0 missing, 0 skipped, 1 held")
    console.press("Release all")
    expect(console.dialog.get_by_role("status")).to_contain_text("2 changed")
    assert list(console.enrolled()) == ["s1", "s2"]
    console.press("Apply")
    console.press("Done")
    expect(console.tiles).to_have_text(["s1", "s9"])


def test_no_erase_date_is_preselected_and_a_mended_list_keeps_its_choices(console, expect, tmp_path):
    (path := tmp_path / "members.csv").write_text("No,Name,Status,Expires at\n1,s1,Active,2036-03-14\n")
    console.open("people")
    console.press("Sync a list")
    console.choose("Choose list", path)
    console.press("Show changes")
    console.page.get_by_label("Member number", exact=True).select_option("No")
    expect(console.page.get_by_label("Erase after")).to_have_value("")
    console.page.get_by_label("Only rows where").select_option("Status")
    console.page.get_by_label("Is", exact=True).fill("active")
    path.write_text(path.read_text() + "2,s2,Cancelled,\n3,s3,Active,\n")
    os.utime(path, (1_000, 1_000))
    console.press("Show changes")
    expect(console.dialog.get_by_role("alert")).to_have_text(
        "The list has changed since you chose it. Choose it again."
    )
    console.choose("Choose list", path)
    console.press("Show changes")
    expect(console.dialog.get_by_label("New").locator("strong")).to_have_text(["s1", "s3"])


def test_erasing_a_large_share_takes_a_second_question(console, expect):
    for number in "123":
        console.send("POST", "/identities", {"name": f"s{number}", "external_id": number})
    console.open("people")
    console.press("Sync a list")
    console.choose("Choose list", {"members.csv": b"external_id,name\n1,s1\n"})
    console.page.get_by_label("Members who are not in the list").select_option("erase")
    console.press("Show changes")
    expect(console.dialog.get_by_label("Erased for good").locator("strong")).to_have_text(["s2", "s3"])
    console.press("Apply")
    expect(console.dialog).to_contain_text("Erase 2 people?")
    assert len(console.enrolled()) == 3
    console.press("Go on")
    console.press("Done")
    expect(console.tiles).to_have_text(["s1"])


def test_a_list_does_not_bring_back_a_gallery_that_was_deleted_meanwhile(console, expect):
    console.send("POST", "/identities", {"name": "s1"})
    console.open("people")
    console.press("Sync a list")
    console.choose("Choose list", {"members.csv": b"external_id,name\n2,s2\n"})
    console.press("Show changes")
    expect(console.dialog.get_by_role("status")).to_contain_text("1 new")
    console.send("DELETE", f"/galleries/{console.gallery}")
    console.press("Apply")
    expect(console.dialog.get_by_role("alert")).to_have_text("This gallery no longer exists.")
    assert console.gallery not in [gallery["name"] for gallery in console.get("/galleries")["items"]]


def test_an_unchosen_column_of_erase_dates_is_asked_about_and_can_be_ignored(console, expect):
    console.send("POST", "/identities", {"name": "s1", "external_id": "1", "expires_at": "2136-01-05"})
    console.open("people")
    console.press("Sync a list")
    console.choose("Choose list", {"members.csv": b"external_id,name,expires_at\n1,s1,2137-01-05\n"})
    console.press("Show changes")
    expect(console.dialog.get_by_role("alert")).to_contain_text("Listed members have dates")
    console.press("Show changes")
    expect(console.dialog.get_by_role("status")).to_contain_text("1 unchanged")
