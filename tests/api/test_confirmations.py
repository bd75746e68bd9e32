"""What a client can ask before it erases or replaces something, and the dismissal of a look-alike pair."""

from io import BytesIO

import pytest

from kernelface.service.archives.exporting import export_gallery
from kernelface.service.archives.importing import import_gallery
from tests.support.api import enrol, enrol_people, first, upload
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


def test_a_dry_run_of_a_replacement_warns_and_changes_nothing(api, ids, orl):
    path = f"/identities/{ids['s1']}/images"
    before = api.get(path).json()
    files = {"image": ("new.pgm", upload(orl["s2"][6]))}
    answer = api.put(f"/images/{before['items'][0]['id']}", params={"dry_run": True}, files=files).json()
    assert "not_same_person" in [warning["code"] for warning in answer["warnings"]]
    assert api.get(path).json() == before


def test_a_dismissed_pair_stays_dismissed_in_an_export_and_goes_with_its_people(api, ids, orl):
    def listed(gallery="default"):
        model = api.get("/model", params={"gallery": gallery}).json()
        assert model["look_alikes_total"] == len(model["look_alikes"])
        return [{pair["first"]["name"], pair["second"]["name"]} for pair in model["look_alikes"]]

    twin = enrol(api, "twin", orl["s2"][5:]).json()["identity"]["id"]
    assert {"s2", "twin"} in listed()
    for pair, status in (([twin, ids["s2"]], 204), ([ids["s2"], twin], 204), ([twin, twin], 422), ([twin, "x"], 404)):
        assert api.post("/model/look-alikes/dismiss", json={"identity_ids": pair}).status_code == status
    assert {"s2", "twin"} not in listed()

    store, file = api.app.state.backend.store, BytesIO()
    export_gallery(store, "default", file)
    import_gallery(store, "copy", file, keep_expired=lambda expired: False)
    assert {"s2", "twin"} not in listed("copy")
    api.delete(f"/identities/{twin}")
    assert export_gallery(store, "default", BytesIO()).distinct_pairs == []
