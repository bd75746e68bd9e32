from tests.console.driver import MARKUP, undetectable_crop
from tests.evaluation.folders import write
from tests.support.api import enrol_people, first, zipped


def start_enrolment(console, button, files):
    console.open("people")
    console.press("Enrol people")
    console.choose(button, files)


def test_the_first_photos_create_the_gallery_and_each_skipped_file_has_its_reason(console, orl, expect):
    files = {"1.pgm": orl["s1"][0], f"{MARKUP}.jpg": b"not a picture", "crop.png": undetectable_crop(orl["s1"][1])}
    start_enrolment(console, "Choose photos", files)
    console.dialog.get_by_label("Name", exact=True).fill("s1")
    console.press("Enrol")
    expect(console.dialog.get_by_role("status")).to_have_text("Enrolled 1 image of 1 person. 2 skipped.")
    expect(console.dialog.get_by_role("listitem")).to_contain_text(
        [f"{MARKUP}.jpgThe file is not an image", "crop.pngNo face was found"]
    )

    console.press("Retry 1 file as face crops")
    expect(console.dialog.get_by_role("status")).to_have_text("Enrolled 2 images of 1 person. 1 skipped.")
    console.press("Done")
    expect(console.tiles).to_have_text(["s1"])
    assert console.enrolled() == {"s1": 2}


def test_a_refused_name_can_be_corrected_without_choosing_again(console, people, orl, expect):
    start_enrolment(console, "Choose photos", {"6.pgm": orl["s1"][5]})
    console.dialog.get_by_label("Name", exact=True).fill("S1")
    console.press("Enrol")
    expect(console.dialog).to_contain_text('"s1" is already enrolled')
    console.dialog.get_by_label("Name", exact=True).fill("s1")
    console.press("Enrol")
    expect(console.dialog.get_by_role("status")).to_have_text("Enrolled 1 image of 1 person.")


def test_a_dropped_folder_goes_in_bounded_requests(console, orl, expect, tmp_path):
    wanted = first(orl, 10, 10) | {"s11 é": orl["s11"]}
    files = {f"{name}/{number}.pgm": face for name, faces in wanted.items() for number, face in enumerate(faces)}
    files |= {"loose.pgm": orl["s12"][0], "s1/Thumbs.db": b"clutter", "s2/empty.png": b""}
    console.open("people")
    console.drop_folder(".empty", write(tmp_path / "faces", files))
    console.press("Enrol")

    expect(console.dialog.get_by_role("status")).to_have_text("Enrolled 110 images of 11 people. 2 skipped.")
    expect(console.dialog.get_by_label("Skipped").locator("strong")).to_have_text(["faces/loose.pgm", "s2/empty.png"])
    assert console.enrolled() == dict.fromkeys(wanted, 10)
    assert sum("/enrol" in url for url in console.requested if "/console/" not in url) == 2


def test_a_chosen_folder_stops_after_the_batch_under_way(console, orl, expect, tmp_path):
    files = {f"s1/{number}.pgm": orl["s1"][0] for number in range(103)}
    held = []
    console.page.route("**/enrol/archive?*", lambda route: held.append(route), times=1)
    start_enrolment(console, "Choose folder", write(tmp_path / "faces", files))
    with console.page.expect_request("**/enrol/archive?*"):
        console.press("Enrol")
    expect(console.dialog.get_by_role("progressbar")).to_be_visible()
    console.press("Stop")
    held[0].continue_()
    expect(console.dialog.get_by_role("status")).to_contain_text("1 image of 1 person. 99 already there. 3 still to")


def test_a_zip_reports_an_image_that_looks_like_someone_else(console, people, orl, expect):
    archive = zipped({"s34/1.pgm": orl["s34"][0], "s34/2.pgm": orl["s2"][6]})
    start_enrolment(console, "Choose zip", {"faces.zip": archive})
    expect(console.dialog.get_by_label("Encoding of folder names")).to_have_value("utf-8")
    console.press("Enrol")
    expect(console.dialog.get_by_role("listitem")).to_contain_text(['s34/2.pgmThis image looks like "s2"'])
    console.press("Done")
    expect(console.tiles).to_have_count(9)


def test_people_are_paged_and_searched(console, orl, expect):
    names = sorted(enrol_people(console.client, first(orl, 30, 1), gallery=console.gallery))
    console.open("people")
    expect(console.tiles).to_have_text(names[:24])
    console.press("Next")
    expect(console.tiles).to_have_text(names[24:])
    expect(console.page.locator(".person img")).to_have_count(6)
    console.press("Previous")
    expect(console.tiles).to_have_text(names[:24])
    console.page.get_by_label("Search by name").fill("S3")
    expect(console.tiles).to_have_text(["s3", "s30"])


def test_rename_merge_and_remove_an_image(console, people, expect):
    console.open("people")
    console.open_person("s1")
    console.press("Rename")
    console.dialog.get_by_label("Name", exact=True).fill("s2")
    console.press("Rename", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("already enrolled")
    console.dialog.get_by_label("Name", exact=True).fill("s0")
    console.press("Rename", console.dialog)
    expect(console.dialog.get_by_role("heading")).to_have_text("s0")

    console.press("Merge")
    console.dialog.get_by_label("Who is the same person?").fill("8")
    console.dialog.get_by_role("radio", name="s8").check()
    console.press("Merge", console.dialog)
    console.press("Remove s8/1.pgm")
    console.press("Remove", console.dialog)
    expect(console.dialog.get_by_role("listitem")).to_have_count(9)

    console.press("Close")
    expected = {"s0": 9} | {f"s{number}": 5 for number in range(2, 8)}
    expect(console.tiles).to_have_text(list(expected))
    assert console.enrolled() == expected


def test_deletion_by_keyboard_needs_a_confirmation(console, people, expect):
    keyboard, delete = console.page.keyboard, console.page.get_by_role("button", name="Delete person")
    console.open("people")
    console.page.get_by_title("s3").press("Enter")
    delete.press("Enter")
    expect(console.dialog.get_by_role("button", name="Cancel")).to_be_focused()
    keyboard.press("Enter")
    expect(delete).to_be_focused()
    assert "s3" in console.enrolled()

    for key in ("Enter", "Tab", "Enter"):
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
    console.dialog.get_by_role("link", name=console.gallery).click()
    expect(console.tiles).to_have_count(8)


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
