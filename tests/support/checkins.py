"""A gallery whose log is on, and ways to fill and read the log."""

from datetime import UTC, datetime, timedelta

from tests.support.api import enrol_people, identify
from tests.support.patterns import pattern, patterned_people


def club(api):
    """Enrols s1, who is member 1011, to s4, and gives their ids."""
    ids = enrol_people(api, patterned_people(4))
    api.patch(f"/identities/{ids['s1']}", json={"external_id": "1011"})
    assert keep(api, 30).json()["keep_checkins_days"] == 30
    return ids


def keep(api, days):
    return api.patch("/galleries/default", json={"keep_checkins_days": days})


def time_ago(**ago):
    return (datetime.now(UTC) - timedelta(**ago)).isoformat(timespec="seconds")


def check_in(api, number, **params):
    return identify(api, pattern(number), checkin=True, **params).json()["checkin"]


def names(api, **params):
    return [item["identity"] for item in api.get("/checkins", params=params).json()["items"]]
