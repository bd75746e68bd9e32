from collections import Counter

import numpy as np
import pytest

from kernelface.evaluation.dataset import read_dataset
from kernelface.evaluation.methods import parse_methods
from kernelface.evaluation.protocols import SplitProtocol
from kernelface.evaluation.runs import compare
from kernelface.recognition.pipeline import Extractor
from kernelface.settings import Settings
from tests.evaluation.folders import faces, write
from tests.recognition.galleries import accepted, fit, match, nearest, recipe, rows

BLANK = np.full((112, 92), 128, np.uint8)


def compared(folder, recipes="kfda", protocol=None, ears=None, **options):
    methods = parse_methods([recipes], has_ears=bool(ears))
    return compare(read_dataset(folder, ears), methods, SplitProtocol(protocol, **options), Extractor(Settings()))


def noted(comparison, kind):
    return [note.subject for note in comparison.notes if note.kind == kind]


@pytest.mark.parametrize(("name", "rate"), [("kfda", 0.2), ("klda", 0.3)])
def test_the_figures_are_those_of_the_trained_model(tmp_path, orl, name, rate):
    write(tmp_path, faces(orl, range(1, 21), range(1, 7)) | faces(orl, range(21, 41), [1, 2], "strangers/"))
    (result,) = compared(tmp_path, f"{name}:false_accept_rate={rate}", "first", enrol=[1]).results

    model, probes = fit(recipe(name, false_accept_rate=rate), rows(range(20), [0])), rows(range(20), range(1, 6))
    members = match(model, probes, 5)
    right = nearest(members) == probes // 10
    in_five = [
        row // 10 in [each.label for each in found.candidates] for row, found in zip(probes, members, strict=True)
    ]
    assert result.rates["rank1"].count == right.sum() < 100
    assert result.rates["rank5"].count == sum(in_five)
    assert result.rates["members_named"].count == (right & accepted(members)).sum()
    assert result.rates["members_misnamed"].count == (~right & accepted(members)).sum()
    assert result.rates["strangers_admitted"].count == accepted(match(model, rows(range(20, 40), [0, 1]))).sum() > 0


def test_refused_images_are_skipped_and_faceless_probes_are_wrong(tmp_path, orl):
    wall = np.full((200, 200), 90, np.uint8)
    odd = {"enrol/s1/blank.png": BLANK, "probe/s1/wall.png": wall, "strangers/wall.png": wall, "strangers/b.png": BLANK}
    write(tmp_path, faces(orl, [1, 2], [1, 2], "enrol/") | faces(orl, [1, 2], [3], "probe/") | odd)
    comparison = compared(tmp_path)
    (result,) = comparison.results
    assert noted(comparison, "not_enrolled") == ["enrol/s1/blank.png"]
    assert noted(comparison, "no_face") == ["probe/s1/wall.png", "strangers/wall.png"]
    assert (result.rates["rank1"].count, result.rates["rank1"].total) == (2, 3)
    assert [answer.refused for answer in result.runs[0].strangers] == [True]


def test_identical_images_are_noticed_in_any_format(tmp_path, orl):
    copies = {"probe/s1/copy.png": orl["s1"][0], "enrol/s2/stolen.bmp": orl["s1"][1]}
    write(tmp_path, faces(orl, [1, 2], [1, 2], "enrol/") | faces(orl, [1, 2], [3], "probe/") | copies)
    comparison = compared(tmp_path)
    assert noted(comparison, "identical") == ["probe/s1/copy.png"]
    assert noted(comparison, "not_enrolled") == ["enrol/s2/stolen.bmp"]


def test_a_copy_of_a_mislabelled_image_is_skipped_too(tmp_path, orl, networks):
    wrong = {"enrol/s1/4.png": orl["s9"][0], "enrol/s1/5.png": orl["s9"][0], "enrol/s2/4.png": orl["s9"][0]}
    write(tmp_path, faces(orl, [1, 2], [1, 2, 3], "enrol/") | faces(orl, [1, 2], [6], "probe/") | wrong)
    assert noted(compared(tmp_path, "hybrid"), "not_enrolled") == list(wrong)


def test_more_splits_and_recipes_describe_no_more_images(tmp_path, orl):
    steps, described = Counter(), []

    def track(items, description):
        steps[description] += len(items)
        return items

    class CountingExtractor(Extractor):
        def extract(self, channel, network, images):
            described.extend(images)
            return super().extract(channel, network, images)

    dataset = read_dataset(write(tmp_path, faces(orl, range(1, 5), range(1, 5))))
    methods = parse_methods(["kfda,klda:descriptor=texture"])
    compare(dataset, methods, SplitProtocol(splits=8), CountingExtractor(Settings()), track)
    assert 16 <= len(described) <= 2 * 16
    assert steps == {"Extracting descriptors": 16, "Testing kfda": 8, "Testing klda:descriptor=texture": 8}


def test_fusion_beats_face_and_ear_on_the_virtual_subjects(shared):
    folder = shared / "faces"
    results = compared(folder / "orl", "kfda,full-space-kfda", "first", folder / "ears", enrol=[2]).results
    rank1 = {(result.method.label, result.view): result.rates["rank1"].rate for result in results}
    for name in ("kfda", "full-space-kfda"):
        assert rank1[name, "fused"] > max(rank1[name, "face"], rank1[name, "ear"])
    assert rank1["kfda", "fused"] >= 0.98
