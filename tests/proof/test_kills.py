"""Two replicas under concurrent enrolment, deletion and identification, killed at random moments."""

import os
import random
import time
from math import inf

from sqlalchemy import select

from kernelface.store.tables import models
from tests.proof.history import faults
from tests.proof.traffic import SHOTS, Traffic
from tests.support.server import Server
from tests.support.stores import opened_store

SEED = int(os.environ.get("KERNELFACE_TEST_SEED", "0"))


def assert_store_is_whole(store_env):
    """Read directly, because a server would quietly repair a model that is not its gallery's."""
    with opened_store(store_env) as store, store.database.read() as connection:
        snapshot = store.reader.within(connection, "default")
        fitted_images = connection.scalar(select(models.c.image_count))
    assert snapshot.model is not None
    assert fitted_images == len(snapshot.roster.image_ids)
    assert set(snapshot.roster.image_counts) == {SHOTS}
    return snapshot


def test_sigkill_loses_no_write_and_revives_nobody(either_recipe, store_env, long_run):
    kills, chance = 100 if long_run else 3, random.Random(SEED)
    with Server(store_env) as one, Server(store_env) as other:
        replicas = [one, other]
        traffic = Traffic(replicas, SEED)
        with traffic.flowing():
            for _ in range(kills):
                time.sleep(chance.uniform(0.1, 0.8))
                victim = chance.choice(replicas)
                victim.kill()
                assert_store_is_whole(store_env)
                victim.start().wait_until_ready()

        living = [life for life in traffic.lives if life.delete_sent == inf]
        for replica in replicas:
            with replica.client() as client:
                for life in living:
                    traffic.probe(client, life)
            assert "the stored model cannot be used" not in replica.log()

    found = list(faults(traffic.lives, traffic.readings))
    counts = traffic.counts()
    print(f"\n{kills} kills, {counts}, {len(found)} faults")
    assert found[:10] == []
    snapshot = assert_store_is_whole(store_env)
    assert snapshot.recipe.recipe == either_recipe
    assert {person.name for person in snapshot.roster.people.values()} == {life.name for life in living}
    assert snapshot.gallery.revision == counts["enrolments"] + counts["deletions"], "each write counts exactly once"
