import os
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from app.evaluation.orl import packaged_orl

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def orl():
    return packaged_orl()


@pytest.fixture(scope="session")
def shared():
    folder = os.environ.get("KERNELFACE_TEST_DATA")
    if not folder:
        pytest.skip("KERNELFACE_TEST_DATA names no folder of evaluation data")
    return Path(folder)
