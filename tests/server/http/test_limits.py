"""One client cannot stop the rest. Requests go straight to the app, so that a test says when each byte comes."""

import asyncio
import json
import threading
from contextlib import suppress

import cv2
import httpx
import numpy as np
import pytest

from kernelface.errors import is_lack_of_memory
from kernelface.recognition.model import RECIPES
from kernelface.recognition.pipeline import Pipeline
from kernelface.server.http import auth, routing, workers
from kernelface.server.people import identities as people
from tests.support.api import enrol, enrol_people, identify, operators_app, pgm, problem
from tests.support.patterns import pattern, patterned_people

PLACES = 8


class Upload:
    """A request whose body is sent piece by piece. It starts with none."""

    def __init__(self, client, key, path="/identify", content_type="image/png"):
        headers = {"host": "localhost", "x-api-key": key, "content-type": content_type}
        scope = {"type": "http", "method": "POST", "path": path, "query_string": b""}
        scope["headers"] = [(name.encode(), value.encode()) for name, value in headers.items()]
        self._portal, self._messages, self._settled = client.portal, asyncio.Queue(), threading.Event()
        self.status = None
        self._done = client.portal.start_task_soon(client.app, scope, self._receive, self._send)
        assert self._settled.wait(60)

    async def _receive(self):
        self._settled.set()
        return await self._messages.get()

    async def _send(self, message):
        self.status = self.status or message["status"]
        self._settled.set()

    def send(self, body, more=True):
        self._portal.call(self._messages.put, {"type": "http.request", "body": body, "more_body": more})

    def leave(self):
        self._portal.call(self._messages.put, {"type": "http.disconnect"})
        self.answer()

    def answer(self, seconds=60):
        with suppress(TimeoutError):
            self._done.result(seconds)
        return self.status


@pytest.fixture
def main(settings_env):
    with operators_app(max_pending_reads=PLACES, max_pending_writes=PLACES) as client:
        enrol_people(client, patterned_people(3))
        yield client


def issue(client):
    return client.post("/keys", json={"role": "manage"}).json()


def batch(client, count):
    return client.post("/identify/batch", files=[("images", pgm(pattern(1 + n % 3))) for n in range(count)])


