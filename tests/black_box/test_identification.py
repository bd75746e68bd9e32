from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from tests.support.api import enrol, enrol_people, first, identify, pgm, photo, problem, running_app


def batch(api, images, **params):
    files = [("images", (str(number), image)) for number, image in enumerate(images)]
    return api.post("/identify/batch", files=files, params=params).json()


def test_orl_is_recognised_and_a_restart_changes_no_answer(api, orl):
    enrol_people(api, first(orl, 40))
    probes = [(name, pgm(face)) for name, faces in orl.items() for face in faces[5:]]
    answers = batch(api, [image for _, image in probes], reject_unknown=False)
    correct = sum(item["result"]["identity"] == name for item, (name, _) in zip(answers["items"], probes, strict=True))
    assert correct >= 197
    with running_app() as restarted:
        again = batch(restarted, [image for _, image in probes], reject_unknown=False)
    for before, after in zip(answers["items"], again["items"], strict=True):
        for field in ("identity", "threshold"):
            assert after["result"][field] == before["result"][field]
        assert after["result"]["distance"] == pytest.approx(before["result"]["distance"], abs=1e-5)


def test_members_are_named_and_strangers_are_not(api, orl):
    enrol_people(api, first(orl, 20))
    for name, faces in orl.items():
        answer = identify(api, faces[5]).json()
        assert answer["identity"] in (name, None) or int(name[1:]) > 20
        assert (answer["identity"] is not None) == (answer["distance"] <= answer["threshold"])
    members = batch(api, [pgm(face) for name in first(orl, 20) for face in orl[name][5:]])["items"]
    strangers = batch(api, [pgm(face) for faces in list(orl.values())[20:] for face in faces])["items"]
    assert sum(item["result"]["identity"] is not None for item in members) >= 88
    assert sum(item["result"]["identity"] is not None for item in strangers) <= 6


def test_rejection_can_be_turned_off(api, orl):
    enrol_people(api, first(orl, 3))
    rejected, plain = identify(api, orl["s30"][0]).json(), identify(api, orl["s30"][0], reject_unknown=False).json()
    assert (rejected["identity"], rejected["identity_id"]) == (None, None)
    assert plain["identity"] == rejected["candidates"][0]["identity"]


@pytest.mark.parametrize("recipe", ["kfda", "kpca", "lda"])
def test_blank_and_noise_never_get_a_name(api, orl, recipe):
    api.put("/model", json={"recipe": recipe, "false_accept_rate": 0.5})
    noise = np.random.default_rng(0).integers(0, 256, (112, 92), np.uint8)
    for people in (1, 3, 10):
        enrol_people(api, first(orl, people, 3))
        for image in (noise, *(np.full((112, 92), grey, np.uint8) for grey in (0, 120, 255))):
            assert identify(api, image).json()["identity"] is None


def test_verify(api, orl):
    def verify(name, face):
        return api.post("/verify", data={"identity": name}, files={"image": pgm(face)})

    assert problem(verify("s1", orl["s1"][0])) == (409, "empty_gallery")
    enrol_people(api, first(orl, 10))
    right, wrong = verify("s2", orl["s2"][6]).json(), verify("s3", orl["s2"][6]).json()
    assert (right["match"], wrong["match"]) == (True, False)
    assert right["distance"] == pytest.approx(identify(api, orl["s2"][6]).json()["distance"], abs=1e-5)
    assert right["distance"] < right["threshold"] < wrong["distance"]
    assert problem(verify("nobody", orl["s1"][0])) == (404, "identity_not_found")


def test_photos_and_crops_mix_in_one_gallery(api, orl):
    enrol_people(api, first(orl, 5))
    enrolled = enrol(api, "s7", [photo((face, 2)) for face in orl["s7"][:3]]).json()["enrolled"]
    assert identify(api, orl["s7"][3], reject_unknown=False).json()["identity"] == "s7"
    region = Image.open(BytesIO(api.get(f"/images/{enrolled[0]['image_id']}", params={"part": "region"}).content))
    assert region.width < 800

    answer = identify(api, photo((orl["s2"][6], 1.5), (orl["s5"][6], 2.5)), reject_unknown=False).json()
    assert [face["identity"] for face in answer["faces"]] == ["s5", "s2"]
    assert (answer["identity"], answer["box"]) == ("s5", answer["faces"][0]["box"])
    assert answer["faces"][1]["box"]["x"] < 150 < answer["box"]["x"]


def test_another_size_needs_a_face_and_may_be_a_crop(api, orl):
    enrol_people(api, first(orl, 5))
    response = identify(api, photo())
    assert problem(response) == (422, "no_face")
    doubled = np.kron(orl["s2"][6], np.ones((2, 2), np.uint8))
    assert identify(api, doubled, cropped=True).json()["identity"] == "s2"


def test_a_pgm_damaged_by_line_ending_conversion_is_refused(api, orl):
    enrol_people(api, first(orl, 2))
    assert problem(identify(api, pgm(orl["s1"][0]).replace(b"\n", b"\r\n"))) == (422, "damaged_image")
