import pytest

from tests.support.api import enrol, enrol_people, first, identify, pgm, problem, running_app
from tests.support.patterns import patterned_people

RECIPES = ["kfda", "kpca", "pca", "lda", "klda", "full-space-kfda", "individual-klda"]


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_is_served_persisted_and_calibrated(api, orl, recipe):
    enrol_people(api, first(orl, 10))
    model = api.put("/model", json={"recipe": recipe}).json()
    assert (model["recipe"], model["revision"], model["identity_count"], model["image_count"]) == (recipe, 2, 10, 50)
    assert model["held_out"]["rank1"] > 0.85
    answer = identify(api, orl["s2"][0]).json()
    assert (answer["identity"], answer["threshold"]) == ("s2", model["threshold"])
    assert identify(api, orl["s32"][0]).json()["identity"] is None
    assert api.post("/verify", data={"identity": "s2"}, files={"image": pgm(orl["s2"][0])}).json()["match"]
    with running_app() as restarted:
        assert restarted.get("/model").json() == model
        assert identify(restarted, orl["s2"][7]).json() == identify(api, orl["s2"][7]).json()


def test_a_recipe_creates_its_gallery_and_says_what_answers_where_it_is_undefined(api, orl):
    model = api.put("/model", json={"recipe": "lda"}).json()
    assert (model["image_count"], model["threshold"]) == (0, None)
    enrol(api, "s1", orl["s1"][:1])
    assert "undefined" in api.get("/model").json()["answering"]
    assert identify(api, orl["s1"][0]).json()["identity"] == "s1"


def test_gallery_settings_outlive_a_recipe_and_parameters_do_not(api, orl):
    enrol_people(api, first(orl, 10))
    usual = api.put("/model", json={"recipe": "kpca", "degree": 3}).json()
    strict = api.put("/model", json={"false_accept_rate": 0.001}).json()
    assert (strict["recipe"], strict["parameters"]["degree"]) == ("kpca", 3)
    assert strict["threshold"] < usual["threshold"]
    again = api.put("/model", json={"recipe": "kpca"}).json()
    assert (again["false_accept_rate"], again["parameters"]["degree"]) == (0.001, 2)
    assert api.put("/model", json={"recipe": "kpca"} | again["parameters"]).json()["parameters"] == again["parameters"]


def test_bad_parameters_are_refused(api):
    for body in (
        '{"recipe": "magic"}',
        '{"recipe": "kpca", "degree": 0}',
        '{"recipe": "kpca", "space": "null"}',
        '{"recipe": "kfda", "width": NaN}',
        '{"modalities": ["ear"]}',
        "[]",
    ):
        response = api.put("/model", content=body, headers={"content-type": "application/json"})
        assert problem(response) == (422, "invalid_request")


@pytest.mark.without_networks
def test_the_model_points_at_what_needs_attention(api, orl):
    enrol_people(api, first(orl, 12) | {"single": orl["s20"][:1]})
    misfiled = enrol(api, "s1", orl["s2"][6:7]).json()["enrolled"][0]["image_id"]
    model = api.get("/model").json()
    assert (model["mislabelled"][0]["image_id"], model["mislabelled"][0]["looks_like"]["name"]) == (misfiled, "s2")
    assert model["mislabelled_total"] == 1
    assert {"s1", "s2"} not in [{pair["first"]["name"], pair["second"]["name"]} for pair in model["look_alikes"]]
    assert (model["needs_photo"][0]["identity"]["name"], model["needs_photo"][0]["reason"]) == ("single", "one_image")
    assert sum(model["held_out"]["histogram"]["members"]) == model["held_out"]["member_trials"] == 60


def test_a_body_that_lacks_its_type_or_its_recipe_is_told_so(api):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert "Content-Type" in api.put("/model", content='{"recipe": "kpca"}', headers=form).json()["detail"]
    assert "`recipe` must" in api.put("/model", json={"degree": 3}).json()["detail"]


def test_tuning_applies_only_a_clear_winner(api, orl):
    assert problem(api.post("/model/tune")) == (409, "empty_gallery")
    enrol_people(api, first(orl, 15, 3))
    assert api.post("/model/tune").json()["applied"] is False
    api.put("/model", json={"recipe": "pca", "components": 1})
    preview = api.post("/model/tune", json={"apply": False}).json()
    assert (preview["improved"], preview["applied"]) == (True, False)
    assert api.get("/model").json()["parameters"]["components"] == 1
    best = api.post("/model/tune").json()["trials"][0]["parameters"]
    assert api.get("/model").json()["parameters"]["components"] == best["components"] != 1


