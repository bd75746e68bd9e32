import sys
from io import StringIO

import pytest

from kernelface.cli.commands import main


@pytest.fixture
def run(capsys, monkeypatch):
    """Run a command in this process, and return what it printed. `run.stderr` holds the last command's notes."""

    def invoke(*arguments, status=0, typed=""):
        monkeypatch.setattr(sys, "argv", ["kernelface", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", StringIO(typed))
        with pytest.raises(SystemExit) as ending:
            main()
        output = capsys.readouterr()
        invoke.stderr = output.err
        assert ending.value.code == status, output
        return output.err + output.out if status else output.out

    return invoke
