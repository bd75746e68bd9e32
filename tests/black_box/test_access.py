import re

import pytest
from pydantic import ValidationError

from kernelface.settings import Settings
from tests.support.api import enrol, identify, pgm, problem, running_app


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"Host": "127.0.0.1:8000", "Origin": "http://127.0.0.1:8000"}, True),
        ({"Host": "[::1]:8000"}, True),
        ({"Host": "LOCALHOST"}, True),
        ({"Host": "rebound.example"}, False),
        ({"Host": "127.0.0.1.rebound.example"}, False),
        ({"Origin": "http://page.example"}, False),
        ({"Origin": "http://localhost:3000"}, False),
        ({"Origin": "null"}, False),
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"X-Forwarded-For": "127.0.0.1"}, False),
        ({"Forwarded": "for=192.0.2.1"}, False),
        ({"X-Real-IP": "192.0.2.1"}, False),
    ],
)
def test_without_a_key_only_this_machines_own_requests_pass(tmp_path, headers, allowed):
    with running_app(store=tmp_path) as api:
        response = api.get("/identities", headers=headers)
    assert response.status_code == 200 if allowed else problem(response) == (403, "foreign_origin")


def test_every_route_but_health_needs_a_key_and_the_second_key_only_identifies(tmp_path, orl):
    with running_app(store=tmp_path, api_key="old, new", identify_key="door") as api:
        for path, operations in api.get("/openapi.json").json()["paths"].items():
            for method in operations:
                url = re.sub(r"\{\w+\}", "x", path)
                without, wrong, door = (
                    api.request(method, url, headers=headers).status_code
                    for headers in ({}, {"X-API-Key": "old, new"}, {"X-API-Key": "door"})
                )
                if path in ("/healthz", "/readyz"):
                    assert without == 200
                else:
                    assert (without, wrong) == (401, 401)
                    assert (door != 403) == bool(re.match(r"/(identify|verify|compare|key$)", path))
                    assert door in (200, 403, 422)

        for key, face in zip(("old", "new"), orl["s1"], strict=False):
            api.headers.update({"X-API-Key": key, "Host": "faces.example"})
            assert enrol(api, "s1", [face]).status_code == 201
        api.headers["X-API-Key"] = "door"
        assert identify(api, pgm(orl["s1"][0])).json()["identity"] == "s1"


@pytest.mark.parametrize("keys", [{"identify_key": "a"}, {"api_key": "a", "identify_key": "a"}, {"api_key": " , "}])
def test_keys_that_would_protect_nothing_are_refused(keys):
    with pytest.raises(ValidationError):
        Settings(**keys)


@pytest.mark.parametrize(("key", "size", "status"), [("wrong", 10, 401), ("door", 10, 403), ("main", 2**21, 413)])
def test_a_refusal_reads_none_of_the_body(tmp_path, key, size, status):
    def unread():
        pytest.fail("the body was read")
        yield b""

    with running_app(store=tmp_path, api_key="main", identify_key="door") as api:
        headers = {"X-API-Key": key, "Content-Length": str(size), "Content-Type": "application/json"}
        assert api.put("/model", content=unread(), headers=headers).status_code == status