@pytest.mark.parametrize("recipe", ["kfda", "full-space-kfda"])
def test_face_and_ear(api, orl, recipe):
    # Any textured crop serves as an ear here: another person's face, on its side.
    ears = {f"s{number}": [face.T.copy() for face in orl[f"s{number + 20}"]] for number in range(1, 5)}
    assert problem(enrol(api, "s1", orl["s1"][:1], ears["s1"][:1])) == (409, "ears_not_enabled")
    enrol(api, "s4", orl["s4"][:3])
    api.put("/model", json={"recipe": recipe, "modalities": ["face", "ear"]})
    assert problem(identify(api, ear=ears["s1"][0])) == (409, "empty_gallery")
    assert problem(enrol(api, "s1", orl["s1"][:2], ears["s1"][:1])) == (422, "unpaired_ears")
    for name in ("s1", "s2", "s3"):
        assert enrol(api, name, orl[name][:3], ears[name][:3]).status_code == 201

    without_ear = identify(api, orl["s4"][0], ears["s4"][0]).json()
    assert (without_ear["identity"], without_ear["modalities"]) == ("s4", ["face"])
    with_ear = identify(api, orl["s2"][0], ears["s2"][0]).json()
    assert (with_ear["identity"], with_ear["modalities"]) == ("s2", ["face", "ear"])
    enrol(api, "s4", orl["s4"][:3], ears["s4"][:3])

    thresholds = {tuple(view["modalities"]): view["threshold"] for view in api.get("/model").json()["views"]}
    assert len(thresholds) == 3
    with running_app() as restarted:
        for face, ear in ((orl["s4"][1], None), (None, ears["s4"][1]), (orl["s4"][1], ears["s4"][1])):
            answer = identify(restarted, face, ear).json()
            assert len(answer["modalities"]) == (face is not None) + (ear is not None)
            assert (answer["identity"], answer["threshold"]) == ("s4", thresholds[tuple(answer["modalities"])])


def test_the_bounded_model_grows_is_shared_and_forgets(api, orl):
    api.put("/model", json={"recipe": "kfda", "exact_limit": 100})
    ids = enrol_people(api, first(orl, 20))
    assert api.get("/model").json()["mode"] == "exact"
    with running_app() as other:
        enrol_people(api, first(orl, 25))
        fitted = other.get("/model").json()
        assert fitted["mode"] == "bounded"

        image_id = enrol(api, "s3", orl["s3"][8:9]).json()["enrolled"][0]["image_id"]
        grown = other.get("/model").json()
        assert (grown["fit_seconds"], grown["image_count"]) == (fitted["fit_seconds"], 126)
        assert grown["threshold"] < fitted["threshold"]
        with running_app() as restarted:
            answers = [identify(worker, orl["s3"][8]).json() for worker in (api, other, restarted)]
        assert answers[0] == answers[1] == answers[2]
        assert answers[0]["candidates"][0]["image_id"] == image_id

        api.delete(f"/identities/{ids['s3']}")
        assert identify(other, orl["s3"][8]).json()["identity"] is None
        assert other.get("/model").json()["fit_seconds"] != fitted["fit_seconds"]


def test_a_dry_run_and_a_stale_revision_change_nothing(api, orl):
    enrol_people(api, first(orl, 4))
    before = api.get("/model").json()
    assert api.put("/model", json={"recipe": "pca"}, params={"dry_run": True}).json()["answering"] == "PCA"
    assert problem(api.put("/model", json={"recipe": "pca"}, params={"if_revision": 0})) == (409, "stale_revision")
    assert api.get("/model").json() == before
    assert api.put("/model", json={"recipe": "pca"}, params={"if_revision": 1}).json()["recipe"] == "pca"


@pytest.mark.parametrize("recipe", ["kfda", "klda"])
def test_a_rate_beyond_the_evidence_is_pointed_out(api, orl, recipe):
    enrol_people(api, first(orl, 12, 2))
    for rate, beyond in ((0.001, True), (0.2, False)):
        notices = api.put("/model", json={"recipe": recipe, "false_accept_rate": rate}).json()["notices"]
        assert ("rate_beyond_evidence" in [notice["code"] for notice in notices]) == beyond


@pytest.mark.without_networks
def test_a_long_list_has_its_total(api):
    enrol_people(api, patterned_people(55, shots=1))
    model = api.get("/model").json()
    assert (len(model["needs_photo"]), model["needs_photo_total"]) == (50, 55)


def test_someone_with_no_picture_needs_a_photo(api):
    api.post("/identities", json={"name": "s1"}).raise_for_status()
    (need,) = api.get("/model").json()["needs_photo"]
    assert (need["identity"]["name"], need["reason"]) == ("s1", "no_picture")
