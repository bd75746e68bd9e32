"""What a test can do without. It is skipped, or fails where KERNELFACE_TEST_REQUIRE_ALL is set, as in CI.

What no package can supply has a short name, and a machine that lacks it says so in KERNELFACE_TEST_WITHOUT.
"""

import os
from collections import Counter
from importlib.util import find_spec

import pytest


def require(found, what, name=None):
    if not found:
        excused = name in os.environ.get("KERNELFACE_TEST_WITHOUT", "").split()
        required = os.environ.get("KERNELFACE_TEST_REQUIRE_ALL") and not excused
        (pytest.fail if required else pytest.skip)(f"this test needs {what}")
    return found


def require_module(name):
    require(find_spec(name), f"the module {name}")


def summary_of_skips(reasons):
    counts = Counter(reason.removeprefix("Skipped: ").removeprefix("this test needs ") for reason in reasons)
    return f"Skipped {len(reasons)}, for lack of: " + "; ".join(f"{what}, {n}" for what, n in counts.most_common())
