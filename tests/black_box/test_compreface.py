"""Double Take's requests, keys, error codes, and the calls that the SDK lacks."""

from base64 import b64encode
from uuid import uuid4

import numpy as np
import pytest

from tests.support.api import enrol, enrol_people, first, identify, pgm, photo, running_app

ROOT = "/api/v1/recognition"


@pytest.fixture
def ids(api, orl):
    api.headers["x-api-key"] = str(uuid4())
    return enrol_people(api, first(orl, 6, 3))


def recognise(api, face, **params):
    return api.post(f"{ROOT}/recognize", files={"file": face if isinstance(face, bytes) else pgm(face)}, params=params)


def fault(response):
    assert response.json().keys() == {"message", "code"}, response.text
    return response.status_code, response.json()["code"]


def subjects(api):
    return api.get(f"{ROOT}/subjects/").json()["subjects"]


def examples(api, **params):
    return api.get(f"{ROOT}/faces", params=params).json()["faces"]


def test_double_takes_three_requests(networks, api, orl):
    def upload(path, picture):  # Node's form-data streams the body, with no length
        head = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="1.jpg"\r\nContent-Type: image/jpeg'
        chunks = iter([head + b"\r\n\r\n", picture, b"\r\n--edge--\r\n"])
        return api.post(ROOT + path, content=chunks, headers={"content-type": "multipart/form-data; boundary=edge"})

    def look(*faces):
        return upload("/recognize?face_plugins=undefined&det_prob_threshold=0.8", photo(*faces))

    api.headers["x-api-key"] = str(uuid4())
    for name in ("s1", "s2"):
        assert upload(f"/faces?subject={name}+x", photo((orl[name][0], 2.5))).status_code == 201
    member, stranger = look((orl["s2"][1], 2.5), (orl["s30"][0], 1.6)).json()["result"]
    box, (best,) = member["box"], member["subjects"]
    assert (best["subject"], best["similarity"] >= 0.6) == ("s2 x", True)
    assert (box["x_max"] - box["x_min"]) * (box["y_max"] - box["y_min"]) >= 10_000
    assert stranger["subjects"][0]["similarity"] < 0.4
    assert look().json() == {"message": "No face is found in the given image", "code": 28}
    assert api.delete(f"{ROOT}/faces?subject=s2+x").json() == {"deleted": 1}
    assert (subjects(api), examples(api, subject="s2 x")) == (["s1 x", "s2 x"], [])


def test_similarity_reaches_a_half_exactly_where_our_own_api_gives_a_name(api, ids, orl):
    outcomes = set()
    for face in [orl[f"s{number}"][shot] for number in range(1, 13) for shot in (0, 7)]:
        own, listed = identify(api, face).json(), recognise(api, face, prediction_count=-1).json()["result"][0]
        similarities = [subject["similarity"] for subject in listed["subjects"]]
        assert len(similarities) == 6
        assert [1, *similarities, 0] == sorted([1, *similarities, 0], reverse=True)
        assert listed["subjects"][0]["subject"] == own["candidates"][0]["identity"]
        assert (similarities[0] >= 0.5) == (own["identity"] is not None)
        outcomes.add(own["identity"] is None)
    assert outcomes == {True, False}


def test_spare_slashes_and_empty_parameters_pass_as_they_do_there(api, ids, orl):
    face = pgm(orl["s1"][0])
    for path in (f"/{ROOT}/recognize", f"{ROOT}/recognize/", f"{ROOT}/recognize?limit=&det_prob_threshold=&status"):
        answer = api.post(f"{api.base_url}{path}", files={"file": face}).json()
        assert answer["result"][0]["subjects"][0]["subject"] == "s1"
    assert fault(api.delete(f"{ROOT}/subjects/")) == fault(api.delete(f"{ROOT}/subjects/s1/")) == (404, 42)
    assert fault(api.delete(f"{ROOT}/faces/?subject=")) == (400, 33)
    assert len(subjects(api)) == 6


