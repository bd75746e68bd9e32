"""Short ways to work the console as its user does."""

from PIL import Image

from tests.imaging.pictures import encoded
from tests.support.api import upload

MARKUP = "<img src=x onerror=alert(1)>"

_RECORD_VIOLATIONS = """addEventListener("securitypolicyviolation", (event) =>
    recordViolation(`${event.violatedDirective} blocked ${event.blockedURI}`))"""
_SEND_FILE = """(target, [type, name, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([Uint8Array.from(bytes)], name));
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
        self.tiles = page.locator(".person strong")

    def faults(self):
        self.page.evaluate("0")  # delivers the events that are still on their way
        return self._faults + [url for url in self.requested if not url.removeprefix("blob:").startswith(self.url)]

    def open(self, view):
        self.page.goto(f"{self.url}/#{view}?gallery={self.gallery}")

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

    def send_file(self, event, selector, name, image):
        """Drop or paste a file."""
        self.page.locator(selector).evaluate(_SEND_FILE, [event, name, list(upload(image))])

    def drop_folder(self, selector, folder):
        """A script cannot make a folder to drop, so this goes through the browser's own input."""
        box = self.page.locator(selector).bounding_box()
        devtools = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            devtools.send(
                "Input.dispatchDragEvent", {"type": step, "x": box["x"] + 20, "y": box["y"] + 20, "data": data}
            )

    def open_person(self, name):
        self.page.get_by_title(name, exact=True).click()

    def get(self, path):
        return self.client.get(path, params={"gallery": self.gallery}).json()

    def enrolled(self):
        """What the server holds: each name's number of images."""
        return {person["name"]: person["image_count"] for person in self.get("/identities")["items"]}


def undetectable_crop(face):
    """Upside down, so that no face is found in it, and not the 92x112 that is taken for a crop unasked."""
    return encoded(Image.fromarray(face).rotate(180).resize((69, 84)), "PNG")
