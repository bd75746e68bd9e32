"""A JSON body with base64 pictures gives the same answer as the multipart form."""

import json
from base64 import b64encode, encodebytes, urlsafe_b64encode

import pytest

from kernelface.server.http import forms
from tests.support.api import enrol_people, first, identify, pgm, problem, running_app

JSON = {"Content-Type": "application/json; charset=utf-8"}


def base64(face):
    return b64encode(pgm(face)).decode()


@pytest.fixture
def api(tmp_path, orl):
    with running_app(store=tmp_path) as client:
        enrol_people(client, first(orl, 3, 2))
        yield client


def test_json_and_forms_give_the_same_answers(networks, api, orl):
    probe, other = orl["s1"][5], orl["s1"][6]
    for path, texts, faces in (
        ("/identify", {}, {"image": probe}),
        ("/verify", {"identity": "s1"}, {"image": probe}),
        ("/compare", {}, {"first": probe, "second": other}),
    ):
        form = api.post(path, data=texts, files={name: pgm(face) for name, face in faces.items()})
        document = api.post(path, json=texts | {name: base64(face) for name, face in faces.items()})
        assert (document.status_code, document.json()) == (200, form.json())


def test_base64_is_read_as_clients_write_it(api, orl):
    data, expected = pgm(orl["s1"][5]), identify(api, orl["s1"][5]).json()
    for text in (
        b"data:image/x-portable-graymap;base64," + b64encode(data),
        encodebytes(data),
        urlsafe_b64encode(data).rstrip(b"="),
    ):
        body = json.dumps({"image": text.decode(), "ear": None}).replace("/", "\\/")  # as PHP escapes it
        assert api.post("/identify", content=body.encode("utf-8-sig"), headers=JSON).json() == expected


def test_an_enrolment_takes_details_and_names_each_skipped_picture_by_its_place(api, orl):
    body = {
        "identity": "Zoë",
        "external_id": "7",
        "metadata": {"plan": "金"},
        "valid_until": "2099-01-01",
        "images": [base64(orl["s7"][0]), b64encode(b"not a picture" * 9).decode(), "", base64(orl["s7"][1])],
    }
    answer = api.post("/enrol", json=body).json()
    assert [image["filename"] for image in answer["enrolled"]] == ["images[0]", "images[3]"]
    skipped = [(file["filename"], file["code"]) for file in answer["skipped"]]
    assert skipped == [("images[1]", "unsupported_image"), ("images[2]", "empty_file")]
    person = api.get("/identity", params={"external_id": "7"}).json()
    assert (person["name"], person["metadata"], person["valid_until"][:4]) == ("Zoë", {"plan": "金"}, "2099")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ([], "not an object"),
        ({"img": "x"}, "`img` is not a field"),
        ({"external_id": 7}, "`external_id` must be a string"),
        ({"metadata": "{}"}, "`metadata` must be an object"),
        ({"images": "x"}, "`images` must be a list"),
        ({"images": [None]}, "`images[0]` must be a string"),
        ({"images": ["photos/ann.jpg"]}, "`images[0]` is not a picture in base64"),
        ({"identity": "s9", "images": []}, "`images` is missing"),
    ],
)
def test_a_wrong_body_is_refused_with_its_cause(api, body, cause):
    answer = api.post("/enrol", json=body)
    assert problem(answer) == (422, "invalid_request")
    assert cause in answer.json()["detail"]


def test_broken_json_and_bodies_over_a_limit_change_nothing(api, orl):
    picture = base64(orl["s9"][0])
    body = json.dumps({"identity": "s9", "images": [picture] * 3})
    for broken in (body[:-9], "", "[" * 100_000):
        assert problem(api.post("/enrol", content=broken, headers=JSON)) == (400, "malformed_request")
    surrogate = json.dumps({"identity": "\ud800", "images": [picture]})
    assert problem(api.post("/enrol", content=surrogate, headers=JSON)) == (422, "invalid_name")
    assert problem(api.post("/enrol", content=b"[[]]," * 200_000, headers=JSON)) == (413, "too_large")
    too_many = {"identity": "s9", "images": [picture] * (forms.MAX_FILES + 1)}
    assert problem(api.post("/enrol", json=too_many)) == (413, "too_many_files")
    too_long = body.encode().ljust(forms.MAX_JSON_BYTES + 1)
    assert problem(api.post("/enrol", content=too_long, headers=JSON)) == (413, "too_large")
    assert api.get("/identities").json()["total"] == 3
