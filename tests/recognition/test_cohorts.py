"""Strangers of a group that the network places close together, drawn from SFace's own most crowded cohort."""

import numpy as np
import pytest

from kernelface.arrays import unit_rows
from kernelface.recognition.descriptors import EMBEDDING, Template
from kernelface.recognition.priors import Cohorts, z_score_of
from kernelface.recognition.review import summarise_model
from kernelface.tracking.track import TemplatePool
from tests.recognition.embeddings import KINDS, by_channel, fit, names, shots
from tests.recognition.galleries import look_alikes

KIND = KINDS[EMBEDDING]


def crowded(count, seed):
    points = max(KIND.cohorts.points, key=lambda points: np.linalg.norm(points.mean(axis=0)))
    drawn = np.random.default_rng(seed).multivariate_normal(points.mean(axis=0), np.cov(points.T), count)
    return list(12 * unit_rows(drawn).astype(np.float32))


def again(faces):
    """Another picture of each, at a cosine of about 0.9."""
    noise = np.random.default_rng(0).normal(0, 0.5 / 128**0.5, np.shape(faces))
    return list(12 * unit_rows(np.array(faces) / 12 + noise).astype(np.float32))


def club(adults, children, name="hybrid"):
    return fit(range(adults + children), [*shots(range(adults), [0])[1], *crowded(children, 1)], name)


@pytest.mark.parametrize("name", ["hybrid", "neural"])
@pytest.mark.parametrize(("adults", "children"), [(200, 1), (200, 10), (1_200, 10), (0, 1), (0, 10), (0, 60)])
def test_the_rate_holds_for_a_crowded_group(adults, children, name):
    matcher = club(adults, children, name)
    assert np.mean(names(matcher, crowded(1_000, 2)) >= 0) <= 0.015
    assert np.mean(names(matcher, again(crowded(children, 1))) == adults + np.arange(children)) >= 0.9


def test_children_do_not_tighten_the_threshold_for_adults_nor_adults_for_children():
    def usual_margin(matcher):
        found = matcher.match(by_channel(shots(range(100), [1])[1]))
        return np.mean([match.candidates[0].distance / match.threshold for match in found])

    assert usual_margin(club(100, 100)) == pytest.approx(usual_margin(club(200, 0)), rel=0.06)

    assert club(1_200, 10).space.z_scores.min() < z_score_of(0.01 / 200)


def test_different_children_share_no_face_but_one_child_under_two_names_does():
    children = crowded(20, 1)
    found = summarise_model(fit(range(21), [*children, *again(children[:1])]))
    assert look_alikes(found) == [[0, 20]]


def test_only_the_indistinct_need_more_photos_and_only_until_they_have_four():
    child = crowded(1, 1)
    faces = [*shots(range(3), [0])[1], *child]
    assert summarise_model(fit(range(4), faces)).needs_photo == {3: "hard_to_recognise"}
    assert summarise_model(fit([0, 1, 2, 3, 3, 3, 3], [*faces, *again(child * 3)])).needs_photo == {}


def test_a_visit_does_not_pool_one_child_with_the_next():
    first, *others = crowded(300, 1)
    pool = TemplatePool(1, 1.0, vector_sum=first, length_sum=12.0, latest=first)
    joins = [pool.distance_to(Template({EMBEDDING: face}), KIND) is not None for face in [*again([first]), *others]]
    assert joins == [True] + [False] * len(others)


@pytest.mark.parametrize("dimension", [64, 128, 512])
def test_a_cohort_predicts_its_strangers_cosines_in_any_dimension(dimension):
    random = np.random.default_rng(5)
    spread = random.normal(size=(10, dimension)) * 0.2
    faces = unit_rows(0.8 + random.normal(size=(3_000, 10)) @ spread + random.normal(size=(3_000, dimension)))
    cohorts, tried = Cohorts.fit([faces[:1_000]]), faces[1_000:1_050]
    cosines, predicted = tried @ faces[1_050:].T, cohorts.cosines(tried)
    reached = 1 - predicted.squared_radii(z_score_of(0.05)) / 2
    assert 0.01 < np.mean(cosines > reached[:, None]) < 0.06
    assert (tried @ cohorts.points[0].T).std(axis=1).mean() == pytest.approx(cosines.std(axis=1).mean(), rel=0.1)


def test_projected_cohorts_predict_the_cosines_of_their_projected_points():
    axes = np.random.default_rng(6).normal(size=(128, 40)).astype(np.float32)
    faces = unit_rows(np.array(crowded(5, 1)) @ axes)
    predicted = KIND.cohorts.projected(lambda points: unit_rows(points @ axes)).cosines(faces)
    cosines = unit_rows(KIND.cohorts.points @ axes) @ faces.T
    np.testing.assert_allclose(predicted.means, cosines.mean(axis=1).T, atol=1e-5)
    np.testing.assert_allclose(predicted.deviations, cosines.std(axis=1).T, atol=1e-5)
