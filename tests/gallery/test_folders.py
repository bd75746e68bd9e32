import pytest

from kernelface.gallery.folders import read_folder, read_layout

LAYOUTS = [
    {"s1/1.pgm": "s1"},
    {"a/b/s1/1.pgm": "s1", "a/b/s2/1.JPG": "s2"},
    {"faces/s1/1": "s1", "faces/s2/1": "s2"},
    {"faces/s1/1.pgm": "s1", "faces/s2/1.pgm": "s2", "faces/s2/2": "s2", "faces/logo.png": None, "top.png": None},
    {"faces/s1/1.pgm": "s1", "faces/s2/1.pgm": "s2", "docs/consent.pdf": None, "docs/old/consent.pdf": None},
    {"faces/s1/1.pgm": "s1", "faces/list.csv": None, "faces/list.xlsx": None},
    {"s1/1.pgm": "s1", "s1/old/2.pgm": None, "s1/old/3.pgm": None},
    {"s1/1.pgm": "s1", "s1/2024/2.pgm": None},
    {"s1/1.pgm": "s1", "staff/s2/1.pgm": None},
    {"s1/1.pgm": "s1", "loose.jpg": None},
    {"club/s1/1.pgm": "s1", "club/loose.jpg": None},
    {"club/s1/1.pgm": "s1", "club/s1/2.pgm": "s1", "club/loose.jpg": None},
]


def layout_of(paths, name_from=None):
    return read_layout({path: path.split("/") for path in paths}, name_from)


def owners_of(paths, name_from=None):
    return [layout_of(paths, name_from).owners().get(path) for path in paths]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_picture_belongs_to_the_person_folder_that_it_lies_in(layout):
    assert (owners_of(layout), layout_of(layout).is_flat) == (list(layout.values()), False)


@pytest.mark.parametrize("wrapper", ["", "Gym/", "2026/Gym/"])
@pytest.mark.parametrize(
    "names",
    [
        ["1011", "1012"],
        ["s1", "s2", "s3"],
        ["First Member", "1011"],
        ["first_one", "J. Other"],
        ["张三", "李四"],
        ["first", "second", "third", "fourth", "fifth", "sixth"],
    ],
)
def test_files_named_after_people_are_never_one_person_unasked(wrapper, names):
    paths = [f"{wrapper}{name}.jpg" for name in names]
    unasked = layout_of(paths)
    assert (owners_of(paths), unasked.is_flat) == ([None] * len(names), True)
    assert "name_from=file" in unasked.reason
    assert owners_of(paths, "file") == names
    assert set(owners_of(paths, "folder")) == {"Gym" if wrapper else None}


@pytest.mark.parametrize(
    "names",
    [
        ["1", "2", "10"],
        ["0001", "0002"],
        ["IMG_1011", "IMG_1012", "DSC00017"],
        ["20260102_101500", "Screenshot 2026-01-02 at 10.15"],
        ["front", "left", "glasses"],
        ["s1_A", "S1 smiling"],
        ["Portrait"],
    ],
)
def test_shots_in_a_lone_folder_are_one_person(names):
    assert owners_of([f"s1/{name}.jpg" for name in names]) == ["s1"] * len(names)


@pytest.mark.parametrize("folder", ["portraits", "Badge photos 2026", "STAFF", "s1/pictures"])
def test_a_lone_folder_named_as_a_collection_is_nobody(folder):
    assert layout_of([f"{folder}/1.jpg", f"{folder}/2.jpg"]).is_flat


def test_one_file_name_in_two_folders_is_not_one_person():
    paths = ["staff/1.jpg", "guests/1.png", "staff/s2.jpg", "staff/s2.png", "guests/s3.jpg"]
    assert owners_of(paths, "file") == [None, None, "s2", "s2", "s3"]


def test_a_folder_on_disk_is_read_by_the_same_rule(tmp_path):
    for path in ("staff/s10/1.jpg", "staff/s2/10.jpg", "staff/s2/9.jpg", "staff/s2/Thumbs.db", "logo.png"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    people, skipped, _ = read_folder(tmp_path)
    assert [(name, [path.name for path in paths]) for name, paths in people.items()] == [
        ("s2", ["9.jpg", "10.jpg"]),
        ("s10", ["1.jpg"]),
    ]
    assert skipped == [tmp_path / "logo.png"]
