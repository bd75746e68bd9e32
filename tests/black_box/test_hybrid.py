import json
import subprocess

import pytest

from tests.support.api import enrol, enrol_people, first, identify, photo, running_app, zipped
from tests.support.server import COMMAND, environment


def notices(api):
    return [notice["code"] for notice in api.get("/model").json()["notices"]]


def test_one_photo_is_enough_with_nothing_chosen(networks, api, orl):
    assert enrol(api, "s2", [photo((orl["s2"][0], 2))]).status_code == 201
    answer = identify(api, photo((orl["s2"][7], 3), (orl["s9"][0], 2))).json()
    assert [face["identity"] for face in answer["faces"]] == ["s2", None]
    assert min(answer["score"], answer["quality"]) > 0.75
    model = api.get("/model").json()
    assert (model["recipe"], model["ready"], model["notices"], model["needs_photo"]) == ("hybrid", True, [], [])


def test_another_face_under_a_name_is_refused_unless_forced(networks, api, orl):
    enrol_people(api, first(orl, 3, 3))
    refusal = enrol(api, "s1", orl["s31"][:2])
    assert [file["code"] for file in refusal.json()["skipped"]] == 2 * ["not_same_person"]
    mixed = enrol(api, "s4", [orl["s4"][0], orl["s35"][0], orl["s4"][1]]).json()
    assert [(file["filename"], file["code"]) for file in mixed["skipped"]] == [("2.pgm", "not_same_person")]

    forced = enrol(api, "s1", orl["s31"][:1], force=True).json()
    assert [warning["code"] for warning in forced["warnings"]] == ["not_same_person"]
    (listed,) = api.get("/model").json()["mislabelled"]
    assert (listed["image_id"], listed["looks_like"]) == (forced["enrolled"][0]["image_id"], None)


def test_a_misfiled_picture_is_listed_without_its_twin_and_names_nobody_wrongly(networks, api, orl):
    enrol_people(api, {name: orl[name][:5] for name in ("s16", "s17", "s24")})
    misfiled = enrol(api, "s24", orl["s17"][9:], force=True).json()["enrolled"][0]["image_id"]
    (listed,) = api.get("/model").json()["mislabelled"]
    assert (listed["image_id"], listed["looks_like"]["name"]) == (misfiled, "s17")
    assert identify(api, orl["s17"][5]).json()["identity"] == "s17"


@pytest.mark.without_networks
def test_without_the_networks_it_is_a_warning(api, orl):
    enrol(api, "s1", orl["s1"][:5])
    assert [warning["code"] for warning in enrol(api, "s1", orl["s31"][:1]).json()["warnings"]] == ["not_same_person"]


def test_one_face_under_two_names_is_reported_by_the_first_enrolment(api, orl):
    files = {f"{name}/{n}.pgm": face for name, faces in first(orl, 6, 3).items() for n, face in enumerate(faces)}
    files |= {f"again/{n}.pgm": face for n, face in enumerate(orl["s2"][3:6])}
    warnings = api.post("/enrol/archive", files={"archive": zipped(files)}).json()["warnings"]
    pairs = {
        (each["filename"].split("/")[0], each["identity"]) for each in warnings if each["code"] == "looks_like_other"
    }
    assert pairs == {("s2", "again"), ("again", "s2")}


@pytest.mark.without_networks
def test_photos_on_kfda_are_pointed_to_hybrid_and_crops_are_not(api, orl):
    enrol_people(api, first(orl, 2, 1))
    assert notices(api) == ["networks_missing"]
    enrol_people(api, {name: [photo((orl[name][0], 2))] for name in ("s3", "s4")})
    assert notices(api) == ["hybrid_would_do_better", "networks_missing"]
    assert api.get("/model").json()["needs_photo"] == []


def test_a_papers_recipe_is_not_told_to_add_photos(api, orl):
    enrol_people(api, {name: [photo((orl[name][0], 2))] for name in ("s3", "s4")})
    model = api.put("/model", json={"recipe": "pca"}).json()
    assert (notices(api), model["needs_photo"]) == (["hybrid_would_do_better"], [])


def test_a_mistyped_network_is_named(settings_env, weights_folder, tmp_path):
    with running_app(weights=weights_folder, embedding_model=tmp_path / "own.onnx") as api:
        (notice,) = api.get("/model").json()["notices"]
    assert f"KERNELFACE_EMBEDDING_MODEL names {tmp_path / 'own.onnx'}" in notice["detail"]


@pytest.mark.without_networks
def test_the_command_switches_a_gallery_with_no_server(settings_env, weights_folder, orl):
    with running_app() as api:
        enrol_people(api, first(orl, 3, 1))

    def model(*arguments):
        variables = environment(settings_env | {"KERNELFACE_WEIGHTS": str(weights_folder)})
        return subprocess.check_output([*COMMAND, "model", *arguments], env=variables, text=True)

    assert json.loads(model("show", "--json"))["recipe"] == "kfda"
    assert "hybrid" in model("set", "hybrid")
    with running_app(weights=weights_folder) as api:
        assert api.get("/model").json()["recipe"] == "hybrid"
        assert identify(api, orl["s3"][8]).json()["identity"] == "s3"
