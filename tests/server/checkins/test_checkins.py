import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta
from itertools import cycle
from typing import get_args

import pytest
from sqlalchemy import select

from kernelface.server.checkins.log import WeakMatchReason
from kernelface.server.http.workers import Queue
from kernelface.server.people.merging import merge
from kernelface.server.retention import Sweeper
from kernelface.store import tables
from tests.support.api import enrol, enrol_people, identify, problem, running_app
from tests.support.checkins import check_in, club, keep, names, time_ago
from tests.support.exports import exported, imported
from tests.support.patterns import pattern, patterned_people
from tests.support.receiver import eventually
from tests.support.stores import locked, opened_store, report, store_of, visited


@pytest.fixture
def ids(api):
    return club(api)


def answered_while_locked(api, requests, on_postgres):
    """How many check-ins are answered. On SQLite, first let each give up its place among the reads."""
    slots = api.app.state.backend.queues[Queue.CHECKIN].slots
    eventually(lambda: on_postgres or slots.used == len(requests))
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


def lapse(api, identity_id):
    api.patch(f"/identities/{identity_id}", json={"valid_until": time_ago(days=1)}).raise_for_status()


def test_a_lapsed_member_is_named_and_not_recorded(api, ids):
    lapse(api, ids["s1"])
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


def test_part_of_a_number_with_an_accent_finds_the_person_and_their_checkins(api, ids):
    api.get("/identities")  # the sorted list is then updated, and not made again
    api.patch(f"/identities/{ids['s2']}", json={"external_id": "MÜ-2041"})
    for number in (1, 2):
        check_in(api, number)
    people = api.get("/identities", params={"search": "MÜ-20"}).json()["items"]
    assert [person["name"] for person in people] == names(api, search="MÜ-20") == ["s2"]


def test_a_search_finds_names_and_numbers(api, ids):
    api.patch(f"/identities/{ids['s2']}", json={"name": "Zoë 101"})
    for number in (1, 2, 3):
        check_in(api, number)
    assert names(api, search="101") == ["s1", "Zoë 101"]
    assert names(api, search="ZOE") == ["Zoë 101"]
    assert names(api, search="%") == names(api, search="zoe", external_id="1011") == []


def test_days_begin_in_the_gallerys_time_zone(api, ids):
    day = time_ago(days=3)[:10]
    report(store_of(api), ids["s1"], f"{day}T01:30:00+00:00")
    assert (names(api, since=day), names(api, until=day)) == (["s1"], [])
    api.patch("/galleries/default", json={"time_zone": "America/New_York"})
    assert (names(api, since=day), names(api, until=day)) == ([], ["s1"])
    assert problem(api.get("/checkins?since=yesterday")) == (422, "invalid_request")


def by_hand(api, **body):
    return api.post("/checkins", json=body)


def test_staff_record_a_visit_and_remove_a_wrong_one_and_both_are_audited(api, ids):
    check_in(api, 2)
    made, again = by_hand(api, external_id="1011"), by_hand(api, identity_id=ids["s1"])
    assert (made.status_code, again.status_code, again.json()) == (201, 200, made.json())
    assert check_in(api, 1)["status"] == "repeat"
    wrong, right = api.get("/checkins").json()["items"]
    assert (wrong["source"], right["source"], right) == ("face", "hand", made.json())

    assert problem(api.delete(f"/checkins/{wrong['id']}?gallery=other")) == (404, "checkin_not_found")
    assert api.delete(f"/checkins/{wrong['id']}").status_code == 204
    assert problem(api.delete(f"/checkins/{wrong['id']}")) == (404, "checkin_not_found")
    assert names(api) == ["s1"]
    assert [(event["action"], event["subjects"]) for event in api.get("/audit?limit=2").json()["items"]] == [
        ("delete_checkin", {"identity_ids": [ids["s2"]], "checkin_id": wrong["id"]}),
        ("add_checkin", {"identity_ids": [ids["s1"]], "checkin_id": right["id"]}),
    ]


