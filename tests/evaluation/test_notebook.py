"""The example notebook runs in a real kernel, and its text describes the figures that it computes."""

from pathlib import Path

from tests.support.optional import require_module

NOTEBOOK = Path(__file__).parents[2] / "examples" / "kernel_methods.ipynb"

CHECKS = """
assert abs(table.loc["files 1-5 enrolled"] - [177, 174, 170, 168, 166, 163, 161]).max() <= 2
assert abs(table.loc["mean of random splits"] - table.loc["published"]).max() <= 4
assert tests.loc["klda - kpca", "p_value"] < 0.01 and tests.loc["klda - kpca", "difference"] > 0
assert tests.loc["individual-klda - klda", "p_value"] > 0.05 and tests.loc["full-space-kfda - klda", "p_value"] > 0.05
"""


def test_the_notebook_runs_and_shows_its_figures(tmp_path):
    for module in ("nbclient", "ipykernel", "pandas"):
        require_module(module)
    import nbclient
    import nbformat

    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(CHECKS))
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
