"""`--workers 2` behaves as one server."""

import json
from contextlib import contextmanager

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import enrol, identify
from tests.support.patterns import pattern
from tests.support.receiver import eventually
from tests.support.server import Server


@contextmanager
def through(server, worker):
    """A client whose kept-alive connection belongs to this one worker.

    The other worker is suspended only while the client connects. It may be suspended inside a background
    transaction, and would then block every write to SQLite.
    """
    eventually(lambda: server.log().count("Application startup complete") == 2)
    children = psutil.Process(server.process.pid).children()
    workers = [child for child in children if "--multiprocessing-fork" in child.cmdline()]
    assert len(workers) == 2
    chosen, other = workers[worker], workers[1 - worker]
    with server.client() as client:
        other.suspend()
        try:
            eventually(lambda: other.status() == psutil.STATUS_STOPPED)
            client.get("/healthz")  # needs no database
        finally:
            other.resume()
        yield client
        # A request is counted after its answer, so one more request ensures that the earlier ones are counted.
        address = client.get("/healthz").extensions["network_stream"].get_extra_info("client_addr")
        assert address in [connection.raddr for connection in chosen.net_connections()]


def metric(client, name, **labels):
    samples = (s for family in text_string_to_metric_families(client.get("/metrics").text) for s in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def test_each_worker_reads_the_others_writes_and_metrics_add_up(store_env):
    people = range(1, 7)
    with Server(store_env, workers=2) as server:
        for number in people:
            with through(server, number % 2) as client:
                written = enrol(client, f"s{number}", [pattern(number, shot) for shot in range(3)]).json()
            with through(server, 1 - number % 2) as client:
                answer = identify(client, pattern(number)).json()
            assert (answer["identity"], answer["model_revision"]) == (f"s{number}", written["model_revision"])
        with through(server, 0) as client:
            assert client.delete(f"/identities/{written['identity']['id']}").status_code == 204
        with through(server, 1) as client:
            answer = identify(client, pattern(people[-1]), top_k=100).json()
        assert answer["identity"] is None
        assert {candidate["identity"] for candidate in answer["candidates"]} == {f"s{n}" for n in people[:-1]}

        for worker in (0, 1):
            with through(server, worker) as client:
                assert metric(client, "kernelface_requests_total", route="/enrol", status="201") == len(people)
                assert metric(client, "kernelface_request_seconds_count", route="/identify") == len(people) + 1
                assert metric(client, "kernelface_identifications_total", outcome="named") == len(people)
                assert metric(client, "kernelface_identifications_total", outcome="unknown") == 1
                assert metric(client, "kernelface_fit_seconds_count") == len(people) + 1
                assert metric(client, "kernelface_gallery_images", gallery="default") == 3 * (len(people) - 1)


def test_logs_are_json_with_request_ids_and_no_names(store_env):
    name, key = "s1-private", "key-private"
    with Server(store_env | {"KERNELFACE_API_KEY": key}, workers=2) as server:
        with server.client(headers={"X-API-Key": key}) as client:
            responses = [
                client.post("/enrol", data={"identity": name}, files={"images": (f"{name}.png", b"no image")}),
                enrol(client, name, [pattern(1)]),
                enrol(client, name.upper(), [pattern(2)]),
                identify(client, pattern(1)),
                client.get("/identities", params={"name": name}, headers={"X-Request-ID": "the-callers-own"}),
                client.get(f"/identities/{name}"),
                client.get(f"/{name}"),
            ]
        server.process.terminate()
        assert server.process.wait(60) == 0
        log = server.log()

    assert "private" not in log.lower()
    statuses = {line["request_id"]: line.get("status") for line in map(json.loads, log.splitlines())}
    assert [statuses[response.headers["X-Request-ID"]] for response in responses] == [422, 201, 409, 200, 200, 404, 404]
    assert "the-callers-own" in statuses
