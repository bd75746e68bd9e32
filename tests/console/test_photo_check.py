"""The photo check in the console: its settings, the Desk, and the log. The camera here is grey."""

import pytest

from tests.console.driver import MAIN_KEY
from tests.support.scenes import open_club
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(chromium, photo_check_folder, tmp_path_factory):
    variables = {"KERNELFACE_API_KEY": MAIN_KEY, "KERNELFACE_WEIGHTS": str(photo_check_folder)}
    with Server(variables | {"KERNELFACE_STORE": str(tmp_path_factory.mktemp("store"))}) as running:
        yield running


def test_the_desk_sends_a_refused_person_to_the_staff_and_settings_say_why(console, orl, expect):
    page = console.page
    open_club(console.client, orl, console.gallery)
    page.context.grant_permissions(["camera"])
    console.open("settings")
    console.enter_key(MAIN_KEY)
    page.get_by_label("A visit that looks like a picture").select_option("refuse")
    console.press("Save photo check")
    expect(page.get_by_text("No visit has been checked at this threshold yet.")).to_be_visible()

    console.open("desk")
    expect(page.locator(".headline")).to_have_text("Please see a member of staff")
    assert console.get("/checkins")["items"] == []

    console.open("settings")
    expect(page.get_by_text("could not be judged, as the picture was grey")).to_be_visible()
    expect(page.get_by_text("0.0% looked like a picture")).to_be_visible()


@pytest.mark.parametrize(
    ("reason", "advice"),
    [
        ("looks_like_picture", "Step away, and try again"),
        ("too_dark", "More light, please"),
        ("too_small", "Come closer"),
    ],
)
def test_the_desk_says_what_would_help_after_a_refusal(console, reason, advice, expect):
    """The grey camera is always refused as grey, so the answers with other reasons are staged."""

    def refuse(route):
        box = {"x": 230, "y": 80, "width": 180, "height": 220}
        visit = {"id": "1", "status": "refused", "in_view": True, "box": box, "photo_check": {"reason": reason}}
        route.fulfill(json={"visits": [visit], "ignored": [], "state": None})

    console.page.context.grant_permissions(["camera"])
    console.page.route("**/identify/frames*", refuse)
    console.open("desk")
    console.enter_key(MAIN_KEY)
    expect(console.page.locator(".headline")).to_have_text(advice)
