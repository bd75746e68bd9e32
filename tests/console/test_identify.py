from io import BytesIO
from itertools import pairwise
from typing import get_args

import numpy as np
import pytest
from PIL import Image

from kernelface.errors import Code
from kernelface.gallery.enrolment import WarningCode
from kernelface.server.galleries.model import NoticeCode
from tests.console.driver import MARKUP, stored_turned, undetectable_crop
from tests.evaluation.folders import write
from tests.imaging.pictures import encoded
from tests.support.api import enrol, identify, photo

pytestmark = pytest.mark.usefixtures("people")

GREY_LEVELS = """canvas => [...canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data]
    .filter((_, index) => index % 4 === 0)"""


def test_a_member_is_named_with_the_servers_candidates(console, orl, expect):
    probe = orl["s2"][6]
    candidates = identify(console.client, probe, gallery=console.gallery, top_k=4).json()["candidates"]
    console.open("identify")
    console.identify(probe, "7.pgm")

    expect(console.verdict).to_have_text("s2")
    rows = console.page.locator(".candidates li")
    expect(rows).to_have_text([f"{one['identity']}{one['distance']:.3f}" for one in candidates])
    expect(rows.locator("canvas")).to_have_count(4)
    expect(rows.get_by_label("within the threshold")).to_have_count(1)
    assert console.page.locator(".picture canvas").evaluate(GREY_LEVELS) == probe.ravel().tolist()


def test_whatever_is_dropped_or_pasted_anywhere_gets_an_answer(console, orl, expect, tmp_path):
    console.open("identify")
    console.send_files("drop", {"7.pgm": orl["s2"][6], "8.pgm": orl["s3"][7]})
    expect(console.verdict).to_have_text("s2")
    expect(console.page.locator(".probe")).to_contain_text("left out 1 file")
    console.send_files("paste", {"7.pgm": orl["s6"][6]})
    expect(console.verdict).to_have_text("s6")

    console.drop_folder(write(tmp_path / "faces", {"s34/1.pgm": orl["s34"][0]}))
    console.press("Enrol instead")
    expect(console.dialog).to_contain_text("1 file of 1 person")


def test_a_stranger_is_enrolled_in_one_step_and_markup_stays_text(console, orl, expect):
    console.open("identify")
    console.identify(orl["s34"][0], f"{MARKUP}.pgm")
    expect(console.verdict).to_have_text("Unknown")
    expect(console.page.locator(".probe")).to_contain_text(f"{MARKUP}.pgm")

    console.page.get_by_label("Enrol this face as").fill(MARKUP)
    console.page.keyboard.press("Enter")
    expect(console.verdict).to_have_text(MARKUP)
    expect(console.toast).to_have_text(f"{console.gallery}: Enrolled {MARKUP} as a new person.")
    console.go_to("Model")
    expect(console.page.get_by_label("People who need another photo")).to_contain_text(MARKUP)
    console.go_to("People")
    console.open_person(MARKUP)
    expect(console.dialog.get_by_role("heading", level=2)).to_have_text(MARKUP)
    expect(console.dialog.get_by_role("listitem")).to_contain_text(f"{MARKUP}.pgm")


def test_the_selected_face_of_several_is_the_one_enrolled(console, orl, expect):
    console.open("identify")
    console.identify(photo((orl["s6"][0], 3.4), (orl["s34"][0], 1.7)), "two.jpg")
    expect(console.verdict).to_have_text("s6")
    console.press("Face 2: Unknown")
    console.page.get_by_label("Enrol this face as").fill("s34")
    with console.holding("**/enrol?*") as held:
        console.press("Enrol")
    console.press("Face 1: s6")
    held[0].abort()
    expect(console.toast).to_contain_text("The server did not answer")
    console.press("Face 2: Unknown")
    expect(console.page.get_by_label("Enrol this face as")).to_have_value("s34")
    console.press("Enrol")

    expect(console.verdict).to_have_text("s34")
    expect(console.page.locator(".label bdi")).to_have_text(["s6", "s34"])
    assert identify(console.client, photo((orl["s34"][1], 2)), gallery=console.gallery).json()["identity"] == "s34"


def test_a_typed_name_adds_to_an_enrolled_person_only_after_showing_them(console, orl, expect):
    console.open("identify")
    console.identify(orl["s2"][6])
    console.press("Not this person")
    console.type("Enrol this face as", "S3")
    expect(console.page.locator("datalist option")).to_have_attribute("value", "s3")
    console.press("Enrol")
    expect(console.dialog.get_by_role("radio", name="s3")).to_be_checked()
    expect(console.dialog.locator("canvas")).to_have_count(2)
    console.press("No")
    expect(console.page.locator("form").get_by_role("alert")).to_contain_text("Nothing was enrolled")

    console.type("Enrol this face as", "s2")
    console.press("Enrol")
    console.press("Yes, add to them")
    expect(console.toast).to_have_text(f"{console.gallery}: Added this picture to s2.")
    assert {name: count for name, count in console.enrolled().items() if count != 5} == {"s2": 6}


