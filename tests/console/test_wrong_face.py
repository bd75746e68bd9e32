"""What happens when a face is someone else's, which takes the networks to tell."""

import pytest

from tests.support.api import enrol_people, first, photo
from tests.support.scenes import open_club
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(chromium, weights_folder, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    with Server({"KERNELFACE_WEIGHTS": str(weights_folder), "KERNELFACE_STORE": str(store)}) as running:
        yield running


@pytest.fixture
def people(console, orl):
    return enrol_people(console.client, first(orl, 3, 2), gallery=console.gallery)


@pytest.mark.parametrize(("face", "is_changed"), [("s1", True), ("s34", False)])
def test_a_namesakes_details_change_only_as_shown_and_with_a_photo(console, people, orl, face, is_changed, expect):
    path = f"/identities/{people['s1']}"
    console.send("PATCH", path, {"consented_at": "2020-01-31"})
    console.open("people")
    console.press("Enrol people")
    console.choose("Choose photos", {"1.pgm": orl[face][6]})
    console.type("Name", "s1")
    console.unfold("Member number, consent and expiry")
    console.type("Member number", "1011")
    console.type("Consent given on", "2021-02-01")
    console.press("Enrol")
    changes = ["Member numberNone1011", "ConsentJan 31, 2020Feb 1, 2021"]
    expect(console.dialog.locator("tbody tr")).to_have_text(changes)
    console.press("Yes, add to them")
    expect(console.page.locator(".outcome")).to_contain_text(
        "Enrolled 1 image" if is_changed else "Nothing new was enrolled"
    )
    person = console.get(path)
    assert (person["external_id"], person["consented_at"][:4]) == (("1011", "2021") if is_changed else (None, "2020"))


def test_a_number_is_found_among_names_that_hold_it_and_two_faces_merge_only_after_a_warning(console, people, expect):
    for name, details in {"s1": {"name": "1011"}, "s2": {"name": "1012"}, "s3": {"external_id": "101"}}.items():
        console.send("PATCH", f"/identities/{people[name]}", details)
    console.open("people")
    console.type("Search", "101")
    expect(console.tiles).to_have_text(["s3", "1011", "1012"])
    console.open_person("1011")
    console.press("Merge")
    console.type("Who is the same person?", "101")
    expect(console.dialog.locator(".choice strong")).to_have_text(["s3", "1012"])
    console.dialog.get_by_role("radio").first.check()
    console.press("Next", console.dialog)
    expect(console.dialog).to_contain_text("seem to show two people")
    console.dialog.get_by_role("radio", name="s3").check()
    console.press("Merge anyway")
    expect(console.dialog.get_by_role("status")).to_have_text("4 images")
    console.press("Close")
    expect(console.tiles).to_have_text(["s3", "1012"])
    assert console.enrolled()["s3"] == 4


def test_another_members_face_replaces_a_photo_only_after_a_warning(console, orl, expect):
    images = f"/identities/{open_club(console.client, orl, console.gallery)['s1']}/images"
    before = console.get(images)["items"]
    console.open("people")
    console.open_person("s1")
    console.dialog.get_by_role("button", name="Replace").click()
    new = {"name": "new.jpg", "mimeType": "image/jpeg", "buffer": photo((orl["s3"][2], 2))}
    console.page.get_by_label("New photo").set_input_files(new)
    console.press("Replace", console.dialog)
    expect(console.dialog.get_by_role("heading")).to_have_text("This photo looks like s3")
    console.press("Cancel", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("Nothing was replaced")
    assert console.get(images)["items"] == before

    console.press("Replace", console.dialog)
    console.press("Replace anyway")
    expect(console.dialog.get_by_role("listitem")).to_contain_text("new.jpg")
