"""Real Chromium against a real server. Each test has a gallery and a browser context of its own."""

import shutil
from io import BytesIO
from uuid import uuid4

import pytest
from PIL import Image, ImageChops

from tests.console.driver import PATIENCE_MILLISECONDS, Console, centred
from tests.support.api import enrol_people, first
from tests.support.optional import require, require_module
from tests.support.server import Server


@pytest.fixture(scope="session")
def camera_feed(orl, tmp_path_factory):
    """s1, swaying, in the format that Chromium's fake camera plays."""
    frame = Image.open(BytesIO(centred((orl["s1"][2], 2.5)))).convert("L")
    no_colour = bytes([128]) * (frame.width * frame.height // 2)
    path = tmp_path_factory.mktemp("camera") / "s1.y4m"
    frames = (b"FRAME\n" + ImageChops.offset(frame, shift, 0).tobytes() + no_colour for shift in range(0, 21, 3))
    path.write_bytes(b"YUV4MPEG2 W%d H%d F10:1 Ip A1:1 C420jpeg\n" % frame.size + b"".join(frames))
    return path


@pytest.fixture(scope="session")
def chromium():
    require_module("playwright")
    return require(shutil.which("chromium") or shutil.which("chromium-browser"), "chromium on the PATH")


# Not for the session: Playwright holds an event loop in this thread, which would break later tests' own.
@pytest.fixture(scope="module")
def browser(chromium, camera_feed):
    from playwright.sync_api import sync_playwright

    arguments = [
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={camera_feed}",
    ]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=arguments) as it:
        yield it


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    return expect


@pytest.fixture(scope="session")
def server(chromium, tmp_path_factory):
    with Server({"KERNELFACE_STORE": str(tmp_path_factory.mktemp("store"))}) as running:
        yield running


@pytest.fixture
def device_zone():
    return "Asia/Tokyo"


@pytest.fixture
def console(browser, server, device_zone):
    """A test fails if the page threw, broke its content security policy, or asked another origin for anything."""
    headers = {"X-API-Key": server.variables.get("KERNELFACE_API_KEY", "")}
    with (
        browser.new_context(locale="en-US", timezone_id=device_zone) as context,
        server.client(headers=headers) as client,
    ):
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        driver = Console(context.new_page(), server.url, client, uuid4().hex)
        logged = len(server.log())
        yield driver
        print(server.log()[logged:])  # shown if the test fails
        assert driver.faults() == []


@pytest.fixture
def colleague(console):
    """A second page on the same gallery."""
    driver = Console(console.page.context.new_page(), console.url, console.client, console.gallery)
    yield driver
    assert driver.faults() == []


@pytest.fixture
def people(console, orl):
    """Enrols s1 to s8, and gives their ids."""
    return enrol_people(console.client, first(orl, 8), gallery=console.gallery)
