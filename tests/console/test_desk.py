"""The console as a club runs it: the real networks, a desk with a camera and an identify key, and the log."""

import pytest

from tests.console.driver import MAIN_KEY, centred
from tests.support.api import enrol_people, photo
from tests.support.server import Server

UNPLUG = """video => {
    navigator.mediaDevices.getUserMedia = () => Promise.reject(new DOMException("", "NotFoundError"));
    video.srcObject.getTracks()[0].stop();
}"""
PLUG_IN = "delete navigator.mediaDevices.getUserMedia"
# A camera whose scene the test can change. Chromium's fake one plays a single file.
STAGED_CAMERA = """
    const scene = Object.assign(document.createElement("canvas"), {width: 800, height: 480});
    window.picture = null;
    setInterval(() => picture && scene.getContext("2d").drawImage(picture, 0, 0), 50);
    window.stage = async (bytes) => (picture = await createImageBitmap(new Blob([Uint8Array.from(bytes)])));
    navigator.mediaDevices.getUserMedia = async () => scene.captureStream();
"""


@pytest.fixture(scope="module")
def server(chromium, weights_folder, tmp_path_factory):
    variables = {"KERNELFACE_API_KEY": MAIN_KEY, "KERNELFACE_WEIGHTS": str(weights_folder)}
    with Server(variables | {"KERNELFACE_STORE": str(tmp_path_factory.mktemp("store"))}) as running:
        yield running


@pytest.fixture
def key(console, orl):
    """Of a gallery with its log on, and one photo each of s1 to s4. The camera shows another of s1."""
    photos = {f"s{number}": [photo((orl[f"s{number}"][0], 2))] for number in range(1, 5)}
    enrol_people(console.client, photos, gallery=console.gallery)
    console.send("PATCH", f"/galleries/{console.gallery}", {"keep_checkins_days": 30})
    console.page.context.grant_permissions(["camera"])
    return console.client.post("/keys", json={"gallery": console.gallery, "role": "identify"}).json()["key"]


def checked_in(console):
    return [checkin["identity"] for checkin in console.get("/checkins")["items"]]


def test_it_greets_checks_in_once_and_outlasts_the_camera_the_server_and_the_tab(console, key, server, expect):
    message = console.page.locator(".message")
    console.page.goto(f"{console.url}/#desk")
    console.enter_key(key)
    expect(message).to_contain_text("Welcome, s1Checked in at")
    assert console.get("/model")["recipe"] == "hybrid"

    console.page.locator("video").evaluate(UNPLUG)
    expect(message).to_contain_text("The camera is not workingNo camera was found")
    console.page.evaluate(PLUG_IN)
    expect(message).to_contain_text("Welcome, s1")

    server.kill()
    expect(message).to_contain_text("Check-in is not available")
    server.start().wait_until_ready()
    expect(message).to_contain_text("Welcome, s1")

    console.page.evaluate("sessionStorage.clear()")
    console.page.reload()
    expect(message).to_contain_text("Welcome, s1")
    assert set(checked_in(console)) == {"s1"}


def test_it_is_ready_for_each_next_person_and_says_what_is_wrong(console, key, orl, expect):
    scenes = [
        (photo((orl["s2"][2], 1.3)), "Look at the camera"),  # at the side, which the screen does not show
        (centred((orl["s2"][2], 0.7)), "Come closer"),
        (centred((orl["s34"][0] // 8, 2.5)), "More light, please"),
        (centred((orl["s34"][0], 2.5)), "Not recognised"),
        (centred((orl["s3"][2], 2.5)), "Welcome, s3"),
        (centred((orl["s4"][2], 2.5)), "Welcome, s4"),
    ]
    console.page.add_init_script(STAGED_CAMERA)
    console.open("desk")
    console.enter_key(key)
    for scene, words in scenes:
        console.page.evaluate("bytes => stage(bytes)", list(scene))
        expect(console.page.locator(".headline")).to_have_text(words)
    assert checked_in(console) == ["s3", "s4"]

    console.page.evaluate("picture = null")  # the camera freezes on s4
    expect(console.page.locator(".headline")).to_have_text("The camera is not working")


def test_someone_elses_face_is_added_to_a_member_only_after_being_seen_and_overruled(console, key, orl, expect):
    console.open("identify")
    console.enter_key(MAIN_KEY)
    console.identify(photo((orl["s35"][0], 2)))
    console.type("Enrol this face as", "s2")
    console.press("Enrol")
    console.press("Yes, add to them")
    expect(console.dialog.get_by_role("heading")).to_have_text("This does not look like s2")
    console.press("Cancel")

    console.go_to("People")
    console.open_person("s2")
    console.send_files("drop", {"other.jpg": photo((orl["s35"][0], 2))})
    console.press("Enrol")
    console.dialog.get_by_role("checkbox", name="other.jpg").check()
    assert console.enrolled()["s2"] == 1
    console.press("Enrol anyway")
    expect(console.dialog.get_by_label("More images of")).to_have_text("s2")


def test_a_waiting_stranger_is_not_greeted_for_a_lucky_look_or_two(console):
    console.open("identify")
    states = """async (looks) => {
        const greeter = new (await import("./console/desk/greeter.js")).Greeter();
        return looks.map((identity_id) => greeter.see({ identity_id }, null));
    }"""
    assert console.page.evaluate(states, ["a", "a", "a", "b", "b"]) == [
        *["looking", "arrived", "staying"],
        *["looking", "arrived"],
    ]
    assert "arrived" not in console.page.evaluate(states, ["a", None, None, None, "a", "a", None, None, "b", "a"])
