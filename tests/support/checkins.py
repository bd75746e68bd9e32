"""A gallery whose log is on, and ways to fill and read the log."""

from datetime import UTC, datetime, timedelta

from kernelface.service.checkins import recording
from kernelface.service.checkins.recording import Report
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


def store_of(api):
    return api.app.state.backend.store


def time_ago(**ago):
    return (datetime.now(UTC) - timedelta(**ago)).isoformat(timespec="seconds")


def report(store, identity_id, at, **fields):
    return recording.check_in(store, store.reader.current("default"), [Report(identity_id, at, **fields)])[0]


def visited(api, identity_id, **ago):
    outcome = report(store_of(api), identity_id, time_ago(**ago))
    assert outcome.status == "recorded"
    return outcome.at


def check_in(api, number, **params):
    return identify(api, pattern(number), checkin=True, **params).json()["checkin"]


def names(api, **params):
    return [item["identity"] for item in api.get("/checkins", params=params).json()["items"]]
