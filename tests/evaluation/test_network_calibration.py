"""`kernelface weights calibrate`, on edited copies of SFace and on dlib's network."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image
from typer.testing import CliRunner

from kernelface import Recogniser
from kernelface.cli.commands import cli
from kernelface.errors import Code, KernelfaceError
from kernelface.evaluation.dataset import read_dataset
from kernelface.evaluation.network_calibration import calibrate
from kernelface.networks.weights import SFACE
from kernelface.recognition.embedding import Embedder
from kernelface.recognition.pipeline import Extractor
from kernelface.recognition.priors import SFACE_RECORD, NetworkInput, record_of, record_path
from kernelface.settings import Settings
from tests.support.api import enrol, enrol_people, first, identify, pgm, problem, running_app


def edited_sface(weights_folder, path, shape, nodes, **constants):
    """SFace behind nodes that turn "given" into its own input, "data"."""
    model = onnx.load(weights_folder / SFACE.filename)
    graph = model.graph
    graph.input.remove(next(value for value in graph.input if value.name == "data"))
    graph.input.insert(0, helper.make_tensor_value_info("given", onnx.TensorProto.FLOAT, shape))
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    for node in reversed(nodes):
        graph.node.insert(0, node)
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def sface(weights_folder):
    extractor = Extractor(Settings(weights=weights_folder))
    return extractor.embedder(SFACE.sha256)


@pytest.fixture(scope="module")
def folder(orl, tmp_path_factory):
    """Twenty people, none of whom the tests enrol."""
    folder = tmp_path_factory.mktemp("faces")
    for number in range(21, 41):
        (folder / f"s{number}").mkdir()
        for shot in (0, 5):
            Image.fromarray(orl[f"s{number}"][shot]).save(folder / f"s{number}" / f"{shot}.png")
    return folder


@pytest.fixture(scope="module")
def faces(folder):
    return read_dataset(folder)


@pytest.fixture(scope="module")
def normalised(weights_folder, folder, tmp_path_factory):
    """A calibrated SFace that wants -1 to 1, and what the command said."""
    nodes = [helper.make_node("Mul", ["given", "half"], ["wide"]), helper.make_node("Add", ["wide", "half"], ["data"])]
    path = tmp_path_factory.mktemp("network") / "own.onnx"
    edited_sface(weights_folder, path, ["batch", 3, 112, 112], nodes, half=np.array(127.5, "f4"))
    arguments = ["weights", "calibrate", str(path), "--faces", str(folder)]
    result = CliRunner().invoke(cli, arguments, env={"KERNELFACE_WEIGHTS": str(weights_folder)}, catch_exceptions=False)
    return path, result.stdout


def compare(api, one, other):
    return api.post("/compare", files={"first": pgm(one), "second": pgm(other)})


def notices(api):
    return {notice["code"]: notice["detail"] for notice in api.get("/model").json()["notices"]}


def test_the_command_finds_the_input_and_reports_beside_sface(normalised):
    path, said = normalised
    record = json.loads(record_path(path).read_text())
    assert (record["input"]["mean"], record["input"]["deviation"]) == ([127.5] * 3, [127.5] * 3)
    assert record["prior"] == pytest.approx(SFACE_RECORD.prior._asdict() | {"lowest_rate": 0.01}, abs=0.02)
    assert record["lengths"] == pytest.approx(SFACE_RECORD.lengths, rel=0.03)
    assert all(words in said for words in ("-1 to 1", "SFace", "rank-1", "These faces are few", "RGB is assumed"))
    assert (record["cohorts"], "`--groups FOLDER`" in said) == ("", True)


def test_a_calibrated_network_gets_everything(settings_env, networks, normalised, orl):
    with running_app(embedding_model=normalised[0]) as api:
        enrol_people(api, first(orl, 4))
        assert list(notices(api)) == ["network_lacks_groups"]
        member, stranger = (identify(api, orl[name][1]).json() for name in ("s2", "s12"))
        assert (member["identity"], member["quality"], stranger["identity"]) == ("s2", 1, None)
        assert member["candidates"][0]["similarity"] > 0.6 > 0.4 > stranger["candidates"][0]["similarity"]
        assert [compare(api, orl["s1"][0], orl[name][2]).json()["match"] for name in ("s1", "s2")] == [True, False]
        assert "not_same_person" in enrol(api, "s1", orl["s9"][:1]).text


def test_an_uncalibrated_network_names_the_command_until_the_gallery_takes_its_record(
    settings_env, networks, normalised, orl, tmp_path
):
    path = shutil.copyfile(normalised[0], tmp_path / "own.onnx")
    command = f"kernelface weights calibrate {path} --faces"
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning, match="weights calibrate"):
        patch.setenv("KERNELFACE_EMBEDDING_MODEL", str(path))
        Recogniser()
    with running_app(embedding_model=path) as api:
        ids = enrol_people(api, first(orl, 3))
        assert command in notices(api)["network_uncalibrated"]
        refused = compare(api, *orl["s1"][:2])
        assert (problem(refused), command in refused.json()["detail"]) == ((409, "network_uncalibrated"), True)
        shutil.copyfile(record_path(normalised[0]), record_path(path))
        api.put("/model", json={"recipe": "hybrid"})
        assert "network_uncalibrated" not in notices(api)
        assert identify(api, orl["s2"][1]).json()["identity"] == "s2"
    record_path(path).unlink()  # the gallery holds its own copy
    with running_app(embedding_model=path) as api:
        assert identify(api, orl["s2"][1]).json()["identity"] == "s2"
    with running_app() as api:
        assert api.delete(f"/identities/{ids['s1']}").status_code == 204


def test_groups_give_the_record_cohorts_that_a_gallery_keeps(
    settings_env, networks, weights_folder, folder, orl, tmp_path
):
    path = tmp_path / "own.onnx"
    path.write_bytes((weights_folder / SFACE.filename).read_bytes() + b"\x32\x01x")  # a doc_string field
    for number in range(9, 41):
        (group := tmp_path / "groups" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(orl[f"s{number}"][1]).save(group / f"{number}.png")
    arguments = ["weights", "calibrate", str(path), "--faces", str(folder), "--groups", str(tmp_path / "groups")]
    said = CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout
    assert "--groups" not in said
    with running_app(embedding_model=path) as api:
        enrol_people(api, first(orl, 4))
        assert notices(api) == {}
        assert [identify(api, orl[name][1]).json()["identity"] for name in ("s2", "s7")] == ["s2", None]
    for picture in list(group.iterdir())[:5]:
        picture.unlink()
    refused = CliRunner().invoke(cli, arguments)
    assert "has 11 usable pictures" in f"{refused.output} {refused.exception}"


def test_a_record_from_before_cohorts_opens_and_damaged_cohorts_are_refused(normalised):
    fields = json.loads(record_path(normalised[0]).read_text())
    del fields["cohorts"]
    assert record_of(json.dumps(fields)).calibrated
    for damaged in ("?", "AAAA", SFACE_RECORD.cohorts[:400]):
        with pytest.raises(KernelfaceError, match="is not valid"):
            record_of(json.dumps(fields | {"cohorts": damaged}))


def test_a_record_counts_only_for_its_own_file_and_when_whole(networks, normalised, tmp_path):
    path = tmp_path / "own.onnx"
    path.write_bytes(normalised[0].read_bytes() + b"\x32\x01x")  # a doc_string field
    record = record_path(normalised[0]).read_text()
    record_path(path).write_text(record)
    extractor = Extractor(Settings(embedding_model=path))
    assert extractor.uncalibrated(extractor.preferred_network())
    record_path(path).write_text(record.replace('"RGB"', '"rgb"'))
    with pytest.raises(KernelfaceError, match=r"own.onnx.json is not valid \(input.channels"):
        extractor.preferred_network()


def test_the_size_and_layout_come_from_the_file(weights_folder, sface, faces, tmp_path):
    nodes = [
        helper.make_node("Transpose", ["given"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Resize", ["planes", "", "", "sizes"], ["small"], mode="linear"),
        helper.make_node("Pad", ["small", "sides"], ["data"], mode="edge"),
    ]
    constants = {"sizes": np.array([1, 3, 112, 96]), "sides": np.array([0, 0, 0, 8] * 2)}
    path = edited_sface(weights_folder, tmp_path / "own.onnx", [1, 224, 192, 3], nodes, **constants)
    with pytest.raises(KernelfaceError, match="weights calibrate"):
        Embedder(path, sface.detector)
    result = calibrate(path, faces, sface)
    assert result.record.input == NetworkInput(size=(192, 224), channels_last=True)
    assert (
        np.mean([np.corrcoef(*pair)[0, 1] for pair in zip(result.own.vectors, result.sface.vectors, strict=True)]) > 0.9
    )


def test_colour_photos_show_the_channel_order(shared, weights_folder, sface, tmp_path):
    dataset = read_dataset(shared / "faces" / "london")
    images = [image for own in list(dataset.people.values())[:22] for image in own]
    faces = replace(dataset, images=images)
    nodes = [helper.make_node("Gather", ["given", "order"], ["data"], axis=1)]
    swapped = edited_sface(weights_folder, tmp_path / "own.onnx", [1, 3, 112, 112], nodes, order=np.array([2, 1, 0]))
    found = [calibrate(path, faces, sface).record.input.channels for path in (weights_folder / SFACE.filename, swapped)]
    assert found == ["RGB", "BGR"]


def test_a_network_with_another_scale_gets_its_own(settings_env, networks, shared, sface, faces, orl, tmp_path):
    path = shutil.copyfile(shared / "weights" / "dlib_resnet_112.onnx", tmp_path / "dlib.onnx")
    record = calibrate(path, faces, sface).record
    assert (record.input, record.lengths, record.prior.decisive) == (NetworkInput(), None, True)
    assert 0.3 < record.prior.radius < record.prior.apart < 0.5
    record_path(path).write_text(record.model_dump_json())
    with running_app(embedding_model=path) as api:
        enrol_people(api, first(orl, 5))
        answers = [identify(api, orl[f"s{number}"][2]).json()["identity"] for number in range(2, 10)]
        assert answers == ["s2", "s3", "s4", "s5", None, None, None, None]
        assert [compare(api, orl["s2"][0], orl[name][2]).json()["match"] for name in ("s2", "s3")] == [True, False]


def test_a_network_in_sfaces_place_is_not_taken_for_it(folder, tmp_path):
    (own := tmp_path / SFACE.filename).write_bytes(b"mine")
    arguments = ["weights", "calibrate", str(own), "--faces", str(folder)]
    result = CliRunner().invoke(cli, arguments, env={"KERNELFACE_WEIGHTS": str(tmp_path)})
    assert "another name or folder" in f"{result.output} {result.exception}"
    assert own.read_bytes() == b"mine"


def test_what_cannot_be_calibrated_is_refused_with_its_cause(weights_folder, sface, faces, tmp_path):
    def refusal(path, faces):
        with pytest.raises(KernelfaceError) as caught:
            calibrate(path, faces, sface)
        return caught.value.code

    (text := tmp_path / "text.onnx").write_text("not a network")
    nodes = [helper.make_node("Mul", ["given", "zero"], ["data"])]
    blind = edited_sface(weights_folder, tmp_path / "blind.onnx", [1, 3, 112, 112], nodes, zero=np.array(0, "f4"))
    assert refusal(weights_folder / SFACE.filename, replace(faces, images=faces.images[:38])) == Code.TOO_FEW_IMAGES
    assert refusal(text, faces) == refusal(blind, faces) == Code.WEIGHTS_INVALID
