"""A `hybrid` store that version 0.3.0 wrote, with the photo check on and a webhook that is one check-in behind.

The faces are ORL's (AT&T Laboratories Cambridge): the first two images of s1 to s4.
"""

import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import pytest
from standardwebhooks import Webhook

from tests.support.api import enrol, identify, operators_app
from tests.support.receiver import Receiver
from tests.support.server import COMMAND, environment

RECORDING = Path(__file__).parents[1] / "storage/stores/format_3_hybrid.zip"
SETTINGS = ("recipe", "image_count", "keep_checkins_days", "time_zone", "photo_check", "photo_check_threshold")


def execute(variables, sql):
    if url := variables.get("KERNELFACE_DATABASE_URL"):
        import psycopg

        with psycopg.connect(url) as connection:
            connection.execute(sql)
    else:
        with closing(sqlite3.connect(Path(variables["KERNELFACE_STORE"]) / "kernelface.db")) as connection:
            connection.executescript(sql)


@pytest.fixture(params=["database", "backup"])
def recorded(request, networks, settings_env, tmp_path):
    """Put the recorded store in place, and return what the API said of it."""
    with ZipFile(RECORDING) as recording:
        if request.param == "backup":
            backup = recording.extract("backup.zip", tmp_path)
            subprocess.run([*COMMAND, "restore", backup], env=environment(settings_env), check=True)
        elif "KERNELFACE_DATABASE_URL" in settings_env:
            execute(settings_env, recording.read("postgres.sql"))
            return json.loads(recording.read("postgres.json"))
        else:
            recording.extract("kernelface.db", settings_env["KERNELFACE_STORE"])
        return json.loads(recording.read("sqlite.json"))


def assert_fields_kept(items, recorded_items):
    for item, recorded_item in zip(items, recorded_items, strict=True):
        kept = recorded_item.keys() - {"version"}
        assert {field: item[field] for field in kept} == {field: recorded_item[field] for field in kept}


def test_the_store_opens_whole_and_its_webhook_resumes(recorded, settings_env, orl):
    with Receiver() as receiver:
        execute(settings_env, f"UPDATE webhooks SET url = '{receiver.url}'")
        with operators_app() as client:
            gallery, recorded_gallery = client.get("/galleries/default").json(), recorded["/galleries/default"]
            assert [gallery[name] for name in SETTINGS] == [recorded_gallery[name] for name in SETTINGS]
            assert gallery["photo_check_status"]["not_judged"] == {"grey": 2}
            for path in ("/identities", "/checkins"):
                assert_fields_kept(client.get(path).json()["items"], recorded[path]["items"])

            assert receiver.names(at_least=1) == ["s2"]
            message = receiver.messages[0]
            Webhook(recorded["/galleries/default/webhook"]["secret"]).verify(message.body, message.headers)

            names = [identify(client, orl[name][6]).json()["identity"] for name in ("s1", "s2", "s3", "s4", "s20")]
            assert names == ["s1", "s2", "s3", "s4", None]
            enrol(client, "s1", orl["s1"][:2]).raise_for_status()
            assert client.get("/galleries/default").json()["image_count"] == 8  # the stored digests still match
