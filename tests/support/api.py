"""Short ways to call the API, for an in-process client and a live server's alike."""

from contextlib import contextmanager
from io import BytesIO
from zipfile import ZipFile

from fastapi.testclient import TestClient
from PIL import Image

from kernelface.main import create_app
from kernelface.settings import Settings


@contextmanager
def running_app(**settings):
    """A new app on the environment's store: another worker, or the same one after a restart."""
    with TestClient(create_app(Settings(**settings)), base_url="http://localhost") as client:
        yield client


@contextmanager
def operators_app(**settings):
    """The same, called with the main key, which a store that has issued keys needs."""
    with running_app(api_key="main", **settings) as client:
        client.headers["X-API-Key"] = "main"
        yield client


def pgm(pixels):
    return b"P5\n%d %d\n255\n" % pixels.shape[::-1] + pixels.tobytes()


def photo(*faces):
    """A JPEG of (face, zoom) pairs, side by side in a frame."""
    frame, left = Image.new("L", (800, 480), 60), 40
    for face, zoom in faces:
        frame.paste(Image.fromarray(face).resize((round(92 * zoom), round(112 * zoom)), Image.BICUBIC), (left, 80))
        left += round(92 * zoom) + 80
    buffer = BytesIO()
    frame.convert("RGB").save(buffer, "JPEG", quality=92)
    return buffer.getvalue()


def upload(image):
    return image if isinstance(image, bytes) else pgm(image)


def zipped(files):
    buffer = BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, image in files.items():
            archive.writestr(name, upload(image))
    return buffer.getvalue()


def enrol(client, name, images, ears=(), **params):
    files = [("images", (f"{number}.pgm", upload(image))) for number, image in enumerate(images, 1)]
    files += [("ear", (f"ear{number}.pgm", upload(ear))) for number, ear in enumerate(ears, 1)]
    return client.post("/enrol", data={"identity": name}, files=files, params=params)


def enrol_people(client, people, **params):
    """Enrol {name: images} in one fit, and return each name's id."""
    files = {f"{name}/{number}.pgm": image for name, images in people.items() for number, image in enumerate(images, 1)}
    response = client.post("/enrol/archive", files={"archive": zipped(files)}, params=params)
    assert response.status_code == 201, response.text
    return {person["name"]: person["id"] for person in response.json()["identities"]}


def identify(client, image=None, ear=None, **params):
    files = {name: ("probe", upload(data)) for name, data in (("image", image), ("ear", ear)) if data is not None}
    return client.post("/identify", files=files, params=params)


def first(orl, people, images=5):
    return {f"s{number}": orl[f"s{number}"][:images] for number in range(1, people + 1)}


def problem(response):
    """The status and code of an error, which must be a problem document."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]
