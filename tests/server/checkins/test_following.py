"""Following the check-in log: its cursors, and waiting for the next row."""

import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import httpx
import pytest

from kernelface.server.http.parameters import to_cursor
from kernelface.server.http.workers import Queue
from tests.support.api import problem, running_app
from tests.support.checkins import check_in, club, keep, names, time_ago
from tests.support.receiver import eventually
from tests.support.server import COMMAND, Server, environment
from tests.support.stores import opened_store, report, visited

STALE = (409, "stale_cursor")


@pytest.fixture
def ids(api):
    return club(api)


def page(api, **params):
    return api.get("/checkins", params=params).json()


def refusal(api, cursor):
    return problem(api.get("/checkins", params={"cursor": cursor}))


def waiters(api):
    return api.app.state.backend.queues[Queue.SLOW_READ].slots.used


def servers_threads():
    return sum(not thread.name.startswith("client") for thread in threading.enumerate())


def test_a_follower_gets_what_comes_after_the_newest_row_or_the_whole_log_was_erased(api, ids):
    check_in(api, 1)
    cursor = page(api)["follow_cursor"]
    assert page(api, cursor=cursor)["follow_cursor"] == cursor
    api.delete(f"/identities/{ids['s1']}")
    assert names(api, cursor=cursor) == []
    keep(api, None)
    keep(api, 30)
    check_in(api, 2)
    assert names(api, cursor=cursor) == ["s2"]


def test_a_follower_can_start_before_the_gallery_exists(api):
    cursor = page(api)["follow_cursor"]
    club(api)
    check_in(api, 1)
    assert names(api, cursor=cursor) == ["s1"]


def test_a_cursor_of_the_last_release_still_follows(api, ids):
    check_in(api, 1)
    check_in(api, 2)
    assert names(api, cursor=to_cursor(page(api)["items"][0]["id"])) == ["s2"]
    assert refusal(api, to_cursor(1_000)) == STALE
    assert refusal(api, to_cursor("s1")) == (422, "invalid_request")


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
            found = page(api, cursor=cursor)
            seen, cursor = seen + [item["id"] for item in found["items"]], found["follow_cursor"]
    assert len(seen) == len(set(seen)) == 48


def test_newest_first_a_follower_gets_each_row_once_though_rows_come_between_its_pages(api, ids):
    hours, seen, cursor = iter(range(100, 0, -1)), [], ""
    for burst in (5, 0, 3, 1):
        for _ in range(burst):
            visited(api, ids["s1"], hours=next(hours))
        while cursor is not None:
            found = page(api, order="newest", limit=2, cursor=cursor)
            seen += [item["id"] for item in found["items"]]
            if cursor := found["next_cursor"]:
                visited(api, ids["s2"], hours=next(hours))
        cursor = found["follow_cursor"]
    seen += [item["id"] for item in page(api, cursor=cursor)["items"]]
    assert seen[:5] == sorted(seen[:5], reverse=True)
    assert sorted(seen) == [item["id"] for item in page(api)["items"]]


def command(settings_env, *arguments):
    subprocess.run([*COMMAND, *map(str, arguments)], env=environment(settings_env), check=True, capture_output=True)


@pytest.mark.parametrize("way", ["restore", "import"])
def test_a_cursor_from_before_a_restore_or_an_import_is_refused(api, ids, settings_env, tmp_path, way):
    check_in(api, 1)
    early = page(api)["follow_cursor"]
    command(settings_env, {"restore": "backup", "import": "export"}[way], tmp_path / "copy.zip")
    check_in(api, 2)
    late = page(api)["follow_cursor"]
    if way == "import":
        api.post("/identities/delete", json={"identity_ids": list(ids.values())})
    command(settings_env, way, tmp_path / "copy.zip", *(["--replace"] if way == "restore" else []))
    check_in(api, 3)
    assert refusal(api, early) == refusal(api, late) == STALE
    assert names(api) == ["s1", "s3"]


