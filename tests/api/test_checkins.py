import csv
import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta
from io import StringIO
from itertools import cycle

import pytest
from sqlalchemy import select

from kernelface.api.auth.policy import Queue
from kernelface.api.routes import checkins as routes
from kernelface.service import people
from kernelface.service.checkins import recording
from kernelface.service.checkins.recording import Report
from kernelface.service.retention import Sweeper
from kernelface.storage import tables
from tests.support.api import enrol_people, identify, problem, running_app
from tests.support.exports import exported, imported
from tests.support.patterns import pattern, patterned_people
from tests.support.stores import locked, opened_store


@pytest.fixture
def ids(api):
    enrolled = enrol_people(api, patterned_people(4))
    api.patch(f"/identities/{enrolled['s1']}", json={"external_id": "1011"})
    assert keep(api, 30).json()["keep_checkins_days"] == 30
    return enrolled


def keep(api, days):
    return api.patch("/galleries/default", json={"keep_checkins_days": days})


def store_of(api):
    return api.app.state.backend.store


def time_ago(**ago):
    return (datetime.now(UTC) - timedelta(**ago)).isoformat(timespec="seconds")


def report(store, identity_id, at):
    return recording.check_in(store, store.reader.current("default"), Report(identity_id, at))


def visited(api, identity_id, **ago):
    outcome = report(store_of(api), identity_id, time_ago(**ago))
    assert outcome.status == "recorded"
    return outcome.at


def check_in(api, number, **params):
    return identify(api, pattern(number), checkin=True, **params).json()["checkin"]


def names(api, **params):
    return [item["identity"] for item in api.get("/checkins", params=params).json()["items"]]


def answered_while_locked(api, requests, on_postgres):
    """How many check-ins are answered. On SQLite, first let each give up its place among the reads."""
    free, deadline = api.app.state.admission._free, time.monotonic() + 60
    while not on_postgres and free[Queue.READ] - free[Queue.CHECKIN] < len(requests):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return len(wait(requests, timeout=60 if on_postgres else 0.2).done)


def stored_rows(api):
    with store_of(api).database.read() as connection:
        return len(connection.execute(select(tables.checkins)).all())


def test_the_log_is_off_by_default_and_identification_goes_on(api):
    enrol_people(api, patterned_people(3))
    answer = identify(api, pattern(1), checkin=True).json()
    assert (answer["identity"], answer["checkin"]) == ("s1", {"status": "log_off", "at": None})
    assert api.get("/galleries").json()["items"][0]["keep_checkins_days"] is None
    assert (names(api), stored_rows(api)) == ([], 0)
    assert problem(api.patch("/galleries/absent", json={"keep_checkins_days": 1})) == (404, "gallery_not_found")
    assert {problem(keep(api, days))[0] for days in (0, -1, True, 10**6)} == {422}


def test_a_member_is_recorded_once_a_minute_and_a_stranger_never(api, ids):
    visited(api, ids["s2"], seconds=65)
    assert identify(api, pattern(1)).json()["checkin"] is None
    recorded = check_in(api, 1)
    assert recorded["status"] == "recorded"
    assert check_in(api, 1) == recorded | {"status": "repeat"}
    assert check_in(api, 2)["status"] == "recorded"
    assert check_in(api, 99) == check_in(api, 99, reject_unknown=False) == {"status": "unknown", "at": None}
    items = api.get("/checkins").json()["items"]
    assert [item["identity"] for item in items] == ["s2", "s1", "s2"]
    assert (items[1]["identity_id"], items[1]["external_id"], items[1]["at"]) == (ids["s1"], "1011", recorded["at"])


def recorded_seconds(stores, identity_id, seconds):
    """Which of the reports, made by the stores in turn at these seconds of a day gone by, become rows."""
    start = datetime.now(UTC) - timedelta(days=5)
    times = {second: (start + timedelta(seconds=second)).isoformat(timespec="seconds") for second in seconds}
    return [
        second
        for second, store in zip(seconds, cycle(stores))
        if report(store, identity_id, times[second]).status == "recorded"
    ]


