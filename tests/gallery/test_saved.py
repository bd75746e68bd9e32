import json
import stat
from io import BytesIO
from pathlib import Path
from unittest.mock import Mock
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import pytest

from kernelface import KernelfaceError, Recogniser
from kernelface.errors import Code
from kernelface.recognition import model, texture
from kernelface.recognition import model as module
from tests.storage.recorded import recording_path
from tests.support.api import enrol_people, first, identify, photo
from tests.support.exports import exported, imported

# Saved by 0.2.0, from two ORL faces each of s1 to s3 and a photo of s4. Under `kfda`, s21 and s22 stand in for ears.
RELEASED = Path(__file__).parent / "files"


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
        patch.setattr(module, "extend_or_train", None)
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


def test_loading_extracts_no_descriptor_that_the_saved_recogniser_lacked(orl, path, weights_folder):
    def member_count():
        with ZipFile(path) as archive:
            return len(archive.namelist())

    recogniser = Recogniser("hybrid", weights=weights_folder)
    recogniser.enrol(["s1", "s1", "s2", "s2"], [*orl["s1"][:2], *orl["s2"][:2]])
    recogniser.save(path)
    saved = member_count()
    loaded = Recogniser.load(path, weights=weights_folder)
    loaded.save(path)
    assert member_count() == saved
    assert loaded.identify(orl["s2"][6]) == recogniser.identify(orl["s2"][6])


def test_an_empty_one_keeps_its_recipe(path):
    Recogniser("kpca", degree=3).save(path)
    loaded = Recogniser.load(path)
    assert (loaded.names, loaded.recipe.degree) == ([], 3)


@pytest.mark.parametrize("versioned", [texture, model])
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
    monkeypatch.setattr("os.fsync", Mock(side_effect=OSError("No space left on device")))
    with pytest.raises(OSError, match="No space"):
        recogniser.save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def make_a_bomb(path):
    with ZipFile(path, "a", ZIP_DEFLATED, compresslevel=1) as archive, archive.open("zeros", "w") as member:
        for _ in range(300):
            member.write(bytes(2**20))


def make_newer(members):
    members["manifest.json"] = json.dumps({"version": 99})


def drop_a_picture(members):
    del members[next(name for name in members if name.endswith(".png"))]


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (flip, Code.INVALID_ARCHIVE),
        (lambda path: path.write_bytes(path.read_bytes()[:-500]), Code.INVALID_ARCHIVE),
        (lambda path: rewritten(path, drop_a_picture), Code.INVALID_ARCHIVE),
        (make_a_bomb, Code.INVALID_ARCHIVE),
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


@pytest.mark.parametrize("recipe", ["hybrid", "kfda"])
def test_a_file_of_the_first_format_opens_whole_in_the_library_and_the_server(networks, api, orl, recipe):
    path, names = RELEASED / f"format_1_{recipe}.kernelface", ["s1", "s2", "s3", "s4 \u00e9\u4e8c"]
    loaded = Recogniser.load(path)
    assert (loaded.recipe.recipe, loaded.names) == (recipe, names)
    assert "images=7" in repr(loaded)
    assert len(imported(api, path.read_bytes()).images) == 7
    for number, name in [*enumerate(names, 1), (30, None)]:
        probe = orl[f"s{number}"][2]
        assert loaded.identify(probe).identity == identify(api, probe).json()["identity"] == name
    if recipe == "kfda":
        assert (
            loaded.identify(ear=orl["s22"][0]).identity == identify(api, ear=orl["s22"][0]).json()["identity"] == "s2"
        )


def test_the_library_and_the_server_open_each_others_file(networks, api, orl, path):
    recogniser = Recogniser()
    recogniser.enrol(["s1", "s2", "s3"], [orl["s1"][0], orl["s2"][0], photo((orl["s3"][0], 2))])
    recogniser.save(path)
    imported(api, path.read_bytes())
    path.write_bytes(exported(api))
    for probe in (orl["s3"][2], orl["s30"][0]):
        own, served = recogniser.identify(probe), identify(api, probe).json()
        assert (served["identity"], served["distance"]) == (own.identity, pytest.approx(own.distance, abs=1e-3))
        assert Recogniser.load(path).identify(probe) == own


def test_a_servers_namesakes_stay_apart_and_its_expired_stay_out(api, orl, path):
    enrol_people(api, first(orl, 4, 2))
    path.write_bytes(exported(api))

    def edit(members):
        manifest = json.loads(members["manifest.json"])
        for number, person in enumerate(manifest["identities"][:2], 1011):
            person.update(name="s1", external_id=str(number))
        manifest["identities"][2]["expires_at"] = "2020-01-01T00:00:00Z"
        manifest["images"] = [image for image in manifest["images"] if "/s4_" not in image["crop"]]
        members["manifest.json"] = json.dumps(manifest)

    rewritten(path, edit, ZIP_DEFLATED)
    with pytest.warns(UserWarning, match="1 of 3 people, whose erase date"):
        loaded = Recogniser.load(path)
    assert loaded.names == ["s1 (1011)", "s1 (1012)"]
    assert loaded.identify(orl["s2"][0]).identity == "s1 (1012)"


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_export_opens_in_the_library(path, version):
    with ZipFile(recording_path(version)) as recording:
        path.write_bytes(recording.read("default.export.zip"))
        probe = BytesIO(recording.read("probes/0.pgm"))
    loaded = Recogniser.load(path)
    assert (len(loaded.names), loaded.identify(probe).identity) == (5, "s1")
