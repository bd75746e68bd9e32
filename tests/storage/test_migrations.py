import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import inspect, text

from kernelface.errors import Code, KernelfaceError
from kernelface.settings import Settings
from kernelface.store import database
from kernelface.store.database import FORMAT_VERSION, Database, migrate
from kernelface.store.dialects import FILENAME
from kernelface.store.tables import schema
from tests.support.api import enrol_people, running_app
from tests.support.patterns import patterned_people
from tests.support.server import COMMAND, environment
from tests.support.stores import locked


def prepare(**settings):
    with closing(Database(Settings(**settings))) as opened:
        opened.prepare()


def test_the_migrations_make_the_columns_that_queries_use(settings_env):
    with locked(settings_env) as connection:
        for table in schema.tables.values():
            made = [column["name"] for column in inspect(connection).get_columns(table.name)]
            assert [name for name in made if name != "padding"] == table.c.keys()


def test_a_migration_keeps_another_out(settings_env, monkeypatch):
    def migrate_while_another_starts(connection):
        monkeypatch.setattr(database, "migrate", migrate)
        with ThreadPoolExecutor() as threads, pytest.raises(KernelfaceError) as refusal:
            threads.submit(prepare, lock_timeout=0.1).result()
        assert refusal.value.code is Code.OVERLOADED
        migrate(connection)

    monkeypatch.setattr(database, "migrate", migrate_while_another_starts)
    prepare()
    assert database.migrate is migrate


def test_an_interrupted_migration_leaves_nothing(settings_env, monkeypatch):
    def migrate_and_fail(connection):
        migrate(connection)
        raise InterruptedError

    def migrate_from_nothing(connection):
        found.append(inspect(connection).get_table_names())
        migrate(connection)

    found = []
    monkeypatch.setattr(database, "migrate", migrate_and_fail)
    with pytest.raises(InterruptedError):
        prepare()
    monkeypatch.setattr(database, "migrate", migrate_from_nothing)
    prepare()
    assert found == [[]]


def contents(variables):
    if "KERNELFACE_DATABASE_URL" not in variables:
        return (Path(variables["KERNELFACE_STORE"]) / FILENAME).read_bytes()
    import psycopg

    with psycopg.connect(variables["KERNELFACE_DATABASE_URL"]) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        # xmin changes even when a row is written again with the same values.
        return {name: connection.execute(f"SELECT xmin, * FROM {name} ORDER BY ctid").fetchall() for (name,) in tables}


def test_a_newer_store_is_refused_untouched(settings_env):
    with running_app() as client:
        enrol_people(client, patterned_people(2))
    with locked(settings_env) as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = :newer"), {"newer": str(FORMAT_VERSION + 1)})
    before = contents(settings_env)

    serve = [*COMMAND, "serve", "--port", "0"]
    result = subprocess.run(serve, env=environment(settings_env), capture_output=True, text=True, timeout=60)

    assert result.returncode == 1
    assert "Upgrade kernelface" in result.stderr
    assert contents(settings_env) == before
