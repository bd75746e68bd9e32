import pytest

from tests.support.api import enrol, enrol_people, identify, problem, running_app
from tests.support.patterns import pattern, patterned_people

DEFAULTS = {"keep_checkins_days": None, "time_zone": "UTC", "checkin_interval_seconds": 60}


@pytest.fixture(autouse=True)
def people(api):
    return enrol_people(api, patterned_people(3))


def status(api):
    return api.get("/galleries/default").json()


def test_each_setting_stays_until_it_is_named_and_every_worker_sees_it(api):
    assert status(api).items() >= DEFAULTS.items()
    with running_app() as other:
        identify(other, pattern(1))
        api.patch("/galleries/default", json={"time_zone": "america/new york", "keep_checkins_days": 9})
        answer = other.patch("/galleries/default", json={"checkin_interval_seconds": 600}).json()
    changed = {"keep_checkins_days": 9, "time_zone": "America/New_York", "checkin_interval_seconds": 600}
    assert answer.items() >= changed.items()
    assert [answer] == [status(api)] == api.get("/galleries").json()["items"]
    assert identify(api, pattern(1)).json()["identity"] == "s1"


def test_a_gallery_can_be_set_up_before_anyone_is_in_it(api):
    api.delete("/galleries/default").raise_for_status()
    sheet = {"sheet": "external_id,name,valid_until\n1,s1,2099-02-28\n"}
    for name, query in (("default", ""), ("gym", "?create=true"), ("gym", "?create=true")):
        api.patch(f"/galleries/{name}{query}", json={"time_zone": "Asia/Tokyo"}).raise_for_status()
        api.post(f"/identities/sync?gallery={name}", files=sheet).raise_for_status()
        assert api.get(f"/identities?gallery={name}").json()["items"][0]["valid_until"] == "2099-02-28T14:59:59Z"
    assert api.patch("/galleries/lab?create=true", json={}).json()["identity_count"] == 0


def test_neither_a_mistyped_name_nor_a_stale_page_makes_a_gallery(api):
    seen = status(api)["version"]
    api.delete("/galleries/default").raise_for_status()
    for path in ("defualt", f"default?if_version={seen}", f"default?if_version={seen}&create=true"):
        assert problem(api.patch(f"/galleries/{path}", json={"time_zone": "UTC"})) == (404, "gallery_not_found")
    assert problem(api.patch("/galleries/default", json={"time_zone": "Mars/Olympus"}))[0] == 422
    assert api.get("/galleries").json()["items"] == []


def test_a_bad_setting_changes_nothing(api):
    before = status(api)
    for bad in (
        {"time_zone": "Mars/Olympus"},
        {"time_zone": "../../etc/passwd"},
        {"time_zone": None},
        {"checkin_interval_seconds": 0},
        {"checkin_interval_seconds": None},
        {"timezone": "UTC"},
    ):
        assert problem(api.patch("/galleries/default", json={"keep_checkins_days": 5} | bad))[0] == 422
    assert status(api) == before
    assert problem(api.get("/galleries/absent")) == (404, "gallery_not_found")


@pytest.mark.parametrize(
    "elsewhere",
    [
        lambda api: api.patch("/galleries/default", json={"keep_checkins_days": 365}),
        lambda api: enrol(api, "s9", [pattern(9)]),
        lambda api: (api.delete("/galleries/default"), enrol_people(api, patterned_people(3))),
    ],
    ids=["settings", "people", "successor"],
)
def test_a_request_that_rests_on_an_old_version_is_refused(api, elsewhere):
    seen = {"if_version": status(api)["version"]}
    elsewhere(api)
    current = status(api)
    stale = (409, "stale_revision")
    assert problem(api.patch("/galleries/default", params=seen, json={"keep_checkins_days": 60})) == stale
    assert problem(api.delete("/galleries/default", params=seen)) == stale
    assert status(api) == current
    assert api.delete("/galleries/default", params={"if_version": current["version"]}).status_code == 204


def test_a_check_in_outdates_no_version(api):
    seen = api.patch("/galleries/default", json={"keep_checkins_days": 30}).json()["version"]
    assert identify(api, pattern(1), checkin=True).json()["checkin"]["status"] == "recorded"
    assert api.patch(f"/galleries/default?if_version={seen}", json={"keep_checkins_days": 60}).status_code == 200