def test_every_face_of_a_group_can_be_read_and_tapped_on_a_phone(console, people, orl, expect):
    group = Image.new("L", (1300, 400), 60)
    for place, name in enumerate(["s1", "s2", "s3", "s34", "s5", "s6"]):
        group.paste(Image.fromarray(orl[name][0]).resize((184, 224)), (40 + 205 * place, 80))
    console.send("PATCH", f"/identities/{people['s3']}", {"name": "s3, whose name is far wider than a face"})
    console.page.set_viewport_size({"width": 390, "height": 844})
    console.open("identify")
    console.identify(encoded(group, "PNG"))

    names = console.page.locator(".face bdi")
    expect(names).to_have_text(["s1", "s2", "s3, whose name is far wider than a face", "Unknown", "s5", "s6"])
    assert names.evaluate_all("names => names.every((name) => name.scrollWidth <= name.clientWidth)")
    console.page.locator(".picture[data-labels]").wait_for()  # they are fitted in the next frame
    labels = [label.bounding_box() for label in console.page.locator(".label").all()]
    assert all(left["x"] + left["width"] <= right["x"] for left, right in pairwise(labels))
    for box, name in zip(console.page.locator(".box").all(), names.all_inner_texts(), strict=True):
        area = box.bounding_box()
        console.page.mouse.click(area["x"] + area["width"] / 2, area["y"] + area["height"] / 2)
        expect(console.verdict).to_have_text(name)


