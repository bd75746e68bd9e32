"""What format 3 makes of the things that only older stores hold."""

from datetime import UTC, datetime
from zipfile import ZipFile

import pytest
from sqlalchemy import select

from kernelface.store.dialects import FILENAME
from kernelface.store.rows import find_gallery
from kernelface.store.tables import descriptors
from tests.storage.recorded import lay_out, recording_path
from tests.support.api import enrol, identify, operators_app, running_app
from tests.support.exports import imported
from tests.support.patterns import pattern
from tests.support.stores import locked

# Version 0.2.0 wrote it: three generated people with two faces and ears each, switched to hybrid with `PARAMETERS`.
HYBRID = recording_path("2_hybrid")
PARAMETERS = {"false_accept_rate": 0.02, "modalities": ["face", "ear"], "dimension": 64, "exact_limit": 500}


def upgraded_galleries(version, variables):
    with ZipFile(recording_path(version)) as recording:
        lay_out(recording, variables)
    with operators_app() as client:
        store = client.app.state.backend.store
        return {name: store.reader.current(name) for name in ("default", "ears")}


@pytest.mark.parametrize("version", [1, 2])
def test_a_recipe_counts_as_chosen_only_if_someone_set_it(version, settings_env):
    snapshots = upgraded_galleries(version, settings_env)
    assert {name: each.gallery.recipe_chosen for name, each in snapshots.items()} == {"default": False, "ears": True}


def test_the_sweep_knows_of_expiries_from_before(settings_env):
    upgraded_galleries(2, settings_env)
    expiry = datetime(2999, 1, 1, tzinfo=UTC).timestamp()
    with locked(settings_env) as connection:
        assert expiry - 1 < find_gallery(connection, "default").first_expiry <= expiry


def test_a_reserved_name_becomes_a_person_without_a_picture(settings_env):
    roster = upgraded_galleries(2, settings_env)["default"].roster
    assert [roster.people[key].name for key in roster.identity_ids[roster.pictured :]] == ["s7"]


@pytest.mark.parametrize("source", ["store", "export"])
def test_a_hybrid_gallery_opens_whole_and_keeps_only_the_descriptors_it_needs(source, networks, tmp_path, orl):
    with ZipFile(HYBRID) as recording:
        export = recording.read("default.export.zip")
        if source == "store":
            recording.extract(FILENAME, tmp_path)
    with running_app(store=tmp_path) as client:
        if source == "export":
            imported(client, export)
        model = client.get("/model").json()
        assert (model["recipe"], model["identity_count"], model["image_count"]) == ("hybrid", 3, 6)
        assert {name: model["parameters"][name] for name in PARAMETERS} == PARAMETERS
        for number in (1, 2, 3):
            for probe in ({"image": pattern(number)}, {"ear": pattern(100 + number)}):
                assert identify(client, **probe).json()["candidates"][0]["identity"] == f"s{number}"
        enrol(client, "s4", orl["s4"][:1]).raise_for_status()
        assert identify(client, orl["s4"][3]).json()["identity"] == "s4"
        kinds = client.app.state.backend.store.reader.current("default").pipeline.kinds
    with locked({"KERNELFACE_STORE": tmp_path}) as connection:
        assert set(connection.scalars(select(descriptors.c.kind))) == {kind.name for kind in kinds.values()}