def test_a_visit_by_hand_can_have_a_local_time_and_hides_no_stay(api, ids):
    api.patch("/galleries/default", json={"time_zone": "Asia/Tokyo"})
    day = time_ago(days=3)[:10]
    check_in(api, 1)
    answers = [by_hand(api, external_id="1011", at=f"{day}T18:00") for _ in range(2)]
    assert [(answer.status_code, answer.json()["at"]) for answer in answers] == [
        (201, f"{day}T09:00:00Z"),
        (200, f"{day}T09:00:00Z"),
    ]
    assert check_in(api, 1)["status"] == "repeat"


def test_a_visit_by_hand_that_cannot_stand_is_refused(api, ids):
    for at in (time_ago(hours=-1), time_ago(days=31), "0001-01-01", "noon"):
        assert problem(by_hand(api, external_id="1011", at=at)) == (422, "invalid_request")
    assert problem(by_hand(api)) == (422, "invalid_request")
    assert problem(by_hand(api, external_id="7")) == (404, "identity_not_found")
    assert problem(by_hand(api, external_id="1011", identity_id=ids["s2"])) == (409, "external_id_conflict")
    lapse(api, ids["s1"])
    assert problem(by_hand(api, external_id="1011")) == (409, "lapsed")
    assert names(api) == []
    keep(api, None)
    assert problem(by_hand(api, identity_id=ids["s2"])) == (409, "log_off")


def test_those_who_are_hard_to_name_need_a_photo_until_they_get_one(api, ids):
    def needs():
        found = api.get("/model").json()["needs_photo"]
        return [
            (need["identity"]["name"], need["reason"]) for need in found if need["reason"] in get_args(WeakMatchReason)
        ]

    ids["s5"] = api.post("/identities", json={"name": "s5"}).json()["id"]
    visits = {
        "s1": "...jj",
        "s2": "hh.hh",
        "s3": "hh....",
        "s4": "....h",
        "s5": "hh",
    }  # by hand, only just, or with ease
    for name, kinds in visits.items():
        for number, kind in enumerate(kinds):
            if kind == "h":
                by_hand(api, identity_id=ids[name], at=time_ago(days=20 - number)).raise_for_status()
            else:
                ratio = {"j": 0.97, ".": 0.6}[kind]
                report(store_of(api), ids[name], time_ago(days=20 - number), distance_ratio=ratio)
    assert needs() == [("s2", "often_by_hand"), ("s5", "often_by_hand"), ("s1", "only_just_named")]
    time.sleep(1)  # times are stored in whole seconds
    enrol(api, "s2", [pattern(7)], force=True).raise_for_status()
    assert needs() == [("s5", "often_by_hand"), ("s1", "only_just_named")]


def test_workers_that_see_one_person_at_once_record_them_once(api, ids):
    with running_app() as other, ThreadPoolExecutor(6) as threads:
        statuses = threads.map(lambda client: check_in(client, 1)["status"], [api, other] * 3)
        assert sorted(statuses) == ["recorded", *["repeat"] * 5]


def test_a_fit_holds_up_no_probe_and_on_postgres_no_check_in(api, ids, settings_env):
    check_in(api, 1)
    report(store_of(api), ids["s1"], time_ago(seconds=-50))  # so that the next sighting need not extend the stay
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
            merge(change, ids["s1"], ids["s2"], force=True)
            change.apply()
            source, target = (threads.submit(identify, api, pattern(number), checkin=True) for number in (2, 1))
            assert answered_while_locked(api, [source, target], on_postgres) == (2 if on_postgres else 0)
        assert problem(source.result()) == (503, "overloaded")
        assert target.result().json()["checkin"]["status"] == "recorded"
    assert names(api) == ["s1"]


def test_a_merge_keeps_check_ins_and_an_erasure_takes_them(api, ids):
    for number in (1, 2, 3):
        check_in(api, number)
    api.post(f"/identities/{ids['s1']}/merge?force=true", json={"source_id": ids["s2"]})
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
