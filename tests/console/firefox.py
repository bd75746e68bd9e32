"""Debian's Firefox, driven over its own Marionette protocol. Playwright needs a build of its own, or a newer one."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

from tests.console.driver import PATIENCE_MILLISECONDS
from tests.support.server import free_port

_PREFERENCES = {
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "network.dns.disabled": True,  # it has no business but with our server, which has no name
    "network.proxy.type": 0,
}


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._receive()  # the greeting
        self.call("NewSession", timeouts={"implicit": PATIENCE_MILLISECONDS})

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def call(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, (parameters, error["message"])
        return result.get("value")

    def find(self, xpath):
        """Waits for the element, and fails without it."""
        return next(iter(self.call("FindElement", using="xpath", value=xpath).values()))

    def wait_for(self, text, tag="*"):
        return self.find(f'(//{tag}[normalize-space()="{text}"][not(@disabled)])[last()]')

    def press(self, text, tag="button"):
        self.call("ElementClick", id=self.wait_for(text, tag))

    def type(self, label, text):
        self.call("ElementSendKeys", id=self.find(f'//input[@id=//label[.="{label}"]/@for]'), text=text)

    def choose(self, button, path):
        self.call("ElementSendKeys", id=self.find(f'//button[.="{button}"]/following-sibling::input'), text=str(path))

    def evaluate(self, expression):
        return self.call("ExecuteScript", script=f"return {expression}", args=[])


@contextmanager
def running_firefox(program, profile):
    port = free_port()
    preferences = _PREFERENCES | {"marionette.port": port}
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in preferences.items()]
    (profile / "user.js").write_text("\n".join(lines))
    process = subprocess.Popen(
        [program, "--headless", "--marionette", "--no-remote", "--profile", profile],
        env=os.environ | {"HOME": str(profile)},
        start_new_session=True,
    )
    try:
        with _connect(port) as connection, connection.makefile("rwb") as stream:
            yield Firefox(stream)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _connect(port, seconds=90):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port), timeout=seconds)
        time.sleep(0.1)
    raise AssertionError("Firefox did not start")
