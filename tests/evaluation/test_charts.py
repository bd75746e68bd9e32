import pytest

from kernelface import evaluate
from tests.evaluation.folders import faces, write


@pytest.mark.parametrize(
    ("values", "scale", "places"),
    [("3,1,2", "linear", [1, 2, 3]), ("1,2,16", "log", [1, 2, 16]), ("null,1,16", "linear", [0, 1, 2])],
)
def test_a_sweep_plots_each_rank1_at_its_value(tmp_path, orl, values, scale, places):
    folder = write(tmp_path, faces(orl, range(1, 9), range(1, 7)))
    results = evaluate(folder, f"pca:components={values}", splits=1)
    ordered = sorted(results, key=lambda record: record["components"] or 999)
    rates = [100 * record["rank1"] for record in ordered]

    figures = results.figures()
    (axes,) = figures["sweep-components"].axes
    assert axes.get_xscale() == scale
    assert [line.get_xydata().T.tolist() for line in axes.lines] == [[places, rates]]
    assert [line.get_ydata()[0] for line in figures["cmc"].axes[0].lines] == [max(rates)] != [min(rates)]


def test_labels_that_differ_only_in_punctuation_each_get_a_chart(tmp_path, orl):
    folder = write(tmp_path, faces(orl, range(1, 5), range(1, 5)))
    figures = evaluate(folder, {"PCA+": "pca", "PCA*": "kpca"}, splits=1).figures()
    legends = [figure.axes[0].get_legend() for name, figure in figures.items() if name.startswith("distances")]
    assert [legend.get_title().get_text() for legend in legends] == ["PCA+ (pixels)", "PCA* (pixels)"]
