import csv
import json
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from typer.testing import CliRunner

from kernelface import evaluate, load_orl
from kernelface.cli.commands import cli
from kernelface.estimators import KernelLDA, KernelPCA
from tests.evaluation.folders import faces, write


@pytest.fixture
def people(orl, tmp_path):
    return write(tmp_path / "people", faces(orl, range(1, 9), range(1, 5)))


def test_the_records_are_the_rows_of_the_commands_table(people, tmp_path):
    options = ["-r", "kfda", "-r", "kpca:degree=1..2", "--splits", "2", "--seed", "3", "--report", tmp_path / "t.csv"]
    assert CliRunner().invoke(cli, ["evaluate", str(people), *map(str, options)]).exit_code == 0
    records = evaluate(people, ["kfda", "kpca:degree=1..2"], splits=2, seed=3)
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    assert len(records) == 3
    for record, row in zip(json.loads(json.dumps(records)), rows, strict=True):
        assert list(record) == list(row)
        untimed = [key for key in row if not key.endswith("seconds")]
        assert ["" if record[key] is None else str(record[key]) for key in untimed] == [row[key] for key in untimed]


def test_it_measures_the_default_recipe_and_tells_of_unusable_files(networks, people):
    (people / "s1" / "5.pgm").write_bytes(b"P5 cut short")
    with pytest.warns(UserWarning, match="s1/5.pgm"):
        (record,) = evaluate(people, protocol="first")
    assert (record["recipe"], record["rank1"]) == ("hybrid", 1)
    (detailed,) = evaluate(people, protocol="first", details=True)
    assert [note["subject"] for note in detailed["notes"]] == ["s1/5.pgm"]
    (split,) = detailed["splits"]
    assert len(split["members"]["rank"]) == len(split["images"]["members"]) == 16


def test_counts_may_be_written_as_in_the_command(people):
    assert column(evaluate(people, "pca", enrol="1..2,3", splits=1), "enrol") == [1, 2, 3]


