"""A gallery takes its maker's time zone, and its people's days stay the same days when the zone changes."""

import csv
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.api import enrol
from tests.support.checkins import check_in, club
from tests.support.patterns import pattern

LOS_ANGELES = "America/Los_Angeles"
DAYS = {"consented_at": "2026-03-01", "valid_until": "2099-01-31", "expires_at": "2099-07-31"}
DAYS_IN_LOS_ANGELES = ["2026-03-01T08:00:00Z", "2099-02-01T07:59:59Z", "2099-08-01T06:59:59Z"]


def zone_of(api, gallery="default"):
    return api.get(f"/galleries/{gallery}").json()["time_zone"]


def set_zone(api, zone):
    api.patch("/galleries/default", json={"time_zone": zone}).raise_for_status()


def dates_of(api, name, **params):
    (person,) = api.get("/identities", params={"name": name} | params).json()["items"]
    return [person[field] for field in DAYS]


def test_a_new_gallery_takes_the_callers_zone_and_keeps_it(api):
    api.headers["Time-Zone"] = LOS_ANGELES
    api.post("/identities", json={"name": "Ada"} | DAYS).raise_for_status()
    enrol(api, "s1", [pattern(1)], gallery="enrolled").raise_for_status()
    api.patch("/galleries/patched?create=true", json={}).raise_for_status()
    api.headers["Time-Zone"] = "Asia/Tokyo"
    api.post("/identities", json={"name": "Bo"} | DAYS).raise_for_status()
    assert [zone_of(api, name) for name in ("default", "enrolled", "patched")] == [LOS_ANGELES] * 3
    assert dates_of(api, "Ada") == dates_of(api, "Bo") == DAYS_IN_LOS_ANGELES


@pytest.mark.parametrize("header", [{}, {"Time-Zone": "Etc/Unknown"}, {"Time-Zone": b"\xff/../x"}])
def test_without_a_zone_from_the_caller_a_new_gallery_takes_the_servers(api, machine_zone, header):
    machine_zone("Asia/Tokyo")
    api.post("/identities", json={"name": "Ada"}, headers=header).raise_for_status()
    assert zone_of(api) == "Asia/Tokyo"


def test_a_change_of_zone_keeps_days_as_days_and_times_as_times(api):
    times = ["2026-03-01T09:30:00Z", "2099-01-31T18:00:00Z", "2099-07-31T18:00:00Z"]
    api.post("/identities", json={"name": "Ada"} | DAYS)
    api.post("/identities", json={"name": "Bo"} | dict(zip(DAYS, times, strict=True)))
    for zone in ("Pacific/Auckland", "America/Santiago", LOS_ANGELES):
        set_zone(api, zone)
    assert (dates_of(api, "Ada"), dates_of(api, "Bo")) == (DAYS_IN_LOS_ANGELES, times)


def test_a_change_of_zone_erases_nobody_at_once(api):
    set_zone(api, "Etc/GMT+12")
    today = (datetime.now(UTC) - timedelta(hours=11, minutes=59)).date().isoformat()
    api.post("/identities", json={"name": "Ada", "expires_at": today})
    set_zone(api, "Pacific/Kiritimati")  # 26 hours ahead, where that day is over
    assert datetime.fromisoformat(dates_of(api, "Ada")[2]) > datetime.now(UTC)


def test_a_download_names_its_zone(api):
    club(api)
    set_zone(api, LOS_ANGELES)
    check_in(api, 1)
    (row,) = csv.DictReader(api.get("/checkins?format=csv").text.splitlines())
    assert row["time_zone"] == LOS_ANGELES
