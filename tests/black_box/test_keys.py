"""Keys that open one gallery, and what a key left in a tablet can learn."""

import re
from uuid import UUID, uuid4

import numpy as np
import pytest
from pydantic import ValidationError

from kernelface.settings import Settings
from tests.support.api import enrol, enrol_people, first, identify, pgm, problem, running_app


@pytest.fixture
def main(settings_env, orl):
    with running_app(api_key="main", identify_key="door") as client:
        client.headers["X-API-Key"] = "main"
        enrol_people(client, first(orl, 6), gallery="gym")
        enrol_people(client, {"s20": orl["s20"][:2], "s21": orl["s21"][:2]})
        yield client


def issue(client, role="identify", gallery="gym"):
    response = client.post("/keys", json={"gallery": gallery, "role": role, "label": "desk"})
    assert response.status_code == 201, response.text
    return response.json()


def use(client, key):
    client.headers["X-API-Key"] = key["key"] if isinstance(key, dict) else key
    return client


def operations(client):
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        if path not in ("/healthz", "/readyz"):
            yield from ((method.upper(), path) for method in methods)


def test_a_key_is_shown_once_and_stored_only_as_a_hash(tmp_path):
    with running_app(store=tmp_path, api_key="main") as api:
        key = issue(use(api, "main"))
        secret = key.pop("key")
        assert api.get("/keys").json()["items"] == [key]
        assert api.get("/keys?gallery=default").json()["items"] == []
        assert secret not in api.get("/audit?gallery=gym").text
        assert problem(use(api, key["id"]).get("/key")) == (401, "unauthorised")
        assert use(api, secret.upper()).get("/key").json() == {"role": "identify", "gallery": "gym"}
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert secret.encode() not in stored
    assert UUID(secret).bytes not in stored


def test_a_keys_gallery_is_its_default(main, orl):
    use(main, issue(main, "manage"))
    assert identify(main, orl["s1"][0]).json()["identity"] == "s1"
    assert enrol(main, "s7", orl["s7"][:1]).status_code == 201
    assert [(item["name"], item["identity_count"]) for item in main.get("/galleries").json()["items"]] == [("gym", 7)]
    assert use(main, "main").get("/identities").json()["total"] == 2


@pytest.mark.parametrize("role", ["identify", "manage", "checkins"])
def test_no_route_opens_another_gallery_or_says_whether_it_exists(main, role):
    use(main, issue(main, role))
    for method, path in operations(main):
        answers = [
            main.request(method, re.sub(r"\{\w+\}", "x", path), params={"gallery": other})
            for other in ("default", "absent", "GYM")
        ]
        assert problem(answers[0]) == (403, "key_not_allowed"), path
        assert len({answer.text for answer in answers}) == 1
    assert problem(main.delete("/galleries/default")) == (403, "key_not_allowed")
    assert problem(main.patch("/galleries/default", json={"keep_checkins_days": 1})) == (403, "key_not_allowed")
    assert main.get("/identities?gallery=default&gallery=gym").status_code in (403, 422)


def test_each_role_reaches_its_routes_and_no_others(main):
    def reached(key):
        use(main, key)
        return {
            f"{method} {path}"
            for method, path in operations(main)
            if main.request(method, re.sub(r"\{\w+\}", "x", path)).status_code != 403
        }

    keys = {role: issue(main, role) for role in ("identify", "manage", "checkins", "metrics")}
    probes = {f"POST {path}" for _, path in operations(main) if re.match("/(identify|verify|compare)", path)}
    assert reached(keys["identify"]) == reached("door") == probes | {"GET /key"}
    assert reached(keys["checkins"]) == {"GET /checkins", "GET /key"}
    assert reached(keys["metrics"]) == {"GET /metrics", "GET /key"}
    refused = {" ".join(operation) for operation in operations(main)} - reached(keys["manage"])
    assert {route for route in refused if "/galleries/{" not in route} == {
        "POST /keys",
        "GET /keys",
        "DELETE /keys/{key_id}",
        "GET /metrics",
    }
    for role in ("checkins", "metrics"):
        assert use(main, keys[role]).post("/api/v1/recognition/recognize").status_code == 403


def test_a_manage_key_cannot_reach_another_gallerys_people_by_id(main):
    person = main.get("/identities").json()["items"][0]
    use(main, issue(main, "manage"))
    for path in ("/identities/{id}", "/identities/{id}/images", "/identities/{id}/export", "/images/{cover_image_id}"):
        assert main.get(path.format(**person)).status_code == 404
    assert main.get("/audit", params={"identity_id": person["id"]}).json()["items"] == []


def test_a_revoked_key_stops_at_once_in_every_worker(main, orl):
    key, kept = issue(main), issue(main)
    with running_app(api_key="main") as other:
        assert identify(use(other, key), orl["s1"][0]).json()["identity"] == "s1"
        assert main.delete(f"/keys/{key['id']}").status_code == 204
        assert problem(identify(other, orl["s1"][0])) == (401, "unauthorised")
        assert identify(use(other, kept), orl["s1"][0]).json()["identity"] == "s1"
    assert problem(main.delete(f"/keys/{key['id']}")) == (404, "key_not_found")
    assert main.get("/audit?gallery=gym").json()["items"][0]["subjects"] == {"key_id": key["id"]}


