import pytest
from matplotlib.figure import Figure

from kernelface.evaluation.charts import sweep_charts
from kernelface.evaluation.comparison import run_evaluation
from kernelface.evaluation.protocols import Options
from kernelface.recognition.pipeline import Extractor
from kernelface.settings import Settings
from tests.evaluation.folders import faces, write


@pytest.mark.parametrize(
    ("values", "scale", "places"),
    [("3,1,2", "linear", [1, 2, 3]), ("1,2,16", "log", [1, 2, 16]), ("null,1,16", "linear", [0, 1, 2])],
)
def test_a_sweep_plots_each_rank1_at_its_value(tmp_path, orl, values, scale, places):
    folder = write(tmp_path, faces(orl, range(1, 9), range(1, 7)))
    comparison = run_evaluation(folder, Options([f"pca:components={values}"], splits=1), Extractor(Settings()))
    ordered = sorted(comparison.results, key=lambda result: result.method.components or 999)
    rates = [100 * result.rates["rank1"].rate for result in ordered]

    axes = Figure().add_subplot()
    sweep_charts(comparison)[0].paint(axes)
    assert axes.get_xscale() == scale
    assert [line.get_xydata().T.tolist() for line in axes.lines] == [[places, rates]]
    assert [100 * best.rates["rank1"].rate for best in comparison.featured] == [max(rates)] != [min(rates)]
