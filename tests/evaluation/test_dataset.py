import pytest

from kernelface.errors import Code, KernelfaceError
from kernelface.evaluation.dataset import read_dataset
from kernelface.gallery.folders import read_folder
from tests.evaluation.folders import faces, write


def noted(dataset):
    return {(note.kind, note.subject) for note in dataset.notes}


def positions(dataset):
    return {person: [dataset.images.index(image) for image in images] for person, images in dataset.people.items()}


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
    assert list(dataset.people) == ["s1"]
    assert [image.name for image in dataset.on_side("stranger")] == ["strangers/s2/1.pgm", "strangers/x.png"]


def test_a_probed_person_who_is_not_enrolled_is_a_stranger(tmp_path, orl):
    dataset = read_dataset(write(tmp_path, faces(orl, [1], [1], "enrol/") | faces(orl, [1, 2], [2], "probe/")))
    assert [image.side for image in dataset.images] == ["enrol", "probe", "stranger"]
    assert noted(dataset) == {("never_enrolled", "s2")}


@pytest.mark.parametrize("under", ["", "staff/", "2026/staff/"])
def test_it_finds_the_people_that_enrol_finds(tmp_path, orl, under):
    write(tmp_path, faces(orl, range(1, 7), [1, 2], under) | {f"{under}s1/old/3.pgm": orl["s1"][2]})
    dataset, enrolled = read_dataset(tmp_path), read_folder(tmp_path)
    found = {name: [image.source for image in images] for name, images in dataset.people.items()}
    assert list(found) == ["s1", "s2", "s3", "s4", "s5", "s6"]
    assert found == enrolled.people
    assert noted(dataset) == {("no_person", f"{under}s1/old/3.pgm")}


@pytest.mark.parametrize(
    "under",
    [
        ("set/enrol/", "set/probe/", "set/strangers/"),
        ("enrol/staff/", "probe/staff/", "strangers/a/b/"),
        ("staff/", "staff/", "staff/strangers/"),
        ("staff/", "staff/", "strangers/"),
    ],
)
def test_wrapping_folders_hide_neither_people_nor_sides(tmp_path, orl, under):
    images = faces(orl, [1, 2], [1], under[0]) | faces(orl, [1, 2], [2], under[1]) | faces(orl, [3], [1], under[2])
    dataset = read_dataset(write(tmp_path, images))
    assert {name: len(images) for name, images in dataset.people.items()} == {"s1": 2, "s2": 2}
    assert len(dataset.on_side("stranger")) == 1


def test_files_named_after_people_need_saying_so(tmp_path, orl):
    write(tmp_path, {f"{side}/s{n}.png": orl[f"s{n}"][i] for i, side in enumerate(["enrol", "probe"]) for n in (1, 2)})
    with pytest.raises(KernelfaceError, match="--name-from file"):
        read_dataset(tmp_path)
    assert positions(read_dataset(tmp_path, name_from="file")) == {"s1": [0, 2], "s2": [1, 3]}


def test_ears_pair_by_order(tmp_path, orl):
    ears = write(tmp_path / "ears", {"s1/e10.png": orl["s9"][0], "s1/e9.png": orl["s9"][1]})
    dataset = read_dataset(write(tmp_path / "faces", faces(orl, [1], [1, 2, 3])), ears)
    assert [image.ear.source.name for image in dataset.images] == ["e9.png", "e10.png"]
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


@pytest.mark.parametrize(
    ("pattern", "people"),
    [
        ("subject0{}_{}.png", ["subject01", "subject02"]),
        ("subject0{}.pose{}", ["subject01", "subject02"]),
        ("yaleB0{}_P00A+00{}E+00.pgm", ["yaleB01", "yaleB02"]),
        ("M-00{}-{}.bmp", ["M-001", "M-002"]),
        ("{}-{}.jpg", ["1", "2"]),
    ],
)
def test_a_flat_folder_names_its_people(tmp_path, orl, pattern, people):
    image = (write(tmp_path / "one", faces(orl, [1], [1])) / "s1" / "1.pgm").read_bytes()
    names = [pattern.format(person, number) for person in (1, 2) for number in (2, 10)]
    dataset = read_dataset(write(tmp_path / "flat", dict.fromkeys([*names, "logo.png"], image)))
    assert positions(dataset) == {people[0]: [0, 1], people[1]: [2, 3]}
    assert [image.name for image in dataset.images] == names
    assert noted(dataset) == {("no_person", "logo.png")}


def test_flat_files_may_have_full_names_and_sides(tmp_path, orl):
    names = ["enrol/Ann_Lee_0001.png", "enrol/Ann_Li_0001.png", "probe/Ann_Lee (2).png", "probe/Ann_Li (2).png"]
    dataset = read_dataset(write(tmp_path, dict.fromkeys(names, orl["s1"][0])))
    assert positions(dataset) == {"Ann_Lee": [0, 2], "Ann_Li": [1, 3]}


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        (["cam1_ann_1", "cam1_bob_1", "cam2_ann_1"], "could be cam1 or cam1_ann"),
        (["IMG_0001", "IMG_0002"], "folder for each person"),
        (["Ann_Lee", "Ann_Li", "Bob_Lee"], "--name-from file"),
    ],
)
def test_flat_names_are_not_guessed(tmp_path, orl, names, advice):
    with pytest.raises(KernelfaceError, match=advice):
        read_dataset(write(tmp_path, {f"{name}.png": orl["s1"][0] for name in names}))
