import os
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from kernelface.evaluation.orl import packaged_orl
from tests.support.api import running_app
from tests.support.databases import new_postgres_database
from tests.support.optional import require
from tests.support.server import ISOLATED

POSTGRES = os.environ.get("KERNELFACE_TEST_POSTGRES")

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
    return Path(require(os.environ.get("KERNELFACE_TEST_DATA"), "the evaluation data in KERNELFACE_TEST_DATA", "data"))


@pytest.fixture(scope="session")
def weights_folder():
    """The folder that holds YuNet and SFace."""
    data = os.environ.get("KERNELFACE_TEST_DATA")
    folder = os.environ.get("KERNELFACE_TEST_WEIGHTS") or (data and Path(data) / "weights")
    return Path(require(folder, "the networks in KERNELFACE_TEST_WEIGHTS", "networks")).absolute()


@pytest.fixture
def networks(weights_folder, monkeypatch):
    """Lets this test's apps, commands and servers find the networks. Without it, a new gallery gets `kfda`."""
    monkeypatch.setenv("KERNELFACE_WEIGHTS", str(weights_folder))
    return weights_folder


@pytest.fixture(params=["sqlite", "postgres"] if POSTGRES else ["sqlite"])
def store_env(request, tmp_path):
    """The KERNELFACE_* variables of a new, empty store: on SQLite, and on PostgreSQL too where there is one."""
    if "networks" in request.fixturenames:
        request.getfixturevalue("networks")  # before an app starts, whatever the order of the test's arguments
    variables = {"KERNELFACE_STORE": str(tmp_path / "store")}
    if request.param == "sqlite":
        yield variables
        return
    with new_postgres_database(POSTGRES) as url:
        yield variables | {"KERNELFACE_DATABASE_URL": url}


@pytest.fixture
def settings_env(store_env, monkeypatch):
    """The same store, set in this process's environment."""
    for name, value in store_env.items():
        monkeypatch.setenv(name, value)
    return store_env


@pytest.fixture
def api(settings_env):
    with running_app() as client:
        yield client


@pytest.fixture(scope="session", autouse=True)
def no_inherited_settings():
    """A developer's own settings and cached networks must never reach a test, and no test downloads."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("KERNELFACE_") and not name.startswith("KERNELFACE_TEST_"):
                patch.delenv(name)
        for name, value in ISOLATED.items():
            patch.setenv(name, value)
        yield
