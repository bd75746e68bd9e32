"""A change that carries the version that its user saw is refused once that is out of date."""

import pytest

from tests.support.api import enrol, enrol_people, pgm, problem
from tests.support.patterns import pattern

CHANGES = {
    "edit": ("PATCH", "/identities/{s1}", {"json": {"consented_at": "2020-01-01"}}),
    "delete": ("DELETE", "/identities/{s1}", {}),
    "remove an image": ("DELETE", "/images/{image}", {}),
    "replace an image": ("PUT", "/images/{image}", {"files": {"image": None}}),
    "move an image": ("PATCH", "/images/{image}", {"json": {"identity_id": "s2"}}),
    "merge": ("POST", "/identities/{s1}/merge", {"json": {"source_id": "s2"}}),
    "enrol": ("POST", "/enrol", {"data": {"identity_id": "s1"}, "files": {"images": None}}),
}


@pytest.fixture
def ids(api):
    return enrol_people(api, {"s1": [pattern(1), pattern(1, 1)], "s2": [pattern(1, 4)]})


def version(api, identity_id):
    return api.get(f"/identities/{identity_id}").json()["version"]


def image_ids(api, identity_id):
    return [image["id"] for image in api.get(f"/identities/{identity_id}/images").json()["items"]]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_person_needs_their_present_version(api, ids, change):
    method, path, request = CHANGES[change]
    path = path.format(image=image_ids(api, ids["s1"])[0], **ids)
    values = ids | {None: pgm(pattern(1, 3))}  # a file is a new picture of s1
    request = {part: {key: values.get(value, value) for key, value in sent.items()} for part, sent in request.items()}
    seen = version(api, ids["s1"])
    edited = api.patch(f"/identities/{ids['s1']}", json={"metadata": {"plan": "gold", "b": 1.0}}).json()
    before = api.get("/identities").json()

    refusal = api.request(method, path, params={"if_version": seen}, **request)
    assert problem(refusal) == (409, "stale_revision")
    assert refusal.json()["identity_ids"] == [ids["s1"]]
    assert api.get("/identities").json() == before
    assert api.request(method, path, params={"if_version": edited["version"]}, **request).is_success


def test_a_version_follows_their_own_pictures_and_nobody_elses(api, ids):
    seen = version(api, ids["s1"])
    enrol(api, "s3", [pattern(3)])
    assert version(api, ids["s1"]) == seen
    api.put(f"/images/{image_ids(api, ids['s1'])[1]}", files={"image": pgm(pattern(1, 2))}).raise_for_status()
    assert version(api, ids["s1"]) != seen


def test_a_merge_needs_the_sources_version_too(api, ids):
    path, body = f"/identities/{ids['s1']}/merge", {"source_id": ids["s2"], "source_version": version(api, ids["s2"])}
    edited = api.patch(f"/identities/{ids['s2']}", json={"external_id": "2"}).json()
    assert problem(api.post(path, json=body)) == (409, "stale_revision")
    merged = api.post(path, json=body | {"source_version": edited["version"]}).json()
    assert merged["version"] == version(api, ids["s1"])


@pytest.mark.parametrize(
    ("method", "path", "sent"),
    [
        ("POST", "/identities/sync", {"files": {"sheet": b"external_id,name\n7,s7\n"}}),
        ("PUT", "/galleries/default/webhook", {"json": {"url": "https://crm.example/checkins"}}),
        ("DELETE", "/galleries/default/webhook", {}),
    ],
)
def test_a_sync_and_a_webhook_need_the_gallerys_present_version(api, ids, method, path, sent):
    seen = api.get("/galleries/default").json()["version"]
    api.patch(f"/identities/{ids['s1']}", json={"consented_at": "2020-01-01"})
    assert problem(api.request(method, path, params={"if_version": seen}, **sent)) == (409, "stale_revision")
    present = api.get("/galleries/default").json()["version"]
    assert api.request(method, path, params={"if_version": present}, **sent).is_success
