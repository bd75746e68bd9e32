import pytest
from matplotlib.figure import Figure

from kernelface.evaluation.charts import sweep_charts
from kernelface.evaluation.comparison import compare
from kernelface.evaluation.dataset import read_dataset
from kernelface.evaluation.protocols import plan_splits
from kernelface.evaluation.recipe_list import parse_recipes
from kernelface.evaluation.tables import featured
from kernelface.recognition.pipeline import Extractor
from kernelface.settings import Settings
from tests.evaluation.folders import faces, write


@pytest.mark.parametrize(
    ("values", "scale", "places"),
    [("3,1,2", "linear", [1, 2, 3]), ("1,2,16", "log", [1, 2, 16]), ("null,1,16", "linear", [0, 1, 2])],
)
def test_a_sweep_plots_each_rank1_at_its_value(tmp_path, orl, values, scale, places):
    dataset = read_dataset(write(tmp_path, faces(orl, range(1, 9), range(1, 7))))
    recipes, sweeps = parse_recipes([f"pca:components={values}"])
    comparison = compare(dataset, plan_splits(dataset, splits=1), recipes, Extractor(Settings()), sweeps=sweeps)
    ordered = sorted(comparison.results, key=lambda result: result.recipe.components or 999)
    rates = [100 * result.rank1.rate for result in ordered]

    axes = Figure().add_subplot()
    sweep_charts(comparison)[0].paint(axes)
    assert axes.get_xscale() == scale
    assert [line.get_xydata().T.tolist() for line in axes.lines] == [[places, rates]]
    assert [100 * best.rank1.rate for best in featured(comparison)] == [max(rates)] != [min(rates)]
