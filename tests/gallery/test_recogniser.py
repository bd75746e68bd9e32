import pickle
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from kernelface import Enrolment, KernelfaceError, Recogniser
from kernelface.recognition import model as module
from kernelface.recognition.model import RECIPES, parse_recipe
from tests.evaluation.folders import faces, write
from tests.imaging.pictures import streaked
from tests.support.api import enrol, enrol_people, first, identify, pgm, photo, running_app, upload

BLANK = np.full((112, 92), 128, np.uint8)


@pytest.fixture
def api(tmp_path):
    """On SQLite alone, as the database has no part in an answer. List `networks` before it."""
    with running_app(store=tmp_path / "store") as client:
        yield client


def enrolled(people, *arguments, **parameters):
    recogniser = Recogniser(*arguments, **parameters)
    for name, images in people.items():
        recogniser.enrol(name, images)
    return recogniser


def assert_same(answer, served):
    for name in ("distance", "threshold", "score", "quality"):
        assert getattr(answer, name) == (served[name] and pytest.approx(served[name], rel=1e-4)), name
    assert answer.identity == served["identity"]
    assert [each.identity for each in answer.candidates] == [each["identity"] for each in served["candidates"]]
    assert (answer.box and answer.box._asdict()) == served["box"]


def compare_with_server(api, orl, name):
    assert api.put("/model", json={"recipe": name}).status_code == 200
    people = first(orl, 7, 2) | {"s8": [photo((face, 2)) for face in orl["s8"][:2]]}
    enrol_people(api, people)
    recogniser = enrolled(people, name)
    for probe in (orl["s2"][6], orl["s34"][0], BLANK):
        assert_same(recogniser.identify(probe), identify(api, probe).json())
    group = photo((orl["s8"][5], 2), (orl["s6"][5], 3))
    for answer, served in zip(recogniser.identify_all(group), identify(api, group).json()["faces"], strict=True):
        assert_same(answer, served)


@pytest.mark.parametrize("name", [name for name in RECIPES if not parse_recipe({"recipe": name}).needs_networks])
def test_it_answers_as_the_server_does(api, orl, name):
    compare_with_server(api, orl, name)


@pytest.mark.parametrize("name", [name for name in RECIPES if parse_recipe({"recipe": name}).needs_networks])
def test_it_answers_as_the_server_does_with_the_networks(networks, api, orl, name):
    compare_with_server(api, orl, name)


def test_it_takes_the_recipe_of_a_new_gallery(networks, api):
    assert Recogniser().recipe.recipe == api.get("/model").json()["recipe"]


def test_it_refuses_the_images_that_the_server_refuses(api, orl):
    blurred = np.asarray(Image.fromarray(orl["s2"][2]).resize((8, 10)).resize((92, 112), Image.BICUBIC))
    crowd = photo((orl["s2"][3], 2), (orl["s3"][0], 2))
    images = [orl["s2"][0], orl["s2"][0], orl["s1"][0], BLANK, blurred, crowd, photo(), b"text", b""]
    enrol(api, "s1", orl["s1"][:2])
    served = enrol(api, "s2", images).json()
    recogniser = enrolled(first(orl, 1, 2), "kfda")
    with pytest.warns(UserWarning, match="Skipped 7 of 9") as caught:
        enrolment = recogniser.enrol("s2", [upload(image) for image in images])
    assert caught[0].filename == __file__
    assert (enrolment.added, enrolment.already_enrolled) == (1, 1)
    codes = {f"{int(each.image.split()[1]) + 1}.pgm": each.code for each in enrolment.skipped}
    assert codes == {each["filename"]: each["code"] for each in served["skipped"]}


def test_someone_else_is_refused_as_on_the_server_unless_forced(networks, api, orl):
    images, recogniser = [*orl["s1"][:2], orl["s8"][0]], Recogniser()
    (served,) = enrol(api, "s1", images).json()["skipped"]
    with pytest.warns(UserWarning, match="use `force`"):
        (skipped,) = recogniser.enrol("s1", images).skipped
    assert (skipped.image, skipped.code) == ("image 2", served["code"])
    with pytest.warns(UserWarning, match="check image 2: This image is unlike"):
        assert recogniser.enrol("s1", images, force=True).added == 1


@pytest.mark.parametrize("recipe", ["hybrid", "kfda"])
def test_it_warns_of_a_misfiled_face_as_the_server_does(networks, api, orl, recipe):
    api.put("/model", json={"recipe": recipe})
    enrol_people(api, first(orl, 8, 3))
    recogniser = enrolled(first(orl, 8, 3), recipe)
    served = enrol(api, "s1", [orl["s1"][5], orl["s2"][3]], force=True).json()["warnings"]
    with pytest.warns(UserWarning, match='image 1: This image looks like "s2"'):
        warned = recogniser.enrol("s1", [orl["s1"][5], orl["s2"][3]], force=True).warnings
    assert [each.detail for each in warned] == [each["detail"] for each in served]
    assert [(each.code, each.identity) for each in warned] == [(each["code"], each["identity"]) for each in served]
    assert [(each.code, each.identity) for each in warned] == [("looks_like_other", "s2"), ("not_same_person", "s1")]


