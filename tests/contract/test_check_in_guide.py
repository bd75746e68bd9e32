"""Every command of docs/check-in.md and then of docs/backup.md, in one shell, from an empty store."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

from tests.support.api import photo
from tests.support.optional import require
from tests.support.server import environment, free_port

GUIDE = Path(__file__).parents[2] / "docs" / "check-in.md"


def commands_of(page):
    return "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))


def test_the_commands_print_what_their_comments_say(tmp_path, orl):
    for program in ("bash", "curl", "jq", "openssl"):
        require(shutil.which(program), f"{program} on the PATH")
    pictures = {"joining": orl["s1"][0], "at-the-desk": orl["s1"][2], "visit": orl["s1"][2], "stranger": orl["s30"][0]}
    pictures |= {f"badges/s{number}": orl[f"s{number}"][0] for number in range(2, 10)}
    (tmp_path / "badges").mkdir()
    for name, face in pictures.items():
        (tmp_path / f"{name}.jpg").write_bytes(photo((face, 2.5 if name == "visit" else 2)))

    port = free_port()
    script = commands_of(GUIDE).replace(":8000", f":{port}")
    script += f"{{\n{commands_of(GUIDE.with_name('backup.md'))}}} > backups.log < /dev/null\n"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = environment({"KERNELFACE_PORT": str(port), "PATH": path, "no_proxy": "127.0.0.1"})
    command = ["bash", "-euo", "pipefail", "-c", script]
    with subprocess.Popen(
        command, cwd=tmp_path, env=variables, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as shell:
        try:
            printed, _ = shell.communicate(timeout=240)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # the server, which the guide leaves running

    assert (printed.splitlines(), shell.returncode) == (re.findall(r"    # (.*)", script), 0)
    assert "1011" in (tmp_path / "checkins.csv").read_text()
    with ZipFile(tmp_path / "1011.zip") as export:
        assert "manifest.json" in export.namelist()
    assert 'into the gallery "gym-copy"' in (tmp_path / "backups.log").read_text()
