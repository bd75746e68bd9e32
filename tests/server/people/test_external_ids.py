"""A program can create, fetch, edit and delete people by its own ids alone."""

import pytest

from tests.support.api import enrol, identify, pgm, problem
from tests.support.patterns import pattern

AWKWARD_IDS = ["2026/17", "..", "/", "a+b c&d=#?", "%2F", "delete", "Zoë", "ab", "AB"]


def enrol_by_id(api, external_id, face):
    return api.post("/enrol", data={"external_id": external_id}, files={"images": pgm(face)})


def call(api, method, external_id, json=None, **query):
    return api.request(method, "/identity", params={"external_id": external_id, **query}, json=json)


def test_any_id_creates_fetches_edits_and_deletes_its_own_person(api):
    for external_id in AWKWARD_IDS:
        assert api.post("/identities", json={"external_id": external_id}).json()["name"] == external_id
    for number, external_id in enumerate(AWKWARD_IDS):
        assert call(api, "PATCH", external_id, {"name": f"s{number}"}).json()["external_id"] == external_id
        assert call(api, "GET", external_id).json()["name"] == f"s{number}"
        assert call(api, "DELETE", external_id).status_code == 204
        assert problem(call(api, "GET", external_id)) == (404, "identity_not_found")
        assert api.get("/identities").json()["total"] == len(AWKWARD_IDS) - number - 1


def test_enrolling_a_new_id_creates_the_person_and_a_known_id_adds_pictures(either_recipe, api):
    first, second = (enrol_by_id(api, "42", pattern(1, shot)).json()["identity"] for shot in (0, 1))
    assert (first["created"], second["created"], second["id"]) == (True, False, first["id"])
    assert identify(api, pattern(1)).json()["external_id"] == "42"


def test_an_external_id_is_never_taken_for_another_persons_id_or_name(api):
    other = enrol(api, "7", [pattern(1)]).json()["identity"]["id"]
    assert problem(call(api, "DELETE", other)) == problem(call(api, "DELETE", "7")) == (404, "identity_not_found")
    assert problem(enrol_by_id(api, "7", pattern(2))) == (409, "name_conflict")
    assert enrol_by_id(api, other, pattern(2)).json()["identity"]["id"] != other
    assert call(api, "DELETE", other).status_code == 204
    assert [(person["id"], person["image_count"]) for person in api.get("/identities").json()["items"]] == [(other, 1)]


@pytest.mark.parametrize(("method", "body"), [("PATCH", {"name": "Ann"}), ("DELETE", None)])
def test_a_missing_id_a_stale_version_or_another_gallery_changes_nobody(api, method, body):
    person = api.post("/identities", json={"external_id": "42"}).json()
    assert problem(api.request(method, "/identity", json=body)) == (422, "invalid_request")
    assert problem(call(api, method, "", body)) == (422, "invalid_name")
    assert problem(call(api, method, "42", body, if_version="old")) == (409, "stale_revision")
    assert problem(call(api, method, "42", body, gallery="other")) == (404, "identity_not_found")
    assert call(api, "GET", "42").json() == person


def test_a_new_person_needs_a_name_or_an_id(api):
    assert problem(api.post("/identities", json={})) == (422, "invalid_request")


def test_two_ids_in_one_deletion_are_refused(api):
    for external_id in "12":
        api.post("/identities", json={"external_id": external_id}).raise_for_status()
    assert problem(call(api, "DELETE", ["1", "2"])) == (422, "invalid_request")
    assert api.get("/identities").json()["total"] == 2


def test_pages_list_namesakes_with_external_ids_once_each(api):
    for number in ("3", "1", "2"):
        api.post("/identities", json={"name": "s1", "external_id": number}).raise_for_status()
    first_page = api.get("/identities", params={"limit": 2}).json()
    second_page = api.get("/identities", params={"cursor": first_page["next_cursor"]}).json()
    assert sorted(person["external_id"] for person in first_page["items"] + second_page["items"]) == ["1", "2", "3"]
