import pytest

from tests.support.server import Server

MAIN_KEY = "main-key-0123456789abcdef0123456789"
IDENTIFY_KEY = "identify-key-0123456789abcdef012345"

pytestmark = pytest.mark.usefixtures("people")


@pytest.fixture(scope="module")
def server(chromium, tmp_path_factory):
    keys = {"KERNELFACE_API_KEY": MAIN_KEY, "KERNELFACE_IDENTIFY_KEY": IDENTIFY_KEY}
    with Server({"KERNELFACE_STORE": str(tmp_path_factory.mktemp("store"))} | keys) as running:
        yield running


def enter_key(console, key):
    console.page.get_by_label("API key").fill(key)
    console.press("Continue")


def test_the_key_is_asked_for_and_stays_out_of_urls_and_lasting_storage(console, expect):
    console.open("people")
    enter_key(console, "wrong 鍵")
    expect(console.page.get_by_role("alert")).to_have_text("The server does not accept this key.")
    enter_key(console, MAIN_KEY)
    expect(console.page.locator(".person img")).to_have_count(8)
    console.page.reload()
    expect(console.tiles).to_have_count(8)
    assert MAIN_KEY not in str([console.page.url, console.requested, console.page.context.storage_state()])

    console.press("Forget key")
    console.page.reload()
    expect(console.page.get_by_label("API key")).to_be_focused()


def test_an_identify_key_identifies_and_the_other_views_explain(console, orl, expect):
    console.open("identify")
    enter_key(console, IDENTIFY_KEY)
    console.identify(orl["s2"][6])
    expect(console.verdict).to_have_text("s2")
    console.identify(orl["s34"][0])
    expect(console.verdict).to_have_text("Unknown")
    expect(console.page.locator("face-thumbnail, form")).to_have_count(0)

    for view in ("People", "Model"):
        console.go_to(view)
        expect(console.page.get_by_role("main")).to_contain_text(f"{view}This key may only identify")
    console.press("Use another key")
    enter_key(console, MAIN_KEY)
    expect(console.page.get_by_role("heading", name="Held-out accuracy")).to_be_visible()
