"""A real `kernelface serve` process on a free loopback port."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import httpx

COMMAND = [sys.executable, "-c", "from kernelface.cli.commands import main; main()"]
NO_WEIGHTS = str(Path(__file__) / "no-weights")  # below a file, so it can never come to exist
ISOLATED = {"KERNELFACE_WEIGHTS": NO_WEIGHTS, "HF_HUB_OFFLINE": "1", "TZ": "UTC"}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def environment(variables):
    """For a child process: none of this one's settings but its networks, and no downloads."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("KERNELFACE_")}
    return inherited | ISOLATED | {"KERNELFACE_WEIGHTS": os.environ.get("KERNELFACE_WEIGHTS", NO_WEIGHTS)} | variables


class Server:
    """As a context manager it starts, waits until ready, and is killed on leaving."""

    def __init__(self, variables, workers=1):
        self.variables, self.workers, self.port = variables, workers, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = None
        self._log = TemporaryFile("ab+")  # noqa: SIM115

    def start(self):
        arguments = ["serve", "--port", str(self.port), "--workers", str(self.workers)]
        self.process = subprocess.Popen(
            COMMAND + arguments, env=environment(self.variables), stderr=self._log, start_new_session=True
        )
        return self

    def wait_until_ready(self, seconds=60, path="/readyz"):
        deadline = time.monotonic() + seconds
        with self.client() as client:
            while time.monotonic() < deadline and self.process.poll() is None:
                with suppress(httpx.TransportError):
                    if client.get(path).status_code == 200:
                        return self
                time.sleep(0.02)
        self.kill()
        raise AssertionError(f"the server did not become ready:\n{self.log()}")

    def client(self, **options):
        return httpx.Client(**{"base_url": self.url, "timeout": 120, "trust_env": False, "verify": False} | options)

    def kill(self):
        """SIGKILL, for the workers too."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def log(self):
        self._log.seek(0)
        return self._log.read().decode()

    def __enter__(self):
        return self.start().wait_until_ready()

    def __exit__(self, *_):
        self.kill()
        self._log.close()
