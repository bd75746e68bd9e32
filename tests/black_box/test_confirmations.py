"""What a client can ask before it erases or replaces something, and the dismissal of a look-alike pair."""

import pytest

from tests.support.api import enrol_people, first, upload
from tests.support.checkins import time_ago


@pytest.fixture
def ids(api, orl):
    return enrol_people(api, first(orl, 8))


def test_check_ins_are_counted_by_person_and_by_age(api, ids):
    api.patch("/galleries/default", json={"keep_checkins_days": 30})
    for name, days in (("s1", 1), ("s1", 10), ("s2", 20)):
        api.post("/checkins", json={"identity_id": ids[name], "at": time_ago(days=days)})
    filters = [{}, {"identity_id": ids["s1"]}, {"older_than_days": 15}, {"gallery": "other"}]
    assert [api.get("/checkins/count", params=query).json()["count"] for query in filters] == [3, 2, 1, 0]


def test_a_gallery_that_is_made_again_has_a_new_id(api, ids):
    before = api.get("/galleries/default").json()["id"]
    assert api.patch("/galleries/default", json={"keep_checkins_days": 30}).json()["id"] == before
    api.delete("/galleries/default")
    assert api.patch("/galleries/default", json={"keep_checkins_days": 30}).json()["id"] != before


@pytest.mark.without_networks
def test_a_dry_run_of_a_replacement_warns_and_changes_nothing(api, ids, orl):
    path = f"/identities/{ids['s1']}/images"
    before = api.get(path).json()
    files = {"image": ("new.pgm", upload(orl["s2"][6]))}
    answer = api.put(f"/images/{before['items'][0]['id']}", params={"dry_run": True}, files=files).json()
    assert "not_same_person" in [warning["code"] for warning in answer["warnings"]]
    assert api.get(path).json() == before
