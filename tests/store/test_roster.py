"""A worker's roster follows the tables, and reads only the people who changed."""

import gc
import random
import weakref
from contextlib import contextmanager

import numpy as np
import pytest
from sqlalchemy import event

from kernelface.gallery.names import PersonSelector
from kernelface.imaging.codec import encode_png
from kernelface.server.people.identities import delete_person
from kernelface.store import roster as rosters
from kernelface.store.roster import people_changed_since
from kernelface.store.rows import IdentityRow, ImageRow, insert_identities, insert_images, update_identity_row
from kernelface.store.snapshot import Embeddings, read_without_model
from kernelface.store.tables import identities, images, new_id, now, pictures
from tests.support.api import enrol, enrol_people, identify, problem, running_app
from tests.support.patterns import pattern, patterned_people
from tests.support.stores import opened_store, store_of


def add_without_picture(store, *names):
    people = [IdentityRow(new_id(), name, {}, now()) for name in names]
    with store.changing("default") as change:
        insert_identities(change.connection, change.gallery_id(), people)
        change.apply()
    return [person.id for person in people]


def contents(roster):
    pictured = roster.pictured
    return {
        "images": list(zip(roster.image_ids, roster.labels.tolist(), roster.has_ear.tolist(), strict=True)),
        "pictured": roster.identity_ids[:pictured],
        "covers": [roster.cover_image_id(label) for label in range(pictured)],
        "people": {
            key: (roster.person(label), roster.expiries[label]) for label, key in enumerate(roster.identity_ids)
        },
        "by id": roster.people,
        "by external id": roster.ids_by_external_id,
        "by name": {
            number: {roster.identity_ids[label] for label in roster.namesakes(f"s{number}")} for number in range(20)
        },
        "alphabetical": roster.alphabetical,
        "fingerprint": roster.fingerprint(len(roster.labels)),
    }


def edit_at_random(connection, gallery_id, roster, dice):
    person = dice.choice(roster.identity_ids) if roster.identity_ids else None
    image = dice.choice(roster.image_ids) if roster.image_ids else None
    action = dice.choice(["join", "join", "picture", "picture", "picture", "edit", "leave", "move", "ear", "delete"])
    if action == "join" or not person:
        insert_identities(connection, gallery_id, [IdentityRow(new_id(), f"s{dice.randrange(20)}", {}, now())])
    elif action == "picture" or not image:
        row = ImageRow(new_id(), person, new_id(), now(), "", None, encode_png(pattern(dice.randrange(99))), None, None)
        insert_images(connection, gallery_id, [row])
    elif action == "edit":
        expiry = f"21{dice.randrange(10, 99)}-01-01T00:00:00+00:00"
        update_identity_row(
            connection, IdentityRow(person, f"S{dice.randrange(20)}", {}, now(), new_id(), None, expiry)
        )
    elif action == "leave":
        connection.execute(identities.delete().where(identities.c.id == person))
    elif action == "move":
        connection.execute(images.update().where(images.c.id == image).values(identity_id=person))
    elif action == "ear":
        connection.execute(images.update().where(images.c.id == image).values(has_ear=True))
        connection.execute(pictures.update().where(pictures.c.image_id == image).values(ear=encode_png(pattern(0))))
    else:
        connection.execute(images.delete().where(images.c.id == image))


def test_catching_up_from_any_state_gives_what_a_fresh_read_does(store_env, monkeypatch):
    monkeypatch.setattr(rosters, "CHANGE_LOG_ROWS", 40)  # so the oldest states are too far behind
    dice = random.Random(0)
    with opened_store(store_env) as store, store.changing("default") as change:
        connection, absent, states = change.connection, change.before, []
        for _ in range(150):
            edit_at_random(connection, change.gallery_id(), change.after.roster, dice)
            change.apply()
            states.append(change.after)
            gallery = change.after.gallery
            fresh = contents(read_without_model(connection, gallery, absent).roster)
            assert contents(change.after.roster) == fresh
            identity_ids = change.after.roster.identity_ids
            assert list(map(change.after.roster.label_of, identity_ids)) == list(range(len(identity_ids)))
            assert contents(read_without_model(connection, gallery, dice.choice(states[-30:])).roster) == fresh
        assert people_changed_since(connection, gallery.id, states[0].gallery.token) is None
        roster = change.after.roster
        assert 0 < roster.pictured < len(roster.identity_ids)
        assert list(dict.fromkeys(roster.labels.tolist())) == list(range(roster.pictured))


@pytest.mark.parametrize("write", ["enrol", "rename", "delete"])
def test_neither_the_writer_nor_another_worker_reads_the_people_who_did_not_change(api, write):
    ids = enrol_people(api, patterned_people(6, shots=1))
    with running_app() as other:
        identify(other, pattern(1)).raise_for_status()
        readers = [store_of(client).reader for client in (api, other)]
        before = [reader.current("default").roster.people for reader in readers]
        if write == "enrol":
            enrol(api, "s2", [pattern(2, 1)]).raise_for_status()
        elif write == "rename":
            api.patch(f"/identities/{ids['s2']}", json={"name": "s20"}).raise_for_status()
        else:
            api.delete(f"/identities/{ids['s2']}").raise_for_status()
        assert identify(other, pattern(6)).json()["identity"] == "s6"
        for reader, earlier in zip(readers, before, strict=True):
            people = reader.current("default").roster.people
            assert {key for key, person in earlier.items() if people.get(key) is not person} == {ids["s2"]}