def test_no_label_covers_a_face_of_the_row_below(console, orl, expect):
    group = Image.new("L", (1300, 500), 60)
    for place in range(12):
        face = Image.fromarray(orl[f"s{place + 1}"][0]).resize((184, 224))
        group.paste(face, (40 + 205 * (place % 6), 20 + 228 * (place // 6)))
    console.page.set_viewport_size({"width": 390, "height": 844})
    console.open("identify")
    console.identify(encoded(group, "PNG"))
    expect(console.page.locator(".face")).to_have_count(12)
    expect(console.page.locator(".label:visible")).to_have_count(0)


def test_no_label_covers_its_own_face_at_the_bottom_of_a_picture(console, people, orl, expect):
    group = Image.new("L", (1300, 500), 60)
    for place in range(3):
        group.paste(Image.fromarray(orl[f"s{place + 1}"][0]).resize((184, 224)), (100 + 450 * place, 276))
    console.page.set_viewport_size({"width": 390, "height": 844})
    console.open("identify")
    console.identify(encoded(group, "PNG"))
    console.page.locator(".picture[data-labels=names]").wait_for()
    expect(console.page.locator(".label")).to_have_count(3)
    for box in console.page.locator(".box").all():
        face, label = box.bounding_box(), box.locator(".label")
        assert label.bounding_box()["y"] >= face["y"] + face["height"]
        expect(label).to_be_in_viewport(ratio=0.99)


def test_the_box_lies_on_the_face_of_a_photo_however_it_is_stored(console, orl, expect):
    upright = Image.open(BytesIO(photo((orl["s6"][0], 2))))
    console.open("identify")
    for kind, orientation in [("JPEG", 6), *(("WEBP", orientation) for orientation in range(2, 9))]:
        console.identify(stored_turned(upright, kind, orientation), name := f"{kind}-{orientation}")
        expect(console.page.locator(".probe")).to_contain_text(name)

        box, canvas = (console.page.locator(selector).bounding_box() for selector in (".box", ".picture canvas"))
        zoom = upright.width / canvas["width"]
        assert canvas["height"] * zoom == pytest.approx(upright.height, abs=2), name
        centre = [zoom * (box[at] + box[side] / 2 - canvas[at]) for at, side in (("x", "width"), ("y", "height"))]
        assert centre == pytest.approx([40 + 92, 80 + 112], abs=35), name


def test_an_unknown_face_gets_a_reason_and_the_missing_networks_are_named(console, orl, expect):
    console.open("identify")
    console.identify(orl["s34"][0] // 5)
    expect(console.page.locator(".verdict")).to_contain_text("more light")
    console.identify(photo((orl["s34"][0], 0.55)))
    expect(console.page.locator(".verdict")).to_contain_text("closer picture")

    enrol(console.client, "s9", [photo((face, 2)) for face in orl["s9"]], gallery=(gallery := f"{console.gallery}-2"))
    console.page.goto(f"{console.url}/#identify?gallery={gallery}")
    expect(console.page.locator(".note")).to_contain_text("does not have the face networks")


def test_only_a_near_miss_suggests_adding_the_face_to_someone(console, orl, expect):
    answer = identify(console.client, orl["s34"][0], gallery=console.gallery, top_k=4).json()
    face = answer["faces"][0]
    console.page.route("**/identify?*", lambda route: route.fulfill(json=answer))
    console.open("identify")
    for similarity, words in [(0.3, "It is close to"), (0.05, "Nobody enrolled looks like this")]:
        face["candidates"][0]["similarity"] = similarity
        console.identify(orl["s34"][0])
        expect(console.page.locator(".verdict")).to_contain_text(words)


def test_files_that_cannot_be_drawn_get_an_answer_or_a_reason(console, orl, expect):
    console.open("identify")
    console.identify(b"not a picture", "notes.jpg")
    expect(console.page.get_by_role("alert")).to_contain_text("not a picture that the server can read")

    console.identify(encoded(Image.fromarray(orl["s2"][6]), "TIFF"), "7.tiff")
    expect(console.verdict).to_have_text("s2")
    expect(console.page.get_by_text("No preview")).to_be_visible()
    expect(console.page.get_by_role("alert")).to_be_empty()


def test_a_picture_without_a_face_can_be_taken_as_a_crop(console, orl, expect):
    crop = undetectable_crop(orl["s34"][0])
    enrol(console.client, "s34", [crop], gallery=console.gallery, cropped=True)
    console.open("identify")
    console.identify(crop)
    expect(console.page.get_by_role("alert")).to_contain_text("No face was found")
    console.press("It is already a face crop")
    expect(console.verdict).to_have_text("s34")


def test_a_blank_image_is_not_offered_for_enrolment(console, expect):
    console.open("identify")
    console.identify(np.full((112, 92), 128, np.uint8))
    expect(console.page.locator(".verdict")).to_contain_text("does not resemble any face")
    expect(console.page.get_by_label("Enrol this face as")).to_have_count(0)


def test_a_late_answer_does_not_replace_a_newer_one(console, orl, expect):
    console.open("identify")
    with console.holding("**/identify?*") as held:
        console.identify(orl["s2"][6])
    console.identify(orl["s6"][6])
    expect(console.verdict).to_have_text("s6")

    with console.page.expect_event("requestfinished", lambda request: request == held[0].request):
        held[0].continue_()
    console.page.evaluate("fetch('healthz').then((response) => response.text())")  # queues behind the late answer
    assert console.verdict.inner_text() == "s6"


def test_a_request_that_hangs_times_out_and_can_be_tried_again(console, orl, expect):
    console.page.clock.install()
    console.open("identify")
    with console.holding("**/identify?*"):
        console.identify(orl["s2"][6])
    console.page.clock.fast_forward("01:00")
    expect(console.page.get_by_role("alert")).to_contain_text("took too long")
    console.press("Try again")
    expect(console.verdict).to_have_text("s2")


def test_the_camera_identifies_and_stops_after_a_picture_or_on_leaving(console, expect):
    def start_camera():
        console.press("Use camera")
        track = console.page.locator("video").evaluate_handle("video => video.srcObject.getTracks()[0]")
        assert track.evaluate("track => track.readyState") == "live"
        return track

    console.page.context.grant_permissions(["camera"])
    console.open("identify")
    track = start_camera()
    console.press("Take picture")
    expect(console.verdict).to_have_text("s1")
    assert track.evaluate("track => track.readyState") == "ended"

    track = start_camera()
    console.go_to("People")
    expect(console.tiles).to_have_count(8)
    assert track.evaluate("track => track.readyState") == "ended"


def test_a_refused_camera_is_explained(console, expect):
    console.page.context.grant_permissions([])
    console.open("identify")
    console.press("Use camera")
    expect(console.page.get_by_role("alert")).to_contain_text("not allowed to use the camera")


def test_every_worded_code_is_one_that_the_api_gives(console):
    console.open("identify")
    worded = console.page.evaluate("import('./console/words.js').then(({ WORDING }) => Object.keys(WORDING))")
    assert set(worded) - {*Code, *get_args(NoticeCode), *get_args(WarningCode)} == set()


def test_a_bad_gallery_name_and_a_proxys_refusal_are_told_in_plain_words(console, orl, expect):
    console.page.goto(f"{console.url}/#model?gallery=front desk")
    expect(console.page.get_by_role("main")).to_contain_text("cannot be a gallery's name. Use up to 64 of A to Z")

    console.open("identify")
    console.page.route("**/identify?*", lambda route: route.fulfill(status=413, body="<html>Too large</html>"))
    console.page.get_by_role("heading", name="Identify").wait_for()
    console.identify(orl["s1"][0])
    expect(console.page.get_by_role("alert")).to_contain_text("more than the server takes at once")