def test_a_key_does_not_open_a_new_gallery_of_the_same_name(main, orl):
    key = issue(main)
    assert identify(use(main, key), orl["s1"][0]).status_code == 200
    use(main, "main").delete("/galleries/gym")
    enrol(main, "s1", orl["s1"][:1], gallery="gym")
    assert main.get("/keys").json()["items"] == []
    assert problem(identify(use(main, key), orl["s1"][0])) == (401, "unauthorised")


def test_a_key_is_not_shown_the_audit_trail_of_an_erased_gallery_of_the_same_name(main):
    def actions():
        return [event["action"] for event in main.get("/audit?gallery=gym").json()["items"]]

    main.delete("/galleries/gym")
    key = issue(main, "manage")
    assert actions() == ["create_key", "delete_gallery", "enrol"]
    use(main, key)
    assert actions() == ["create_key"]


@pytest.mark.parametrize("kind", ["stored", "environment"])
def test_an_identify_key_learns_only_who_was_named(main, orl, kind):
    use(main, issue(main) if kind == "stored" else "door")
    member = identify(main, orl["s1"][0], gallery="gym", top_k=100)
    assert [candidate["identity"] for candidate in member.json()["candidates"]] == ["s1"]
    assert set(re.findall(r'"(s\d+)"', member.text)) == {"s1"}
    for stranger in (orl["s30"][0], np.zeros((112, 92), np.uint8)):
        alone = identify(main, stranger, gallery="gym", top_k=100).json()
        batch = main.post("/identify/batch?gallery=gym&top_k=100", files={"images": pgm(stranger)}).json()
        for answer in (alone, alone["faces"][0], batch["items"][0]["result"]):
            told = {field for field, value in answer.items() if value not in (None, [], False)}
            assert told <= {"threshold", "faces", "modalities", "model_revision", "quality", "faces_omitted"}
    for path, field in (("/identify", "image"), ("/identify/batch", "images")):
        response = main.post(f"{path}?gallery=gym&reject_unknown=false", files={field: pgm(orl["s30"][0])})
        assert problem(response) == (403, "key_not_allowed")


def verify(client, face, **claim):
    return client.post(
        "/verify?gallery=gym", data=claim, files={"image": face if isinstance(face, bytes) else pgm(face)}
    )


def test_without_a_main_key_any_key_or_none_will_do_until_one_is_issued(api):
    for sent in ("", "any", str(uuid4())):
        assert use(api, sent).get("/key").json() == {"role": "main", "gallery": None}
    key = issue(api, "manage")
    for sent in ("", "any", str(uuid4())):
        for headers in ({}, {"X-Forwarded-For": "192.0.2.1"}):
            assert problem(use(api, sent).get("/identities", headers=headers)) == (401, "unauthorised")
    assert use(api, key).get("/key", headers={"Via": "1.1 proxy"}).json() == {"role": "manage", "gallery": "gym"}
    assert api.delete("/galleries/gym").status_code == 204
    for sent in (key, ""):  # the store has no key left, and stays shut
        assert problem(use(api, sent).get("/key")) == (401, "unauthorised")


@pytest.mark.parametrize("api_key", ["main", None])
def test_only_the_listed_origins_pages_may_call(tmp_path, api_key):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key, content-type"}
    listed, other = {"Origin": "https://desk.example", "Sec-Fetch-Site": "cross-site"}, {"Origin": "https://a.example"}
    with running_app(store=tmp_path, api_key=api_key, cors_origins="http://b:3000, https://Desk.example:443/") as api:
        assert api.options("/identify", headers=listed | asking).status_code == 200
        assert api.options("/identify", headers=other | asking).status_code == 400
        answer = api.get("/key", headers=listed)
        assert answer.status_code == (401 if api_key else 200)
        assert answer.headers["access-control-allow-origin"] == "https://desk.example"
        refusal = api.get("/key", headers=other)
        assert refusal.status_code == (401 if api_key else 403)
        assert "access-control-allow-origin" not in refusal.headers
    with running_app(store=tmp_path, api_key=api_key) as api:
        assert "access-control-allow-origin" not in api.options("/identify", headers=listed | asking).headers


@pytest.mark.parametrize("origins", ["*", "null", "desk.example", "https://desk.example/page"])
def test_what_is_not_an_origin_is_refused(origins):
    with pytest.raises(ValidationError):
        Settings(cors_origins=origins)


def test_a_gallery_is_found_in_any_letter_case_only_by_a_key_that_opens_it(main):
    own = issue(main)
    assert use(main, "door").get("/key?find=Gym").json()["found"] == "gym"
    assert use(main, own).get("/key?find=GYM").json()["found"] == "gym"
    assert use(main, own).get("/key?find=Default").json()["found"] is None
