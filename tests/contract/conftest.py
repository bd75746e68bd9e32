import shutil
from pathlib import Path

import pytest

from tests.support.optional import require


@pytest.fixture
def node_project(tmp_path):
    """Give the test's folder the packages of package.json."""
    require(shutil.which("node"), "node on the PATH")
    packages = Path(__file__).parent / "node_modules"
    require(packages.exists(), "the TypeScript tools (`npm install --prefix tests/contract`)")
    (tmp_path / "node_modules").symlink_to(packages)
