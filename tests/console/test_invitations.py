"""Staff make invitations in the console, and a member answers on a phone, without HTTPS."""

from io import BytesIO

import cv2
import numpy as np
import pytest
from openpyxl import load_workbook
from PIL import ExifTags, Image

from tests.console.driver import MARKUP, PATIENCE_MILLISECONDS, Console
from tests.support.api import enrol_people, identify, photo
from tests.support.optional import require_module
from tests.support.server import Server

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True, "device_scale_factor": 2}


@pytest.fixture(scope="module")
def club(chromium, weights_folder, tmp_path_factory, orl):
    """The staff's client of a server with a key and the default recipe."""
    store = tmp_path_factory.mktemp("store")
    variables = {"KERNELFACE_STORE": str(store), "KERNELFACE_WEIGHTS": str(weights_folder), "KERNELFACE_API_KEY": "key"}
    with Server(variables) as server, server.client(headers={"X-API-Key": "key"}) as client:
        enrol_people(client, {"s1": [photo((orl["s1"][0], 2))]})
        client.patch("/galleries/default", json={"consent_text": f"The club keeps my photo.\n{MARKUP}"})
        yield client


@pytest.fixture
def phone(browser, club):
    """A new member's phone, on their invitation."""
    member = club.post("/identities", json={"name": f"Ann {club.get('/identities').json()['total']} {MARKUP}"}).json()
    url = club.post(f"/identities/{member['id']}/invitation").json()["url"]
    with browser.new_context(**PHONE) as context:
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        # The page must not use what browsers offer only over HTTPS.
        context.add_init_script("delete Navigator.prototype.mediaDevices; delete Crypto.prototype.subtle")
        driver = Console(context.new_page(), str(club.base_url), club, "default")
        driver.member, driver.requests = member, []
        driver.page.on("request", lambda request: driver.requests.append(request))
        driver.page.goto(url)
        yield driver
        assert driver.faults() == []
        assert not any(request.all_headers().get("referer") for request in driver.requests)


def phone_photo(face, image_format="JPEG"):
    """A 12-megapixel portrait, stored on its side with an orientation tag, as phones store them."""
    portrait = Image.new("RGB", (3024, 4032), (70, 70, 80))
    portrait.paste(Image.fromarray(face).resize((1840, 2240), Image.BICUBIC), (590, 800))
    exif, file = Image.Exif(), BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    sideways = portrait.transpose(Image.ROTATE_90)
    if image_format == "HEIC":
        require_module("pillow_heif")
        from pillow_heif import from_pillow

        from_pillow(sideways).save(file, exif=exif.tobytes(), quality=50, enc_params={"preset": "ultrafast"})
    else:
        sideways.save(file, "JPEG", exif=exif, quality=90)
    return file.getvalue()


def take(phone, button, data, name="photo.jpg"):
    with phone.page.expect_file_chooser() as chooser:
        phone.press(button)
    chooser.value.set_files({"name": name, "mimeType": "", "buffer": data})
    return chooser.value.element


def stored(phone):
    return phone.client.get(f"/identities/{phone.member['id']}").json()


def test_a_member_is_told_how_to_do_better_and_enrols_an_upright_photo(phone, expect, orl):
    page = phone.page
    expect(page.locator("h1")).to_contain_text(phone.member["name"])
    expect(page.locator("blockquote")).to_contain_text(MARKUP)
    camera = take(phone, "Take a photo", photo())
    assert camera.get_attribute("capture") == "user"
    phone.press("Send this photo")
    expect(page.get_by_role("alert")).to_contain_text("tick the box")
    assert not any(request.method == "POST" for request in phone.requests)
    page.get_by_label("I agree").check()
    for picture, advice in ((photo(), "Look straight at the camera"), (photo((orl["s1"][1], 2)), "your own face")):
        take(phone, "Take another photo", picture)
        phone.press("Send this photo")
        expect(page.get_by_role("alert")).to_contain_text(advice)

    take(phone, "Take another photo", phone_photo(orl["s9"][0]))
    expect(page.get_by_alt_text("Your photo")).to_have_js_property("naturalHeight", 4032)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    phone.press("Send this photo")
    expect(page.locator("h1")).to_have_text("Thank you")
    assert stored(phone)["consent"]["text"].endswith(MARKUP)
    assert identify(phone.client, photo((orl["s9"][2], 2))).json()["identity_id"] == phone.member["id"]
    page.reload()
    expect(page.locator("h1")).to_have_text("This link no longer works")


def test_a_heic_photo_is_enrolled_although_the_browser_cannot_show_it(phone, expect, orl):
    take(phone, "Choose a saved photo", phone_photo(orl["s12"][0], "HEIC"), "IMG_0001.HEIC")
    expect(phone.page.get_by_text("cannot show IMG_0001.HEIC")).to_be_visible()
    phone.page.get_by_label("I agree").check()
    phone.press("Send this photo")
    expect(phone.page.locator("h1")).to_have_text("Thank you")
    assert identify(phone.client, photo((orl["s12"][2], 2))).json()["identity_id"] == phone.member["id"]


def test_a_member_declines_after_confirming(phone, expect):
    phone.press("I do not agree")
    assert stored(phone)["consent"] is None
    phone.press("Decline")
    expect(phone.page.locator("h1")).to_have_text("You have declined")
    assert stored(phone)["consent"]["given"] is False


def test_staff_list_people_without_a_picture_and_invite_them(console, people, expect):
    page = console.page
    console.client.post("/identities", params={"gallery": console.gallery}, json={"name": "Ann"})
    console.open("people")
    page.get_by_label("Only people with no picture").check()
    expect(console.tiles).to_have_text(["Ann"])

    console.press("Invite them")
    page.get_by_label("Consent text").fill("Our own words.")
    page.get_by_label("Address for members").fill("https://join.club.example")
    with page.expect_download() as download:
        console.press("Download the sheet")
    _, (name, _, mailed, _) = load_workbook(BytesIO(download.value.path().read_bytes())).active.values
    assert name == "Ann"

    console.tiles.click()
    console.press("Invite")
    console.press("Make the link")
    link = page.get_by_label("Link", exact=True).input_value()
    expect(page.get_by_alt_text("QR code")).not_to_have_js_property("naturalWidth", 0)
    qr_code = cv2.imdecode(np.frombuffer(page.get_by_alt_text("QR code").screenshot(), np.uint8), cv2.IMREAD_GRAYSCALE)
    assert cv2.QRCodeDetectorAruco().detectAndDecode(qr_code)[0] == link
    assert link.startswith("https://join.club.example/invite#")
    old, new = (console.client.get("/invitation", headers={"X-API-Key": url.split("#")[1]}) for url in (mailed, link))
    assert (old.status_code, new.json()["consent_text"]) == (401, "Our own words.")

    console.press("Done")
    console.press("Invite")
    console.press("End the old link")
    expect(console.toast).to_contain_text("no working link")
    assert console.client.get("/invitation", headers={"X-API-Key": link.split("#")[1]}).status_code == 401
