"""Every command of docs/check-in.md and then of docs/operating.md#backups, in one shell, from an empty store."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

from openpyxl import load_workbook

from tests.support.api import photo
from tests.support.optional import require
from tests.support.scenes import Figure, scene, write_video
from tests.support.server import environment, free_port

DOCS = Path(__file__).parents[2] / "docs"
TUTORIAL = (DOCS / "check-in.md").read_text(encoding="utf-8")
BACKUPS = (DOCS / "operating.md").read_text(encoding="utf-8").split("\n## Backups\n")[1].split("\n## ")[0]


def blocks(language, text):
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def test_the_commands_print_what_their_comments_say(tmp_path, orl, networks):
    for program in ("bash", "curl", "jq", "openssl"):
        require(shutil.which(program), f"{program} on the PATH")
    (tmp_path / "members.csv").write_text(blocks("csv", TUTORIAL))
    (tmp_path / "photos").mkdir()
    for name, person in {"photos/1011": "s1", "photos/1012": "s2", "photos/1013": "s3", "at-the-desk": "s4"}.items():
        (tmp_path / f"{name}.jpg").write_bytes(photo((orl[person][0], 2)))
    write_video(tmp_path / "door.mp4", scene(2) + scene(10, Figure(orl["s1"][2])))

    port, receivers_port = free_port(), free_port()
    (tmp_path / "receiver.py").write_text(blocks("python", TUTORIAL).replace("9000", str(receivers_port)))
    script = blocks("sh", TUTORIAL).replace(":8000", f":{port}").replace(":9000", f":{receivers_port}")
    script += f"{{\n{blocks('sh', BACKUPS)}}} > backups.log < /dev/null\n"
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
                os.killpg(shell.pid, signal.SIGKILL)  # the server and the receiver, which the guide leaves running

    assert (printed.splitlines(), shell.returncode) == (re.findall(r"    # (.*)", script), 0)
    assert [cell.value for cell in load_workbook(tmp_path / "checkins.xlsx").active["A"]] == ["name", "s1", "s4"]
    with ZipFile(tmp_path / "1013.zip") as export:
        assert "manifest.json" in export.namelist()
    assert 'into the gallery "gym-copy"' in (tmp_path / "backups.log").read_text()
