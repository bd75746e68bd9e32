"""Guards of the HTTP layer that can only be checked from inside the app."""

import pytest
from typer.testing import CliRunner

from kernelface.cli.commands import cli
from kernelface.imaging.formats import MAX_IMAGE_BYTES
from kernelface.main import create_app
from kernelface.recognition import pipeline
from kernelface.server.http import forms
from kernelface.server.http.routing import MIB, guarded_routes
from tests.black_box.test_http import MULTIPART, body
from tests.black_box.test_keys import issue, use, verify
from tests.support.api import enrol, enrol_people, first, identify, problem, running_app
from tests.support.expiry import expire


def test_a_route_cannot_be_left_unguarded():
    app = create_app()
    app.get("/forgotten")(lambda: None)
    with pytest.raises(TypeError, match="/forgotten"):
        guarded_routes(app)


@pytest.fixture
def enrolled(tmp_path, orl):
    with running_app(store=tmp_path) as client:
        enrol_people(client, first(orl, 3, 2))
        yield client


def test_limits_hold_with_and_without_a_content_length(enrolled, orl):
    content = body((b'name="image"', bytes(MAX_IMAGE_BYTES + MIB)))
    for sent in (content, iter([content])):
        assert problem(enrolled.post("/identify", content=sent, headers=MULTIPART)) == (413, "too_large")
    huge = iter([b" " * 2**21])
    assert problem(enrolled.put("/model", content=huge, headers={"content-type": "application/json"})) == (
        413,
        "too_large",
    )
    assert problem(enrol(enrolled, "s1", [orl["s1"][0]] * (forms.MAX_FILES + 1))) == (413, "too_many_files")


def test_a_bug_is_a_problem_document_that_leaks_nothing(enrolled, orl, monkeypatch):
    def broken(*_, **__):
        raise RuntimeError("Secret Name")

    monkeypatch.setattr(pipeline, "find_faces", broken)
    response = identify(enrolled, orl["s1"][0])
    assert problem(response) == (500, "internal_error")
    assert response.headers["x-request-id"] in response.text
    assert "Secret" not in response.text


@pytest.fixture
def main(settings_env, orl):
    with running_app(api_key="main", identify_key="door") as client:
        client.headers["X-API-Key"] = "main"
        enrol_people(client, first(orl, 6), gallery="gym")
        enrol_people(client, {"s20": orl["s20"][:2], "s21": orl["s21"][:2]})
        yield client


@pytest.fixture
def members(main):
    """s2 and s3 share a name, and s4 has expired."""
    ids = {person["name"]: person["id"] for person in main.get("/identities?gallery=gym").json()["items"]}
    for name, details in {
        "s1": {"external_id": "1"},
        "s2": {"external_id": "2"},
        "s3": {"external_id": "3", "name": "s2"},
    }.items():
        assert main.patch(f"/identities/{ids[name]}?gallery=gym", json=details).status_code == 200
    expire(main, ids["s4"], gallery="gym")
    return ids


def test_verify_and_identify_go_by_either_id(main, members, orl):
    for claim in ({"external_id": "3"}, {"identity_id": members["s3"]}, {"identity": "s2", "external_id": "3"}):
        assert [verify(main, orl[name][0], **claim).json()["match"] for name in ("s3", "s2")] == [True, False]
    assert problem(verify(main, orl["s3"][0], identity="s2")) == (409, "ambiguous_name")
    assert problem(verify(main, orl["s3"][0], external_id="9")) == (404, "identity_not_found")
    assert problem(verify(main, orl["s3"][0])) == (422, "invalid_request")
    answer = identify(main, orl["s3"][0], gallery="gym").json()
    assert answer["external_id"] == answer["candidates"][0]["external_id"] == "3"


def test_verify_does_not_tell_an_identify_key_who_is_a_member(main, members, orl):
    use(main, issue(main))
    assert verify(main, orl["s1"][0], external_id="1").json()["match"]
    claims = [
        *({"identity": name} for name in ("s5", "S5", "s2", "s4", "absent")),
        *({"external_id": number} for number in ("2", "9")),
        *({"identity_id": identity_id} for identity_id in (members["s5"], "absent")),
        {"identity": "s5", "external_id": "2"},
    ]
    for picture in (orl["s1"][0], orl["s4"][0], b"no image"):
        answers = [verify(main, picture, **claim) for claim in claims]
        assert len({(answer.status_code, answer.text) for answer in answers}) == 1
        assert not answers[0].json().get("match")


def test_commands_on_the_store_need_no_key_so_nobody_is_locked_out(api):
    issue(api)
    made = CliRunner().invoke(cli, ["keys", "create", "--gallery", "gym", "--role", "manage"])
    assert "KERNELFACE_API_KEY" in made.stderr
    assert use(api, made.stdout.strip()).get("/identities").status_code == 200