def test_a_group_photo_enrols_whoever_is_pointed_at(networks, api, orl):
    group, recogniser = photo((orl["s2"][0], 2), (orl["s6"][0], 2)), Recogniser()
    with pytest.raises(KernelfaceError) as caught:
        recogniser.enrol("s2", group)
    (skipped,), (served,) = caught.value.extra["skipped"], enrol(api, "s2", [group]).json()["skipped"]
    assert (served["code"], served["boxes"]) == ("several_faces", [box._asdict() for box in skipped.boxes])
    for name, box in zip(("s2", "s6"), sorted(skipped.boxes), strict=True):
        x, y = box.x + 5, box.y + 5
        recogniser.enrol(name, group, point=(x, y))
        api.post("/enrol", data={"identity": name, "point": f"{x},{y}"}, files={"images": group}).raise_for_status()
    for name in ("s2", "s6"):
        assert recogniser.identify(orl[name][4]).identity == identify(api, orl[name][4]).json()["identity"] == name


@pytest.mark.parametrize(
    ("point", "images", "words"),
    [("left", 1, "x and y"), ("1,2,3", 1, "x and y"), ("nan,5", 1, "in no face"), ("130,190", 2, "for one image")],
)
def test_a_bad_point_is_explained(api, orl, point, images, words):
    files = [("images", photo((orl["s2"][0], 2)))] * images
    response = api.post("/enrol", data={"identity": "s2", "point": point}, files=files)
    assert (response.status_code, words in response.json()["detail"]) == (422, True)


def test_skipped_images_and_warnings_unpack_into_their_four_documented_fields(orl):
    with pytest.warns(UserWarning, match="Skipped 1 of 2"), pytest.warns(UserWarning, match="Enrolled, but check"):
        enrolment = Recogniser("kfda").enrol("s1", [streaked(orl["s1"][0], 7, 0), BLANK])
    assert enrolment.skipped[0]._fields == ("image", "code", "detail", "boxes")
    assert enrolment.warnings[0]._fields == ("image", "code", "detail", "identity")


def test_quality_tells_of_streaks(networks, orl):
    recogniser = enrolled(first(orl, 1, 1))
    assert recogniser.identify(orl["s1"][2]).quality > 0.9
    assert recogniser.identify(photo((streaked(orl["s1"][2], 9, 0), 2))).quality < 0.5


def test_describe_names_the_picture_without_a_face(orl):
    with pytest.raises(KernelfaceError, match="image 1: No face") as caught:
        Recogniser("kfda").describe([orl["s1"][0], photo(), orl["s1"][1]])
    assert (caught.value.code, caught.value.extra["image"]) == ("no_face", "image 1")


def test_a_full_gallery_takes_none_of_a_call(orl, monkeypatch):
    monkeypatch.setattr(RECIPES["pca"], "image_limit", 3)
    recogniser = enrolled(first(orl, 1, 2), "pca")
    with pytest.raises(KernelfaceError, match="at most 3"):
        recogniser.enrol("s2", orl["s2"][:2])
    assert recogniser.names == ["s1"]


def test_faces_and_ears_are_fused_as_on_the_server(api, orl):
    api.put("/model", json={"modalities": ["face", "ear"]})
    recogniser = Recogniser("kfda", modalities=["face", "ear"])
    for number in range(1, 5):
        name, own, ears = f"s{number}", orl[f"s{number}"][:2], orl[f"s{number + 20}"][:2]
        enrol(api, name, own), recogniser.enrol(name, own)
        recogniser.identify(own[0])
        enrol(api, name, own, ears), recogniser.enrol(name, own, ears=ears)
    for face, ear in ((orl["s2"][6], orl["s22"][6]), (None, orl["s23"][6])):
        assert_same(recogniser.identify(face, ear=ear), identify(api, face, ear).json())


