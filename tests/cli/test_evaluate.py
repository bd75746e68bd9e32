import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from kernelface.cli.commands import cli
from kernelface.errors import Code
from tests.evaluation.folders import faces, write

NAMES = ["[test]", "<b>$x_$", "张伟 :smile:"]


def run(*arguments):
    return CliRunner().invoke(cli, ["evaluate", *map(str, arguments)])


@pytest.fixture
def folder(tmp_path, orl):
    return write(tmp_path / "people", faces(orl, range(1, 9), range(1, 7)))


@pytest.fixture
def confused(tmp_path, orl):
    """Each person's probe shows the next one, so every name is in a mistake."""
    images = {}
    for number, name in enumerate(NAMES):
        images[f"enrol/{name}/1.png"] = orl[f"s{number + 1}"][0]
        images[f"probe/{name}/2.png"] = orl[f"s{(number + 1) % 3 + 1}"][1]
    return write(tmp_path / "confused", images | {"strangers/1.png": orl["s9"][0]})


def test_json_is_alone_on_stdout(folder):
    result = run(folder, "--json", "--recipe", "kfda,kpca:degree=3", "-r", "lda", "--splits", 2)
    document = json.loads(result.stdout)
    assert "Testing kfda" in result.stderr
    assert [each["recipe"] for each in document["results"]] == ["kfda", "kpca:degree=3", "lda"]
    default, kpca, _ = document["results"]
    assert kpca["parameters"]["degree"] == 3
    # Two splits of six members with three probes each, and two strangers with six.
    assert (default["rank1"]["total"], default["strangers_admitted"]["total"]) == (36, 24)
    assert default["rank1"]["rate"] == default["cmc"][0] > 0.9


def test_the_table_shows_names_as_they_are(confused):
    output = run(confused, "-r", "kfda,lda").stdout
    assert all(name in output for name in NAMES)
    assert re.search(r"kfda +0\.0 ±0\.0 +100\.0 ±0\.0", output)
    assert "Fisherfaces is undefined" in output


def test_the_report_is_one_page_with_names_escaped(confused, tmp_path):
    assert run(confused, "--report", tmp_path / "report.html").exit_code == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$x_$" in page and "<b>" not in page and NAMES[2] in page
    sources = [link.partition(";")[0] for link in re.findall(r'(?:src|href)="([^#"]+)"', page)]
    assert set(sources) == {"data:image/svg+xml", "data:image/png"}
    assert sources.count("data:image/svg+xml") == 3
    assert sources.count("data:image/png") >= 6


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_one_person_whose_name_is_not_utf8_gets_a_report(tmp_path, orl):
    name = os.fsdecode(b"Ren\xe9")
    write(tmp_path, {f"{name}/{number}.png": orl["s1"][number] for number in range(3)} | {f"{name}/x.jpg": b"?"})
    result = run(tmp_path, "--protocol", "leave-one-out", "--report", tmp_path / "report.html")
    assert result.exit_code == 0
    assert "Ren\\xe9/x.jpg" in result.stdout
    assert "No strangers were tried" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_crops_of_another_size_need_the_option(tmp_path, orl):
    # Upside down, so that no detector finds a face in them.
    crops = {name: Image.fromarray(crop[::-1]).resize((69, 84)) for name, crop in faces(orl, [1, 2], [1, 2, 3]).items()}
    write(tmp_path, {name: np.asarray(crop) for name, crop in crops.items()})
    assert "--cropped" in run(tmp_path, "--protocol", "first").exception.detail
    document = json.loads(run(tmp_path, "--protocol", "first", "--cropped", "--json").stdout)
    assert document["notes"] == []
    assert document["results"][0]["rank1"]["total"] == 4


def test_ears_add_two_views(folder, tmp_path, orl):
    ears = {f"s{person}/{image}.png": orl[f"s{person + 20}"][image] for person in range(1, 9) for image in range(6)}
    result = run(folder, "--ears", write(tmp_path / "ears", ears), "--json", "-k", 1, "--report", tmp_path / "r.html")
    assert result.exit_code == 0
    assert [each["view"] for each in json.loads(result.stdout)["results"]] == ["face", "ear", "fused"]


def test_what_would_fail_late_fails_before_any_fit(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFACE_WEIGHTS", str(tmp_path))
    no_weights, nowhere = run(folder, "-r", "kfda,neural"), run(folder, "--report", tmp_path / "absent" / "r.html")
    assert no_weights.exception.code == Code.WEIGHTS_MISSING
    assert nowhere.exit_code == 2
    assert "Testing" not in no_weights.stderr + nowhere.stderr


def test_the_commands_load_no_numerical_library_until_they_run():
    script = "import sys, kernelface.cli.commands; sys.exit(bool({'numpy', 'matplotlib'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
