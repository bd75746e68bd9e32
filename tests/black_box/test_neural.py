import pytest

from tests.support.api import enrol, enrol_people, first, identify, photo, problem, running_app


@pytest.mark.without_networks
def test_missing_weights_name_the_command_and_change_nothing(api, orl):
    enrol_people(api, first(orl, 3))
    before = api.get("/model").json()
    response = api.put("/model", json={"recipe": "neural"})
    assert problem(response) == (409, "weights_missing")
    assert "kernelface weights pull" in response.json()["detail"]
    assert api.get("/model").json() == before


def weights(shared):
    return {"weights": shared / "weights", "embedding_model": shared / "weights" / "dlib_resnet_112.onnx"}


def test_a_gallery_switches_to_neural_and_back_without_enrolling_again(settings_env, shared, orl):
    with running_app(**weights(shared)) as api:
        api.put("/model", json={"recipe": "kfda"})
        enrol_people(api, first(orl, 4, 3))
        enrol(api, "s7", [photo((face, 2)) for face in orl["s7"][:3]])
        before = identify(api, orl["s2"][6]).json()
        assert api.put("/model", json={"recipe": "neural"}).json()["descriptor_kind"].startswith("neural-")
        assert identify(api, orl["s7"][3]).json()["identity"] == "s7"
        assert identify(api, photo((orl["s2"][0], 2))).json()["identity"] == "s2"
        api.put("/model", json={"recipe": "kfda"})
        after = identify(api, orl["s2"][6]).json()
        assert after["candidates"] == [pytest.approx(candidate, abs=1e-5) for candidate in before["candidates"]]


def test_a_replica_with_another_embedding_mixes_nothing_and_still_deletes(settings_env, shared, orl, tmp_path):
    other_file = tmp_path / "other.onnx"
    other_file.write_bytes(weights(shared)["embedding_model"].read_bytes() + b"\x32\x01x")  # a doc_string field
    with (
        running_app(**weights(shared)) as api,
        running_app(**weights(shared) | {"embedding_model": other_file}) as other,
    ):
        api.put("/model", json={"recipe": "neural"})
        ids = enrol_people(api, first(orl, 3, 2))
        assert problem(identify(other, orl["s1"][0])) == (409, "embedding_mismatch")
        assert problem(enrol(other, "s9", orl["s9"][:1])) == (409, "embedding_mismatch")
        assert other.delete(f"/identities/{ids['s1']}").status_code == 204
        assert identify(api, orl["s2"][0]).json()["identity"] == "s2"
        other.put("/model", json={"recipe": "neural"})
        assert identify(other, orl["s2"][0]).json()["identity"] == "s2"
        assert problem(identify(api, orl["s2"][0])) == (409, "embedding_mismatch")
