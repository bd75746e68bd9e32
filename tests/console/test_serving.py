"""These need no browser."""

import mimetypes

import pytest

from tests.support.api import running_app


@pytest.fixture
def client(tmp_path):
    with running_app(store=tmp_path) as client:
        yield client


def test_the_page_comes_with_a_strict_policy(client):
    policy = client.get("/").headers["content-security-policy"]
    assert {"default-src 'none'", "script-src 'self'", "require-trusted-types-for 'script'"} <= set(policy.split("; "))


@pytest.mark.parametrize("path", ["/console/", "/console/index.html"])
def test_the_folder_leads_to_the_page(client, path):
    assert client.get(path).url.path == "/"


def test_scripts_keep_their_type_whatever_the_system_calls_them(client, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    assert client.get("/console/main.js").headers["content-type"].startswith("text/javascript")
