"""Tools that a test can do without: it is skipped, or fails where KERNELFACE_TEST_REQUIRE_ALL is set, as in CI."""

import os
from importlib.util import find_spec

import pytest


def require(found, what):
    if not found:
        (pytest.fail if os.environ.get("KERNELFACE_TEST_REQUIRE_ALL") else pytest.skip)(f"this test needs {what}")
    return found


def require_module(name):
    require(find_spec(name), f"the module {name}")
