"""On SQLite, a process's readers go around its own commit, and around nobody else's."""

import sqlite3
from contextlib import closing

import pytest

from kernelface.errors import Code, KernelfaceError
from kernelface.store.tables import galleries
from tests.support.api import enrol_people, running_app
from tests.support.patterns import patterned_people
from tests.support.stores import locked, opened_store


@pytest.fixture
def variables(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFACE_STORE", str(tmp_path))
    with running_app() as api:
        enrol_people(api, patterned_people(2))
    return {"KERNELFACE_STORE": tmp_path, "KERNELFACE_LOCK_TIMEOUT": 0.05}


def test_a_reader_is_not_locked_out_by_its_own_process(variables, tmp_path):
    with opened_store(variables) as store, closing(sqlite3.connect(tmp_path / "kernelface.db")) as committer:
        snapshot = store.fitted("default")
        with store.database.write("default") as connection:
            connection.commit()
            committer.execute("BEGIN EXCLUSIVE")  # the lock that a commit holds
            assert store.reader.current("default") is snapshot
        with pytest.raises(KernelfaceError):
            store.reader.current("default")


def test_no_other_write_starts_until_the_turn_ends(variables):
    with opened_store(variables) as store:
        with store.database.write("default") as connection:
            connection.commit()
            with pytest.raises(KernelfaceError) as refusal, locked(variables):
                pass
            assert refusal.value.code is Code.OVERLOADED
        with locked(variables) as connection:
            connection.execute(galleries.update().values(token="newer"))
        assert store.database.token("default") == "newer"
