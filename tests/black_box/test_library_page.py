"""docs/library.md says what is public, so its examples are run as they stand."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kernelface
from kernelface import estimators
from tests.evaluation.folders import faces, write
from tests.support.api import photo
from tests.support.server import environment

PAGE = (Path(__file__).parents[2] / "docs" / "library.md").read_text(encoding="utf-8")

GLOBAL_STATE = """
import json, logging, os, sys, warnings
import cv2, numpy, threadpoolctl
from PIL import Image, ImageFile
Image.init()
cv2.setNumThreads(3)

def state():
    pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    return repr([
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, Image.OPEN, cv2.getNumThreads(), sorted(pools.items()),
        cv2.utils.logging.getLogLevel(), warnings.filters, numpy.geterr(), sys.getswitchinterval(), os.environ,
        logging.root.handlers, logging.root.level,
    ])

before = state()
from kernelface import Recogniser
imported = state()
recogniser = Recogniser("kfda")
recogniser.enrol("s1", sys.argv[1])
recogniser.identify(sys.argv[1])
print(json.dumps([before, imported, state(), list(sys.modules)]))
"""


@pytest.mark.filterwarnings("ignore:The face networks are missing")
@pytest.mark.parametrize("with_networks", [False, True])
def test_the_examples_print_their_comments(with_networks, request, orl, tmp_path, monkeypatch, capsys):
    blocks = re.findall(r"```python\n(.*?)```", PAGE, re.S)
    if with_networks:
        request.getfixturevalue("networks")
    source = "\n".join(blocks[:1] if with_networks else blocks)  # only the first uses them
    write(tmp_path / "orl", faces(orl, range(1, 41), range(1, 11)))
    monkeypatch.chdir(tmp_path)
    exec(source, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", source) != []


def test_it_shows_every_exported_name():
    assert [name for name in kernelface.__all__ + estimators.__all__ if f"`{name}" not in PAGE] == []
    assert all(getattr(kernelface, name).__name__ == name for name in kernelface.__all__)


def test_neither_importing_nor_using_it_changes_the_process(tmp_path, orl):
    path = tmp_path / "photo.jpg"
    path.write_bytes(photo((orl["s1"][0], 2)))
    output = subprocess.check_output([sys.executable, "-c", GLOBAL_STATE, path], env=environment({}), cwd=tmp_path)
    before, imported, used, modules = json.loads(output)
    assert before == imported == used
    assert not {"fastapi", "starlette", "uvicorn", "sqlalchemy", "sklearn", "matplotlib", "httpx"} & set(modules)
    assert list(tmp_path.iterdir()) == [path]
