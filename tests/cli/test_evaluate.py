import csv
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
    assert re.search(r"kfda +texture +0\.0 ±0\.0 +100\.0 ±0\.0", output)
    assert "Fisherfaces is undefined" in output
    assert "different descriptors" in output


def test_one_option_compares_like_with_like(folder):
    output = run(folder, "-r", "kfda,pca", "--descriptor", "pixels", "--splits", 1).stdout
    assert re.findall(r"^ (kfda|pca) +(\w+)", output, re.M) == [("kfda", "pixels"), ("pca", "pixels")]
    assert "different descriptors" not in output


def test_without_a_recipe_it_measures_what_a_new_gallery_gets(confused, networks, api):
    (result,) = json.loads(run(confused, "--json").stdout)["results"]
    assert result["recipe"] == api.get("/model").json()["recipe"]


def test_json_has_each_split_and_each_probe_and_the_curve(folder):
    output = run(folder, "--json", "-r", "kfda:descriptor=pixels", "-k", 1, "--splits", 3).stdout
    document = json.loads(output, parse_constant=pytest.fail)
    (result,) = document["results"]
    for name in ("rank1", "members_named", "strangers_admitted"):
        assert sum(split[name]["count"] for split in result["splits"]) == result[name]["count"]
    assert np.std([split["rank1"]["rate"] for split in result["splits"]], ddof=1) == pytest.approx(
        result["rank1"]["spread"]
    )
    members = []
    for files, scores in zip(document["splits"], result["splits"], strict=True):
        assert not {*files["gallery"]} & {*files["members"], *files["strangers"]}
        assert len(files["strangers"]) == len(scores["strangers"]["named"]) == 12
        probes = zip(files["members"], *scores["members"].values(), strict=True)
        members += [(rank, distance, named) for _, rank, distance, named in probes]
    assert sum(rank == 1 and named for rank, _, named in members) == result["members_named"]["count"]
    admitted, named, below = result["open_set"].values()
    assert admitted == sorted(admitted) and named == sorted(named) and below[-1] is None
    assert admitted[0] == 0 and named[0] == np.mean([rank == 1 and each < below[0] for rank, each, _ in members])


def test_a_sweep_is_written_as_a_table_and_as_charts(folder, tmp_path):
    out = tmp_path / "out"
    reports = [f"--report={out}/all.{ending}" for ending in ("csv", "json", "PDF")]
    assert run(folder, "-r", "kpca:degree=1..3", "--splits", 2, "--plots", out, *reports).exit_code == 0
    rows = list(csv.DictReader((out / "all.csv").read_text().splitlines()))
    results = json.loads((out / "all.json").read_text())["results"]
    assert [(row["degree"], row["descriptor"]) for row in rows] == [("1", "pixels"), ("2", "pixels"), ("3", "pixels")]
    assert [float(row["rank1"]) for row in rows] == [result["rank1"]["rate"] for result in results]
    assert "width" not in rows[0]
    assert {"sweep-degree", "sweep-degree-named", "cmc", "open-set"} < {path.stem for path in out.glob("*.pdf")}
    assert "<!-- kpca (pixels) -->" in (out / "sweep-degree.svg").read_text()
    book = (out / "all.PDF").read_bytes()
    assert book.startswith(b"%PDF") and b"/Type3" not in book
    assert len(re.findall(rb"/Type /Page\b", book)) == len(list(out.glob("*.svg"))) == 5


def test_without_the_extra_only_charts_are_refused(confused, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    refusal = run(confused, "--report", tmp_path / "r.html")
    assert "the extra `plots`" in refusal.exception.detail and "Reading" not in refusal.stderr
    assert run(confused, "--report", tmp_path / "r.csv").exit_code == 0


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
    # Only the upper half, so that no detector finds a face in them.
    crops = {name: Image.fromarray(crop[:56]).resize((69, 84)) for name, crop in faces(orl, [1, 2], [1, 2, 3]).items()}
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
    assert nowhere.exit_code == run(folder, "--report", tmp_path / "r.docx").exit_code == 2
    assert "Testing" not in no_weights.stderr + nowhere.stderr


def test_the_commands_load_no_numerical_library_until_they_run():
    script = "import sys, kernelface.cli.commands; sys.exit(bool({'numpy', 'matplotlib'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_several_counts_are_compared_and_tested(folder, tmp_path):
    options = "-r", "lda,pca,klda", "--enrol", "1..2,4", "--splits", 2
    output = run(folder, *options, "--report", tmp_path / "t.tex", "--report", tmp_path / "t.json").stdout
    assert "1, 2 or 4 images" in output and "lda, 1 enrolled, replaced by nearest neighbour" in output
    assert re.search(r"Rank-1 minus that of lda, 4 enrolled.*Holm.*\n  pca, 4 enrolled: [-+][\d.]+ \(.*p = ", output)
    document = json.loads((tmp_path / "t.json").read_text())
    assert [(each["enrol"], each["first_split"]) for each in document["results"][:3]] == [(1, 0), (2, 2), (4, 4)]
    assert [test["first"] for test in document["paired_tests"]] == ["pca, 4 enrolled", "klda, 4 enrolled"]
    assert (tmp_path / "t.tex").read_text().count("& pixels &") == 9
    assert [run(folder, "--enrol", count).exit_code for count in ("0", "two", "1.5")] == [2, 2, 2]
