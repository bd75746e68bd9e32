import os

import pytest

from tests.proof.cluster import private_cluster


@pytest.fixture
def long_run():
    return bool(os.environ.get("KERNELFACE_TEST_LONG"))


@pytest.fixture
def cluster():
    with private_cluster() as running:
        yield running
