import pytest

from tests.console.driver import MAIN_KEY, MARKUP
from tests.support.api import enrol, identify
from tests.support.server import Server

IDENTIFY_KEY = "identify-key-0123456789abcdef012345"

pytestmark = pytest.mark.usefixtures("people")


@pytest.fixture(scope="module")
def server(chromium, tmp_path_factory):
    keys = {"KERNELFACE_API_KEY": MAIN_KEY, "KERNELFACE_IDENTIFY_KEY": IDENTIFY_KEY}
    with Server({"KERNELFACE_STORE": str(tmp_path_factory.mktemp("store"))} | keys) as running:
        yield running


def test_the_key_is_asked_for_and_stays_out_of_urls_and_lasting_storage(console, expect):
    console.open("people")
    console.enter_key("wrong 鍵")
    expect(console.page.get_by_role("alert")).to_have_text("The server does not accept this key.")
    console.enter_key(MAIN_KEY)
    expect(console.page.locator(".person canvas")).to_have_count(8)
    console.page.reload()
    expect(console.tiles).to_have_count(8)
    assert MAIN_KEY not in str([console.page.url, console.requested, console.page.context.storage_state()])

    console.press("Forget key")
    console.page.reload()
    expect(console.page.get_by_label("API key")).to_be_focused()


def test_an_identify_key_identifies_and_the_other_views_explain(console, orl, expect):
    console.page.goto(f"{console.url}/#identify?gallery={console.gallery.upper()}")
    console.enter_key(IDENTIFY_KEY)
    console.identify(orl["s2"][6])
    expect(console.verdict).to_have_text("s2")
    console.identify(orl["s34"][0])
    expect(console.verdict).to_have_text("Unknown")
    expect(console.page.locator(".verdict")).not_to_contain_text("enrol this face")
    expect(console.page.locator("face-thumbnail, form")).to_have_count(0)

    expect(console.page.get_by_role("navigation").get_by_role("link")).to_have_text(["Identify", "Desk"])
    for view in ("People", "Model"):
        console.open(view.lower())
        expect(console.page.get_by_role("main")).to_contain_text(f"{view}This key may only identify")
    console.press("Use another key")
    console.enter_key(MAIN_KEY)
    expect(console.page.get_by_role("heading", name="How well it works")).to_be_visible()
    assert IDENTIFY_KEY not in str(console.page.context.storage_state())


def test_a_key_is_shown_once_works_and_is_revoked(console, orl, server, expect):
    console.open("settings")
    console.enter_key(MAIN_KEY)
    console.press("New key")
    console.type("Label", MARKUP)
    console.press("Create")
    key = console.dialog.get_by_label("Key", exact=True).input_value()
    console.press("Done")
    with server.client(headers={"X-API-Key": key}) as tablet:
        assert identify(tablet, orl["s2"][6]).json()["identity"] == "s2"
        console.press(f"Revoke {MARKUP}")
        console.press("Revoke", console.dialog)
        expect(console.page.get_by_role("listitem")).to_have_count(0)
        assert identify(tablet, orl["s2"][6]).status_code == 401


def test_a_manage_key_opens_its_own_gallery_whatever_the_address_says(console, expect):
    key = console.client.post("/keys", json={"gallery": console.gallery, "role": "manage"}).json()["key"]
    console.page.goto(f"{console.url}/#people?gallery=another")
    console.enter_key(key)
    expect(console.tiles).to_have_count(8)
    console.go_to("Settings")
    allowed = ["Save photo check", "Turn on", "Save days and visits"]  # not keys, the webhook or deletion
    expect(console.page.get_by_role("main").get_by_role("button")).to_have_text(allowed)


def test_deleting_a_gallery_takes_its_name_and_leads_to_one_that_has_people(console, orl, expect):
    enrol(console.client, "s1", orl["s1"][:1], gallery="0-staff")
    console.open("settings")
    console.enter_key(MAIN_KEY)
    console.press("Delete gallery")
    console.type("Type its name to confirm", "0-staff")
    console.press("Delete")
    expect(console.dialog.get_by_role("alert")).to_contain_text("not this gallery's name")
    console.type("Type its name to confirm", console.gallery)
    console.press("Delete")
    expect(console.page.locator(".switcher")).to_have_text("Gallery 0-staff")
    assert console.gallery not in [gallery["name"] for gallery in console.get("/galleries")["items"]]


def test_a_programs_key_is_made_here_and_opens_no_view(console, expect):
    console.open("settings")
    console.enter_key(MAIN_KEY)
    console.press("New key")
    console.type("Label", "membership")
    console.dialog.get_by_role("radio", name="For a membership system").check()
    console.press("Create")
    key = console.dialog.get_by_label("Key", exact=True).input_value()
    console.press("Done")
    expect(console.page.get_by_role("listitem")).to_contain_text("Check-ins")
    console.press("Forget key")
    console.enter_key(key)
    expect(console.page.get_by_role("main")).to_contain_text("may only follow the check-in log")
    console.press("Try again")
    expect(console.page.get_by_label("API key")).to_be_focused()


def test_the_first_key_of_a_server_with_no_main_key_locks_nobody_out(console, expect, tmp_path):
    with Server({"KERNELFACE_STORE": str(tmp_path)}) as keyless:
        console.url = keyless.url
        console.open("settings")
        console.press("New key")
        expect(console.dialog).to_contain_text("From the first key on")
        console.type("Label", "office")
        console.press("Create")
        expect(console.dialog.get_by_label("Key", exact=True)).not_to_be_empty()
        console.press("Done")
        expect(console.page.get_by_role("main")).to_contain_text("Only the server's main key manages keys.")
        console.press("Forget key")
        expect(console.page.get_by_role("main")).to_contain_text("kernelface keys create")


def test_a_new_gallerys_first_key_brings_its_settings_and_a_revoked_key_gets_a_reason(console, expect):
    console.gallery += "-new"
    console.open("settings")
    console.enter_key(MAIN_KEY)
    console.press("New key")
    console.type("Label", "desk")
    console.press("Create")
    key = console.dialog.get_by_label("Key", exact=True).input_value()
    console.press("Done")
    expect(console.page.get_by_role("button", name="Turn on")).to_be_visible()

    console.press("Forget key")
    expect(console.page.get_by_role("main")).not_to_contain_text("revoked")
    console.enter_key(key)
    console.page.get_by_text("This key may only identify").wait_for()
    console.client.delete(f"/keys/{console.get('/keys')['items'][0]['id']}").raise_for_status()
    console.go_to("Identify")
    expect(console.page.get_by_role("main")).to_contain_text("It was revoked")
