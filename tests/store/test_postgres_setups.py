"""PostgreSQL as other people set it up: each way works, or stops the start with one sentence."""

import os
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import pytest
from sqlalchemy import make_url

from kernelface.errors import KernelfaceError
from kernelface.settings import Settings
from kernelface.store import backup as backups
from kernelface.store.database import Database, migrate
from tests.support.api import enrol, identify, problem, running_app
from tests.support.databases import new_postgres_database
from tests.support.optional import require
from tests.support.patterns import pattern
from tests.support.receiver import eventually
from tests.support.server import free_port

LATIN1 = "ENCODING 'LATIN1' TEMPLATE template0 LOCALE 'C'"


@pytest.fixture
def server_url():
    return require(os.environ.get("KERNELFACE_TEST_POSTGRES"), "scripts/with-postgres.sh")


@pytest.fixture
def url(server_url):
    with new_postgres_database(server_url) as url:
        yield url


def execute(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        return connection.execute(statement).rowcount


def refusal(url):
    with pytest.raises(KernelfaceError) as caught, closing(Database(Settings(database_url=url))) as database:
        database.open()
    return caught.value.detail


def assert_works(url):
    with running_app(database_url=url) as api:
        assert enrol(api, "谢伟", [pattern(1)]).status_code == 201


@pytest.fixture
def pooled_url(url):
    program = require(shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"), "pgbouncer")
    direct, port = make_url(url), free_port()
    with TemporaryDirectory() as folder:  # only its owner can enter pytest's own
        Path(folder).chmod(0o755)
        settings = Path(folder, "pgbouncer.ini")
        settings.write_text(
            f"[databases]\n* = host={direct.host} port={direct.port} user={direct.username}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        with subprocess.Popen([program, settings], user="nobody" if os.geteuid() == 0 else None) as pooler:
            while pooler.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.02)
            yield direct.set(port=port).render_as_string(hide_password=False)
            pooler.kill()


def test_it_works_behind_pgbouncer_in_transaction_mode(pooled_url):
    def visit(person):
        return enrol(api, f"s{person}", [pattern(person)]).status_code, identify(api, pattern(person)).status_code

    with running_app(database_url=pooled_url) as api, ThreadPoolExecutor(4) as threads:
        assert list(threads.map(visit, range(28))) == [(201, 200)] * 28
    # A clash takes luck, but its cause shows in the pool's sessions, which answer in turn.
    assert [execute(pooled_url, "SELECT * FROM pg_prepared_statements") for _ in range(3)] == [0, 0, 0]


def test_a_role_that_cannot_create_tables_is_told_what_to_grant(url):
    role = f"role_{uuid4().hex}"
    execute(url, f"CREATE ROLE {role} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    as_role = make_url(url).set(username=role).render_as_string()
    assert "GRANT USAGE, CREATE ON SCHEMA public" in refusal(as_role)
    execute(url, f"GRANT USAGE, CREATE ON SCHEMA public TO {role}")
    assert_works(as_role)


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_new_database_must_be_utf8(server_url, encoding):
    with new_postgres_database(server_url, LATIN1.replace("LATIN1", encoding)) as url:
        assert f"encoding is {encoding}" in refusal(url)


def test_a_store_that_is_already_in_latin1_opens_and_names_its_limit(server_url):
    with new_postgres_database(server_url, LATIN1) as url:
        with closing(Database(Settings(database_url=url))) as database, database._transaction("any") as connection:
            migrate(connection)
        with running_app(database_url=url) as api:
            assert enrol(api, "é", [pattern(1)]).status_code == 201
            assert problem(enrol(api, "谢伟", [pattern(2)])) == (422, "invalid_request")


@pytest.mark.parametrize("table", ["alembic_version", "images"])
def test_another_programs_tables_are_left_alone(url, table):
    execute(url, f"CREATE TABLE {table} AS SELECT '1' AS version_num; CREATE SCHEMA faces")
    assert f"Another program's tables ({table})" in refusal(url)
    assert_works(f"{url}?options=-csearch_path%3Dfaces")


def test_the_next_of_several_hosts_is_tried(url):
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        assert_works(url.replace("@", f"@127.0.0.1:{down.getsockname()[1]},"))


@pytest.mark.parametrize(
    "address", ["mysql://a/b", "nonsense", "postgresql://a:b/c", "postgresql://a/b?pgbouncer=true"]
)
def test_an_address_that_libpq_cannot_use_is_named(server_url, address):
    assert "KERNELFACE_DATABASE_URL must look like" in refusal(address)


def back_up_and_restore(url, progress=lambda *_: None):
    with closing(Database(Settings(database_url=url))) as database, BytesIO() as file:
        backups.back_up(database, file, lambda *_: None)
        backups.restore(database, backups.BackupReader(file), lambda _: True, progress)


def test_a_request_during_a_restore_waits_and_sees_the_restored_store(url):
    waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with running_app(database_url=url) as api, ThreadPoolExecutor(1) as pool:
        enrol(api, "s1", [pattern(1)])
        key = api.post("/keys", json={"gallery": "default", "role": "manage"}).json()["key"]
        answers = []

        def ask_meanwhile(*_):
            if not answers:
                answers.append(pool.submit(api.get, "/identities", headers={"X-API-Key": key}))
                eventually(lambda: execute(url, waiting) >= 2)  # the webhooks' thread waits too

        back_up_and_restore(url, ask_meanwhile)
        answer = answers[0].result()
    assert answer.status_code == 200
    assert [person["name"] for person in answer.json()["items"]] == ["s1"]


def test_a_restore_keeps_owners_and_grants_and_names_a_view_that_is_in_its_way(url):
    assert_works(url)
    role = f'"Reports 100% {uuid4().hex}"'
    privileges = (
        "SELECT relname, relowner, relacl::text, attname, attacl::text "
        "FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid "
        "WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'S')"
    )
    execute(
        url,
        f"""CREATE ROLE {role};
        GRANT SELECT ON checkins TO {role} WITH GRANT OPTION;
        GRANT SELECT (id, name) ON identities TO {role};
        GRANT USAGE ON checkins_id_seq TO PUBLIC;
        ALTER TABLE audit OWNER TO {role};
        CREATE TABLE before_restore AS {privileges}""",
    )
    try:
        back_up_and_restore(url)
        assert execute(url, "SELECT FROM before_restore WHERE relacl LIKE '%Reports%'")
        assert execute(url, f"TABLE before_restore EXCEPT {privileges}") == 0
        execute(url, "CREATE VIEW attendance AS SELECT at FROM checkins")
        with pytest.raises(KernelfaceError, match="view attendance depends on table checkins"):
            back_up_and_restore(url)
    finally:
        execute(url, f"DROP OWNED BY {role} CASCADE; DROP ROLE {role}")