def test_one_stay_is_one_row_through_interruptions_and_across_workers(api, ids, settings_env):
    stay = [*range(0, 100, 5), 150, 151, 149, 205, 260]
    with opened_store(settings_env) as other:
        assert recorded_seconds([store_of(api), other], ids["s1"], [*stay, 320, 325]) == [0, 320]


def test_the_least_time_counts_from_the_check_in_and_not_from_the_last_sight(api, ids):
    api.patch("/galleries/default", json={"checkin_interval_seconds": 3_600})
    assert recorded_seconds([store_of(api)], ids["s1"], [0, 1_800, 3_200, 3_600, 7_199]) == [0, 3_600]
    stay = list(range(0, 4_000, 250))
    assert recorded_seconds([store_of(api)], ids["s2"], [*stay, stay[-1] + 300]) == [0, stay[-1] + 300]


def test_a_lapsed_member_is_named_and_not_recorded(api, ids):
    with store_of(api).changing("default") as change:
        person = tables.identities.update().where(tables.identities.c.id == ids["s1"])
        change.connection.execute(person.values(valid_until=time_ago(days=1)))
        change.renamed()
    answer = identify(api, pattern(1), checkin=True).json()
    assert (answer["identity"], answer["checkin"], names(api)) == ("s1", {"status": "lapsed", "at": None}, [])
    visited(api, ids["s1"], days=2)


def test_filters_order_and_pages(api, ids):
    times = [visited(api, ids[name], days=days) for name, days in (("s1", 9), ("s2", 6), ("s1", 3), ("s3", 1))]
    assert names(api, external_id="1011") == names(api, identity_id=ids["s1"]) == ["s1", "s1"]
    assert names(api, external_id="nobody") == names(api, identity_id=ids["s2"], external_id="1011") == []
    assert names(api, since=times[1], until=times[3]) == ["s2", "s1"]
    assert names(api, since=times[3][:10]) == ["s3"]
    for order, expected in (("oldest", ["s3"]), ("newest", ["s1"])):
        cursor = api.get("/checkins", params={"limit": 3, "order": order}).json()["next_cursor"]
        assert names(api, cursor=cursor, order=order) == expected
    assert api.get("/checkins?limit=4").json()["next_cursor"] is None


def test_a_follower_gets_what_comes_after_the_newest_row_was_erased(api, ids):
    check_in(api, 1)
    cursor = api.get("/checkins").json()["follow_cursor"]
    assert api.get("/checkins", params={"cursor": cursor}).json()["follow_cursor"] == cursor
    api.delete(f"/identities/{ids['s1']}")
    check_in(api, 2)
    assert names(api, cursor=cursor) == ["s2"]


def test_a_follower_misses_nothing_while_several_workers_record(api, ids, settings_env):
    def record(identity_id):
        with opened_store(settings_env) as store:
            for hours in range(12, 0, -1):
                report(store, identity_id, time_ago(hours=hours))

    seen, cursor, finished = [], "", False
    with ThreadPoolExecutor(4) as threads:
        writers = [threads.submit(record, identity_id) for identity_id in ids.values()]
        while not finished:
            finished = not wait(writers, timeout=0.002).not_done
            page = api.get("/checkins", params={"cursor": cursor}).json()
            seen, cursor = seen + [item["id"] for item in page["items"]], page["follow_cursor"]
    assert len(seen) == len(set(seen)) == 48


def test_workers_that_see_one_person_at_once_record_them_once(api, ids):
    with running_app() as other, ThreadPoolExecutor(6) as threads:
        statuses = threads.map(lambda client: check_in(client, 1)["status"], [api, other] * 3)
        assert sorted(statuses) == ["recorded", *["repeat"] * 5]


