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
