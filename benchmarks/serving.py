"""One worker over HTTP: throughput, start-up, memory, and latency beside a writer."""

import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np

from tests.support.api import enrol, enrol_people
from tests.support.server import free_port

from . import faces
from .load import drive, repeat, upload_request
from .memory import memory_mb
from .page import Run, duration, median_time, table, timed
from .service import answers, serving

_CONNECTIONS = 8
_TURNS = 20


def measure(run: Run) -> str:
    orl = faces.orl(run)
    gallery, probes = faces.split(orl, 5)
    probe, requests = probes["s1"][0], run.size(100_000, 200)
    with serving() as (server, client):
        enrol_people(client, gallery)
        server.kill()
        request = upload_request(server.port, "/identify", probe)
        start_seconds, _ = timed(lambda: repeat(server.start().wait_until_ready().port, request, 1))
        alone = statistics.median(repeat(server.port, request, requests // 50))
        memory_before = memory_mb(server.process.pid)
        rates = _rates_in_turn(server.port, probe, requests)
        memory_after = memory_mb(server.process.pid)
        batch = [image for _, image in faces.labelled(probes)]
        batch_seconds = median_time(lambda _: answers(client, batch), range(run.size(15, 1))) / len(batch)

        enrol_people(client, orl)
        extra = faces.synthetic(run.size(15, 2), 1)
        enrol_seconds = median_time(lambda person: enrol(client, *person).raise_for_status(), extra)
        contention = _beside_a_writer(run, client, server.port, probe)
    rows = [
        ["`/identify`, one client, median", duration(alone)],
        [f"`/identify`, {_CONNECTIONS} connections", f"{rates['/identify']:,.0f} requests/s"],
        *(
            [f"an empty endpoint with {parser}", f"{rates[path]:,.0f} requests/s"]
            for path, parser in (("/stock", "FastAPI's multipart parser"), ("/ours", "our multipart parser"))
        ),
        [f"`/identify/batch` of {len(batch)}, for each image", duration(batch_seconds)],
        ["start to the first answer", duration(start_seconds)],
        ["memory then", f"{memory_before:.0f} MB"],
        [f"memory after {requests:,} requests", f"{memory_after:.0f} MB"],
        [
            f"enrol one image into {len(faces.labelled(orl))}, with refit, calibration and commit",
            duration(enrol_seconds),
        ],
    ]
    return f"""## Serving

One worker on SQLite under `kfda`, with ORL enrolled (200 images), with request logs and metrics on. The load comes
from a small keep-alive client on the other core. The empty endpoints read the same upload under uvicorn and FastAPI,
with no middleware, logs or metrics.

{table(["", "measured"], rows)}

Identification by one client in a gallery of 2,000 synthetic images, while another writes to it without a pause:

{contention}
"""


def _rate(port: int, request: bytes, count: int) -> float:
    seconds, latencies = timed(repeat, port, request, count, _CONNECTIONS)
    return len(latencies) / seconds


def _rates_in_turn(port: int, probe: bytes, count: int) -> dict[str, float]:
    """Each path's median rate. Short turns expose all of them to the same drift in the machine's speed."""
    empty = free_port()
    command = ["-m", "uvicorn", f"{__package__}.empty_endpoint:app", "--port", str(empty), "--log-level", "warning"]
    with subprocess.Popen([sys.executable, *command, "--no-proxy-headers", "--no-server-header"]) as process:
        try:
            for _ in range(600):
                with suppress(ConnectionRefusedError):
                    repeat(empty, upload_request(empty, "/ours", probe), 100)
                    break
                time.sleep(0.1)
            ports = {"/identify": port, "/stock": empty, "/ours": empty}
            turns = [
                [_rate(port, upload_request(port, path, probe), count // _TURNS) for path, port in ports.items()]
                for _ in range(_TURNS)
            ]
            return dict(zip(ports, np.median(turns, axis=0), strict=True))
        finally:
            process.terminate()


def _beside_a_writer(run: Run, client: httpx.Client, port: int, probe: bytes) -> str:
    people = dict(faces.synthetic(run.size(400, 10), 6))
    gallery, spare = faces.split(people, 5)
    enrol_people(client, gallery, gallery="large")
    request = upload_request(port, "/identify?gallery=large", probe)

    def enrolments() -> None:
        for name in list(spare)[: run.size(60, 2)]:
            enrol(client, name, spare[name], gallery="large").raise_for_status()

    def refits() -> None:
        for _ in range(run.size(10, 1)):
            client.put("/model", json={"recipe": "kfda"}, params={"gallery": "large"}).raise_for_status()

    measured = {"nothing": repeat(port, request, run.size(3_000, 50))}
    with ThreadPoolExecutor(1) as thread:
        for title, writes in (("full refits", refits), ("enrolments of one image", enrolments)):
            writer = thread.submit(writes)
            measured[title] = drive(port, request, 1, lambda _, writer=writer: writer.done())
            writer.result()
    idle = np.quantile(measured["nothing"], 0.99)
    rows = [
        [title, *map(duration, np.quantile(latencies, [0.5, 0.99, 1])), f"{np.quantile(latencies, 0.99) / idle:.1f}x"]
        for title, latencies in measured.items()
    ]
    return table(["beside", "p50", "p99", "slowest", "p99 against idle"], rows)