@pytest.mark.parametrize(
    "options",
    [{"protocol": "best"}, {"splits": 0}, {"enrol": 0}, {"enrol": "two"}, {"seed": None}, {"name_from": "path"}],
)
def test_a_bad_argument_is_named(people, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        evaluate(people, "kfda", **options)


@pytest.fixture(scope="module")
def arrays():
    images, people = load_orl()
    return images[:120], people[:120]


def column(records, key):
    return [record[key] for record in records]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_arrays_give_the_figures_of_a_folder(arrays, orl, tmp_path):
    images, people = arrays
    folder = write(tmp_path, faces(orl, range(1, 13), range(1, 11)))
    forms = [
        folder,
        arrays,
        (images / 255, np.arange(120)[:, None] // 10),
        (images.reshape(120, -1), list(people)),
        ([Image.fromarray(image) for image in images], people),
        ([folder / f"s{person}" / f"{number}.pgm" for person in range(1, 13) for number in range(1, 11)], people),
    ]
    records = [evaluate(data, "klda", enrol=2, splits=2)[0] for data in forms]
    (figures,) = {(record["rank1"], record["members_named"], record["strangers_admitted"]) for record in records}
    assert 0.5 < figures[0] < 1


def test_the_default_recipe_and_an_estimator_share_the_network(arrays, networks):
    images, people = (values[:40] for values in arrays)
    records = evaluate((images, people), ["hybrid", SVC()], descriptor="neural", protocol="first", enrol=2)
    assert [(record["descriptor"], record["rank1"]) for record in records] == [("neural", 1)] * 2


def test_our_estimators_rank_as_their_recipes_do(arrays):
    records = evaluate(arrays, ["klda", KernelLDA(), "kpca", KernelPCA()], enrol=2, splits=2, details=True)
    assert column(records, "recipe") == ["klda", "KernelLDA()", "kpca", "KernelPCA()"]
    assert records[0]["cmc"] == records[1]["cmc"] != records[2]["cmc"] == records[3]["cmc"]
    assert records[3]["answered_by"] == "KernelPCA, then nearest neighbour"
    assert (records[1]["members_named"], records[1]["strangers_admitted"], records[1]["threshold"]) == (None,) * 3


def test_an_estimator_scores_as_in_scikit_learn_on_any_features(arrays):
    features, people = PCA(7, random_state=0).fit_transform(arrays[0].reshape(120, -1)), arrays[1]
    estimators = [SVC(), SVC(decision_function_shape="ovo"), make_pipeline(PCA(3), KNeighborsClassifier(1))]
    records = evaluate((features, people), estimators, protocol="first", enrol=3)
    assert not hasattr(estimators[0], "classes_")
    train = np.arange(120) % 10 < 3
    scores = [each.fit(features[train], people[train]).score(features[~train], people[~train]) for each in estimators]
    assert column(records, "rank1") == pytest.approx(scores)
    assert [record["rank5"] is None for record in records] == [False, True, True]


def test_several_counts_give_rows_and_a_figure_that_admit_the_fallback(arrays, tmp_path):
    reports = [tmp_path / name for name in ("r.csv", "r.html")]
    results = evaluate(arrays, ["lda", SVC()], enrol=[3, 1], splits=2, report=reports, plots=tmp_path, details=True)
    assert [(each["enrol"], each["fallback"]) for each in results] == [(1, True), (3, False), (1, False), (3, False)]
    assert [len(record["splits"][0]["images"]["gallery"]) for record in results] == [9, 27, 9, 27]
    assert results[1]["rank1"] == evaluate(arrays, "lda", enrol=3, splits=2)[0]["rank1"]
    rows = list(csv.DictReader(reports[0].read_text().splitlines()))
    assert [row["answered_by"].split()[0] for row in rows] == ["nearest", "Fisherfaces", "SVC", "SVC"]
    assert "lda, 1 enrolled, replaced by nearest neighbour" in reports[1].read_text(encoding="utf-8")

    figures = results.figures()
    assert set(figures) == {path.stem for path in tmp_path.glob("*.pdf")}
    figure = figures["sweep-enrol"]
    assert isinstance(figure, Figure)
    assert legend(figure) == ["lda (pixels), replaced by nearest neighbour at 1", "SVC() (pixels)"]
    assert figure.axes[0].lines[0].get_xydata().tolist() == [
        [each["enrol"], 100 * each["rank1"]] for each in results[:2]
    ]
    assert "nearest neighbour" in legend(evaluate(arrays, "lda", enrol=1, splits=1).figures()["cmc"])[0]

    test = results.paired_test("lda", "SVC()", enrol=3)
    assert test["difference"] == pytest.approx(results[1]["rank1"] - results[3]["rank1"])
    with pytest.raises(ValueError, match="Choose enrol"):
        results.paired_test("lda", "SVC()")
    with pytest.raises(ValueError, match="not measured for both"):
        results.paired_test("lda", "SVC()", enrol=3, rate="members_named")
    assert pickle.loads(pickle.dumps(results)) == results


def test_a_bad_name_from_is_refused_for_arrays_too(arrays):
    with pytest.raises(ValueError, match="name_from"):
        evaluate(arrays, "pca", name_from="files")


def test_a_label_starts_no_formula_after_a_semicolon(arrays, tmp_path):
    evaluate(arrays, {"mine;=1+1": "pca"}, protocol="first", enrol=1).save(tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().splitlines()[1].startswith("mine;'=1+1,")


def test_labels_stay_text(arrays, tmp_path):
    label = r"=50% & $x_1$ \input{a}"
    results = evaluate(arrays, {label: "pca", "_mine": "lda"}, protocol="first", enrol=1)
    results.save(tmp_path / "t.csv", tmp_path / "t.tex")
    assert (tmp_path / "t.csv").read_text().splitlines()[1].startswith(f"'{label},")
    assert (tmp_path / "t.tex").read_text(encoding="utf-8") == results.to_latex()
    first, second = (line for line in results.to_latex("rank1").splitlines() if "pixels" in line)
    assert r"=50\% \& \$x\_1\$ \textbackslash{}input\{a\} & pixels & " + f"{100 * results[0]['rank1']:.1f} $" in first
    assert r"\_mine$^\dagger$" in second
    assert [text.split(" (")[0] for text in legend(results.figures()["cmc"])] == [label, "_mine"]


def test_small_crops_that_are_treated_as_photos_are_reported(arrays, networks, tmp_path):
    crops = np.array([Image.fromarray(image[14:106]).resize((64, 64)) for image in arrays[0][:30]])
    folder = write(tmp_path, {f"subject0{row // 10}_{row % 10}.png": crop for row, crop in enumerate(crops)})
    with pytest.warns(UserWarning, match="treated as photos.*: 30.*64x64.*cropped=True"):
        (as_photos,) = evaluate(folder, "lda", protocol="first")
    (as_crops,) = evaluate(folder, "lda", protocol="first", cropped=True)
    (from_array,) = evaluate((crops, arrays[1][:30]), "lda", protocol="first")
    assert column([as_photos, as_crops, from_array], "small_photos") == [30, 0, 0]
    assert from_array["members_named"] == as_crops["members_named"]


@pytest.mark.parametrize(
    ("change", "error", "advice"),
    [
        (lambda X, y: (X, y), TypeError, r"evaluate\(\(X, y\)\)"),
        (lambda X, y: ((X, y[:5]),), ValueError, "one label for each of the 120"),
        (lambda X, y: ((X, [None, *y[1:]]),), ValueError, r"y\[0\] is missing"),
        (lambda X, y: ((X[:, 0], y), "pca"), ValueError, "reshape"),
        (lambda X, y: ((X - 128.0, y), "pca"), ValueError, "centred"),
        (lambda X, y: ((X[:10], y[:10]), SVC()), ValueError, "fitting SVC on 5 images"),
        (lambda X, y: ((X, y), SVC), TypeError, r"SVC\(\)"),
        (lambda X, y: ((X[:, 0], y), KMeans(2)), TypeError, "KMeans predicts numbers"),
        (lambda X, y: ((X[:, 0], np.arange(120) // 10), Ridge()), TypeError, "Ridge predicts numbers"),
        (lambda X, y: ((X, y), ["pca", ("pca", "lda")]), TypeError, "dictionary gives methods labels"),
        (lambda X, y: ((X, y), {"mine": "kpca:degree=1..2"}), ValueError, "several recipes"),
    ],
)
@pytest.mark.filterwarnings("ignore:The face networks are missing")
def test_mistakes_with_arrays_are_explained(arrays, change, error, advice):
    with pytest.raises(error, match=advice):
        evaluate(*change(*arrays))
