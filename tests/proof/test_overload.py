"""Queues are bounded, and writers that wait keep no probe out. The test holds the lock, so nothing is timed."""

from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from itertools import islice
from select import select

from tests.support.api import enrol, enrol_people, identify, problem
from tests.support.patterns import pattern, patterned_people
from tests.support.server import Server
from tests.support.stores import locked

QUEUE, EXCESS = 8, 6


def assert_overloaded(response):
    assert problem(response) == (503, "overloaded")
    assert int(response.headers["Retry-After"]) > 0


def names(client):
    return {person["name"] for person in client.get("/identities").json()["items"]}


def test_excess_writers_are_refused_and_waiting_ones_do_not_starve_identify(store_env):
    variables = store_env | {"KERNELFACE_MAX_PENDING_WRITES": str(QUEUE)}
    with Server(variables) as server, server.client() as client, ThreadPoolExecutor(QUEUE + EXCESS) as threads:
        first = enrol_people(client, patterned_people(3))
        with locked(store_env):
            writes = [threads.submit(enrol, client, f"s{10 + n}", [pattern(10 + n)]) for n in range(QUEUE + EXCESS)]
            for refused in islice(as_completed(writes, timeout=60), EXCESS):
                assert_overloaded(refused.result())
            for _ in range(20):
                assert identify(client, pattern(2)).json()["identity"] == "s2"
            waiting = [write for write in writes if not write.done()]
        assert [write.result().status_code for write in waiting] == [201] * QUEUE
        assert names(client) == {*first, *(write.result().json()["identity"]["name"] for write in waiting)}


def test_excess_readers_are_refused(tmp_path):
    variables = {"KERNELFACE_STORE": str(tmp_path), "KERNELFACE_MAX_PENDING_READS": "1"}
    with Server(variables) as server, server.client() as client, ExitStack() as stack:
        slow = [stack.enter_context(closing(HTTPConnection("127.0.0.1", server.port))) for _ in range(2)]
        for upload in slow:  # one takes the only place, and waits for a body that never comes
            headers = {"Content-Type": "multipart/form-data; boundary=b", "Content-Length": "1000"}
            upload.request("POST", "/identify", headers=headers)
        assert select([upload.sock for upload in slow], [], [], 20)[0], "the other is refused"
        assert_overloaded(identify(client, pattern(1)))
        assert client.get("/healthz").status_code == 200
        assert enrol(client, "s1", [pattern(1)]).status_code == 201
        stack.close()
        server.wait_until_ready()
        assert identify(client, pattern(1)).json()["identity"] == "s1"


def test_a_writer_gives_up_on_a_lock_that_is_never_released(store_env):
    with Server(store_env | {"KERNELFACE_LOCK_TIMEOUT": "0.2"}) as server, server.client() as client:
        with locked(store_env):
            assert_overloaded(enrol(client, "s1", [pattern(1)]))
        assert enrol(client, "s2", [pattern(2)]).status_code == 201
        assert names(client) == {"s2"}
