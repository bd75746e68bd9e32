"""Switching to the default recipe while other work goes on."""

import shutil
import threading

from kernelface.networks.weights import SFACE, YUNET
from kernelface.store import descriptors
from tests.black_box.test_hybrid import notices
from tests.support.api import enrol, enrol_people, first, identify, problem, running_app


def test_a_gallery_whose_networks_are_gone_says_so_and_still_erases(settings_env, weights_folder, orl, tmp_path):
    for weights in (YUNET, SFACE):
        shutil.copy(weights_folder / weights.filename, tmp_path)
    with running_app(weights=tmp_path) as api:
        ids = enrol_people(api, first(orl, 3, 1))
    (tmp_path / SFACE.filename).unlink()
    with running_app(weights=tmp_path) as api:
        assert (api.get("/model").json()["ready"], notices(api)) == (False, ["weights_missing"])
        assert problem(identify(api, orl["s2"][0])) == (409, "weights_missing")
        assert api.delete(f"/identities/{ids['s1']}").status_code == 204
        assert api.put("/model", json={"recipe": "kfda"}).json()["ready"]
        assert identify(api, orl["s2"][0]).json()["identity"] == "s2"


def test_a_switch_extracts_outside_the_lock_and_takes_in_what_came_meanwhile(api, orl, monkeypatch):
    ids = enrol_people(api, first(orl, 3, 2))
    extract, seen = descriptors.extract_descriptors, []

    def write_meanwhile():
        model = api.get("/model").json()
        seen.extend([model["recipe"], model["refit"], identify(api, orl["s2"][0]).json()["identity"]])
        seen.extend([enrol(api, "s4", orl["s4"][:1]).status_code, api.delete(f"/identities/{ids['s1']}").status_code])

    def extract_slowly(*arguments):
        monkeypatch.setattr(descriptors, "extract_descriptors", extract)  # only the first batch is slow
        (other := threading.Thread(target=write_meanwhile)).start()
        other.join()
        return extract(*arguments)

    monkeypatch.setattr(descriptors, "extract_descriptors", extract_slowly)
    switched = api.put("/model", json={"recipe": "pca"}).json()
    assert seen == ["kfda", {"done": 0, "total": 6}, "s2", 201, 204]
    assert (switched["descriptor_kind"], switched["image_count"]) == ("pixels", 5)
    assert identify(api, orl["s4"][0]).json()["identity"] == "s4"
