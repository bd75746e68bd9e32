import re

import pytest

from kernelface.api import admission, forms
from kernelface.service import identification
from tests.support.api import enrol, enrol_people, first, identify, pgm, problem, running_app

MULTIPART = {"content-type": "multipart/form-data; boundary=edge"}


@pytest.fixture
def api(tmp_path, orl):
    with running_app(store=tmp_path) as client:
        enrol_people(client, first(orl, 3, 2))
        yield client


def body(*parts):
    sections = (b"--edge\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n" % part for part in parts)
    return b"".join(sections) + b"--edge--\r\n"


def test_a_part_needs_no_file_name_and_an_unset_input_is_absent(api, orl):
    content = body((b'name="image"', pgm(orl["s1"][0])), (b'name="ear"; filename=""', b""))
    assert api.post("/identify", content=content, headers=MULTIPART).json()["identity"] == "s1"


def test_a_body_cut_off_in_its_second_file_stores_nothing(api, orl):
    files = [(b'name="images"; filename="a"', pgm(face)) for face in orl["s9"][:2]]
    content = body((b'name="identity"', b"s9"), *files)[:-3000]
    assert problem(api.post("/enrol", content=content, headers=MULTIPART)) == (400, "malformed_request")
    assert api.get("/model").json()["image_count"] == 6


def test_wrong_forms_are_told_what_to_send(api, orl):
    face = pgm(orl["s1"][0])
    for request in (
        {"files": [("image", face), ("image", face)]},
        {"files": {"file": face}},
        {"files": {"image": face}, "data": {"cropped": "true"}},
        {"content": face},
        {"content": body(), "headers": MULTIPART},
    ):
        response = api.post("/identify", **request)
        assert problem(response) == (422, "invalid_request")
        assert "`image`" in response.json()["detail"]


def test_limits_hold_with_and_without_a_content_length(api, orl, monkeypatch):
    monkeypatch.setitem(admission._BODY_LIMITS, "/identify", 5_000)
    content = body((b'name="image"', pgm(orl["s1"][0])))
    for sent in (content, iter([content])):
        assert problem(api.post("/identify", content=sent, headers=MULTIPART)) == (413, "too_large")
    huge = iter([b" " * 2**21])
    assert problem(api.put("/model", content=huge, headers={"content-type": "application/json"})) == (413, "too_large")
    monkeypatch.setattr(forms, "MAX_FILES", 2)
    assert problem(enrol(api, "s1", orl["s1"][:3])) == (413, "too_many_files")


def test_the_frameworks_errors_are_problem_documents_too(api, orl):
    assert problem(api.get("/nothing")) == (404, "not_found")
    assert problem(api.get("/identify")) == (405, "method_not_allowed")
    assert problem(identify(api, orl["s1"][0], top_k=0)) == (422, "invalid_request")
    assert problem(identify(api, orl["s1"][0], gallery="../x")) == (422, "invalid_request")
    assert problem(api.put("/model", content=b"\xff\x00", headers={"content-type": "application/json"}))[0] in (
        400,
        422,
    )


def test_a_bug_is_a_problem_document_that_leaks_nothing(api, orl, monkeypatch):
    def broken(*_, **__):
        raise RuntimeError("Secret Name")

    monkeypatch.setattr(identification, "find_faces", broken)
    response = identify(api, orl["s1"][0])
    assert problem(response) == (500, "internal_error")
    assert response.headers["x-request-id"] in response.text
    assert "Secret" not in response.text


def test_the_docs_page_loads_only_its_own_files(api):
    links = re.findall(r'(?:src|href)="([^"]+)"', api.get("/docs").text)
    assert links
    assert all(link.startswith("/docs/") and api.get(link).status_code == 200 for link in links)


def test_metrics_count_routes_outcomes_fits_and_sizes(api, orl):
    for face in (orl["s1"][0], orl["s1"][1], orl["s30"][0]):
        identify(api, face)
    api.get("/identities/some-id")
    lines = api.get("/metrics").text.splitlines()
    for expected in (
        'kernelface_requests_total{method="POST",route="/identify",status="200"} 3.0',
        'kernelface_requests_total{method="GET",route="/identities/{identity_id}",status="404"} 1.0',
        'kernelface_identifications_total{outcome="named"} 2.0',
        'kernelface_identifications_total{outcome="unknown"} 1.0',
        "kernelface_fit_seconds_count 1.0",
        'kernelface_gallery_images{gallery="default"} 6.0',
    ):
        assert expected in lines
