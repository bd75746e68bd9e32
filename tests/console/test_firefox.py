"""One visit to every view, in the other engine."""

import shutil
from io import BytesIO

from PIL import Image

from tests.console.driver import stored_turned
from tests.console.firefox import running_firefox
from tests.evaluation.folders import write
from tests.support.api import photo, zipped
from tests.support.optional import require
from tests.support.server import Server


def test_the_main_paths_work_in_firefox(orl, tmp_path, tmp_path_factory):
    program = require(shutil.which("firefox-esr") or shutil.which("firefox"), "firefox-esr on the PATH")
    members = {f"s{person}/{number}.pgm": orl[f"s{person}"][number] for person in range(1, 9) for number in range(5)}
    group = Image.open(BytesIO(photo((orl["s6"][0], 3.4), (orl["s34"][0], 1.7))))
    files = {"faces.zip": zipped(members), "group.webp": stored_turned(group, "WEBP", 6), "6.pgm": orl["s2"][5]}
    folder = write(tmp_path / "files", files)

    with (
        Server({"KERNELFACE_STORE": str(tmp_path / "store")}) as server,
        server.client() as client,
        running_firefox(program, tmp_path_factory.mktemp("profile")) as firefox,
    ):
        firefox.call("Navigate", url=server.url)
        firefox.press("Enrol people")
        firefox.choose("Choose zip", folder / "faces.zip")
        firefox.press("Enrol")
        firefox.wait_for("Enrolled 40 images of 8 people.")
        firefox.press("Done")

        firefox.choose("Choose picture", folder / "group.webp")
        firefox.wait_for("s6", "h2")
        assert firefox.evaluate("document.querySelector('.picture canvas').width") == group.width
        firefox.press("2Unknown")
        firefox.type("Enrol this face as", "s34")
        firefox.press("Enrol")
        firefox.wait_for("s34", "h2")

        firefox.press("People", "a")
        firefox.press("s25 images")
        firefox.press("Add photos")
        firefox.choose("Choose photos", folder / "6.pgm")
        firefox.find("//ul[@aria-label='Chosen']//canvas")
        firefox.press("Enrol")
        firefox.press("Done")
        firefox.wait_for("6 images", "h3")
        firefox.press("Delete person")
        firefox.press("Delete")
        firefox.wait_for("Showing 1 to 8 of 8")

        firefox.press("Model", "a")
        firefox.press("Try this change")
        firefox.press("Apply")
        firefox.wait_for(f"default: The change is applied, with the recipe {client.get('/model').json()['recipe']}.")

        firefox.press("Settings", "a")
        firefox.press("Turn on")
        firefox.wait_for("Turn off and erase")
        firefox.press("Check-ins", "a")
        firefox.wait_for("Download CSV")
        firefox.press("Desk", "a")
        firefox.wait_for("Look at the camera", "p")  # Firefox's fake camera shows only a colour

        names = [person["name"] for person in client.get("/identities").json()["items"]]
        assert names == ["s1", "s3", "s4", "s5", "s6", "s7", "s8", "s34"]
