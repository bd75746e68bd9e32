"""The tests in this folder use only documented names, so a refactoring must pass them unchanged."""

import pytest

from tests.support import patterns


def pytest_generate_tests(metafunc):
    """Run each test of a store under the fallback recipe and under the default, unless the test chooses."""
    chooses = {"networks", "either_recipe"} & set(metafunc.fixturenames)
    if "store_env" in metafunc.fixturenames and not (
        chooses or metafunc.definition.get_closest_marker("without_networks")
    ):
        metafunc.parametrize("new_gallery_recipe", ["kfda", "hybrid"], indirect=True)


@pytest.fixture(autouse=True)
def new_gallery_recipe(request, monkeypatch):
    if getattr(request, "param", None) == "hybrid":
        request.getfixturevalue("networks")
        monkeypatch.setattr(patterns, "real_faces", request.getfixturevalue("orl"))