def test_people_without_a_picture_are_in_the_roster_and_not_in_the_model(api):
    store = api.app.state.backend.store
    first, second = add_without_picture(store, "s1", "s2")
    assert api.get("/model").json()["identity_count"] == 2
    assert problem(identify(api, pattern(1))) == (409, "empty_gallery")

    enrol_people(api, {"s3": [pattern(3)], "s2": [pattern(2)]})
    fitted = store.reader.current("default")
    assert (fitted.roster.pictured, fitted.roster.label_of(first)) == (2, 2)
    assert identify(api, pattern(2)).json()["identity_id"] == second

    add_without_picture(store, "s4")
    api.delete(f"/identities/{first}").raise_for_status()
    assert store.reader.current("default").model is fitted.model
    with running_app() as restarted:
        assert identify(restarted, pattern(3)).json()["identity"] == "s3"


def test_a_deleted_gallery_leaves_no_notes(api):
    enrol_people(api, patterned_people(2))
    api.delete("/galleries/default").raise_for_status()
    with api.app.state.backend.store.database.read() as connection:
        assert not connection.exec_driver_sql("SELECT * FROM changes").all()


def descriptors_read_by(client, kind):
    """Return a set that collects the ids of the images whose descriptors of this kind a worker reads."""
    image_ids = set()

    @event.listens_for(store_of(client).database.dialect.engine, "before_cursor_execute")
    def record(connection, cursor, statement, parameters, *_):
        if statement.startswith("SELECT descriptors."):
            values = set(parameters.values() if isinstance(parameters, dict) else parameters)
            image_ids.update(values - {kind} if kind in values else ())

    return image_ids


def test_embeddings_in_memory_stay_those_of_the_store_and_are_read_once(networks, api, orl):
    def matrix(client):
        snapshot = client.app.state.backend.store.reader.current("default")
        kind = snapshot.pipeline.main_kind.name
        return snapshot.embeddings[kind].matrix, kind

    ids = enrol_people(api, {name: orl[name][:1] for name in ("s1", "s2", "s3", "s4")})
    with running_app() as other:
        _, kind = matrix(other)
        read_by_other = descriptors_read_by(other, kind)
        first = enrol(api, "s5", orl["s5"][:1]).json()["enrolled"][0]["image_id"]
        held, as_it_was = matrix(other)[0], matrix(other)[0].copy()
        read_by_writer = descriptors_read_by(api, kind)
        api.delete(f"/identities/{ids['s2']}").raise_for_status()
        assert not read_by_writer
        second = enrol(api, "s6", orl["s6"][:1]).json()["enrolled"][0]["image_id"]
        caught_up = matrix(other)[0]
    assert read_by_other == {first, second}
    assert np.array_equal(held, as_it_was), "a snapshot never changes"
    with running_app() as restarted:
        assert np.array_equal(matrix(api)[0], matrix(restarted)[0])
        assert np.array_equal(caught_up, matrix(restarted)[0])


def test_two_extensions_of_one_matrix_do_not_share_rows():
    def rows(*values):
        return np.array(values, np.float32)[:, None]

    base = Embeddings(rows(1)).extended(rows(2))
    undone, kept = base.extended(rows(3)), base.extended(rows(4))
    assert np.shares_memory(base.matrix, undone.matrix)
    assert [each.matrix.ravel().tolist() for each in (base, undone, kept)] == [[1, 2], [1, 2, 3], [1, 2, 4]]


def test_a_write_lets_go_of_the_snapshot_before_it_at_once(api):
    """Or several large galleries' worth of memory would wait for the garbage collector."""
    ids = enrol_people(api, patterned_people(3, shots=1))
    store = api.app.state.backend.store
    before = weakref.ref(store.reader.current("default"))
    gc.disable()
    try:
        delete_person(store, "default", PersonSelector(identity_id=ids["s1"]))
        assert before() is None
    finally:
        gc.enable()


def test_no_write_makes_sqlite_visit_the_people_it_does_not_concern(tmp_path):
    def steps_of_writes(store, number):
        def count():
            steps.append(None)

        steps, changing = [], store.changing

        @contextmanager
        def counting(gallery, **options):
            with changing(gallery, **options) as change:
                driver = change.connection.connection.dbapi_connection
                driver.set_progress_handler(count, 1)
                yield change
                driver.set_progress_handler(None, 1)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(store, "changing", counting)
            person = enrol(client, f"joiner {number}", [pattern(50 + number)]).json()["identity"]["id"]
            client.patch(f"/identities/{person}", json={"name": "renamed"}).raise_for_status()
            client.delete(f"/identities/{person}").raise_for_status()
        return len(steps)

    with running_app(store=tmp_path) as client, pytest.MonkeyPatch.context() as patch:
        patch.setattr(rosters, "CHANGE_LOG_ROWS", 10)
        store = client.app.state.backend.store
        enrol_people(client, patterned_people(25, shots=1))
        among_few = steps_of_writes(store, 1)
        add_without_picture(store, *(f"member {number}" for number in range(2_000)))
        assert steps_of_writes(store, 2) < among_few + 1_000
