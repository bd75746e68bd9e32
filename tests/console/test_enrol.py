import re
from io import BytesIO

import pytest
from PIL import Image

from tests.console.driver import MARKUP, undetectable_crop
from tests.evaluation.folders import write
from tests.imaging.pictures import encoded
from tests.support.api import first, identify, photo, zipped

BATCH = "**/enrol/archive?*"


def start_enrolment(console, button, files):
    console.open("people")
    console.press("Enrol people")
    console.choose(button, files)


def outcome(console):
    return console.page.locator(".outcome")


def test_the_first_photos_create_the_gallery_and_only_a_crop_that_was_seen_is_retried(console, orl, expect):
    files = {"1.pgm": orl["s1"][0], f"{MARKUP}.jpg": b"not a picture"}
    files |= {f"crop{number}.png": undetectable_crop(orl["s1"][number]) for number in (1, 2)}
    start_enrolment(console, "Choose photos", files)
    console.type("Name", "s1")
    console.press("Enrol")
    expect(outcome(console)).to_have_text("Enrolled 1 image of 1 person. 3 skipped.")
    expect(console.dialog.get_by_label("Skipped", exact=True)).to_contain_text(f"{MARKUP}.jpgThis is not a picture")
    expect(console.dialog.get_by_label("Skipped: no face was found").locator("canvas")).to_have_count(2)

    console.dialog.get_by_role("checkbox", name="crop1.png").check()
    console.press("Retry as face crops")
    expect(outcome(console)).to_have_text("Enrolled 2 images of 1 person. 2 skipped.")
    console.press("Done")
    expect(console.tiles).to_have_text(["s1"])
    assert console.enrolled() == {"s1": 2}
    assert console.get(f"/galleries/{console.gallery}")["time_zone"] == "Asia/Tokyo"  # the browser's


def test_the_main_button_sends_a_chosen_face_and_a_ticked_crop_together(console, orl, expect):
    files = {"two.jpg": photo((orl["s1"][0], 2), (orl["s5"][0], 2)), "crop.png": undetectable_crop(orl["s5"][1])}
    start_enrolment(console, "Choose photos", files)
    console.type("Name", "s5")
    console.press("Enrol")
    main_button = console.dialog.locator("button.primary")
    expect(main_button).to_have_text("Done")
    console.dialog.get_by_role("radio", name="Face 2").check()
    expect(main_button).to_have_text("Enrol the chosen face")
    console.dialog.get_by_role("checkbox", name="crop.png").check()
    main_button.click()
    expect(outcome(console)).to_have_text("Enrolled 2 images of 1 person.")


def test_a_refusal_is_overruled_once_and_stays_overruled(console, orl, expect):
    codes, asked = ["no_face", "not_same_person", "no_face"], []

    def refuse(route):
        asked.append({option for option in ("cropped", "force") if f"{option}=true" in route.request.url})
        skipped = [{"filename": "1.pgm", "code": codes.pop(0)}]
        route.fulfill(status=422, json={"code": "no_usable_image", "skipped": skipped})

    console.page.route("**/enrol?*", refuse)
    start_enrolment(console, "Choose photos", {"1.pgm": orl["s1"][0]})
    console.type("Name", "s1")
    console.press("Enrol")
    for verb in ("Retry as face crops", "Enrol anyway"):
        console.dialog.get_by_role("button", name="Done").wait_for()
        console.dialog.get_by_role("checkbox", name="1.pgm").check()
        console.press(verb)
    expect(console.dialog.get_by_label("Skipped", exact=True)).to_contain_text("1.pgmNo face was found")
    assert asked == [set(), {"cropped"}, {"cropped", "force"}]


def test_photos_dropped_one_at_a_time_and_from_the_camera_add_up(console, orl, expect):
    chosen = console.dialog.get_by_label("Chosen").get_by_role("listitem")
    console.page.context.grant_permissions(["camera"])
    console.open("people")
    console.send_files("drop", {"1.pgm": orl["s1"][0]})
    console.type("Name", "s1")
    for count, name in enumerate(["2.pgm", "other.pgm"], 2):
        console.send_files("drop", {name: orl["s1"][count + 2]})
        expect(chosen).to_have_count(count)
    console.press("Use camera")
    console.press("Take picture")
    track = console.page.locator("video").evaluate_handle("video => video.srcObject.getTracks()[0]")
    expect(chosen).to_have_count(4)
    console.press("Leave out other.pgm")
    expect(chosen.locator("bdi")).to_have_text(["1.pgm", "2.pgm", "camera-1.jpg"])
    console.dialog.get_by_text("Member number, consent and expiry").click()
    console.type("Member number", "1011")
    console.press("Enrol")

    expect(outcome(console)).to_have_text("Enrolled 3 images of 1 person.")
    assert track.evaluate("track => track.readyState") == "ended"
    assert [person["external_id"] for person in console.get("/identities")["items"]] == ["1011"]