def test_base64_and_form_fields_do_as_files_and_queries_do(api, ids, orl):
    face = pgm(orl["s7"][0])
    added = api.post(f"{ROOT}/faces?subject=s7", json={"file": b64encode(face).decode()})
    again = api.post(f"{ROOT}/faces", data={"subject": "S7", "other": "x"}, files={"file": face})
    assert (added.status_code, again.json()["image_id"]) == (201, added.json()["image_id"])
    in_json = api.post(f"{ROOT}/recognize?unheard=of&gallery=x", json={"file": b64encode(face).decode()})
    assert in_json.json() == recognise(api, face).json()
    assert in_json.json()["result"][0]["box"] == {"probability": 1, "x_min": 0, "y_min": 0, "x_max": 92, "y_max": 112}
    whole = recognise(api, photo(), detect_faces=False).json()["result"][0]
    assert (whole["box"]["x_max"], whole["subjects"][0]["similarity"]) == (800, 0)


def test_the_dotnet_sdk_renames_with_a_bare_string(api, ids):
    assert api.put(f"{ROOT}/subjects/s1", json="s9").json() == {"updated": True}
    assert subjects(api)[-1] == "s9"


def test_an_example_with_a_tiny_second_face_is_refused_where_enrol_only_warns(networks, api, ids, orl):
    picture = photo((orl["s8"][0], 3), (orl["s9"][0], 0.45))
    assert fault(api.post(f"{ROOT}/faces?subject=s8", files={"file": picture})) == (400, 31)
    assert "other_faces" in [warning["code"] for warning in enrol(api, "s8", [picture]).json()["warnings"]]


def test_errors_have_its_codes(api, ids, orl):
    face, two = pgm(orl["s1"][0]), photo((orl["s8"][0], 2.5), (orl["s9"][0], 2.5))
    for response, expected in [
        (recognise(api, b"no picture"), (400, 21)),
        (recognise(api, np.zeros((112, 92), np.uint8)), (400, 28)),
        (recognise(api, face, limit=-1), (400, 26)),
        (recognise(api, face, det_prob_threshold="nan"), (400, 26)),
        (recognise(api, face, prediction_count=0), (400, 12)),
        (api.post(f"{ROOT}/recognize", files={"image": face}), (400, 34)),
        (api.post(f"{ROOT}/recognize", json=[1]), (400, 34)),
        (api.post(f"{ROOT}/recognize", content=b"", headers={"content-length": str(2**30)}), (413, 0)),
        (api.post(f"{ROOT}/faces", files={"file": face}), (400, 33)),
        (api.post(f"{ROOT}/faces?subject=+", files={"file": face}), (400, 26)),
        (api.post(f"{ROOT}/faces?subject=s8", files={"file": photo()}), (400, 28)),
        (api.post(f"{ROOT}/faces?subject=s8", files={"file": two}), (400, 31)),
        (api.post(f"{ROOT}/faces/{uuid4()}/verify", files={"file": face}), (404, 44)),
        (api.post(f"{ROOT}/subjects", json={}), (400, 26)),
        (api.post(f"{ROOT}/subjects", content=b"\xff", headers={"content-type": "application/json"}), (400, 0)),
        (api.delete(f"{ROOT}/faces"), (400, 33)),
        (api.delete(f"{ROOT}/subjects/"), (404, 42)),
        (api.post(f"{ROOT}/embeddings/recognize", json={}), (404, 0)),
        (api.get(f"/api/v1/static/{uuid4()}/images/{uuid4()}"), (404, 0)),
    ]:
        assert fault(response) == expected, response.request
    assert subjects(api) == list(ids)
    assert "/api/v1" not in api.get("/openapi.json").text


def test_examples_are_paged_fetched_and_deleted_in_one_refit(api, ids):
    page = api.get(f"{ROOT}/faces?page=3&size=5").json()
    assert page == {
        "faces": examples(api)[15:],
        "page_number": 3,
        "page_size": 5,
        "total_pages": 4,
        "total_elements": 18,
    }
    doomed = [*examples(api, subject="S1"), examples(api, subject="s2")[0]]
    picture = f"{ROOT}/faces/{doomed[0]['image_id']}/img"
    assert api.get(picture).content.startswith(b"\x89PNG")
    assert api.post(f"{ROOT}/faces/delete", json=[*(face["image_id"] for face in doomed), "absent"]).json() == doomed
    model = api.get("/model").json()
    assert (model["revision"], model["identity_count"], model["image_count"]) == (2, 6, 14)
    assert (api.get(picture).content, subjects(api)) == (b"", list(ids))


