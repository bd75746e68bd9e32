"""A long loop of enrolments holds on to no connection and no file."""

import psutil
from sqlalchemy import text

from tests.support.api import enrol, identify
from tests.support.patterns import pattern
from tests.support.server import Server
from tests.support.stores import opened_store

# Each of the six request threads has one for tokens, and at most one from the pool.
MOST_CONNECTIONS = 12
IMAGES_PER_GALLERY = 10


def test_enrolling_in_a_loop_exhausts_no_connections(store_env, long_run):
    calls = 6_000 if long_run else 120  # PostgreSQL allows 100 connections
    with Server(store_env) as server, server.client() as client, opened_store(store_env) as store:
        process = psutil.Process(server.process.pid)
        at_start, most = process.num_fds(), 0
        for call in range(calls):
            gallery = f"g{call // IMAGES_PER_GALLERY}"
            response = enrol(client, f"s{call // 2}", [pattern(call // 2, call)], gallery=gallery)
            assert response.status_code == 201, response.text
            if call % 10 == 0:  # a refusal must give its connection back too
                assert client.delete("/identities/nobody", params={"gallery": gallery}).status_code == 404
                assert identify(client, pattern(call // 2), gallery=gallery).status_code == 200
            most = max(most, process.num_fds() - at_start)

        print(f"\n{calls} enrolments, at most {most} more open files and sockets than at the start")
        assert most <= MOST_CONNECTIONS
        assert sum(gallery["image_count"] for gallery in client.get("/galleries").json()["items"]) == calls
        if "KERNELFACE_DATABASE_URL" in store_env:
            with store.database.read() as connection:
                others = "datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'"
                states = connection.scalars(text(f"SELECT state FROM pg_stat_activity WHERE {others}")).all()
            assert 0 < len(states) <= MOST_CONNECTIONS
            assert set(states) == {"idle"}