def test_a_taken_name_asks_and_a_member_number_tells_namesakes_apart(console, people, orl, expect):
    console.send("PATCH", f"/identities/{people['s1']}", {"external_id": "1"})
    start_enrolment(console, "Choose photos", {"1.pgm": orl["s34"][0]})
    console.type("Name", "s1")
    console.press("Enrol")
    console.press("No")
    expect(console.dialog).to_contain_text("Nothing was enrolled")
    console.dialog.get_by_text("Member number, consent and expiry").click()
    console.type("Member number", "2")
    console.press("Enrol")
    expect(console.dialog.get_by_label("New people")).to_have_text("s1")
    console.press("Done")
    for name_and_number in ("s11", "s12"):  # namesakes are listed in no particular order
        expect(console.page.locator(".who").filter(has_text=name_and_number)).to_have_count(1)


def test_a_dropped_folder_is_listed_first_and_reported_by_name(console, people, orl, expect, tmp_path):
    wanted = {"s2": orl["s2"], "s9": orl["s9"], "s11 é": orl["s11"]}
    files = {f"{name}/{number}.pgm": face for name, faces in wanted.items() for number, face in enumerate(faces)}
    files |= {"loose.pgm": orl["s12"][0], "s9/Thumbs.db": b"clutter", "s2/empty.png": b""}
    console.open("people")
    console.drop_folder(write(tmp_path / "faces", files))
    expect(console.dialog.get_by_label("Chosen").locator("strong")).to_have_text(list(wanted))
    console.press("Enrol")

    expect(outcome(console)).to_have_text("Enrolled 25 images of 3 people. 5 already there. 2 skipped.")
    expect(console.dialog.get_by_label("New people").get_by_role("listitem")).to_have_text(["s9", "s11 é"])
    expect(console.dialog.get_by_label("More images of")).to_have_text("s2")
    expect(console.dialog.get_by_label("Skipped").locator("strong")).to_have_text(["loose.pgm", "s2/empty.png"])
    assert console.enrolled().items() >= dict.fromkeys(wanted, 10).items()


def test_a_flat_folder_is_never_guessed_and_a_loose_picture_displaces_nobody(console, orl, expect, tmp_path):
    mixed = {"s5/1.pgm": orl["s5"][0], "loose.pgm": orl["s6"][0]}
    start_enrolment(console, "Choose folder", write(tmp_path / "mixed", mixed))
    expect(console.dialog.get_by_label("Chosen").locator("strong")).to_have_text(["s5"])
    console.press("Clear")

    badges = {f"{name}.pgm": orl[name][0] for name in first(orl, 3)} | {"s4.png": b"not a picture"}
    console.choose("Choose folder", write(tmp_path / "badges", badges))
    console.press("Enrol")
    expect(console.dialog.locator("[type=radio]:invalid")).to_have_count(2)
    console.dialog.get_by_role("radio", name="Each file is a person").check()
    expect(console.dialog).to_contain_text("4 files of 4 people")
    console.press("Enrol")
    expect(console.dialog.get_by_label("Skipped").locator("strong")).to_have_text(["s4.png"])
    console.press("Done")
    assert console.enrolled() == {"s1": 1, "s2": 1, "s3": 1}


def test_progress_moves_and_going_back_asks_and_reports(console, orl, expect, tmp_path):
    files = {f"{name}/{number}.pgm": orl[name][number] for name in first(orl, 37) for number in (0, 1)}
    console.open("identify")
    console.go_to("People")
    console.page.get_by_role("heading", name="People", exact=True).wait_for()
    console.press("Enrol people")
    console.choose("Choose folder", write(tmp_path / "faces", files))
    with console.holding(BATCH) as earlier:
        console.press("Enrol")
    with console.holding(BATCH) as later:
        earlier[0].continue_()
    expect(outcome(console)).to_have_text("Enrolling… 6 of 74 files done.")

    console.page.evaluate("history.back()")
    expect(console.dialog.get_by_role("heading")).to_have_text("Stop enrolling?")
    console.press("Stop", console.dialog)
    expect(console.page.get_by_role("button", name="Stopping")).to_be_visible()
    later[0].continue_()
    expect(outcome(console)).to_contain_text("Enrolled 12 images of 6 people. 62 still to send")
    expect(console.page).to_have_url(re.compile("#people"))


