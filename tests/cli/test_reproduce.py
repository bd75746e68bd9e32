import json
import re
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from kernelface.cli.commands import cli
from kernelface.errors import Code
from kernelface.evaluation import reproduction
from tests.evaluation.folders import faces, write


def run(*arguments):
    return CliRunner().invoke(cli, ["reproduce", *map(str, arguments)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory, orl):
    return write(tmp_path_factory.mktemp("orl"), faces(orl, range(1, 41), range(1, 11)) | {"README": b"ORL"})


@pytest.fixture(autouse=True)
def fewer_splits(monkeypatch, tmp_path):
    """The whole command takes over half a minute, and has no option to do less."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reproduction, "CHOICES", reproduction.CHOICES[::50])
    monkeypatch.setattr(reproduction, "COMPONENT_COUNTS", (4, 32))
    monkeypatch.setattr(reproduction, "RANDOM_SPLITS", 1)


def test_json_has_the_two_rows_and_writes_nothing(folder, tmp_path):
    document = json.loads(run(folder, "--json").stdout)
    assert list(document) == ["first_five", "mean_of_splits"]
    assert document["first_five"] == pytest.approx([177, 174, 170, 168, 166, 163, 161], abs=2)
    assert all(first < mean for first, mean in zip(*document.values(), strict=True))
    assert not any(tmp_path.iterdir())


def test_it_prints_both_tables_and_draws_both_figures(folder, tmp_path):
    output = run(folder, "--output", tmp_path / "new" / "plots").stdout
    assert re.search(r"Published +185 +185 +184", output)
    first_five = {name: float(rank1) for name, rank1 in re.findall(r"^ (\S+) +\w+ +([\d.]+) +[\d.]+ ±", output, re.M)}
    assert list(first_five) == reproduction.RECIPES
    references = {
        "kpca:kernel=gaussian,components=null": 90.0,
        "klda": 92.0,
        "full-space-kfda:space=null": 92.0,
        "full-space-kfda:space=range": 87.0,
        "full-space-kfda": 90.0,
        "individual-klda": 92.0,
    }
    assert {name: first_five[name] for name in references} == pytest.approx(references, abs=1.5)
    for number in (3, 4):
        figure = ElementTree.parse(tmp_path / "new" / "plots" / f"reproduce-figure-{number}.svg")
        assert figure.getroot().tag.endswith("svg")


def test_other_faces_are_sent_to_evaluate(tmp_path, orl):
    refusal = run(write(tmp_path, faces(orl, [1, 2], [1, 2]) | {"s1/3.pgm": b""})).exception
    assert refusal.code == Code.INVALID_DATASET
    assert "kernelface evaluate" in refusal.detail and "s1/3.pgm" in refusal.detail
