"""Another ORL person's face stands in for each ear: independent evidence of the same identity."""

from dataclasses import replace

import numpy as np
import pytest

from kernelface.recognition.descriptors import FACE
from kernelface.recognition.model import dump_model, load_model, train
from tests.recognition.galleries import PIXELS, distances, fit, match, nearest, recipe, rows, samples_of, vectors

EAR, FUSED = ("ear",), ("face", "ear")
GALLERY, PROBES = rows(range(20), range(2)), rows(range(20), range(2, 10))


def both(name="kfda", **parameters):
    return recipe(name, modalities=["face", "ear"], descriptor="pixels", **parameters)


def pairs(chosen_rows):
    return {
        PIXELS: vectors("pixels")[chosen_rows],
        PIXELS._replace(modality="ear"): vectors("pixels")[chosen_rows + 200],
    }


@pytest.fixture(scope="module")
def paired():
    return samples_of(GALLERY // 10, pairs(GALLERY))


@pytest.mark.parametrize("name", ["kfda", "full-space-kfda"])
def test_fusion_beats_either_alone(paired, name):
    matchers = train(both(name), paired).matchers
    rank1 = {view: np.mean(nearest(matcher.match(pairs(PROBES))) == PROBES // 10) for view, matcher in matchers.items()}
    assert rank1[FUSED] > max(rank1[FACE], rank1[EAR])
    assert len({matcher.threshold.distance for matcher in matchers.values()}) == 3


def test_the_fused_kernel_is_the_weighted_sum(paired):
    matchers = train(both(ear_weight=0.3), paired).matchers
    face, ear, fused = (matchers[view].space.compare(pairs(PROBES))[0] for view in (FACE, EAR, FUSED))
    np.testing.assert_allclose(fused, 0.7 * face + 0.3 * ear)


def test_ears_do_not_change_the_answer_to_a_face(paired):
    assert match(train(both(), paired), PROBES) == match(fit(recipe(descriptor="pixels"), GALLERY), PROBES)


def test_the_matchers_follow_the_ears_that_are_enrolled(paired):
    def matchers(chosen, has_ear):
        return list(train(chosen, replace(paired, has_ear=has_ear)).matchers)

    assert matchers(both(), paired.labels < 0) == [FACE]
    assert matchers(both(), paired.labels > 0) == [FACE, EAR, FUSED]
    assert matchers(both(), GALLERY % 10 == 1) == [FACE, EAR, FUSED]


@pytest.mark.parametrize("name", ["kfda", "individual-klda"])
def test_an_ear_names_the_right_person_when_some_have_none(paired, name):
    some = replace(paired, has_ear=paired.labels % 2 == 1)
    loaded = load_model(dump_model(train(both(name), some)), some)
    found = loaded.matchers[EAR].match(pairs(GALLERY[some.rows_of(EAR)]))
    assert nearest(found).tolist() == paired.labels[some.rows_of(EAR)].tolist()
    assert distances(found).max() < 0.01
