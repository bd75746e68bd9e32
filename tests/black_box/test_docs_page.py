"""/docs in a real browser, behind a proxy that adds a path prefix which the server is not told of."""

import shutil

from tests.support.api import pgm
from tests.support.optional import require, require_module
from tests.support.patterns import pattern
from tests.support.server import Server


def test_try_it_out_enrols_with_only_a_name_and_a_picture(tmp_path):
    require_module("playwright")
    from playwright.sync_api import expect, sync_playwright

    chromium = require(shutil.which("chromium") or shutil.which("chromium-browser"), "chromium on the PATH")
    (tmp_path / "1.pgm").write_bytes(pgm(pattern(1)))
    with (
        Server({"KERNELFACE_STORE": str(tmp_path / "store")}) as server,
        server.client() as client,
        sync_playwright() as playwright,
        playwright.chromium.launch(
            executable_path=chromium, args=["--no-proxy-server", "--disable-background-networking"]
        ) as browser,
    ):
        page = browser.new_page()
        page.route("**/*", lambda route: route.abort())
        page.route("**/faces/**", lambda route: route.continue_(url=route.request.url.replace("/faces/", "/", 1)))
        page.goto(f"{server.url}/faces/docs")
        first_group = page.locator(".opblock-tag-section").first
        expect(first_group.locator(".opblock-summary-path")).to_have_text(
            ["/enrol", "/identify", "/verify", "/identity"]
        )
        form = page.locator("#operations-start-enrol")
        form.locator(".opblock-summary").click()
        form.get_by_role("button", name="Try it out").click()
        form.locator("[data-property-name=identity] [type=text]").fill("s1")
        form.locator("[data-property-name=images]").get_by_role("button", name="Add").click()
        form.locator("[data-property-name=images] [type=file]").set_input_files(tmp_path / "1.pgm")
        page.wait_for_timeout(500)  # the page takes in typed text only after a pause
        form.get_by_role("button", name="Execute").click()
        expect(form.locator(".live-responses-table")).to_contain_text("201", timeout=30_000)
        assert [person["name"] for person in client.get("/identities").json()["items"]] == ["s1"]
