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
    setInterval(() => picture && scene.getContext("2d").drawImage(picture, 8 * Math.sin(Date.now() / 170), 0), 50);
    window.stage = async (bytes) => (picture = await createImageBitmap(new Blob([Uint8Array.from(bytes)])));
    navigator.mediaDevices.getUserMedia = async () => scene.captureStream();
"""
OUTLINES_MIDDLES = """[...document.querySelectorAll(".outline")].map((outline) =>
    (outline.offsetLeft + outline.offsetWidth / 2) / outline.offsetParent.offsetWidth)"""
COUNT_REWRITES = """window.rewrites = 0;
    const everything = {subtree: true, childList: true, characterData: true};
    new MutationObserver(() => rewrites++).observe(document.querySelector(".message"), everything)"""
LINES_OF_EACH_WORD = """(selector) => {
    const text = document.querySelector(selector).firstChild;
    return [...text.data.matchAll(/\\S+/g)].map((word) => {
        const range = new Range();
        range.setStart(text, word.index);
        range.setEnd(text, word.index + word[0].length);
        return range.getClientRects().length;
    });
}"""
LOCK_NEEDS_A_TOUCH = """window.touched = false;
    navigator.wakeLock.request = async () => (touched ? {release() {}} : Promise.reject(new Error("No gesture.")));"""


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
        (photo(), "Look at the camera"),
        (centred((orl["s2"][2], 1.0)), "Come closer"),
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


def test_two_members_are_each_greeted_once_at_their_own_face_until_they_leave(console, key, orl, expect):
    page = console.page
    lapsed = next(person for person in console.get("/identities")["items"] if person["name"] == "s2")
    console.send("PATCH", f"/identities/{lapsed['id']}", {"valid_until": "2020-01-01"})
    page.set_viewport_size({"width": 1024, "height": 768})  # a tablet on its side
    page.add_init_script(STAGED_CAMERA)
    console.open("desk")
    console.enter_key(key)
    page.evaluate("bytes => stage(bytes)", list(centred((orl["s1"][2], 1.6), (orl["s2"][2], 1.6))))
    expect(page.locator(".said")).to_contain_text(["Hello, s2Please see a member of staff", "Welcome, s1Checked in"])
    expect(page.locator(".outline")).to_have_text(["s2", "s1"])
    assert page.evaluate(OUTLINES_MIDDLES) == pytest.approx([0.2, 0.5], abs=0.07)  # as in a mirror

    page.evaluate(COUNT_REWRITES)
    for _ in range(5):
        page.wait_for_event("response")
    assert (page.evaluate("rewrites"), checked_in(console)) == (0, ["s1"])

    page.evaluate("bytes => stage(bytes)", list(photo()))
    expect(page.locator(".said")).to_contain_text(["Look at the camera"])
    expect(page.locator(".outline")).to_have_count(0)


def test_a_hanging_server_and_a_revoked_key_are_told_at_the_desks_own_size(console, key, expect):
    page = console.page
    console.open("desk")
    expect(page.locator(".headline")).to_have_text("Check-in is not set up")
    expect(page.get_by_text("--role identify")).to_be_visible()
    console.enter_key(key)
    expect(page.locator(".headline")).to_have_text("Welcome, s1")
    page.route("**/identify/frames*", lambda route: None)
    expect(page.locator(".headline")).to_have_text("One moment")  # or the next person stands under that welcome
    expect(page.locator(".subline")).to_have_text("The server does not answer. Trying again.")
    page.unroute_all(behavior="ignoreErrors")

    (issued,) = [item for item in console.get("/keys")["items"] if item["gallery"] == console.gallery]
    console.send("DELETE", f"/keys/{issued['id']}")
    expect(page.locator(".headline")).to_have_text("Check-in has stopped")
    console.enter_key(MAIN_KEY)
    expect(page.locator(".headline")).to_have_text("Welcome, s1")


def test_it_can_be_installed_for_its_gallery_and_takes_the_wake_lock_on_a_touch(console, key, expect):
    page = console.page
    page.add_init_script(LOCK_NEEDS_A_TOUCH)
    console.open("desk")
    console.enter_key(key)
    expect(page.get_by_text("Touch the screen once")).to_be_visible()
    page.evaluate("touched = true")
    page.locator(".mirror").click()
    expect(page.get_by_text("Touch the screen once")).to_be_hidden()

    devtools = page.context.new_cdp_session(page)
    assert devtools.send("Page.getAppManifest")["manifest"]["startUrl"] == page.url
    faults = devtools.send("Page.getInstallabilityErrors")["installabilityErrors"]
    assert [fault["errorId"] for fault in faults if fault["errorId"] != "in-incognito"] == []


@pytest.mark.parametrize("size", [(1024, 768), (390, 844)])
def test_a_long_name_fits_its_card_in_whole_words(console, key, size, expect):
    name = "Maximiliana Wolfeschlegelsteinhausen Ramasubramanian"
    (member,) = [person for person in console.get("/identities")["items"] if person["name"] == "s1"]
    console.send("PATCH", f"/identities/{member['id']}", {"name": name})
    console.page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
    console.open("desk")
    console.enter_key(key)
    expect(console.page.locator(".headline")).to_have_text(f"Welcome, {name}")
    for selector in (".headline bdi", ".outline bdi"):
        assert console.page.evaluate(LINES_OF_EACH_WORD, selector) == [1, 1, 1]
    expect(console.page.locator(".headline bdi")).to_be_in_viewport(ratio=1)


def test_the_key_form_is_on_screen_on_a_phone_on_its_side(console, key, expect):
    console.page.set_viewport_size({"width": 667, "height": 375})
    console.open("desk")
    expect(console.page.locator(".key-prompt")).to_be_in_viewport(ratio=0.99)
    console.enter_key(key)
    console.page.locator(".mirror").wait_for()
    (issued,) = [item for item in console.get("/keys")["items"] if item["gallery"] == console.gallery]
    console.send("DELETE", f"/keys/{issued['id']}")
    expect(console.page.locator(".key-prompt")).to_be_in_viewport(ratio=0.99)


def test_a_member_whose_check_in_is_removed_is_sent_to_the_staff(console, key, expect):
    console.open("desk")
    console.enter_key(key)
    expect(console.page.locator(".said")).to_contain_text("Welcome, s1Checked in")
    console.send("DELETE", f"/checkins/{console.get('/checkins')['items'][0]['id']}")
    expect(console.page.locator(".said")).to_contain_text("Hello, s1Please see a member of staff")
    assert checked_in(console) == []
