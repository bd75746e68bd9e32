"""A clock that jumps forward erases nothing for a while, in case it is wrong."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from kernelface.server.retention import Sweeper
from tests.support.api import running_app
from tests.support.checkins import club, keep
from tests.support.exports import exported
from tests.support.stores import store_of, visited

HOUR, DAY, YEAR = 3_600, 86_400, 365 * 86_400
EVERYTHING, ERASED = (4, 1), (3, 0)


@pytest.fixture
def set_clock(api, monkeypatch):
    """Enrols four people, of whom one has a day pass and another checked in. Call it to set the clock fast."""
    ids, real_time = club(api), time.time
    api.patch(f"/identities/{ids['s2']}", json={"expires_at": (datetime.now(UTC) + timedelta(hours=8)).isoformat()})
    visited(api, ids["s1"], hours=1)
    sweep(api)
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: real_time() + seconds)


def sweep(api):
    """Returns how many people and check-ins are left."""
    Sweeper(store_of(api)).sweep()
    return api.get("/identities").json()["total"], api.get("/checkins/count").json()["count"]


def hold(api):
    """Returns the hours for which erasure is still held."""
    until = api.get("/galleries/default").json()["erasure_held_until"]
    return until and round((datetime.fromisoformat(until).timestamp() - time.time()) / HOUR)


def test_a_clock_that_is_briefly_fast_erases_nothing_and_the_operator_is_told(api, set_clock, caplog):
    set_clock(2 * YEAR)
    keep(api, 30).raise_for_status()
    exported(api)
    assert (sweep(api), hold(api)) == (EVERYTHING, 24)
    assert "Erasure waits until" in caplog.text
    assert 'kernelface_erasure_held{gallery="default"} 1.0' in api.get("/metrics").text
    set_clock(0)
    assert (sweep(api), hold(api)) == (EVERYTHING, None)


def test_the_hold_outlasts_a_restart_and_ends_after_a_day(api, set_clock):
    for hours, expected in ((0, (EVERYTHING, 24)), (23, (EVERYTHING, 1)), (24.1, (ERASED, None))):
        set_clock(2 * YEAR + hours * HOUR)
        with running_app() as restarted:
            assert (sweep(restarted), hold(restarted)) == expected


def test_a_replica_whose_clock_stays_wrong_erases_nothing(api, set_clock):
    for hours in (0, 7):
        for error in (2 * YEAR, 0, -50 * YEAR, 2 * YEAR):
            set_clock(error + hours * HOUR)
            assert sweep(api) == EVERYTHING


def test_a_night_without_power_holds_nothing(api, set_clock):
    set_clock(14 * HOUR)
    assert (sweep(api), hold(api)) == ((3, 1), None)


def test_a_server_that_runs_briefly_each_week_still_erases(api, set_clock):
    set_clock(7 * DAY)
    assert (sweep(api), hold(api)) == (EVERYTHING, 1)
    set_clock(14 * DAY)
    assert sweep(api) == (3, 1)
