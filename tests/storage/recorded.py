"""What is recorded of a store: everything that the API says about it."""

from hashlib import sha256
from pathlib import Path

from kernelface.server.compreface.routes import list_subjects
from kernelface.store.dialects import FILENAME
from tests.support.api import identify

GALLERIES = ("default", "ears")
SETTINGS = {
    "keep_checkins_days": 3_650,
    "time_zone": "America/New_York",
    "checkin_interval_seconds": 600,
    "compreface_checkins": True,
    "photo_check_threshold": 0.4,
}


def recording_path(version):
    return Path(__file__).parent / "stores" / f"format_{version}.zip"


def lay_out(recording, variables):
    """Put the recorded store where the variables of a `store_env` point."""
    if url := variables.get("KERNELFACE_DATABASE_URL"):
        import psycopg

        with psycopg.connect(url) as connection:
            connection.execute(recording.read("postgres.sql"))
    else:
        recording.extract(FILENAME, variables["KERNELFACE_STORE"])


def answers(client, probes):
    return {gallery: _of_gallery(client, gallery, probes) for gallery in GALLERIES}


def _of_gallery(client, gallery, probes):
    def get(path, **params):
        return client.get(path, params={"gallery": gallery} | params).raise_for_status()

    people = [get(f"/identities/{person['id']}").json() for person in get("/identities").json()["items"]]
    images = [image for person in people for image in get(f"/identities/{person['id']}/images").json()["items"]]
    model = get("/model").json()
    (settings,) = (item for item in get("/galleries").json()["items"] if item["name"] == gallery)
    return {
        "settings": {name: settings[name] for name in SETTINGS},
        "people": people,
        "images": images,
        "pictures": [
            sha256(get(f"/images/{image['id']}", part=part).content).hexdigest()
            for image in images
            for part in ("crop", "region", "ear")
            if image.get(f"has_{part}", True)
        ],
        "model": {name: model[name] for name in ("recipe", "parameters", "revision", "threshold", "dimension")},
        "identifications": [identify(client, probe, gallery=gallery).raise_for_status().json() for probe in probes],
        "checkins": get("/checkins").json()["items"],
        "subjects": list_subjects(client.app.state.backend.store, gallery)["subjects"],
        # These differ after an import, and the first also after any refit.
        "fit_seconds": model["fit_seconds"],
        "keys": get("/keys").json()["items"],
        "audit": get("/audit").json()["items"],
    }
