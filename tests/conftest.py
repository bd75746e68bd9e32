import os
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from kernelface.evaluation.orl import packaged_orl
from tests.support.api import running_app
from tests.support.databases import new_postgres_database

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
    folder = os.environ.get("KERNELFACE_TEST_DATA")
    if not folder:
        pytest.skip("KERNELFACE_TEST_DATA names no folder of evaluation data")
    return Path(folder)


@pytest.fixture(params=["sqlite", "postgres"] if POSTGRES else ["sqlite"])
def store_env(request, tmp_path):
    """The KERNELFACE_* variables of a new, empty store: on SQLite, and on PostgreSQL too where there is one."""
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


@pytest.fixture(autouse=True)
def no_inherited_settings(monkeypatch):
    """A developer's own settings must never point a test at a real store."""
    for name in list(os.environ):
        if name.startswith("KERNELFACE_") and not name.startswith("KERNELFACE_TEST_"):
            monkeypatch.delenv(name)
