"""Models and descriptors are derived data: damaged ones are noticed, and made again from the images."""

import threading
from zlib import crc32

import numpy as np
import pytest
from sqlalchemy import select

from kernelface.recognition import texture
from kernelface.recognition.model import RECIPES
from kernelface.store import descriptors as stored_descriptors
from kernelface.store.tables import descriptors, models
from tests.support.api import enrol, enrol_people, identify, problem, running_app
from tests.support.patterns import pattern, patterned_people
from tests.support.stores import locked, opened_store


def answers(client):
    return [identify(client, pattern(person, 9), top_k=10).json() for person in (1, 2, 99)]


def stored_model(variables):
    with opened_store(variables) as store:
        return store.reader.current("default").model


def flip_a_bit(connection):
    data = bytearray(connection.scalar(select(models.c.data)))
    data[len(data) // 2] ^= 1
    connection.execute(models.update().values(data=bytes(data)))


def cut_short(connection):
    connection.execute(models.update().values(data=connection.scalar(select(models.c.data))[:100]))


def remove(connection):
    connection.execute(models.delete())


def claim_other_images(connection):
    connection.execute(models.update().values(fingerprint="0" * 64))


@pytest.mark.parametrize("damage", [flip_a_bit, cut_short, remove, claim_other_images])
def test_a_damaged_model_is_refitted_and_stored(either_recipe, settings_env, damage):
    with running_app() as client:
        enrol_people(client, patterned_people(6))
        before = answers(client)
    with locked(settings_env) as connection:
        damage(connection)
    assert stored_model(settings_env) is None

    with running_app() as client:
        assert answers(client) == before
    assert stored_model(settings_env) is not None


def test_damaged_and_missing_descriptors_are_made_again(either_recipe, settings_env):
    with running_app() as client:
        enrol_people(client, patterned_people(6))
        before = answers(client)
    with locked(settings_env) as connection:
        count = len(connection.execute(select(descriptors.c.kind)).all())
        for kind in connection.scalars(select(descriptors.c.kind).distinct()).all():
            of_kind = descriptors.c.kind == kind
            damaged, missing = connection.execute(select(descriptors).where(of_kind).limit(2)).all()
            spoil = descriptors.update().values(vector=damaged.vector[::-1])
            connection.execute(spoil.where(of_kind, descriptors.c.image_id == damaged.image_id))
            connection.execute(descriptors.delete().where(of_kind, descriptors.c.image_id == missing.image_id))

    with running_app() as client:
        assert answers(client) == before
    with locked(settings_env) as connection:
        remove(connection)
    with running_app() as client:
        assert answers(client) == before
    with locked(settings_env) as connection:
        stored = connection.execute(select(descriptors)).all()
    assert len(stored) == count
    assert all(crc32(row.vector) == row.checksum for row in stored), "the next fit stores them again"


def test_a_failed_fit_undoes_an_enrolment_but_never_blocks_a_deletion(either_recipe, api, settings_env, monkeypatch):
    fits = []

    def fail(*_):
        fits.append(threading.current_thread().name)
        raise np.linalg.LinAlgError

    ids = enrol_people(api, patterned_people(4))
    with monkeypatch.context() as patch:
        patch.setattr(RECIPES[either_recipe], "fit", fail)
        assert problem(enrol(api, "s5", [pattern(5)])) == (422, "fit_failed")
        assert api.delete(f"/identities/{ids['s1']}").status_code == 204
        assert problem(identify(api, pattern(1))) == (422, "fit_failed"), "the old model must not answer"
        assert problem(identify(api, pattern(1))) == (422, "fit_failed")
        assert [name.partition("_")[0] for name in fits] == ["write", "write", "repair"], "the failure is remembered"
        assert api.delete(f"/identities/{ids['s2']}").status_code == 204
        with locked(settings_env) as connection:
            assert connection.execute(select(models)).all() == []

    candidates = identify(api, pattern(1), top_k=10).json()["candidates"]
    assert {candidate["identity"] for candidate in candidates} == {"s3", "s4"}


@pytest.mark.parametrize("write", ["enrol", "merge"])
def test_a_write_that_comes_first_after_a_new_version_stores_the_new_descriptors(settings_env, monkeypatch, write):
    with running_app() as client:
        ids = enrol_people(client, patterned_people(4))
    monkeypatch.setattr(texture, "VERSION", texture.VERSION + 1)
    with running_app() as client:
        if write == "enrol":
            extract = stored_descriptors.extract_descriptors

            def extract_without_the_lock(*arguments):
                with locked(settings_env | {"KERNELFACE_LOCK_TIMEOUT": "1"}):
                    return extract(*arguments)

            monkeypatch.setattr(stored_descriptors, "extract_descriptors", extract_without_the_lock)
            assert enrol(client, "s5", [pattern(5)]).is_success
        else:
            assert client.post(f"/identities/{ids['s1']}/merge?force=true", json={"source_id": ids["s2"]}).is_success
    with locked(settings_env) as connection:
        kinds = connection.scalars(select(descriptors.c.kind)).all()
    assert kinds == (12 + (write == "enrol")) * [f"texture-{texture.VERSION}"]


def test_a_new_version_of_a_descriptor_describes_the_gallery_again(settings_env, monkeypatch):
    with running_app() as client:
        ids = enrol_people(client, patterned_people(4))
    monkeypatch.setattr(texture, "VERSION", texture.VERSION + 1)
    with running_app() as client:
        assert client.delete(f"/identities/{ids['s4']}").status_code == 204
        assert identify(client, pattern(2, 9)).json()["identity"] == "s2"
    with locked(settings_env) as connection:
        assert connection.scalars(select(descriptors.c.kind)).all() == 9 * [f"texture-{texture.VERSION}"]
