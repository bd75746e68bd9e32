from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from tests.support.api import enrol, enrol_people, first, identify, photo, problem, running_app


def test_paging_skips_nobody_even_while_people_are_deleted(api, orl):
    enrol_people(api, first(orl, 7, 1))
    seen, cursor = [], ""
    while cursor is not None:
        page = api.get("/identities", params={"limit": 3, "cursor": cursor}).json()
        seen += [person["name"] for person in page["items"]]
        api.delete(f"/identities/{page['items'][-1]['id']}")
        cursor = page["next_cursor"]
    assert seen == list(first(orl, 7))
    assert [person["name"] for person in api.get("/identities", params={"name": "S2"}).json()["items"]] == ["s2"]
    assert problem(api.get("/identities", params={"cursor": "\u00e9"})) == (422, "invalid_request")


def test_a_rename_reaches_other_workers_without_a_refit(api, orl):
    ids = enrol_people(api, first(orl, 3))
    with running_app() as other:
        before = identify(other, orl["s1"][0]).json()
        assert api.patch(f"/identities/{ids['s1']}", json={"name": "S1"}).status_code == 200
        after = identify(other, orl["s1"][0]).json()
    assert (after["identity"], after["distance"], after["model_revision"]) == ("S1", before["distance"], 1)
    for taken in ("s2", "S2"):
        assert problem(api.patch(f"/identities/{ids['s1']}", json={"name": taken})) == (409, "name_conflict")


def test_metadata_is_kept_replaced_and_bounded(api, orl):
    path = f"/identities/{enrol_people(api, first(orl, 1))['s1']}"
    metadata = {"badge": 7, "note": "张\x00"}
    api.patch(path, json={"metadata": metadata})
    api.patch(path, json={"name": "other"})
    assert api.get(path).json()["metadata"] == metadata
    assert problem(api.patch(path, json={"metadata": {"a": "x" * 5000}})) == (422, "invalid_request")
    for body in (
        '{"metadata": {"a": NaN}}',
        '{"metadata": {"a": "\\ud800"}}',
        '{"metadata": %s}' % ('{"a":' * 300 + "1" + "}" * 300),
    ):
        assert problem(api.patch(path, content=body, headers={"content-type": "application/json"}))[0] == 422
    assert api.patch(path, json={"metadata": {}}).json()["metadata"] == {}


def test_merge(api, orl):
    ids = enrol_people(api, {"a": orl["s1"][:2], "b": orl["s1"][2:5], "c": orl["s2"][:2]})
    api.patch(f"/identities/{ids['a']}", json={"metadata": {"both": "a", "only_a": 1}})
    api.patch(f"/identities/{ids['b']}", json={"metadata": {"both": "b"}})
    merged = api.post(f"/identities/{ids['b']}/merge", json={"source_id": ids["a"]}).json()
    assert (merged["name"], merged["image_count"], merged["metadata"]) == ("b", 5, {"both": "b", "only_a": 1})
    assert identify(api, orl["s1"][0]).json()["identity"] == "b"
    assert problem(api.get(f"/identities/{ids['a']}")) == (404, "identity_not_found")
    assert problem(api.post(f"/identities/{ids['b']}/merge", json={"source_id": ids["b"]})) == (422, "invalid_request")


def test_images_are_listed_fetched_and_deleted(api, orl):
    person = enrol(api, "s1", orl["s1"][:3]).json()["identity"]["id"]
    page = api.get(f"/identities/{person}/images", params={"limit": 2}).json()
    rest = api.get(f"/identities/{person}/images", params={"cursor": page["next_cursor"]}).json()
    images = page["items"] + rest["items"]
    assert ([image["filename"] for image in images], rest["next_cursor"]) == (["1.pgm", "2.pgm", "3.pgm"], None)
    assert np.array_equal(Image.open(BytesIO(api.get(f"/images/{images[1]['id']}").content)), orl["s1"][1])
    assert problem(api.get(f"/images/{images[1]['id']}", params={"part": "ear"})) == (404, "image_not_found")
    for remaining, image in zip((2, 1, 0), images, strict=True):
        assert api.delete(f"/images/{image['id']}").status_code == 204
        assert api.get("/model").json()["image_count"] == remaining
    assert api.get(f"/identities/{person}").json()["cover_image_id"] is None


def test_ids_do_not_reach_into_another_gallery(api, orl):
    body = enrol(api, "s1", orl["s1"][:1], gallery="other").json()
    for path in (f"/identities/{body['identity']['id']}", f"/images/{body['enrolled'][0]['image_id']}"):
        assert (api.get(path).status_code, api.delete(path).status_code) == (404, 404)


def test_a_deleted_person_is_a_stranger_like_any_other(api, orl):
    ids = enrol_people(api, first(orl, 10))
    enrol_people(api, first(orl, 9), gallery="never")
    with running_app() as other:
        assert identify(other, orl["s10"][0]).json()["identity"] == "s10"
        api.delete(f"/identities/{ids['s10']}")
        deleted, never = (identify(other, orl["s10"][0], gallery=name).json() for name in ("default", "never"))
    assert deleted["identity"] is None
    assert (deleted["distance"], deleted["threshold"]) == (never["distance"], never["threshold"])


def test_the_audit_trail_holds_ids_and_no_names(api, orl):
    person = enrol(api, "Secret Name", orl["s1"][:1]).json()["identity"]["id"]
    api.put("/model", json={"recipe": "pca"})
    api.delete(f"/identities/{person}", headers={"X-Request-ID": "ticket-12"})
    page = api.get("/audit", params={"limit": 2})
    rest = api.get("/audit", params={"cursor": page.json()["next_cursor"]})
    events = page.json()["items"] + rest.json()["items"]
    assert [event["action"] for event in events] == ["delete_identity", "set_recipe", "enrol"]
    assert (events[0]["request_id"], events[0]["subjects"]) == ("ticket-12", {"identity_ids": [person]})
    assert "Secret" not in page.text + rest.text


def test_the_best_part_of_an_image_is_its_region_or_else_its_crop(api, orl):
    enrolled = enrol(api, "s1", [orl["s1"][0], photo((orl["s1"][2], 2))]).json()["enrolled"]
    for image, part in zip(enrolled, ("crop", "region"), strict=True):
        best, wanted = (api.get(f"/images/{image['image_id']}", params={"part": name}) for name in ("best", part))
        assert (best.headers["content-type"], best.content) == (wanted.headers["content-type"], wanted.content)


@pytest.mark.parametrize("limit", [1, 2, 10])
def test_a_search_gives_the_holder_of_a_number_first_and_everyone_once(api, limit):
    for name, number in {"1011": None, "1012": "101", "1013": None, "s1": "1010"}.items():
        api.post("/identities", json={"name": name, "external_id": number}).raise_for_status()
    names, query = [], {"search": "101", "limit": limit}
    while query.get("cursor", True):
        page = api.get("/identities", params=query).json()
        names += [person["name"] for person in page["items"]]
        query["cursor"] = page["next_cursor"]
    assert (names, page["total"]) == (["1012", "1011", "1013", "s1"], 4)
    assert [person["name"] for person in api.get("/identities?search=1010").json()["items"]] == ["s1"]
