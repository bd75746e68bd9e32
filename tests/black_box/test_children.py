"""Real children's faces, through the routes that name or compare a face."""

import pytest

from tests.support.api import enrol, identify, running_app


@pytest.fixture
def toddlers(shared):
    return [path.read_bytes() for path in sorted((shared / "faces/ages/00-03").iterdir())[::10]]


def test_other_toddlers_get_no_name_and_the_office_is_told(settings_env, networks, toddlers, orl):
    members, strangers = toddlers[:5], toddlers[5:]
    with running_app() as api:
        assert enrol(api, "adult", orl["s1"][:1]).json()["warnings"] == []
        answers = [enrol(api, f"child {number}", [photo]).json() for number, photo in enumerate(members)]
        codes = [warning["code"] for answer in answers for warning in answer["warnings"]]
        assert (codes.count("hard_to_recognise"), "looks_like_other" in codes) == (5, False)
        model = api.get("/model").json()
        assert ([need["reason"] for need in model["needs_photo"]], model["look_alikes"]) == (
            ["hard_to_recognise"] * 5,
            [],
        )
        assert identify(api, members[0]).json()["identity"] == "child 0"
        assert sum(identify(api, photo).json()["identity"] is not None for photo in strangers) <= 1
        claims = [api.post("/verify", data={"identity": "child 0"}, files={"image": photo}) for photo in strangers]
        pairs = [api.post("/compare", files={"first": members[0], "second": photo}) for photo in strangers]
        for answers in (claims, pairs):
            assert sum(answer.json()["match"] for answer in answers) <= 1
