"""The check-in log: how soon a row reaches another system, and what a year of rows costs."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle

import httpx

from kernelface.server.checkins.log import insert_checkins
from kernelface.store.rows import find_gallery
from tests.support.api import identify
from tests.support.checkins import club, keep, time_ago
from tests.support.patterns import pattern
from tests.support.receiver import Receiver, eventually
from tests.support.stores import locked

from .page import Run, duration, median_time, table, timed
from .service import serving

_hours_ago = count(1)


def measure(run: Run) -> str:
    size, trials, backlog = run.size(100_000, 200), run.size(40, 2), run.size(500, 10)
    with serving() as (server, client), Receiver() as receiver:
        people = list(club(client).values())
        keep(client, 3_650)
        _fill(server.variables, people, size)
        rows = [
            [f"every row as `{kind}`", duration(timed(lambda kind=kind: _get(client, format=kind))[0])]
            for kind in ("csv", "xlsx")
        ]
        rows += [
            ["the newest 50 rows", duration(median_time(lambda _: _get(client, order="newest", limit=50), range(9)))],
            ["`/identify` of a crop", duration(median_time(lambda _: identify(client, pattern(2)), range(trials)))],
            [
                "the same with `checkin=true`, during a stay",
                duration(median_time(lambda _: identify(client, pattern(2), checkin=True), range(trials))),
            ],
        ]
        client.put("/galleries/default/webhook", json={"url": receiver.url})
        posted, followed = zip(*(_delays(client, receiver, trial / trials) for trial in range(trials)), strict=True)
        for what, delays in (("the webhook", posted), ("a waiting `GET /checkins`", followed)):
            rows.append([f"from a new row to {what}, median", duration(statistics.median(delays))])
            rows.append([f"from a new row to {what}, worst of {trials}", duration(max(delays))])
        _fill(server.variables, people, backlog)
        seconds, _ = timed(lambda: receiver.names(trials + backlog))
        rows.append([f"a backlog of {backlog} rows reaches the webhook", duration(seconds)])
    return f"""## The check-in log

One worker on SQLite, with {size:,} rows in the log, and a receiver on loopback.

{table(["", "measured"], rows)}
"""


def _get(client: httpx.Client, **params: object) -> httpx.Response:
    return client.get("/checkins", params=params).raise_for_status()


def _fill(variables: dict[str, str], people: list[str], size: int) -> None:
    times = (time_ago(days=1_000, minutes=minutes) for minutes in range(size, 0, -1))
    with locked(variables) as connection:
        visits = [{"identity_id": person, "at": at} for at, person in zip(times, cycle(people))]
        insert_checkins(connection, find_gallery(connection, "default").id, visits)


def _delays(client: httpx.Client, receiver: Receiver, phase: float) -> tuple[float, float]:
    """Time check-ins from request to delivery. `phase` spreads the trials over the server's polling cycle."""
    cursor, before = _get(client, order="newest", limit=1).json()["follow_cursor"], len(receiver.messages)
    with ThreadPoolExecutor() as threads:
        answered = threads.submit(lambda: _get(client, cursor=cursor, wait=60) and time.time())
        time.sleep(0.1 + 0.25 * phase)
        start = time.time()
        client.post(
            "/checkins", json={"external_id": "1011", "at": time_ago(hours=next(_hours_ago))}
        ).raise_for_status()
    eventually(lambda: len(receiver.messages) > before)
    return receiver.messages[-1].received_at - start, answered.result() - start
