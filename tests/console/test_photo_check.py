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
    expect(page.get_by_text("It has seen no visit at this threshold yet.")).to_be_visible()

    console.open("desk")
    expect(page.locator(".headline")).to_have_text("Please see a member of staff")
    assert console.get("/checkins")["items"] == []

    console.open("settings")
    expect(page.get_by_text("could not be judged, as the picture was grey")).to_be_visible()
    expect(page.get_by_text("0.0% looked like a picture")).to_be_visible()
