"""Record a small store of the current format, from generated images, for test_formats.py:

    scripts/with-postgres.sh uv run --extra postgres python -m tests.storage.make_store

Run it once for each new format. The stores of released formats stand for users' own, and are never made again.
"""

import json
import os
import subprocess
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from PIL import Image

from kernelface.store.database import FORMAT_VERSION
from kernelface.store.dialects import FILENAME
from tests.storage.recorded import GALLERIES, SETTINGS, answers, recording_path
from tests.support.api import enrol, enrol_people, identify, operators_app, pgm, zipped
from tests.support.databases import new_postgres_database
from tests.support.exports import exported
from tests.support.patterns import pattern, patterned_people
from tests.support.server import ISOLATED

PROBES = [pgm(pattern(person, 9)) for person in (1, 2, 99)]
SHEET = b"external_id,name,photo,valid_until\n007,s8,8.pgm,2999-01-31\n"


def merge_a_second_number(client):
    (member,) = client.get("/identities", params={"external_id": "007"}).json()["items"]
    second = client.post("/identities", json={"name": "s9", "external_id": "009"}).json()
    return client.post(f"/identities/{member['id']}/merge", json={"source_id": second["id"], "external_id": "007"})


def answer_invitation(client, name, path, **request):
    person = client.post("/identities", json={"name": name}).json()
    key = client.post(f"/identities/{person['id']}/invitation").json()["key"]
    return client.post(path, headers={"X-API-Key": key}, **request)


def populate(client):
    """Fill the tables and columns, except for those that would call a webhook or need a network."""
    ids = enrol_people(client, patterned_people(6, shots=2))
    colour = BytesIO()
    Image.fromarray(np.dstack([pattern(1, shot) for shot in (3, 4, 5)])).save(colour, "PNG")
    responses = [
        enrol(client, "s1", [colour.getvalue()], cropped=True),
        client.patch(f"/identities/{ids['s2']}", json={"name": "s2 \u00e9\u4e8c", "metadata": {"badge": [17, None]}}),
        client.patch(
            f"/identities/{ids['s3']}",
            json={"external_id": "1011", "consented_at": "2026-01-01T00:00:00Z", "expires_at": "2999-01-01T00:00:00Z"},
        ),
        client.delete(f"/identities/{ids['s6']}"),
        client.patch("/galleries/default", json=SETTINGS),
        client.post("/identities/sync", files={"sheet": SHEET, "photos": zipped({"8.pgm": pattern(8)})}),
        merge_a_second_number(client),
        client.post("/checkins", json={"external_id": "007"}),
        identify(client, pattern(3), checkin=True),
        client.post("/model/look-alikes/dismiss", json={"identity_ids": [ids["s4"], ids["s5"]]}),
        answer_invitation(client, "s10", "/enrol", data={"consent": "true"}, files={"images": pgm(pattern(10))}),
        answer_invitation(client, "s11", "/invitation/decline"),
        client.post("/api/v1/recognition/subjects", json={"subject": "s7"}),
        client.post("/keys", json={"gallery": "default", "role": "identify", "label": "desk"}),
        client.put("/model", params={"gallery": "ears"}, json={"recipe": "kpca", "modalities": ["face", "ear"]}),
        *(enrol(client, f"s{n}", [pattern(n)], [pattern(100 + n)], gallery="ears") for n in (1, 2, 3)),
    ]
    for response in responses:
        response.raise_for_status()


def record(archive, database, **settings):
    with operators_app(**settings) as client:
        populate(client)
        if database == "sqlite":
            for gallery in GALLERIES:
                archive.writestr(f"{gallery}.export.zip", exported(client, gallery))
        archive.writestr(f"{database}.json", json.dumps(answers(client, PROBES), indent=1))


def main():
    os.environ.update(ISOLATED)
    recording = BytesIO()
    with (
        TemporaryDirectory() as folder,
        new_postgres_database(os.environ["KERNELFACE_TEST_POSTGRES"]) as url,
        ZipFile(recording, "w", ZIP_DEFLATED) as archive,
    ):
        for number, probe in enumerate(PROBES):
            archive.writestr(f"probes/{number}.pgm", probe)
        record(archive, "sqlite", store=folder, database_url=None)
        archive.write(Path(folder) / FILENAME, FILENAME)
        record(archive, "postgres", store=folder, database_url=url)
        dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], encoding="utf-8")
        statements = (line for line in dump.splitlines() if not line.startswith(("--", "\\")))  # psql's own
        archive.writestr("postgres.sql", "\n".join(statements))
    recording_path(FORMAT_VERSION).write_bytes(recording.getvalue())


if __name__ == "__main__":
    main()
