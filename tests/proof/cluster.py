"""A PostgreSQL cluster of a test's own, which it can stop and starve."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.optional import require, require_module
from tests.support.server import free_port


class Cluster:
    def __init__(self, programs, folder):
        self.folder, self._programs, self._port = folder, programs, free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        self._owner = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        self.own(folder)
        self._run("initdb", "--username", "postgres", "--auth", "trust", "--encoding", "UTF8", "--no-locale", "-N")

    def own(self, path):
        if self._owner:
            shutil.chown(path, self._owner)

    def start(self):
        options = f"-c port={self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--log", self.folder / "log", "--options", options)

    def stop(self, mode="immediate"):
        """The immediate mode is a crash: the next start recovers from the write-ahead log."""
        if (self.folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--mode", mode)

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata", self.folder / "data", *arguments]
        subprocess.run(command, user=self._owner, cwd="/", stdout=subprocess.DEVNULL, check=True, timeout=120)


@contextmanager
def private_cluster():
    require(os.environ.get("KERNELFACE_TEST_POSTGRES"), "scripts/with-postgres.sh")
    require_module("psycopg")
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    programs = Path(require(found, "PostgreSQL's server programs")).resolve().parent
    with TemporaryDirectory() as folder:  # only its owner can enter pytest's own
        cluster = Cluster(programs, Path(folder))
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.stop()
