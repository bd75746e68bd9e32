"""PostgreSQL goes away and comes back. The server is never restarted."""

import pytest

from tests.support.api import enrol, enrol_people, identify, problem
from tests.support.patterns import pattern, patterned_people
from tests.support.server import Server


def assert_unavailable(client):
    for response in (identify(client, pattern(1)), enrol(client, "s9", [pattern(9)]), client.get("/readyz")):
        assert problem(response) == (503, "database_unavailable")
        assert int(response.headers["Retry-After"]) > 0
    assert client.get("/healthz").status_code == 200


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_restart_gives_503_and_then_the_same_answers(cluster, mode):
    with Server({"KERNELFACE_DATABASE_URL": cluster.url}) as server, server.client() as client:
        enrol_people(client, patterned_people(4))
        before = identify(client, pattern(1, 9)).json()

        cluster.stop(mode)
        assert_unavailable(client)
        cluster.start()
        assert identify(client, pattern(1, 9)).json() == before
        assert enrol(client, "s5", [pattern(5)]).status_code == 201

        # With no request during this one, every connection is found dead only afterwards.
        cluster.stop(mode)
        cluster.start()
        assert enrol(client, "s6", [pattern(6)]).status_code == 201
        assert [identify(client, pattern(number)).json()["identity"] for number in (5, 6)] == ["s5", "s6"]


def test_the_server_can_start_before_its_database(cluster):
    cluster.stop("fast")
    server = Server({"KERNELFACE_DATABASE_URL": cluster.url}).start()
    try:
        server.wait_until_ready(path="/healthz")
        with server.client() as client:
            assert_unavailable(client)
            cluster.start()
            assert enrol(client, "s1", [pattern(1)]).status_code == 201
    finally:
        server.kill()
