"""A write that does not fit is refused in clear words, and the gallery goes on as it was."""

import errno
import resource
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.api import enrol, enrol_people, identify, problem
from tests.support.optional import require
from tests.support.patterns import pattern, patterned_people
from tests.support.server import Server

NEWCOMER = [pattern(9, shot) for shot in range(20)]


@contextmanager
def small_disk(folder):
    folder.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m,mode=700", "tmpfs", folder])
    require(mount.returncode == 0, "the right to mount a tmpfs", "tmpfs")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(folder, spare):
    ballast = folder / "ballast"
    with ballast.open("wb", buffering=0) as file:
        with pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):
            for _ in range(100):
                file.write(bytes(2**20))
        file.truncate(file.tell() - spare)
    yield
    ballast.unlink()


@contextmanager
def quota(server, size):
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, limits[1]))
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)


def answers(client):
    return [identify(client, pattern(1, 9)).json(), *(client.get(path).json() for path in ("/identities", "/model"))]


def assert_survives(server, shortage):
    with server.client() as client:
        enrol_people(client, patterned_people(4))
        before = answers(client)
        with shortage():
            assert problem(enrol(client, "s9", NEWCOMER)) == (507, "storage_full")
            assert answers(client) == before
            with Server(server.variables) as fresh, fresh.client() as from_disk:
                assert answers(from_disk) == before
        assert enrol(client, "s9", NEWCOMER).status_code == 201
        assert identify(client, NEWCOMER[0]).json()["identity"] == "s9"


@pytest.mark.parametrize("spare", [0, 200_000], ids=["no room for the journal", "no room for the commit"])
def test_sqlite_on_a_full_disk(tmp_path, spare):
    with small_disk(tmp_path / "disk") as disk, Server({"KERNELFACE_STORE": str(disk / "store")}) as server:
        assert_survives(server, lambda: filled(disk, spare))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit another process")
def test_sqlite_under_a_file_size_limit(tmp_path):
    with Server({"KERNELFACE_STORE": str(tmp_path)}) as server:
        assert_survives(server, lambda: quota(server, (tmp_path / "kernelface.db").stat().st_size))


def test_postgres_on_a_full_disk(cluster):
    with small_disk(cluster.folder / "disk") as disk:
        cluster.own(disk)
        cluster.execute(f"CREATE TABLESPACE small LOCATION '{disk}'")
        cluster.execute("CREATE DATABASE faces TABLESPACE small")
        with Server({"KERNELFACE_DATABASE_URL": cluster.url.removesuffix("postgres") + "faces"}) as server:
            assert_survives(server, lambda: filled(disk, 64_000))
