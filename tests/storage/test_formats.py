"""A store and an export of every format, as make_store.py recorded them, give their recorded answers."""

import json
from zipfile import ZipFile

import pytest

from kernelface.store.database import FORMAT_VERSION
from tests.storage.recorded import GALLERIES, answers, lay_out, recording_path
from tests.support.api import enrol, identify, operators_app
from tests.support.exports import imported
from tests.support.patterns import pattern


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def recording(request):
    with ZipFile(recording_path(request.param)) as archive:
        yield archive


def is_old(recording):
    return recording.filename != str(recording_path(FORMAT_VERSION))


def probes(recording):
    return [recording.read(name) for name in recording.namelist() if name.startswith("probes/")]


def recorded_answers(recording, database):
    """Format 2 listed some names only as CompreFace's subjects. They are now people, who sort last."""
    recorded = json.loads(recording.read(f"{database}.json"))
    for gallery in recorded.values():
        names = {person["name"] for person in gallery["people"]}
        reserved = [name for name in gallery.get("subjects", []) if name not in names]
        gallery["people"] += [{"name": name, "image_count": 0} for name in reserved]
    return recorded


def assert_holds(actual, recorded, upgraded, path=""):
    """An answer may gain fields, and another processor rounds differently."""
    if path.endswith("fit_seconds"):  # a model of an older version is fitted again, even in the current store format
        return
    if upgraded and path.endswith("threshold"):  # an older release calibrated differently
        return
    if upgraded and path.endswith("/version"):  # a hash of a record, which has gained fields
        return
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert_holds(actual[key], value, upgraded, f"{path}/{key}")
    elif isinstance(recorded, list):
        for number, pair in enumerate(zip(actual, recorded, strict=True)):
            assert_holds(*pair, upgraded, f"{path}/{number}")
    elif path.endswith(("distance", "threshold", "similarity")):
        assert actual == pytest.approx(recorded, rel=1e-3), path
    else:
        assert actual == recorded, path


def test_a_store_opens_whole_and_takes_writes(recording, settings_env):
    lay_out(recording, settings_env)
    recorded = recorded_answers(recording, "postgres" if "KERNELFACE_DATABASE_URL" in settings_env else "sqlite")

    with operators_app() as client:
        assert_holds(answers(client, probes(recording)), recorded, is_old(recording))
        assert client.delete(f"/identities/{recorded['default']['people'][0]['id']}").status_code == 204
        assert enrol(client, "s50", [pattern(50)]).status_code == 201
        assert identify(client, pattern(50)).json()["identity"] == "s50"


def test_an_export_is_restored_whole(recording, api):
    recorded = recorded_answers(recording, "sqlite")
    for gallery in GALLERIES:
        imported(api, recording.read(f"{gallery}.export.zip"))
        for name in ("keys", "audit"):
            recorded[gallery].pop(name, None)
    assert_holds(answers(api, probes(recording)), recorded, is_old(recording))