def test_every_form_of_an_image_is_the_same_image(tmp_path, orl):
    face, path = orl["s1"][0], tmp_path / "1.pgm"
    path.write_bytes(pgm(face))
    recogniser = enrolled(first(orl, 3, 2), "kfda")
    forms = [path, str(path), pgm(face), bytearray(pgm(face)), Image.fromarray(face), face / 255, np.dstack([face] * 3)]
    for form in forms:
        assert recogniser.identify(form) == recogniser.identify(face)
        assert recogniser.enrol("s1", form) == Enrolment(added=0, already_enrolled=1, skipped=[])
    assert recogniser.enrol("s1", BytesIO(pgm(face))).already_enrolled == 1
    assert recogniser.enrol("s1", (form for form in forms)).already_enrolled == len(forms)
    assert recogniser.enrol(np.array(["s1", "s4"]), np.array([face, orl["s4"][0]])).added == 1
    assert repr(recogniser.names) == "['s1', 's2', 's3', 's4']"


def test_a_folder_is_read_by_the_one_rule(tmp_path, orl):
    write(tmp_path, faces(orl, [1, 2], [1, 2], "staff/") | {"staff/loose.png": orl["s3"][0], "Thumbs.db": b"x"})
    recogniser = Recogniser("kfda")
    with pytest.warns(UserWarning, match="loose.png"):
        assert recogniser.enrol_folder(tmp_path).added == 4
    assert recogniser.names == ["s1", "s2"]


def test_a_loop_of_enrolments_costs_one_fit_and_later_ones_are_seen(orl, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(module, "extend_or_train", None)  # any fit fails
        recogniser = enrolled(first(orl, 5), "kfda")
    assert recogniser.identify(orl["s2"][6]).identity == "s2"
    with monkeypatch.context() as broken:
        broken.setattr(module, "extend_or_train", None)
        assert recogniser.identify(orl["s6"][6]).identity is None
    recogniser.enrol("s6", orl["s6"][:5])
    assert recogniser.identify(orl["s6"][6]).identity == "s6"


def test_a_deleted_person_is_as_if_never_enrolled(orl):
    people = first(orl, 4)
    recogniser = enrolled(people, "kfda")
    recogniser.identify(orl["s1"][6])
    recogniser.delete("s1")
    del people["s1"]
    assert recogniser.identify(orl["s1"][6]) == enrolled(people, "kfda").identify(orl["s1"][6])
    for name in people:
        recogniser.delete(name)
    with pytest.raises(KernelfaceError, match="Nobody is enrolled"):
        recogniser.identify(orl["s2"][6])


def test_descriptors_are_a_row_for_each_image(orl):
    assert np.array_equal(Recogniser("pca").describe(orl["s1"][:2]), np.reshape(orl["s1"][:2], (2, -1)))
    assert np.linalg.norm(Recogniser("kfda").describe(orl["s1"][0]), axis=1) == pytest.approx([1], abs=1e-5)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda r, face: r.enrol("S1", face), KernelfaceError, '"s1" is already enrolled'),
        (lambda r, face: r.enrol(" ", face), KernelfaceError, "name is empty"),
        (lambda r, face: r.enrol(7, face), TypeError, "text, not int"),
        (lambda r, face: r.enrol([face], ["s2"]), TypeError, "name comes first"),
        (lambda r, face: r.enrol(["s2"], [face, face]), KernelfaceError, "2 images and 1 names"),
        (lambda r, face: r.enrol("s2", [face, "absent.jpg"]), FileNotFoundError, "absent.jpg"),
        (lambda r, face: r.enrol("s2", []), KernelfaceError, "no images"),
        (lambda r, face: r.enrol("s2", face, ears=face), KernelfaceError, "faces only"),
        (lambda r, face: r.identify([face]), TypeError, "not list"),
        (lambda r, face: r.identify(face, top_k=0), ValueError, "top_k"),
        (lambda r, face: r.delete("s2"), KernelfaceError, "Nobody is enrolled as"),
        (lambda r, face: Recogniser("fisher"), KernelfaceError, "Choose from .*kfda"),
        (lambda r, face: Recogniser("kpca", n_components=3), KernelfaceError, "It has components"),
        (lambda r, face: Recogniser("neural"), KernelfaceError, "weights pull"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(orl, call, kind, message):
    recogniser = enrolled(first(orl, 1, 1), "kfda")
    with pytest.raises(kind, match=message) as refusal:
        call(recogniser, orl["s2"][0])
    assert repr(recogniser) == "<Recogniser kfda: people=1, images=1>"
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)  # as from a worker of joblib


def test_without_the_networks_it_warns_and_takes_kfda():
    with pytest.warns(UserWarning, match="recipe is kfda") as caught:
        recipe = Recogniser(false_accept_rate=0.001).recipe
    assert (recipe.recipe, recipe.false_accept_rate) == ("kfda", 0.001)
    assert caught[0].filename == __file__


def test_a_misspelt_option_does_not_enrol_everyone_as_one(tmp_path):
    with pytest.raises(ValueError, match="name_from"):
        Recogniser("kfda").enrol_folder(tmp_path, name_from="files")
