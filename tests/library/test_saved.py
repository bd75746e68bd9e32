import json
import stat
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import pytest

from kernelface import KernelfaceError, Recogniser
from kernelface.errors import Code
from kernelface.features import texture
from kernelface.library import recogniser as module
from kernelface.library import saved
from kernelface.matching import model_format
from tests.support.api import first, photo


def filled(orl, *arguments, **parameters):
    recogniser = Recogniser(*arguments, **parameters)
    for number, (name, images) in enumerate(first(orl, 10, 6).items()):
        has_ears = "modalities" in parameters and number % 2
        recogniser.enrol(name, images, ears=orl[f"s{number + 21}"][:6] if has_ears else None)
    recogniser.enrol("张伟 <b>", photo((orl["s12"][0], 2)))
    return recogniser


def rewritten(path, change=lambda members: None, compression=ZIP_STORED):
    with ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "club.kernelface"


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("kfda", {"modalities": ["face", "ear"]}), ("kfda", {"exact_limit": 50}), ("individual-klda", {"width": 2})],
)
def test_it_answers_the_same_without_a_fit_and_goes_on_enrolling(orl, path, monkeypatch, name, parameters):
    recogniser = filled(orl, name, **parameters)
    recogniser.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with monkeypatch.context() as patch:
        patch.setattr(module, "train", None)
        loaded = Recogniser.load(path)
        for probe in (orl["s2"][7], orl["s34"][0]):
            assert loaded.identify(probe) == recogniser.identify(probe)
    assert (loaded.names, loaded.recipe) == (recogniser.names, recogniser.recipe)
    assert loaded.enrol(["s1", "s13"], [orl["s1"][0], orl["s13"][0]]).added == 1
    assert loaded.identify(orl["s13"][0]).identity == "s13"


def test_a_recogniser_needs_its_network_to_load(orl, path, weights_folder, tmp_path):
    recogniser = Recogniser("neural", weights=weights_folder)
    recogniser.enrol(["s1", "s2"], [orl["s1"][0], orl["s2"][0]])
    recogniser.save(path)
    assert Recogniser.load(path, weights=weights_folder).identify(orl["s2"][6]) == recogniser.identify(orl["s2"][6])
    with pytest.raises(KernelfaceError) as refusal:
        Recogniser.load(path, weights=tmp_path)
    assert refusal.value.code == Code.WEIGHTS_MISSING


def test_an_empty_one_keeps_its_recipe(path):
    Recogniser("kpca", degree=3).save(path)
    loaded = Recogniser.load(path)
    assert (loaded.names, loaded.recipe.degree) == ([], 3)


@pytest.mark.parametrize("versioned", [texture, model_format])
def test_a_later_release_makes_descriptors_and_models_again(orl, path, monkeypatch, versioned):
    recogniser = filled(orl, "kfda", modalities=["face", "ear"])
    recogniser.save(path)
    monkeypatch.setattr(versioned, "VERSION", versioned.VERSION + 1)
    probe = {"image": orl["s2"][7], "ear": orl["s22"][7]}
    assert Recogniser.load(path).identify(**probe) == recogniser.identify(**probe)


def test_a_deleted_person_leaves_nothing_in_the_file(orl, path, tmp_path):
    recogniser = Recogniser("pca")
    recogniser.enrol(["kept", "erased"], [orl["s1"][0], orl["s2"][0]])
    recogniser.save(path)
    assert orl["s2"][0].tobytes() in path.read_bytes()
    recogniser.delete("erased")
    recogniser.save(path)
    assert b"erased" not in path.read_bytes() and orl["s2"][0].tobytes() not in path.read_bytes()
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_save_leaves_the_old_file(orl, path, monkeypatch):
    recogniser = filled(orl, "kfda")
    path.write_bytes(b"old")
    monkeypatch.setattr(saved, "_parts", None)
    with pytest.raises(TypeError):
        recogniser.save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def make_newer(members):
    members["recogniser.json"] = json.dumps({"format": 2})


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (flip, Code.INVALID_ARCHIVE),
        (lambda path: path.write_bytes(path.read_bytes()[:-500]), Code.INVALID_ARCHIVE),
        (lambda path: rewritten(path, lambda members: members.pop("0/crop.png")), Code.INVALID_ARCHIVE),
        (lambda path: rewritten(path, compression=ZIP_DEFLATED), Code.INVALID_ARCHIVE),
        (lambda path: rewritten(path, make_newer), Code.STORE_TOO_NEW),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(orl, path, damage, code):
    recogniser = Recogniser("kfda")
    recogniser.enrol("s1", orl["s1"][:2])
    recogniser.save(path)
    damage(path)
    with pytest.raises(KernelfaceError) as refusal:
        Recogniser.load(path)
    assert refusal.value.code == code
