from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from tests.console.driver import MARKUP, undetectable_crop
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
    expect(rows.locator("img")).to_have_count(4)
    expect(rows.get_by_label("within the threshold")).to_have_count(1)
    assert console.page.locator("canvas").evaluate(GREY_LEVELS) == probe.ravel().tolist()


def test_a_dropped_and_a_pasted_picture_are_identified(console, orl, expect):
    console.open("identify")
    console.send_file("drop", ".stage", "7.pgm", orl["s2"][6])
    expect(console.verdict).to_have_text("s2")
    console.send_file("paste", "body", "7.pgm", orl["s6"][6])
    expect(console.verdict).to_have_text("s6")


def test_a_stranger_is_enrolled_in_one_step_and_markup_stays_text(console, orl, expect):
    console.open("identify")
    console.identify(orl["s34"][0], f"{MARKUP}.pgm")
    expect(console.verdict).to_have_text("Unknown")
    expect(console.page.locator(".probe")).to_contain_text(f"{MARKUP}.pgm")

    console.page.get_by_label("Enrol this face as").fill(MARKUP)
    console.page.keyboard.press("Enter")
    expect(console.verdict).to_have_text(MARKUP)
    console.go_to("Model")
    expect(console.page.get_by_label("People who need another photo")).to_contain_text(MARKUP)
    console.go_to("People")
    console.open_person(MARKUP)
    expect(console.dialog.get_by_role("heading")).to_have_text(MARKUP)
    expect(console.dialog.get_by_role("listitem")).to_contain_text(f"{MARKUP}.pgm")


def test_the_selected_face_of_several_is_the_one_enrolled(console, orl, expect):
    console.open("identify")
    console.identify(photo((orl["s6"][0], 3), (orl["s34"][0], 2)), "two.jpg")
    expect(console.verdict).to_have_text("s6")
    console.press("Face 2: Unknown")
    console.page.get_by_label("Enrol this face as").fill("s34")
    console.press("Enrol")

    expect(console.verdict).to_have_text("s34")
    expect(console.page.locator(".box")).to_have_text(["s6", "s34"])
    assert identify(console.client, photo((orl["s34"][1], 2)), gallery=console.gallery).json()["identity"] == "s34"


def test_the_box_lies_on_the_face_of_a_photo_stored_sideways(console, orl):
    upright = Image.open(BytesIO(photo((orl["s6"][0], 2))))
    exif = Image.Exif()
    exif[0x0112] = 6
    console.open("identify")
    console.identify(encoded(upright.rotate(90, expand=True), "JPEG", exif=exif, quality=92))

    box, canvas = (console.page.locator(selector).bounding_box() for selector in (".box", "canvas"))
    zoom = upright.width / canvas["width"]
    assert canvas["height"] * zoom == pytest.approx(upright.height, abs=2)
    centre = [zoom * (box[axis] + box[side] / 2 - canvas[axis]) for axis, side in (("x", "width"), ("y", "height"))]
    assert centre == pytest.approx([40 + 92, 80 + 112], abs=35)


def test_files_that_cannot_be_drawn_get_an_answer_or_a_reason(console, orl, expect):
    console.open("identify")
    console.identify(b"not a picture", "notes.jpg")
    expect(console.page.get_by_role("alert")).to_contain_text("not an image in a supported format")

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
    held = []
    console.page.route("**/identify?*", lambda route: held.append(route), times=1)
    console.open("identify")
    with console.page.expect_request("**/identify?*") as slow:
        console.identify(orl["s2"][6])
    console.identify(orl["s6"][6])
    expect(console.verdict).to_have_text("s6")

    with console.page.expect_event("requestfinished", lambda request: request == slow.value):
        held[0].continue_()
    console.page.evaluate("fetch('healthz').then((response) => response.text())")  # queues behind the late answer
    assert console.verdict.inner_text() == "s6"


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
