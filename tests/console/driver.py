"""Short ways to work the console as its user does."""

import time
from contextlib import contextmanager
from io import BytesIO

from PIL import ExifTags, Image, ImageChops, ImageOps

from tests.imaging.pictures import encoded
from tests.support.api import photo, upload

PATIENCE_MILLISECONDS = 30_000
MAIN_KEY = "main-key-0123456789abcdef0123456789"
MARKUP = "<img src=x onerror=alert(1)>"

_RECORD_VIOLATIONS = """addEventListener("securitypolicyviolation", (event) =>
    recordViolation(`${event.violatedDirective} blocked ${event.blockedURI}`))"""
_SEND_FILES = """(target, [type, files]) => {
    const data = new DataTransfer();
    for (const [name, bytes] of files) data.items.add(new File([Uint8Array.from(bytes)], name));
    const options = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
    target.dispatchEvent(type === "drop" ? new DragEvent(type, options) : new ClipboardEvent(type, options));
}"""


class Console:
    def __init__(self, page, url, client, gallery):
        self.page, self.url, self.client, self.gallery = page, url, client, gallery
        self.requested, self._faults = [], []
        page.on("pageerror", lambda error: self._faults.append(str(error)))
        page.on("request", lambda request: self.requested.append(request.url))
        page.expose_function("recordViolation", lambda violation: self._faults.append(violation))
        page.add_init_script(_RECORD_VIOLATIONS)
        self.verdict = page.locator(".verdict h2")
        self.dialog = page.get_by_role("dialog").last
        self.toast = page.locator("#toast")
        self.tiles = page.locator(".person strong")

    def faults(self):
        self.page.evaluate("0")  # delivers the events that are still on their way
        return self._faults + [url for url in self.requested if not url.removeprefix("blob:").startswith(self.url)]

    def open(self, view):
        self.page.goto(f"{self.url}/#{view}?gallery={self.gallery}")

    def stop_following(self):
        """A hidden tab does not poll, so its page goes stale."""
        self.page.locator("h1").wait_for()
        self.page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")

    def go_to(self, view):
        self.page.get_by_role("link", name=view, exact=True).click()

    def press(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).click()

    def choose(self, button, files):
        """`files` is {name: image}, or a folder's path."""
        if isinstance(files, dict):
            files = [
                {"name": name, "mimeType": "application/octet-stream", "buffer": upload(image)}
                for name, image in files.items()
            ]
        with self.page.expect_file_chooser() as chooser:
            self.press(button)
        chooser.value.set_files(files)

    def identify(self, image, name="probe"):
        self.choose("Choose picture", {name: image})

    def send_files(self, event, files):
        """Drop or paste {name: image}, beside anything that would take it."""
        listed = [[name, list(upload(image))] for name, image in files.items()]
        self.page.locator("main:has(h1)").evaluate(_SEND_FILES, [event, listed])

    def drop_folder(self, folder):
        """A script cannot make a folder to drop, so this goes through the browser's own input."""
        box = self.page.locator("h1").bounding_box()
        devtools = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            devtools.send(
                "Input.dispatchDragEvent", {"type": step, "x": box["x"] + 20, "y": box["y"] + 20, "data": data}
            )

    def open_person(self, name):
        self.tiles.get_by_text(name, exact=True).click()
        self.dialog.get_by_role("listitem").first.wait_for()

    def unfold(self, title):
        self.page.locator("summary").filter(has_text=title).click()

    def type(self, label, text):
        self.page.get_by_label(label, exact=True).fill(text)

    def enter_key(self, key):
        self.type("API key", key)
        self.press("Continue")

    @contextmanager
    def holding(self, pattern):
        """The next such request waits, in the list that is given, until the test lets it go."""
        held = []
        self.page.route(pattern, lambda route: held.append(route), times=1)
        yield held
        deadline = time.monotonic() + PATIENCE_MILLISECONDS / 1000
        while not held:
            assert time.monotonic() < deadline, f"nothing asked for {pattern}"
            self.page.wait_for_timeout(10)

    def get(self, path):
        return self.client.get(path, params={"gallery": self.gallery}).json()

    def send(self, method, path, body=None):
        """As someone else would, while the page is open."""
        response = self.client.request(method, path, params={"gallery": self.gallery}, json=body)
        assert response.is_success, response.text
        return response

    def enrolled(self):
        """What the server holds: each name's number of images."""
        return {person["name"]: person["image_count"] for person in self.get("/identities")["items"]}


def undetectable_crop(face):
    """Turned askew, so that no face is found in it, and not the 92x112 that is taken for a crop unasked."""
    return encoded(Image.fromarray(face).rotate(135).resize((69, 84)), "PNG")


def stored_turned(upright, kind, orientation):
    """A file whose pixels come upright only by its EXIF orientation."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = {6: 8, 8: 6}.get(orientation, orientation)  # the other turns undo themselves
    turned = ImageOps.exif_transpose(Image.open(BytesIO(encoded(upright, "PNG", exif=exif))))
    exif[ExifTags.Base.Orientation] = orientation
    return encoded(turned, kind, exif=exif, quality=92)


def centred(*faces):
    """A photo with its first face in the middle, as before a camera."""
    frame = Image.open(BytesIO(photo(*faces)))
    return encoded(ImageChops.offset(frame, round(360 - 46 * faces[0][1]), 0), "JPEG", quality=92)
