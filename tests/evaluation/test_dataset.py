import pytest

from kernelface.errors import Code, KernelfaceError
from kernelface.evaluation.dataset import read_dataset
from tests.evaluation.folders import faces, write


def noted(dataset):
    return {(note.kind, note.subject) for note in dataset.notes}


def test_files_come_in_natural_order_without_clutter(tmp_path, orl):
    clutter = dict.fromkeys(["README", "s2/Thumbs.db", "s2/.DS_Store", "__MACOSX/s2/._1.pgm"], b"x")
    dataset = read_dataset(write(tmp_path, faces(orl, [10, 2], [10, 2]) | clutter))
    assert [image.name for image in dataset.images] == ["s2/2.pgm", "s2/10.pgm", "s10/2.pgm", "s10/10.pgm"]
    assert dataset.notes == []


def test_files_that_cannot_be_used_are_noted(tmp_path, orl):
    others = {"s1/clip.mov": b"no image", "s1/empty.png": b"", "loose.png": orl["s2"][0]}
    dataset = read_dataset(write(tmp_path, faces(orl, [1], [1]) | others))
    assert len(dataset.images) == 1
    assert noted(dataset) == {("unreadable", "s1/clip.mov"), ("unreadable", "s1/empty.png"), ("no_person", "loose.png")}


@pytest.mark.parametrize("under", [("", ""), ("enrol/", "probe/"), ("Enroll/", "Probe/")])
def test_strangers_may_be_flat_or_in_folders(tmp_path, orl, under):
    images = faces(orl, [1], [1], under[0]) | faces(orl, [1], [2], under[1]) | faces(orl, [2], [1], "strangers/")
    dataset = read_dataset(write(tmp_path, images | {"strangers/x.png": orl["s3"][0]}))
    assert list(dataset.rows_by_person()) == ["s1"]
    assert [dataset.images[row].name for row in dataset.rows_on("stranger")] == [
        "strangers/s2/1.pgm",
        "strangers/x.png",
    ]


def test_a_probed_person_who_is_not_enrolled_is_a_stranger(tmp_path, orl):
    dataset = read_dataset(write(tmp_path, faces(orl, [1], [1], "enrol/") | faces(orl, [1, 2], [2], "probe/")))
    assert [image.side for image in dataset.images] == ["enrol", "probe", "stranger"]
    assert noted(dataset) == {("never_enrolled", "s2")}


def test_ears_pair_by_order(tmp_path, orl):
    ears = write(tmp_path / "ears", {"s1/e10.png": orl["s9"][0], "s1/e9.png": orl["s9"][1]})
    dataset = read_dataset(write(tmp_path / "faces", faces(orl, [1], [1, 2, 3])), ears)
    assert [image.ear.name for image in dataset.images] == ["e9.png", "e10.png"]
    assert noted(dataset) == {("unpaired", "s1/3.pgm")}


def test_ears_of_other_people_are_refused(tmp_path, orl):
    with pytest.raises(KernelfaceError) as refusal:
        read_dataset(write(tmp_path / "faces", faces(orl, [1], [1])), write(tmp_path / "ears", faces(orl, [2], [1])))
    assert refusal.value.code == Code.UNPAIRED_EARS


@pytest.mark.parametrize("names", [[], ["1.png"], ["enrol/a/1.png"], ["strangers/1.png"]])
def test_a_folder_with_nobody_to_evaluate_is_refused(tmp_path, orl, names):
    with pytest.raises(KernelfaceError) as refusal:
        read_dataset(write(tmp_path, dict.fromkeys(names, orl["s1"][0])))
    assert refusal.value.code == Code.INVALID_DATASET
