"""The webhook through real processes: two replicas, and SIGKILL in the middle of a delivery."""

from itertools import groupby

from tests.support.checkins import club, time_ago
from tests.support.receiver import Receiver, eventually
from tests.support.server import Server


def test_two_replicas_post_each_row_once_and_a_kill_loses_none(store_env):
    hours = iter(range(200, 0, -1))

    def record(count, *clients):
        visits = ({"external_id": "1011", "at": time_ago(hours=next(hours))} for _ in range(count))
        return [clients[n % len(clients)].post("/checkins", json=visit).json()["id"] for n, visit in enumerate(visits)]

    def posted(last):
        eventually(lambda: receiver.messages and receiver.messages[-1].data["id"] == last, seconds=120)
        return [message.data["id"] for message in receiver.messages]

    with Receiver() as receiver, Server(store_env) as one, Server(store_env) as two:
        first, second = one.client(), two.client()
        club(first)
        first.put("/galleries/default/webhook", json={"url": receiver.url})
        rows = record(40, first, second)
        assert posted(rows[-1]) == rows

        two.kill()
        eventually(lambda: first.get("/galleries/default").json()["webhook"]["undelivered"] == 0, seconds=120)
        receiver.answering.clear()
        cut_off, *waiting = record(10, first)
        posted(cut_off)
        one.kill()
        receiver.answering.set()
        two.start().wait_until_ready()
        rows += [cut_off, *waiting, *record(5, second)]
        seen = posted(rows[-1])

    assert [row for row, _ in groupby(seen)] == rows
    repeats = [message.headers["webhook-id"] for message in receiver.messages if message.data["id"] == cut_off]
    assert (len(repeats), len(set(repeats))) == (2, 1)