def test_a_zip_reports_a_look_alike_and_asks_for_its_language_in_plain_words(console, people, orl, expect):
    archive = zipped({"s34/1.pgm": orl["s2"][6], "XXXX/1.pgm": orl["s35"][0]}).replace(b"XXXX", "会员".encode("cp936"))
    start_enrolment(console, "Choose zip", {"faces.zip": archive})
    console.press("Enrol")
    expect(console.dialog.get_by_label("Enrolled, but worth a look")).to_contain_text("s2")
    expect(console.dialog.get_by_label("Skipped")).to_contain_text("choose the language")
    console.press("Back")
    console.dialog.get_by_label("Language of the computer").select_option(label="Chinese, simplified")
    console.press("Enrol")
    expect(console.dialog.get_by_label("New people")).to_have_text("会员")


@pytest.mark.parametrize("in_folders", [False, True])
def test_the_face_is_picked_in_a_first_photo_with_a_bystander(console, orl, in_folders, expect, tmp_path):
    pair = Image.open(BytesIO(photo((orl["s1"][0], 2.5), (orl["s5"][0], 2.5))))
    large = encoded(pair.resize((3200, 1920)), "JPEG")  # more than is ever shown or searched at once
    if in_folders:
        start_enrolment(console, "Choose folder", write(tmp_path / "faces", {"s5/pair.jpg": large}))
    else:
        start_enrolment(console, "Choose photos", {"pair.jpg": large})
        console.type("Name", "s5")
    console.press("Enrol")
    expect(console.dialog.locator(".faces-of canvas")).to_have_count(2)
    console.dialog.get_by_role("radio", name="Face 2").check()
    console.dialog.locator("button.primary").click()
    expect(outcome(console)).to_have_text("Enrolled 1 image of 1 person.")
    alone = {name: photo((orl[name][0], 2.5)) for name in ("s1", "s5")}
    distances = {
        name: identify(console.client, alone[name], gallery=console.gallery).json()["distance"] for name in alone
    }
    assert console.enrolled() == {"s5": 1}
    assert distances["s5"] < distances["s1"]


def test_the_face_that_was_taken_from_beside_a_tiny_one_is_shown(console, orl, expect):
    start_enrolment(console, "Choose photos", {"pair.jpg": photo((orl["s1"][0], 3), (orl["s5"][0], 0.42))})
    console.type("Name", "s1")
    console.press("Enrol")
    warnings = console.dialog.get_by_label("Enrolled, but worth a look")
    expect(warnings).to_contain_text("It shows other people too")
    expect(warnings.get_by_role("img", name="The enrolled face").locator("canvas")).to_be_visible()


def test_each_folder_adds_to_the_choice(console, orl, expect, tmp_path):
    def folder(name, files):
        return write(tmp_path / name, {path: orl[person][number] for path, (person, number) in files.items()})

    start_enrolment(console, "Choose folder", folder("one", {"s1/1.pgm": ("s1", 0), "s2/1.pgm": ("s2", 0)}))
    expect(console.dialog).to_contain_text("2 files of 2 people")
    console.choose("Choose folder", folder("two", {"s2/1.pgm": ("s2", 1), "s3/1.pgm": ("s3", 0)}))
    expect(console.dialog).to_contain_text("4 files of 3 people")
    console.choose("Choose folder", folder("s4", {"1.pgm": ("s4", 0), "2.pgm": ("s4", 1)}))
    console.dialog.get_by_role("radio", name="Each folder is a person").check()
    expect(console.dialog).to_contain_text("6 files of 4 people")
    console.press("Enrol")
    expect(outcome(console)).to_have_text("Enrolled 6 images of 4 people.")
    assert console.enrolled() == {"s1": 1, "s2": 2, "s3": 1, "s4": 2}


@pytest.mark.parametrize(
    ("paths", "advice"),
    [(["1011.pgm", "1012.pgm"], "under “Names come from”"), (["S1/1.pgm", "S2/1.pgm"], '"s1" is already enrolled')],
)
def test_a_skipped_file_gets_advice_that_can_be_followed(console, people, orl, paths, advice, expect):
    start_enrolment(console, "Choose zip", {"faces.zip": zipped(dict(zip(paths, orl["s9"], strict=False)))})
    console.press("Enrol")
    expect(console.dialog.get_by_label("Skipped")).to_contain_text(advice)