def test_a_fit_holds_up_no_probe_and_on_postgres_no_check_in(api, ids, settings_env, monkeypatch):
    monkeypatch.setattr(recording, "_NOTE_STAY_AFTER_SECONDS", 600)
    check_in(api, 1)
    with running_app(max_pending_reads=3) as worker, ThreadPoolExecutor(3) as threads:
        with locked(settings_env) as connection:
            connection.execute(tables.galleries.update().values(revision=tables.galleries.c.revision))
            arrivals = [threads.submit(check_in, worker, number) for number in (2, 3, 4)]
            on_postgres = "KERNELFACE_DATABASE_URL" in settings_env
            assert answered_while_locked(worker, arrivals, on_postgres) == (3 if on_postgres else 0)
            assert check_in(worker, 1)["status"] == "repeat"
            assert identify(worker, pattern(2)).json()["identity"] == "s2"
        assert [arrival.result()["status"] for arrival in arrivals] == ["recorded"] * 3


def test_a_check_in_during_its_persons_merge_is_refused_and_not_lost(api, ids, settings_env):
    on_postgres = "KERNELFACE_DATABASE_URL" in settings_env
    with opened_store(settings_env) as store, ThreadPoolExecutor(2) as threads:
        with store.changing("default") as change:
            people.merge(change, ids["s1"], ids["s2"])
            source, target = (threads.submit(identify, api, pattern(number), checkin=True) for number in (2, 1))
            assert answered_while_locked(api, [source, target], on_postgres) == (2 if on_postgres else 0)
        assert problem(source.result()) == (503, "overloaded")
        assert target.result().json()["checkin"]["status"] == "recorded"
    assert names(api) == ["s1"]


def test_a_merge_keeps_check_ins_and_an_erasure_takes_them(api, ids):
    for number in (1, 2, 3):
        check_in(api, number)
    api.post(f"/identities/{ids['s1']}/merge", json={"source_id": ids["s2"]})
    assert names(api) == ["s1", "s1", "s3"]
    api.delete(f"/identities/{ids['s1']}")
    assert (names(api), stored_rows(api)) == (["s3"], 1)
    assert api.patch("/galleries/default", json={}).json()["keep_checkins_days"] == 30
    keep(api, None)
    assert stored_rows(api) == 0


def test_old_rows_are_never_listed_and_are_erased(api, ids):
    for name, days in (("s1", 31), ("s2", 10), ("s3", 1), ("s4", 32), ("s1", 20)):
        visited(api, ids[name], days=days)
    assert names(api) == ["s2", "s3", "s1"]
    Sweeper(store_of(api)).sweep()
    assert stored_rows(api) == 3
    keep(api, 5)
    assert stored_rows(api) == 1


def test_csv_has_every_row_and_no_formula(api, ids, monkeypatch):
    monkeypatch.setattr(routes, "_CSV_ROWS_AT_A_TIME", 3)
    given = ['=HYPERLINK("x")', "@s2, é", "s3;-1+1", "s4-b"]
    for number, name in enumerate(given, 1):
        api.patch(f"/identities/{ids[f's{number}']}", json={"name": name, "external_id": f"+{number}"})
        check_in(api, number)
    response = api.get("/checkins?format=csv&limit=1")
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    assert response.content == api.get("/checkins", headers={"Accept": "text/csv"}).content
    rows = list(csv.DictReader(StringIO(response.content.decode("utf-8-sig"))))
    assert [row["identity"] for row in rows] == ["'" + given[0], "'@s2, é", "s3;'-1+1", "s4-b"]
    assert rows[0]["external_id"] == "'+1"


def test_an_export_carries_the_log(api, ids):
    for name, days in (("s1", 40), ("s2", 2), ("s1", 1)):
        visited(api, ids[name], days=days)
    imported(api, exported(api), "copy")
    original, copy = (
        [(item["identity"], item["at"]) for item in api.get("/checkins", params={"gallery": gallery}).json()["items"]]
        for gallery in ("default", "copy")
    )
    assert original == copy
    assert len(copy) == 2
    assert [item["keep_checkins_days"] for item in api.get("/galleries").json()["items"]] == [30, 30]