def test_a_cursor_is_refused_by_an_earlier_copy_of_the_stores_file(tmp_path):
    with running_app(store=tmp_path / "now") as api:
        ids = club(api)
        visited(api, ids["s1"], hours=3)
        shared = page(api)["follow_cursor"]
        shutil.copytree(tmp_path / "now", tmp_path / "copy")
        visited(api, ids["s2"], hours=2)
        cursor = page(api)["follow_cursor"]
    with running_app(store=tmp_path / "copy") as api:
        assert refusal(api, cursor) == STALE
        visited(api, ids["s3"], hours=1)
        assert refusal(api, cursor) == STALE
        assert names(api, cursor=shared) == ["s3"]


def test_a_deleted_gallerys_cursor_is_refused_by_its_successor(api, ids):
    cursor = page(api)["follow_cursor"]
    api.delete("/galleries/default")
    assert refusal(api, cursor) == STALE
    club(api)
    assert refusal(api, cursor) == STALE


def test_waiters_hold_no_thread_and_no_place_and_get_another_workers_row(api, ids):
    assert page(api, wait=1)["items"] == []
    with running_app(max_pending_reads=2) as worker, ThreadPoolExecutor(12, "client") as clients:
        answers, before = [], servers_threads()
        for count in range(1, 13):
            answers.append(clients.submit(names, worker, wait=60, external_id="1011"))
            eventually(lambda count=count: waiters(worker) == count)
        assert worker.get("/identities").json()["total"] == 4
        assert servers_threads() - before <= 7  # the readers, the key checker, and whoever looks for new rows
        check_in(api, 2)
        assert not wait(answers, timeout=0.5).done
        check_in(api, 1)
        assert [answer.result() for answer in answers] == [["s1"]] * 12


def test_a_waiter_is_refused_once_its_key_is_revoked(settings_env):
    with running_app(api_key="main") as api, ThreadPoolExecutor() as clients:
        api.headers["X-API-Key"] = "main"
        club(api)
        key = api.post("/keys", json={"gallery": "default", "role": "checkins", "label": "crm"}).json()
        answer = clients.submit(api.get, "/checkins?wait=60", headers={"X-API-Key": key["key"]})
        eventually(lambda: waiters(api))
        api.delete(f"/keys/{key['id']}")
        assert problem(answer.result()) == (401, "unauthorised")


def test_a_waiter_is_answered_when_the_server_stops_and_dropped_when_it_leaves(tmp_path):
    with Server({"KERNELFACE_STORE": str(tmp_path)}) as server, server.client() as api, ThreadPoolExecutor() as clients:
        answer = clients.submit(page, api, wait=60)
        with pytest.raises(httpx.ReadTimeout):
            api.get("/checkins?wait=60", timeout=1)
        eventually(lambda: '"route":"/checkins"' in server.log(), seconds=30)
        server.process.send_signal(signal.SIGTERM)
        assert answer.result()["items"] == []
        assert server.process.wait() == 0


def test_a_follower_is_told_of_each_removal_once_and_is_woken_for_it(api, ids):
    for number in (1, 2, 3, 4):
        check_in(api, number)
    first, second, third, _ = (item["id"] for item in page(api)["items"])
    api.delete(f"/checkins/{first}")
    start = page(api, order="newest")
    assert start["removed"] == []
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(page, api, cursor=start["follow_cursor"], wait=60)
        eventually(lambda: waiters(api))
        api.delete(f"/checkins/{third}")
        woken = waiting.result(30)
    assert (woken["items"], woken["removed"]) == ([], [third])

    api.delete(f"/checkins/{second}")
    api.delete(f"/identities/{ids['s4']}")
    cursor, removed = start["follow_cursor"], []
    for _ in range(3):
        answer = page(api, cursor=cursor, limit=1)
        cursor = answer["follow_cursor"]
        removed.append(answer["removed"])
    assert removed == [[third], [second], []]
