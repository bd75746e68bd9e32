import os
from pathlib import Path

import pytest
import tzlocal
from hypothesis import settings
from threadpoolctl import threadpool_limits

from kernelface.evaluation.dataset import packaged_orl
from kernelface.networks.weights import PHOTO_CHECK, SFACE, YUNET, missing_weights
from kernelface.settings import Settings
from tests.support import patterns
from tests.support.api import running_app
from tests.support.databases import new_postgres_database
from tests.support.optional import require, summary_of_skips
from tests.support.server import ISOLATED

POSTGRES = os.environ.get("KERNELFACE_TEST_POSTGRES")


def find_weights():
    """The folder that a variable names, or else the user's cache if the networks are in it."""
    data = os.environ.get("KERNELFACE_TEST_DATA")
    if named := os.environ.get("KERNELFACE_TEST_WEIGHTS") or (data and Path(data) / "weights"):
        return Path(named).absolute()
    usual = Settings.model_construct(weights=(own := os.environ.get("KERNELFACE_WEIGHTS")) and Path(own))
    return next(
        (folder.absolute() for folder in usual.weights_folders if not missing_weights([YUNET, SFACE], [folder])), None
    )


def pytest_terminal_summary(terminalreporter):
    if skipped := terminalreporter.stats.get("skipped"):
        terminalreporter.write_line(summary_of_skips([report.longrepr[2] for report in skipped]))


WEIGHTS = find_weights()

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
    return require(WEIGHTS, "the networks (`kernelface weights pull`)", "networks")


@pytest.fixture(scope="session")
def photo_check_folder(weights_folder):
    """The same folder, where it also holds the photo check's networks."""
    found = not missing_weights(PHOTO_CHECK, [weights_folder])
    require(found, "the photo check's networks (`kernelface weights pull --photo-check`)", "photo-check")
    return weights_folder


@pytest.fixture
def networks(weights_folder, monkeypatch):
    """Lets this test's apps, commands and servers find the networks. Without it, a new gallery gets `kfda`."""
    monkeypatch.setenv("KERNELFACE_WEIGHTS", str(weights_folder))
    return weights_folder


@pytest.fixture(params=["kfda", "hybrid"])
def either_recipe(request, monkeypatch):
    """Runs a test under the fallback, and again under the default, with the networks and real faces for patterns."""
    if request.param == "hybrid":
        request.getfixturevalue("networks")
        monkeypatch.setattr(patterns, "real_faces", request.getfixturevalue("orl"))
    return request.param


@pytest.fixture(params=["sqlite", "postgres"] if POSTGRES else ["sqlite"])
def store_env(request, tmp_path):
    """The KERNELFACE_* variables of a new, empty store: on SQLite, and on PostgreSQL too where there is one."""
    for name in {"networks", "either_recipe"}.intersection(request.fixturenames):
        request.getfixturevalue(name)  # before an app starts, whatever the order of the test's arguments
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
    """A developer's settings never reach a test, nor do the networks unless it asks. No test downloads."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("KERNELFACE_") and not name.startswith("KERNELFACE_TEST_"):
                patch.delenv(name)
        for name, value in ISOLATED.items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def machine_zone():
    """Call it with a zone's name to set this machine's zone for one test."""
    with pytest.MonkeyPatch.context() as patch:

        def set_zone(name):
            patch.setenv("TZ", name)
            tzlocal.reload_localzone()

        yield set_zone
    tzlocal.reload_localzone()
