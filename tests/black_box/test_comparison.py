import numpy as np
import pytest

from tests.support.api import photo, problem, running_app, upload


@pytest.fixture(params=["with networks", "without"])
def api(request, tmp_path):
    if request.param == "with networks":
        request.getfixturevalue("networks")
    with running_app(store=tmp_path) as client:
        yield client


def compare(api, first, second, **params):
    return api.post("/compare", files={"first": upload(first), "second": upload(second)}, params=params)


def test_one_person_matches_and_two_do_not(api, orl):
    same, other = (compare(api, orl["s2"][0], face).json() for face in (orl["s2"][2], orl["s30"][0]))
    assert (same["match"], other["match"]) == (True, False)
    assert same["distance"] <= same["threshold"] < other["distance"]
    assert (same["false_match_rate"], same["first_box"]) == (0.01, None)
    assert api.get("/galleries").json()["items"] == []


def test_a_stricter_rate_lowers_the_threshold(api, orl):
    answers = [compare(api, *orl["s2"][:2], false_match_rate=rate).json() for rate in (0.0001, 0.001, 0.1)]
    assert answers[0]["threshold"] < answers[1]["threshold"] < answers[2]["threshold"]
    assert {problem(compare(api, *orl["s2"][:2], false_match_rate=rate))[0] for rate in (0, 1, "nan")} == {422}


def test_only_the_largest_face_counts(api, orl):
    answer = compare(api, photo((orl["s2"][0], 2.5)), photo((orl["s2"][0], 1.6), (orl["s30"][0], 2.8))).json()
    assert not answer["match"]
    assert answer["second_box"]["x"] > 200 > answer["first_box"]["x"]


def test_a_blank_matches_nothing_and_a_bad_picture_is_named(api, orl):
    blank, face = np.zeros((112, 92), np.uint8), orl["s2"][0]
    assert not any(compare(api, *pair).json()["match"] for pair in ((blank, blank), (blank, face), (face, blank)))
    response = compare(api, face, photo())
    assert problem(response) == (422, "no_face")
    assert "second" in response.json()["detail"]
