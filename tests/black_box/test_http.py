import base64
import mimetypes
import re
from urllib.parse import urljoin

import pytest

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


@pytest.mark.parametrize("media_type", ["image/jpeg", "image/x-portable-graymap", "application/octet-stream"])
def test_identify_takes_the_image_as_the_whole_body(api, orl, media_type):
    response = api.post("/identify", content=pgm(orl["s2"][0]), headers={"content-type": media_type})
    assert response.json() == identify(api, orl["s2"][0]).json()
    assert problem(api.post("/identify", headers={"content-type": media_type})) == (422, "empty_file")


@pytest.mark.parametrize(
    "encode",
    [
        base64.b64encode,
        base64.encodebytes,
        lambda data: base64.urlsafe_b64encode(data).rstrip(b"="),
        lambda data: b"data:image/png;base64," + base64.b64encode(data) + b"\r\n",
    ],
)
def test_base64_in_a_file_field_is_read(api, orl, encode):
    face = pgm(orl["s2"][0])
    assert identify(api, encode(face)).json() == identify(api, face).json()
    assert enrol(api, "s2", [encode(face)]).json()["enrolled"][0]["already_enrolled"]


def test_text_that_only_looks_like_base64_is_left_alone(api, orl):
    plain = b"P2\n92\n112\n255\n" + b"\n".join(b"%d" % value for value in orl["s2"][0].ravel())
    assert identify(api, plain).json()["identity"] == "s2"
    assert enrol(api, "s" * 40, orl["s9"][:1]).json()["identity"]["name"] == "s" * 40


@pytest.mark.parametrize(
    ("sent", "stored"),
    [
        ('"café.jpg"'.encode("latin-1"), "café.jpg"),
        ('"Å 谢 à"'.encode(), "Å 谢 à"),
        (b"\"=?utf-8?B?Y2Fmw6kuanBn?=\"; filename*=utf-8''caf%C3%A9.jpg", "café.jpg"),
        (b'"=?nothing?B?Y2Fm?="', "=?nothing?B?Y2Fm?="),
        (b'"=?utf-8?B?Y?="', "=?utf-8?B?Y?="),
    ],
)
def test_a_file_name_is_read_as_its_client_meant_it(api, orl, sent, stored):
    content = body((b"name=identity", b"s9"), (b"name=images; filename=" + sent, pgm(orl["s9"][0])))
    assert api.post("/enrol", content=content, headers=MULTIPART).json()["enrolled"][0]["filename"] == stored


def test_a_misspelt_option_is_refused_and_stores_nothing(api, orl):
    response = enrol(api, "s9", orl["s9"][:1], galery="gym")
    assert problem(response) == (422, "invalid_request")
    assert response.json()["errors"][0]["location"] == "query.galery"
    assert "gallery" in response.json()["detail"]
    assert problem(enrol(api, "s9", orl["s9"][:1], gallery=["gym", "default"])) == (422, "invalid_request")
    assert [item["image_count"] for item in api.get("/galleries?gallery=default").json()["items"]] == [6]
    assert api.get("/healthz?nocache=1").status_code == api.get("/?from=mail").status_code == 200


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


def test_the_frameworks_errors_are_problem_documents_too(api, orl):
    assert problem(api.get("/nothing")) == (404, "not_found")
    assert problem(api.get("/identify")) == (405, "method_not_allowed")
    assert problem(identify(api, orl["s1"][0], top_k=0)) == (422, "invalid_request")
    assert problem(identify(api, orl["s1"][0], gallery="../x")) == (422, "invalid_request")
    assert problem(api.put("/model", content=b"\xff\x00", headers={"content-type": "application/json"}))[0] in (
        400,
        422,
    )


def test_the_docs_page_loads_only_its_own_files_whatever_the_system_calls_a_script(api, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    links = re.findall(r'(?:src|href)="([^"]+)"', api.get("/docs").text)
    assert all(link.startswith("docs/") for link in links)
    types = {api.get(link).headers["content-type"].partition(";")[0] for link in links}
    assert types == {"text/javascript", "text/css", "image/png"}


@pytest.mark.parametrize("path", ["%2e%2e/settings.py", "/etc/passwd", "%00", "styles", "x" * 300])
def test_only_a_folders_own_files_are_served(api, path):
    for folder in ("/console/", "/docs/static/"):
        assert problem(api.get(folder + path)) == (404, "not_found")


@pytest.mark.parametrize("seen_as", ["/faces", ""])  # a proxy may pass the prefix on, or strip it
def test_everything_works_under_a_path_prefix(tmp_path, orl, seen_as):
    with running_app(store=tmp_path, api_key="main", root_path="faces/") as api:
        api.base_url = f"http://localhost{seen_as}"
        for path in ("/healthz", "/", "/console/main.js", "/docs", "/docs/static/swagger-ui.css"):
            assert api.get(path).status_code == 200
        assert api.get("/openapi.json").json()["servers"] == [{"url": "/faces"}]
        server = api.get("/docs/openapi.json").json()["servers"][0]["url"]
        assert urljoin("http://localhost/faces/docs/openapi.json", server) == "http://localhost/faces/"
        assert api.get("/identities").status_code == 401
        api.headers["X-API-Key"] = "main"
        assert enrol(api, "s1", [pgm(orl["s1"][0]) + bytes(2**21)]).status_code == 201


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
