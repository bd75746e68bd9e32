"""A key is checked when the work is done, and not only when the headers come."""

from contextlib import contextmanager
from contextvars import Context

import httpx
import pytest

from kernelface.server.galleries.keys import KeyRequest, create_key
from kernelface.server.people import identities as people
from kernelface.store.store import Store
from tests.support.api import enrol, enrol_people, identify, operators_app, pgm, problem, running_app
from tests.support.patterns import pattern, patterned_people

REFUSED = (401, "unauthorised")


@pytest.fixture
def main(settings_env):
    """The operator, at another replica than the one that the key calls."""
    with operators_app() as client:
        yield client


@pytest.fixture
def ids(main):
    return enrol_people(main, patterned_people(3), gallery="gym")


@pytest.fixture
def key(main, ids):
    return main.post("/keys", json={"gallery": "gym", "role": "manage"}).json()


@pytest.fixture
def office(key):
    with running_app(api_key="main") as client:
        client.headers["X-API-Key"] = key["key"]
        yield client


def post_late(client, path, meanwhile, **body):
    """The headers are admitted, then `meanwhile` happens, and then the body comes."""
    request = httpx.Request("POST", "http://localhost", **body)

    def content():
        meanwhile()
        yield request.read()

    return client.post(path, content=content(), headers={"Content-Type": request.headers["Content-Type"]})


def test_a_key_revoked_before_its_body_comes_erases_nobody(main, office, key, ids):
    body = {"identity_ids": list(ids.values())}
    answer = post_late(office, "/identities/delete", lambda: main.delete(f"/keys/{key['id']}"), json=body)
    assert problem(answer) == REFUSED
    assert main.get("/identities?gallery=gym").json()["total"] == 3


def test_a_key_revoked_before_its_frames_come_makes_no_door(main, office, key):
    identify(office, pattern(1)).raise_for_status()  # loading the gallery would check the key too
    path, frames = "/identify/frames?door=front", {"images": pgm(pattern(1))}
    assert problem(post_late(office, path, lambda: main.delete(f"/keys/{key['id']}"), files=frames)) == REFUSED
    office.app.state.doors.flush()
    assert main.get("/doors?gallery=gym").json()["items"] == []


def test_a_key_revoked_while_its_write_waits_for_the_lock_erases_nobody(main, office, key, ids, monkeypatch):
    changing = Store.changing

    @contextmanager
    def after_a_revocation(store, *args, **options):
        monkeypatch.setattr(Store, "changing", changing)
        assert Context().run(main.delete, f"/keys/{key['id']}").status_code == 204
        with changing(store, *args, **options) as change:
            yield change

    monkeypatch.setattr(Store, "changing", after_a_revocation)
    assert problem(office.delete(f"/identities/{ids['s1']}")) == REFUSED
    assert main.get("/identities?gallery=gym").json()["total"] == 3


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/identify", {"files": {"image": pgm(pattern(7))}}),
        ("/identify/batch", {"files": {"images": pgm(pattern(7))}}),
        ("/verify", {"files": {"image": pgm(pattern(7))}, "data": {"identity": "absent"}}),
        ("/enrol", {"files": {"images": pgm(pattern(7))}, "data": {"identity": "s7"}}),
        ("/api/v1/recognition/recognize", {"files": {"file": pgm(pattern(7))}}),
    ],
)
def test_a_late_body_learns_nothing_of_a_new_gallery_of_the_same_name(main, office, path, body):
    def replace_gallery():
        main.delete("/galleries/gym")
        assert enrol(main, "s7", [pattern(7)], gallery="gym").status_code == 201

    answer = post_late(office, path, replace_gallery, **body)
    assert (answer.status_code, answer.json()["code"]) == ((404, 10) if "/v1/" in path else REFUSED)


def test_a_read_that_its_key_does_not_outlast_is_withheld(main, office, key, ids, monkeypatch):
    get_person = people.get_person

    def overtaken(*args):
        Context().run(main.delete, f"/keys/{key['id']}")  # apart from this request's variables
        return get_person(*args)

    monkeypatch.setattr(people, "get_person", overtaken)
    assert problem(office.get(f"/identities/{ids['s1']}")) == REFUSED


def test_a_key_that_erases_its_own_gallery_is_told_that_it_did(office):
    assert office.delete("/galleries/gym").status_code == 204
    assert problem(office.get("/key")) == REFUSED


def test_a_request_with_no_key_does_not_outlast_the_stores_first_key(api):
    ids = enrol_people(api, patterned_people(3))
    assert identify(api, pattern(1)).status_code == 200

    def first_key():
        create_key(api.app.state.backend.store, KeyRequest(gallery="gym", role="identify"))

    assert problem(post_late(api, "/identities/delete", first_key, json={"identity_ids": [ids["s1"]]})) == REFUSED
    assert problem(identify(api, pattern(1))) == REFUSED
    assert len(api.app.state.backend.store.reader.current("default").roster.identity_ids) == 3
