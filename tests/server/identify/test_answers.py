"""The inside of an answer to a probe."""

import pytest

from kernelface.server.identify.pictures import BatchIdentification, Identification
from tests.black_box.test_identification import batch
from tests.support.api import enrol, enrol_people, first, identify, pgm, photo


def test_candidates_are_the_nearest_distinct_people_with_their_closest_image(api, orl):
    enrol_people(api, first(orl, 5))
    image_id = enrol(api, "s2", orl["s2"][7:8]).json()["enrolled"][0]["image_id"]
    answer = identify(api, orl["s2"][7], top_k=100).json()
    assert Identification.model_validate(answer).model_dump() == answer
    distances = [candidate["distance"] for candidate in answer["candidates"]]
    assert distances == sorted(distances)
    assert distances[0] == answer["distance"] == pytest.approx(0, abs=2e-3)
    assert sorted(candidate["identity"] for candidate in answer["candidates"]) == list(first(orl, 5))
    assert answer["candidates"][0]["image_id"] == image_id
    assert len(identify(api, orl["s2"][7], top_k=2).json()["candidates"]) == 2


def test_a_batch_gives_each_image_its_own_answer_or_error(api, orl):
    enrol_people(api, first(orl, 5))
    images = [pgm(orl["s1"][6]), b"junk", photo((orl["s2"][6], 2)), pgm(orl["s30"][0])]
    answers = batch(api, images)
    assert BatchIdentification.model_validate(answers).model_dump() == answers
    assert answers["items"][1]["error"]["code"] == "unsupported_image"
    for position in (0, 2, 3):
        together, alone = answers["items"][position]["result"], identify(api, images[position]).json()
        assert (together["identity"], together["box"]) == (alone["identity"], alone["box"])
        assert together["distance"] == pytest.approx(alone["distance"], abs=1e-4)
