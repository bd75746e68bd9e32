"""People are never named from their expiry on, and are then erased with no call."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from threading import Barrier
from types import SimpleNamespace

import pytest

from kernelface.server import retention
from kernelface.server.retention import Sweeper
from kernelface.store import roster
from tests.support.api import enrol, enrol_people, first, identify, problem, running_app, upload
from tests.support.expiry import expire
from tests.support.patterns import pattern, patterned_people
from tests.support.receiver import eventually
from tests.support.stores import locked, opened_store

FUTURE = "2100-01-01T00:00:00Z"
SWEEP = Sweeper.sweep  # for tests that use `unswept`, which replaces it


@pytest.fixture
def unswept(settings_env, monkeypatch):
    """A server whose sweeper has not yet come round."""
    with monkeypatch.context() as patch:
        patch.setattr(Sweeper, "sweep", lambda self: None)
        with running_app() as client:
            yield client


def names(client, **params):
    return [person["name"] for person in client.get("/identities", params=params).json()["items"]]


def test_a_running_server_erases_the_expired_in_every_gallery(settings_env, monkeypatch):
    monkeypatch.setattr(retention, "SWEEP_SECONDS", 0.02)
    with running_app() as client:
        ids = enrol_people(client, patterned_people(3))
        alone = enrol_people(client, patterned_people(1), gallery="other")
        expire(client, ids["s1"])
        expire(client, ids["s2"], at=FUTURE)
        expire(client, alone["s1"], gallery="other")
        eventually(lambda: (names(client), names(client, gallery="other")) == (["s2", "s3"], []))


def test_a_server_that_was_down_erases_them_as_it_starts(settings_env, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Sweeper, "sweep", lambda self: None)
        with running_app() as client:
            expire(client, enrol_people(client, patterned_people(2))["s1"])
    with running_app() as client:
        eventually(lambda: names(client) == ["s2"])


def test_two_replicas_that_both_find_people_due_erase_them_once_in_one_refit(unswept, settings_env):
    ids = enrol_people(unswept, patterned_people(5))
    expire(unswept, ids["s1"], ids["s2"], ids["s3"])
    both_have_looked = Barrier(2, timeout=30)

    def replica(_):
        with opened_store(settings_env) as store:
            changing = store.changing
            store.changing = lambda gallery: (both_have_looked.wait(), changing(gallery))[1]
            retention.erase_expired(store, "default")

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(replica, range(2)))
    events = [event for event in unswept.get("/audit").json()["items"] if event["action"] == "expire_identity"]
    assert [event["subjects"] for event in events] == [{"identity_ids": [ids["s1"], ids["s2"], ids["s3"]]}]
    assert (names(unswept), unswept.get("/model").json()["revision"]) == (["s4", "s5"], 2)


def test_someone_renewed_while_the_sweeper_waits_for_the_lock_is_kept(unswept, settings_env):
    person = enrol_people(unswept, patterned_people(2))["s1"]
    expire(unswept, person)
    with opened_store(settings_env) as store:
        changing = store.changing
        store.changing = lambda gallery: (expire(unswept, person, at=FUTURE), changing(gallery))[1]
        retention.erase_expired(store, "default")
    assert names(unswept) == ["s1", "s2"]


def test_a_sweep_with_nothing_due_needs_no_lock(api, settings_env, caplog):
    expire(api, enrol_people(api, patterned_people(2))["s1"], at=FUTURE)
    with opened_store(settings_env | {"KERNELFACE_LOCK_TIMEOUT": 0.05}) as store, locked(settings_env):
        Sweeper(store).sweep()
    assert "failed" not in caplog.text


def test_a_sweep_that_fails_is_logged_and_tried_again(api, settings_env, caplog):
    person = enrol_people(api, patterned_people(2))["s1"]
    with opened_store(settings_env | {"KERNELFACE_LOCK_TIMEOUT": 0.05}) as store:
        sweeper = Sweeper(store)
        sweeper.sweep()
        expire(api, person)
        with locked(settings_env):
            sweeper.sweep()
        assert "a sweep for expired data failed" in caplog.text
        sweeper.sweep()
    assert names(api) == ["s2"]


def test_a_gallery_that_fails_does_not_keep_the_others_from_being_swept(unswept, settings_env, caplog):
    for gallery in ("a", "b", "c"):
        expire(unswept, enrol_people(unswept, patterned_people(2), gallery=gallery)["s1"], gallery=gallery)
    with opened_store(settings_env) as store:
        changing = store.changing

        def failing_in_b(gallery):
            if gallery == "b":
                raise MemoryError
            return changing(gallery)

        store.changing = failing_in_b
        SWEEP(Sweeper(store))
    assert [names(unswept, gallery=gallery) for gallery in ("a", "b", "c")] == [["s2"], ["s1", "s2"], ["s2"]]
    assert "a sweep for expired data failed" in caplog.text


def test_from_the_very_second_a_person_is_never_named(unswept, orl, monkeypatch):
    ids = enrol_people(unswept, first(orl, 8, 3))
    expire(unswept, ids["s1"], at=FUTURE)
    probe = upload(orl["s1"][0])

    def answers(seconds_later):
        now = datetime.fromisoformat(FUTURE).timestamp() + seconds_later
        monkeypatch.setattr(roster, "time", SimpleNamespace(time=lambda: now))
        everyone = {"top_k": 100, "reject_unknown": False}
        verified = unswept.post("/verify", data={"identity_id": ids["s1"]}, files={"image": probe}).json()
        return [
            ids["s1"] in identify(unswept, probe).raise_for_status().text,
            ids["s1"] in identify(unswept, probe, **everyone).raise_for_status().text,
            ids["s1"]
            in unswept.post("/identify/batch", files={"images": probe}, params=everyone).raise_for_status().text,
            verified.get("match", False),
        ]

    assert all(answers(-0.001))
    assert not any(answers(0))
    assert identify(unswept, probe).json()["identity"] is None
    assert "s1" in names(unswept), "and they are not yet erased"
    expire(unswept, ids["s1"])  # by the real clock, which erasure follows
    newcomer = enrol(unswept, "newcomer", [orl["s1"][0], orl["s1"][4]])
    assert (len(newcomer.json()["enrolled"]), ids["s1"] in newcomer.text) == (2, False)


def test_a_gallery_in_which_all_have_expired_is_empty(unswept):
    expire(unswept, *enrol_people(unswept, patterned_people(2)).values())
    assert problem(identify(unswept, pattern(1))) == (409, "empty_gallery")


def test_the_expired_are_not_merged_exported_or_given_more_images(unswept):
    ids = enrol_people(unswept, patterned_people(4))
    expire(unswept, ids["s1"])
    merge = unswept.post(f"/identities/{ids['s2']}/merge", json={"source_id": ids["s1"]})
    assert problem(merge) == (409, "merge_conflict")
    assert problem(unswept.get(f"/identities/{ids['s1']}/export")) == (404, "identity_not_found")
    expire(unswept, ids["s3"])
    rejoined = enrol(unswept, "s3", [pattern(3)]).json()["identity"]
    assert rejoined["created"]
    assert unswept.get(f"/identities/{rejoined['id']}").json()["image_count"] == 1
