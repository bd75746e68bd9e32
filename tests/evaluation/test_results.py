from dataclasses import replace
from pathlib import Path
from statistics import stdev

import numpy as np
import pytest
from scipy import stats

from kernelface.evaluation.dataset import Image
from kernelface.evaluation.methods import Method
from kernelface.evaluation.protocols import Split
from kernelface.evaluation.results import Result, Run, Trial, holm_adjusted

# Images 0-2 are enrolled, 3-8 are members' probes, and 9-11 are strangers'.
IMAGES = [Image(Path(), str(row), person, "either") for row, person in enumerate("abcaabbccxxy")]
A, B, C = IMAGES[:3]
RUN = Run(
    Split(IMAGES[:3], IMAGES[3:9], IMAGES[9:]),
    members=[
        Trial(IMAGES[3], 1, A, 0.4, False),
        Trial(IMAGES[4], 2, B, 0.9, False),
        Trial(IMAGES[5], 1, B, 1.2, False),
        Trial(IMAGES[6], 3, A, 1.5, False),
        Trial(IMAGES[7], 1, C, 0.1, True),
        Trial(IMAGES[8]),
    ],
    strangers=[
        Trial(IMAGES[9], None, C, 0.8, False),
        Trial(IMAGES[10], None, C, 1.3, False),
        Trial(IMAGES[11], None, A, 0.2, True),
    ],
    answering="",
    threshold=1,
    fit_seconds=0,
    probe_seconds=0,
)


def result(runs):
    return Result(Method("", None), runs, "", "")


def rank1(splits):
    return result([replace(RUN, members=members) for members in splits]).rates["rank1"]


def test_the_spread_of_several_splits_is_their_standard_deviation():
    right, wrong = Trial(IMAGES[3], 1), Trial(IMAGES[3], 2)
    rate = rank1([[right] * 4, [right, wrong] * 2, [], [right] + [wrong] * 3])
    assert (rate.count, rate.total) == (7, 12)
    assert rate.spread == pytest.approx(stdev([1, 0.5, 0.25]))


def test_the_spread_of_one_split_is_the_standard_error_over_people():
    answers = [Trial(image, rank) for image, rank in zip(IMAGES[3:9], [1, 1, 1, 2, 2, 2], strict=True)]
    assert rank1([answers]).spread == pytest.approx(stdev([1, 0.5, 0]) / 3**0.5)
    assert rank1([answers[:2]]).spread is None
    assert rank1([[]]) is None


def test_a_probe_with_no_face_is_wrong_at_every_rank():
    assert result([RUN]).cumulative_match() == [3 / 6, 4 / 6, 5 / 6]


def test_refused_probes_are_named_at_no_threshold():
    admitted, named, _ = result([RUN]).open_set_curve()
    assert admitted.tolist() == [0, 1 / 3, 2 / 3]
    assert named.tolist() == [1 / 6, 2 / 6, 2 / 6]


def test_confusions_count_both_directions_and_named_strangers():
    assert result([RUN]).confused_pairs() == [(("a", "b"), 2), (("c", "x"), 1)]


def test_mistakes_come_gravest_first_and_once():
    assert [(kind, trial.probe.name) for kind, trial in result([RUN, RUN]).worst_mistakes()] == [
        ("wrong_name", "4"),
        ("stranger_named", "9"),
        ("wrong_nearest", "6"),
        ("not_named", "5"),
        ("not_named", "7"),
    ]


def paired(first, second):
    """Each argument is (splits, people, probes) of whether the probe was right."""
    _, people, probes = np.shape(first)
    images = [Image(Path(), "", f"p{row // probes}", "either") for row in range(people * probes)]

    def run(hits):
        return replace(
            RUN, members=[Trial(image, 1 if hit else 2) for image, hit in zip(images, hits.flat, strict=True)]
        )

    return result(list(map(run, first))).paired_test(result(list(map(run, second))))


def test_with_one_probe_for_each_person_the_paired_test_is_mcnemars():
    first, second = np.random.default_rng(0).random((2, 1, 60, 1)) < np.reshape([0.8, 0.6], (2, 1, 1, 1))
    wins, losses = int((first & ~second).sum()), int((~first & second).sum())
    assert paired(first, second)["p_value"] == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)


def test_the_paired_test_agrees_with_scipy_on_peoples_rates():
    first, second = np.random.default_rng(1).random((2, 3, 10, 5)) < np.reshape([0.8, 0.65], (2, 1, 1, 1))
    leads = first.sum(axis=(0, 2)) - second.sum(axis=(0, 2))
    test = paired(first, second)
    assert test["p_value"] == pytest.approx(stats.permutation_test([leads], np.sum, permutation_type="samples").pvalue)
    assert (test["low"], test["high"]) == pytest.approx(stats.ttest_1samp(leads / 15, 0).confidence_interval())
    assert (test["difference"], test["people"], test["trials"]) == (pytest.approx(leads.sum() / 150), 10, 150)


def test_repeating_the_same_probes_adds_no_evidence():
    first, second = np.random.default_rng(2).random((2, 1, 20, 3)) < 0.7
    once, often = paired(first, second), paired(*(np.tile(hits, (10, 1, 2)) for hits in (first, second)))
    assert often == pytest.approx(once | {"trials": 20 * once["trials"]})


def test_equal_methods_are_seldom_called_different_although_probes_are_correlated():
    random, false_alarms, naive_alarms = np.random.default_rng(3), 0, 0
    for _ in range(200):
        # Each method finds its own people and images hard, in every split.
        ease = 1 + random.normal(size=(2, 1, 30, 1)) + random.normal(size=(2, 1, 30, 4))
        first, second = ease + 0.5 * random.normal(size=(2, 5, 30, 4)) > 0
        false_alarms += paired(first, second)["p_value"] < 0.05
        naive_alarms += stats.binomtest(int((first & ~second).sum()), int((first ^ second).sum())).pvalue < 0.05
    assert false_alarms <= 16 < 60 < naive_alarms


def test_holms_adjustment():
    assert holm_adjusted([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
