import struct
import zlib
from io import BytesIO
from zipfile import ZipFile, ZipInfo

import pytest

from tests.support.api import pgm, problem, zipped

WINDOWS, UNIX = 0, 3


def send(api, archive, **params):
    return api.post("/enrol/archive", files={"archive": ("faces.zip", archive)}, params=params)


def names(response):
    return [person["name"] for person in response.json()["identities"]]


def with_raw_name(raw, image, extra=b"", system=WINDOWS):
    """A zip whose one name is these bytes, with no UTF-8 flag, as Windows and macOS write it."""
    buffer, placeholder = BytesIO(), "#" * len(raw)
    with ZipFile(buffer, "w") as archive:
        member = ZipInfo(placeholder)
        member.extra, member.create_system = extra, system
        archive.writestr(member, pgm(image))
    return buffer.getvalue().replace(placeholder.encode(), raw)


def test_wrapping_folders_and_clutter_are_seen_through_in_one_fit(api, orl):
    files = {
        "Photos/club/s1/1.pgm": orl["s1"][0],
        "Photos/club/s1/2.pgm": orl["s1"][1],
        "Photos/club/s1/Thumbs.db": b"x",
        "Photos/club/张伟/1.pgm": orl["s2"][0],
        "Photos/club/张伟/broken.jpg": b"x",
        "Photos/club/empty/": b"",
        "Photos/club/README.txt": b"x",
        "Photos/club/.DS_Store": b"x",
        "Photos/club/cover.pgm": orl["s3"][0],
        "__MACOSX/Photos/club/s1/._1.pgm": b"x",
    }
    response = send(api, zipped(files))
    assert names(response) == ["s1", "张伟"]
    assert {file["filename"]: file["code"] for file in response.json()["skipped"]} == {
        "Photos/club/cover.pgm": "no_person_folder",
        "Photos/club/张伟/broken.jpg": "unsupported_image",
    }
    assert response.json()["model_revision"] == 1


def test_one_person_is_not_taken_for_a_wrapping_folder(api, orl):
    assert names(send(api, zipped({"s1/1.pgm": orl["s1"][0]}))) == ["s1"]
    assert names(send(api, zipped({"all\\s2\\1.pgm": orl["s2"][0]}))) == ["s2"]


def test_groups_of_people_are_not_enrolled_as_one_person(api, orl):
    response = send(api, zipped({"staff/s1/1.pgm": orl["s1"][0], "guests/s2/1.pgm": orl["s2"][0]}))
    assert problem(response) == (422, "no_usable_image")
    assert {file["code"] for file in response.json()["skipped"]} == {"no_person_folder"}


@pytest.mark.parametrize(("name", "expected"), [("Zoe\u0308", "Zo\u00eb"), ("Юя Łę", "Юя Łę"), ("谢伟", "谢伟")])
def test_macos_writes_utf8_without_saying_so(api, orl, name, expected):
    assert names(send(api, with_raw_name(f"{name}/1.pgm".encode(), orl["s1"][0], system=UNIX))) == [expected]


def test_only_the_name_of_the_person_must_be_readable(api, orl):
    assert names(send(api, with_raw_name("照片/s1/正面.pgm".encode("cp936"), orl["s1"][0]))) == ["s1"]


def test_the_unicode_path_field_counts_only_for_the_name_it_was_made_for(api, orl):
    raw, text = "张伟/1.pgm".encode("cp936"), "张伟/1.pgm".encode()
    extra = struct.pack("<HHBI", 0x7075, 5 + len(text), 1, zlib.crc32(raw)) + text
    assert names(send(api, with_raw_name(raw, orl["s1"][0], extra))) == ["张伟"]
    assert names(send(api, with_raw_name(b"s2/1.pgm", orl["s2"][0], extra))) == ["s2"]


def test_conflicts_within_a_zip_are_reported_for_each_file(api, orl):
    response = send(api, zipped({"A/1.pgm": orl["s1"][0], "a/1.pgm": orl["s2"][0], "b/1.pgm": orl["s1"][0]}))
    assert names(response) == ["A"]
    assert [file["code"] for file in response.json()["skipped"]] == ["name_conflict", "enrolled_as_other"]


def test_what_is_not_a_whole_zip_is_refused(api, orl):
    for data in (b"", b"text", zipped({"s1/1.pgm": orl["s1"][0]})[:-30]):
        assert problem(send(api, data)) == (422, "invalid_archive")


def test_a_huge_directory_is_refused_unread(api):
    assert problem(send(api, zipped({f"{number}{'x' * 60_000}": b"" for number in range(150)}))) == (
        413,
        "too_many_files",
    )


@pytest.mark.parametrize("folder", ["", "badges/"])
def test_badge_photos_are_enrolled_by_their_file_names_only_when_asked(api, orl, folder):
    archive = zipped({f"{folder}1011.pgm": orl["s1"][0], f"{folder}Member Two.pgm": orl["s2"][0]})
    unasked = send(api, archive)
    assert problem(unasked) == (422, "no_usable_image")
    assert "name_from=file" in unasked.json()["detail"]
    assert names(send(api, archive, name_from="file")) == ["1011", "Member Two"]


def test_a_layout_is_previewed_by_the_same_rule(api):
    def preview(*paths, **options):
        answer = api.post("/enrol/layout", json={"paths": paths} | options).json()
        return [item["identity"] or item["code"] or item["ignored"] for item in answer["items"]], answer["flat"]

    assert preview("s1/1.jpg", "loose.jpg", "s1/.DS_Store", "") == (["s1", "no_person_folder", True, True], False)
    assert preview("s1.jpg", "s2.jpg") == (["no_person_folder"] * 2, True)
    assert preview("s1.jpg", "s2.jpg", name_from="file") == (["s1", "s2"], False)
    assert preview() == ([], False)


def test_a_lone_folder_whose_faces_disagree_is_told_of_the_option(networks, api, orl):
    response = send(api, zipped({f"gym/{number}.pgm": orl[f"s{number}"][0] for number in range(1, 6)}))
    assert problem(response) == (422, "no_usable_image")
    assert "name_from=file" in response.json()["detail"]
