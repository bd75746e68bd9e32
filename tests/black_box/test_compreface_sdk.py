"""The real compreface-sdk, through every call that it has, against a live server with its default recipe."""

import pytest

from tests.support.api import photo
from tests.support.optional import require_module
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory, weights_folder):
    require_module("compreface")
    variables = {"KERNELFACE_STORE": str(tmp_path_factory.mktemp("store")), "KERNELFACE_API_KEY": "main"}
    with Server(variables | {"KERNELFACE_WEIGHTS": str(weights_folder)}) as running:
        yield running


@pytest.fixture
def sdk(server, monkeypatch):
    from compreface import CompreFace

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    viserons_options = {"limit": 0, "det_prob_threshold": 0.8, "prediction_count": 1, "status": False}
    return CompreFace("http://127.0.0.1", str(server.port), viserons_options)


@pytest.fixture
def key(server, request):
    with server.client(headers={"X-API-Key": "main"}) as client:
        return client.post("/keys", json={"gallery": request.node.name[:60], "role": "manage"}).json()["key"]


@pytest.fixture
def shot(orl, tmp_path):
    """The SDK first tries bytes as a path, so it is given files."""

    def save(*faces):
        path = tmp_path / f"{'-'.join(f'{name}.{number}' for name, number in faces)}.jpg"
        path.write_bytes(photo(*((orl[name][number], 2.5 - 1.2 * place) for place, (name, number) in enumerate(faces))))
        return str(path)

    return save


def test_subjects(sdk, key, shot):
    service = sdk.init_face_recognition(key)
    subjects, faces = service.get_subjects(), service.get_face_collection()
    assert subjects.add("s 1é") == {"subject": "s 1é"}
    assert subjects.add("S 1É")["code"] == 43
    assert subjects.update("s 1é", "s1") == {"updated": True}
    for name, number in (("s1", 0), ("copy", 1)):
        assert faces.add(shot(("s1", number)), name)["subject"] == name
    subjects.add("s2")
    assert subjects.list() == {"subjects": ["copy", "s1", "s2"]}

    assert subjects.update("copy", "s1") == {"updated": True}
    assert [face["subject"] for face in faces.list()["faces"]] == ["s1", "s1"]
    assert subjects.delete("s1") == {"subject": "s1"}
    assert subjects.delete("s1")["code"] == subjects.update("s1", "s3")["code"] == 42
    faces.add(shot(("s3", 0)), "s3")
    assert subjects.delete_all() == {"deleted": 2}
    assert subjects.list() == {"subjects": []}


def test_examples_and_recognition(sdk, key, shot):
    service = sdk.init_face_recognition(key)
    faces = service.get_face_collection()
    assert service.recognize(shot(("s1", 1)))["result"][0]["subjects"] == []
    assert faces.delete_all("s1") == {"deleted": 0}  # as Viseron does before it trains
    added = {name: faces.add(shot((name, 0)), name, {"det_prob_threshold": 0.8}) for name in ("s1", "s2", "s3")}
    assert faces.list()["faces"] == list(added.values())

    member, stranger = service.recognize(shot(("s2", 1), ("s30", 0)))["result"]
    assert member["subjects"][0]["subject"] == "s2"
    assert member["subjects"][0]["similarity"] > 0.6
    assert stranger["subjects"][0]["similarity"] < 0.5
    options = {"limit": 1, "prediction_count": 2, "face_plugins": "age,landmarks", "status": True}
    (subject,) = service.recognize(shot(("s2", 1), ("s30", 0)), options)["result"]
    assert (subject["box"], len(subject["subjects"])) == (member["box"], 2)

    same, other = faces.verify(shot(("s2", 1), ("s1", 1)), added["s2"]["image_id"])["result"]
    assert same["subject"] == other["subject"] == "s2"
    assert same["similarity"] > 0.5 > other["similarity"]

    assert faces.add(shot(("s30", 0)), "s1")["code"] == 0, "a face that is clearly someone else's"
    assert faces.delete(added["s1"]["image_id"]) == added["s1"]
    assert faces.delete(added["s1"]["image_id"])["code"] == 44
    assert faces.delete_all("s2") == {"deleted": 1}
    assert faces.delete_all("")["code"] == 33
    assert faces.list()["faces"] == [added["s3"]]


def test_detection_and_verification(sdk, key, shot):
    boxes = [face["box"] for face in sdk.init_face_detection(key).detect(shot(("s2", 1), ("s1", 1)))["result"]]
    assert 40 < (boxes[0]["x_min"] + boxes[0]["x_max"]) / 2 < 270 < boxes[1]["x_min"] < boxes[1]["x_max"]
    assert all(0.8 <= box["probability"] <= 1 for box in boxes)

    verification = sdk.init_face_verification(key)
    (result,) = verification.verify(shot(("s2", 0)), shot(("s2", 1), ("s1", 1)))["result"]
    assert [face["box"] for face in result["face_matches"]] == boxes
    assert result["face_matches"][0]["similarity"] > 0.5 > result["face_matches"][1]["similarity"]
    assert result["source_image_face"]["box"]["x_max"] < 300
    assert verification.verify(shot(("s2", 1), ("s1", 1)), shot(("s2", 0)))["code"] == 31