def test_a_key_chooses_the_gallery_and_keeps_its_role(settings_env, orl):
    with running_app(api_key="main") as api:
        assert fault(api.get(f"{ROOT}/subjects")) == (400, 20)
        for key, expected in ((str(uuid4()), (404, 10)), ("junk", (400, 26))):
            assert fault(api.get(f"{ROOT}/subjects", headers={"x-api-key": key})) == expected
        api.headers["x-api-key"] = "main"
        enrol_people(api, first(orl, 6, 3), gallery="gym")
        enrol(api, "s20", orl["s20"][:1])
        manager, tablet = (api.post("/keys", json={"gallery": "gym", "role": role}) for role in ("manage", "identify"))
        assert subjects(api) == ["s20"]
        api.headers["x-api-key"] = manager.json()["key"]
        assert api.get(f"{ROOT}/subjects?gallery=default").json()["subjects"] == list(first(orl, 6))
        example = examples(api)[0]["image_id"]

        api.headers["x-api-key"] = tablet.json()["key"]
        for method, path in (("GET", "subjects"), ("DELETE", "subjects"), ("GET", f"faces/{example}/img")):
            assert fault(api.request(method, f"{ROOT}/{path}")) == (403, 0)
        member, stranger = (
            recognise(api, orl[name][0], prediction_count=-1).json()["result"][0]["subjects"] for name in ("s1", "s30")
        )
        assert [subject["subject"] for subject in member] == ["s1"]
        assert stranger == [{"subject": "unknown", "similarity": 0}]
        mismatch, absent, match = (
            api.post(f"{ROOT}/faces/{image_id}/verify", files={"file": pgm(orl[name][0])}).json()
            for image_id, name in ((example, "s2"), (uuid4(), "s1"), (example, "s1"))
        )
        assert mismatch == absent
        assert match["result"][0]["subject"] == "s1"


def test_namesakes_are_not_guessed_between(api, ids):
    for number, name in enumerate(("s1", "s2")):
        api.patch(f"/identities/{ids[name]}", json={"external_id": str(number), "name": "s1"})
    assert fault(api.delete(f"{ROOT}/subjects/s1")) == fault(api.delete(f"{ROOT}/faces?subject=s1")) == (400, 0)
    assert len(examples(api, subject="s1")) == 6


def test_a_name_leaves_no_bytes_however_it_goes(tmp_path, orl):
    def left():
        stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        return [name for name in names if name.encode() in stored]

    names = ["s1-marked", "s2-marked", "s3-marked"]
    with running_app(store=tmp_path) as api:
        for name in names:
            api.post(f"{ROOT}/subjects", json={"subject": name})
        assert left() == names
        person = enrol(api, names[0], orl["s1"][:1]).json()["identity"]
        api.delete(f"/identities/{person['id']}")
        api.delete(f"{ROOT}/subjects/{names[1]}")
        assert left() == subjects(api) == names[2:]
        api.delete(f"{ROOT}/subjects")
        assert left() == []


def test_recognitions_reach_the_check_in_log_only_where_the_gallery_asks(api, ids, orl):
    def logged():
        for face in (orl["s1"][0], orl["s1"][0], orl["s30"][0], orl["s2"][0]):
            assert recognise(api, face, detect_faces=False).status_code == 200
        return [item["identity"] for item in api.get("/checkins").json()["items"]]

    api.patch("/galleries/default", json={"keep_checkins_days": 1})
    assert logged() == []
    api.patch("/galleries/default", json={"compreface_checkins": True})
    assert logged() == ["s1", "s2"]


def test_people_without_a_picture_are_no_candidates(api, orl):
    api.post("/identities", json={"name": "Ada"}).raise_for_status()
    assert [face["subjects"] for face in recognise(api, orl["s1"][0]).json()["result"]] == [[]]