@pytest.mark.parametrize("path", ["/identify", "/identities/delete"])
def test_a_key_holds_half_the_places_and_gives_them_back_once_revoked(main, monkeypatch, path):
    monkeypatch.setattr(routing, "UPLOAD_KEY_CHECK_SECONDS", 0)
    greedy, other = issue(main), issue(main)
    uploads = [Upload(main, greedy["key"], path) for _ in range(PLACES)]
    assert [upload.status for upload in uploads] == [None] * (PLACES // 2) + [503] * (PLACES // 2)
    assert main.delete(f"/keys/{greedy['id']}").status_code == 204
    main.headers["X-API-Key"] = other["key"]
    assert identify(main, pattern(1)).json()["identity"] == "s1"
    assert enrol(main, "s9", [pattern(9)]).status_code == 201
    for upload in uploads[: PLACES // 2]:
        upload.send(b"x")
        assert upload.answer() == 401


def test_a_key_holds_half_of_the_memory_for_probes(settings_env, monkeypatch):
    monkeypatch.setattr(auth, "PROBE_MEMORY_BYTES", 100_000)
    with operators_app() as main:
        enrol_people(main, patterned_people(3))
        key = issue(main)["key"]
        first, second = Upload(main, key), Upload(main, key)
        first.send(bytes(50_000))
        second.send(b"x")
        assert second.answer() == 503
        assert identify(main, pattern(1)).status_code == 200
        first.leave()


def test_keys_and_readiness_answer_while_every_place_and_writing_thread_is_taken(main, monkeypatch):
    key, release = issue(main), threading.Event()
    monkeypatch.setattr(people, "erase_expired", lambda *_: release.wait(60))  # which comes before the lock
    reads = [Upload(main, "main") for _ in range(PLACES)]
    writes = [Upload(main, "main", "/identities", "application/json") for _ in range(PLACES)]
    for write in writes:
        write.send(b'{"name": "s8"}', more=False)
    assert problem(identify(main, pattern(1))) == problem(enrol(main, "s9", [pattern(9)])) == (503, "overloaded")
    assert [main.get(path).status_code for path in ("/readyz", "/keys", "/metrics")] == [200] * 3
    assert main.delete(f"/keys/{key['id']}").status_code == 204
    assert not any(write.status for write in writes)
    release.set()
    for upload in reads + writes:
        upload.leave()


def test_one_keys_long_work_leaves_a_thread_for_the_others(settings_env, monkeypatch):
    detect, entered, release = Pipeline.detect, threading.Semaphore(0), threading.Event()

    def endless(pipeline, image, **options):
        if image == b"endless":
            entered.release()
            release.wait(60)
        return detect(pipeline, image, **options)

    with operators_app() as main:
        enrol_people(main, patterned_people(3))
        monkeypatch.setattr(Pipeline, "detect", endless)
        key = issue(main)["key"]
        uploads = [Upload(main, key) for _ in range(12)]
        for upload in uploads:
            upload.send(b"endless", more=False)
        assert all(entered.acquire(timeout=60) for _ in range(workers.READ_THREADS))
        assert identify(main, pattern(1)).json()["identity"] == "s1"
        assert not any(upload.status for upload in uploads)
        release.set()
        assert {upload.answer() for upload in uploads} == {415}


def test_probes_that_wait_for_a_repair_leave_the_threads_to_other_galleries(settings_env, monkeypatch):
    def fail(*_):
        raise np.linalg.LinAlgError

    def slow(*args):
        fitting.set()
        release.wait(60)
        return fit(*args)

    fit, fitting, release = RECIPES["kfda"].fit, threading.Event(), threading.Event()
    with operators_app() as main:
        ids = enrol_people(main, patterned_people(4))
        enrol_people(main, patterned_people(3), gallery="other")
        monkeypatch.setattr(RECIPES["kfda"], "fit", fail)
        assert main.delete(f"/identities/{ids['s4']}").status_code == 204  # which leaves no model
        monkeypatch.setattr(RECIPES["kfda"], "fit", slow)
        uploads = [Upload(main, "main") for _ in range(3 * workers.READ_THREADS)]
        for upload in uploads:
            upload.send(pgm(pattern(1)), more=False)
        assert fitting.wait(60)
        assert identify(main, pattern(1), gallery="other").json()["identity"] == "s1"
        assert not any(upload.status for upload in uploads)
        release.set()
        assert {upload.answer() for upload in uploads} == {200}


def test_a_body_that_drips_is_cut_off_though_it_is_never_silent(main, monkeypatch):
    monkeypatch.setattr(routing, "UPLOAD_GRACE_SECONDS", 0.2)
    upload = Upload(main, "main")
    for _ in range(1_000):
        upload.send(b"x")
        if upload.answer(0.01):
            break
    assert upload.status == 408


def test_a_body_earns_time_as_it_comes(main, monkeypatch):
    monkeypatch.setattr(routing, "UPLOAD_GRACE_SECONDS", 1)
    monkeypatch.setattr(routing, "UPLOAD_BYTES_PER_SECOND", 1)
    upload, picture = Upload(main, "main"), pgm(pattern(1))
    upload.send(picture[:100])
    assert upload.answer(1.2) is None
    upload.send(picture[100:], more=False)
    assert upload.answer() == 200


@pytest.mark.parametrize(("limit", "value"), [("MAX_FACES", 1), ("MAX_CPU_SECONDS", 1e-9)])
def test_a_batch_stops_at_its_allowance_and_says_which_files_are_left(main, monkeypatch, limit, value):
    monkeypatch.setattr(workers, limit, value)
    items = batch(main, 40).json()["items"]
    done = [item for item in items if item["result"]]
    assert 1 <= len(done) <= workers.picture_threads()
    assert [item["error"]["code"] for item in items if item not in done] == ["too_much_work"] * (40 - len(done))


def test_a_batch_stops_when_its_client_leaves(main, monkeypatch):
    detect, started, left = Pipeline.detect, [], threading.Event()

    def slow(*args, **options):
        started.append(left.wait(60))
        return detect(*args, **options)

    monkeypatch.setattr(Pipeline, "detect", slow)
    request = httpx.Request("POST", "http://localhost", files=[("images", pgm(pattern(1)))] * 100)
    upload = Upload(main, "main", "/identify/batch", request.headers["content-type"])
    upload.send(request.read(), more=False)
    threading.Timer(0.3, left.set).start()
    upload.leave()
    assert len(started) <= workers.picture_threads()


def test_a_batch_runs_on_every_core_and_keeps_its_order(settings_env, monkeypatch):
    monkeypatch.setattr(workers, "picture_threads", lambda: 3)
    detect, together = Pipeline.detect, threading.Barrier(3, timeout=60)

    def side_by_side(*args, **options):
        together.wait()
        return detect(*args, **options)

    with operators_app() as main:
        enrol_people(main, patterned_people(3))
        monkeypatch.setattr(Pipeline, "detect", side_by_side)
        assert [item["result"]["identity"] for item in batch(main, 9).json()["items"]] == ["s1", "s2", "s3"] * 3


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("Status Message: std::bad_alloc")])
def test_a_lack_of_memory_is_an_overload(main, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(Pipeline, "extract", fail)
    assert problem(batch(main, 3)) == problem(identify(main, pattern(1))) == (503, "overloaded")


def test_an_error_is_not_taken_for_a_lack_of_memory_by_one_word():
    for bug in (
        AttributeError("'Memory' object has no attribute 'tracks'"),
        TypeError("a bytes-like object is required, not 'memoryview'"),
        KeyError("memory"),
    ):
        assert not is_lack_of_memory(bug)
    with pytest.raises(cv2.error) as caught:
        cv2.resize(np.zeros((2, 2, 3)), (2**27, 2**27))  # more bytes than any address space has
    assert is_lack_of_memory(caught.value)


@pytest.mark.parametrize("path", ["/api/v1/recognition/recognize", "/enrol/layout", "/identities/delete"])
def test_json_of_countless_parts_is_refused_unparsed(main, path):
    for body in (b"{%s" % (b'"a":1,' * 60_000), b"[%s" % (b"[[]]," * 200_000)):  # not even whole
        assert main.post(path, content=body, headers={"content-type": "application/json"}).status_code == 413


def test_the_largest_batch_deletion_fits_its_body(main):
    body = {
        "identity_ids": [f"{number:036}" for number in range(10_000)],
        "external_ids": [f"{number:05}" + "\u8c22" * 195 for number in range(10_000)],
    }
    answer = main.post("/identities/delete", content=json.dumps(body), headers={"content-type": "application/json"})
    assert len(answer.json()["not_found"]) == 20_000
