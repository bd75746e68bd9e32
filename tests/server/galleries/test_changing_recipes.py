"""What a change of recipe stores, when it is refused, and when it happens unasked."""

import shutil

import numpy as np
import pytest
from sqlalchemy import select

from kernelface.networks.weights import SFACE, YUNET
from kernelface.recognition.hybrid import HybridRecipe
from kernelface.recognition.recipes import PcaRecipe
from kernelface.store.tables import descriptors, schema
from tests.support.api import enrol, enrol_people, first, identify, photo, problem, running_app
from tests.support.patterns import patterned_people
from tests.support.stores import locked


def fail(*_):
    raise np.linalg.LinAlgError


def everything_stored(variables):
    with locked(variables) as connection:
        return {name: sorted(map(repr, connection.execute(select(table)))) for name, table in schema.tables.items()}


def test_a_dry_run_answers_as_the_change_would_and_stores_nothing(networks, api, settings_env, orl):
    api.put("/model", json={"recipe": "kfda"}).raise_for_status()
    enrol_people(api, first(orl, 3, 2))
    before = everything_stored(settings_env)
    with locked(settings_env):  # nor does it need the lock
        tried = api.put("/model", json={"recipe": "hybrid"}, params={"dry_run": True}).raise_for_status().json()
    assert everything_stored(settings_env) == before
    changed = api.put("/model", json={"recipe": "hybrid"}).json()
    assert tried | {"fit_seconds": 0} == changed | {"fit_seconds": 0}


def test_a_change_that_fails_leaves_none_of_its_descriptors(api, settings_env, monkeypatch):
    enrol_people(api, patterned_people(3))
    before = everything_stored(settings_env)
    monkeypatch.setattr(PcaRecipe, "fit", fail)
    assert problem(api.put("/model", json={"recipe": "pca"})) == (422, "fit_failed")
    assert everything_stored(settings_env) == before


@pytest.mark.parametrize("made_by", ["a key", "an enrolment"])
def test_a_gallery_that_was_deleted_meanwhile_does_not_come_back(api, made_by):
    if made_by == "a key":
        store = api.app.state.backend.store
        with store.changing("default") as change:
            change.apply()
    else:
        enrol_people(api, patterned_people(2))
    revision = api.get("/model").json()["revision"]
    api.delete("/galleries/default").raise_for_status()
    refusal = api.put("/model", json={"false_accept_rate": 0.05}, params={"if_revision": revision})
    assert problem(refusal) == (409, "stale_revision")
    assert "no longer exists" in refusal.json()["detail"]
    assert api.get("/galleries").json()["items"] == []
    assert api.put("/model", json={"false_accept_rate": 0.05}, params={"if_revision": 0}).is_success


@pytest.fixture
def late_networks(settings_env, weights_folder, tmp_path):
    """A server that starts without the networks, and a function that brings them."""
    with running_app(weights=tmp_path) as client:
        yield client, lambda: [shutil.copy(weights_folder / each.filename, tmp_path) for each in (YUNET, SFACE)]


def photos(orl, *names):
    return {name: [photo((orl[name][0], 2))] for name in names}


def recipe_of(api, gallery="default"):
    return api.get("/model", params={"gallery": gallery}).json()["recipe"]


def test_only_unchosen_recipes_of_empty_galleries_and_of_photos_give_way_to_the_default(late_networks, orl):
    api, bring_networks = late_networks
    api.put("/model", json={"false_accept_rate": 0.05}, params={"gallery": "empty"}).raise_for_status()
    api.put("/model", json={"recipe": "kfda"}, params={"gallery": "chosen"}).raise_for_status()
    for gallery in ("photos", "chosen"):
        enrol_people(api, photos(orl, "s2", "s3"), gallery=gallery)
    enrol_people(api, first(orl, 2, 1), gallery="crops")
    galleries = "empty", "photos", "chosen", "crops"
    assert [recipe_of(api, gallery) for gallery in galleries] == 4 * ["kfda"]

    bring_networks()
    assert identify(api, photo((orl["s2"][7], 2.5)), gallery="photos").json()["identity"] == "s2"
    assert [recipe_of(api, gallery) for gallery in galleries] == ["hybrid", "hybrid", "kfda", "kfda"]
    assert api.get("/model", params={"gallery": "empty"}).json()["false_accept_rate"] == 0.05


def test_an_enrolment_is_judged_under_the_default_that_was_due(late_networks, orl):
    api, bring_networks = late_networks
    enrol_people(api, photos(orl, "s2"))
    bring_networks()
    enrol(api, "s3", photos(orl, "s3")["s3"]).raise_for_status()
    assert [gallery["recipe"] for gallery in api.get("/galleries").json()["items"]] == ["hybrid"]


def test_a_gallery_that_cannot_take_the_default_answers_as_before(late_networks, settings_env, orl, monkeypatch):
    api, bring_networks = late_networks
    people = photos(orl, "s2", "s3")
    enrol_people(api, people)
    monkeypatch.setattr(HybridRecipe, "fit", fail)
    bring_networks()
    assert identify(api, people["s2"][0]).json()["candidates"][0]["identity"] == "s2"
    assert enrol(api, "s4", photos(orl, "s4")["s4"]).is_success
    assert recipe_of(api) == "kfda"
    with locked(settings_env) as connection:
        assert not any("neural" in kind for kind in connection.scalars(select(descriptors.c.kind)))
