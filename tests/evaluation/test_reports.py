import csv
import json

import pytest
from typer.testing import CliRunner

from kernelface import evaluate
from kernelface.cli.commands import cli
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


@pytest.mark.parametrize("options", [{"protocol": "best"}, {"splits": 0}, {"enrol": 0}, {"name_from": "path"}])
def test_a_bad_argument_is_named(people, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        evaluate(people, "kfda", **options)
