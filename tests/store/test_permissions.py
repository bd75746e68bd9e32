"""The SQLite store is private, whatever the umask."""

import os
import stat

import pytest

from kernelface.store.tables import insert_audit_event
from tests.support.stores import locked


@pytest.fixture(autouse=True)
def open_umask():
    earlier = os.umask(0)
    yield
    os.umask(earlier)


PRIVATE_FILES = dict.fromkeys(["kernelface.db", "kernelface.db-journal", "writer.lock"], 0o600)


def modes_during_a_write(folder):
    with locked({"KERNELFACE_STORE": folder}) as connection:
        insert_audit_event(connection, "default", "enrol")
        paths = [folder, *(path for path in folder.iterdir() if path.name != "notes.txt")]
        return {path.name: stat.S_IMODE(path.stat().st_mode) for path in paths}


@pytest.mark.parametrize("restored", [False, True], ids=["new", "copied in with open modes"])
def test_only_the_owner_can_read_the_store_and_its_journal(tmp_path, restored):
    folder = tmp_path / "store"
    if restored:
        folder.mkdir()
        (folder / "kernelface.db").touch()
    assert modes_during_a_write(folder) == {"store": 0o700} | PRIVATE_FILES


def test_a_folder_with_other_files_keeps_its_mode(tmp_path):
    folder = tmp_path / "home"
    folder.mkdir(0o755)
    (folder / "notes.txt").touch()
    assert modes_during_a_write(folder) == {"home": 0o755} | PRIVATE_FILES
