"""`kernelface sync`."""

import json
import os

import pytest

from kernelface.cli import members
from tests.support.api import pgm, running_app
from tests.support.patterns import pattern
from tests.support.sheets import changes, listing, numbered, people


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_the_command_sends_only_new_photos_and_none_from_outside(run, settings_env, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for path, number in ((folder / "1.pgm", 1), (folder / "2.pgm", 2), (tmp_path / "outside.pgm", 3)):
        path.write_bytes(pgm(pattern(number)))
    (folder / "link.pgm").symlink_to(tmp_path / "outside.pgm")
    rows = ["1,s1,1.pgm,", "2,s2,photos\\2.PGM,", "3,s3,link.pgm,", f"4,s4,{tmp_path}/outside.pgm,"]
    (sheet := tmp_path / "members.csv").write_bytes(listing(*rows))

    assert "New: s1 (1)\nNew: s2 (2)\nNew: s3 (3), with no photo\n" in run("sync", sheet, "--photos", folder)
    assert run.stderr == "Reading 2 photos\n"
    (folder / "2.pgm").write_bytes(pgm(pattern(2, 1)))
    assert changes(json.loads(run("sync", sheet, "--photos", folder, "--json"))) == {"2": ["photo"]}
    assert run.stderr == "Reading 1 photo\n"
    assert "0 new, 0 changed, 4 unchanged" in run("sync", sheet, "--photos", folder)
    assert run.stderr == ""

    sheet.write_bytes(listing(rows[0]))
    assert "3 of 4 members are missing" in run("sync", sheet, "--missing", "erase", status=1)
    assert "3 missing (3 erased)" in run("sync", sheet, "--missing", "erase", typed="y\n")
    sheet.write_bytes(listing("1,s1,,01/02/2036"))
    assert "--date-order" in run("sync", sheet, status=1)
    with running_app() as api:
        assert people(api) == {"1": 1}


def test_a_held_change_exits_with_1_and_a_code_page_is_asked_for_once(run, settings_env, tmp_path):
    (sheet := tmp_path / "members.csv").write_bytes("external_id,name\n1,José\n".encode("cp1252"))
    assert "cp1252     José  (Western European)" in run("sync", sheet, status=1)
    assert "New: José (1)" in run("sync", sheet, "--encoding", "cp1252")
    sheet.write_bytes("external_id,name\n1,Zoë\n".encode("cp1252"))
    assert "Held: line 2, José (1): name José -> Zoë. The name is more than" in run("sync", sheet, status=1)
    assert "Changed: Zoë (1)" in run("sync", sheet, "--release", "1")


def test_a_blank_option_clears_its_remembered_choice(run, settings_env, tmp_path):
    (sheet := tmp_path / "members.csv").write_bytes(numbered(1))
    run("sync", sheet, "--worksheet", "Current")
    assert json.loads(run("sync", sheet, "--worksheet", "", "--json"))["choices"]["worksheet"] is None


def test_a_photo_is_read_again_only_once_it_has_changed(run, settings_env, tmp_path, monkeypatch):
    (path := tmp_path / "photos" / "1.pgm").parent.mkdir()
    (sheet := tmp_path / "members.csv").write_bytes(listing("1,s1,1.pgm,"))

    def sync_photo(shot, time):
        path.write_bytes(pgm(pattern(1, shot)))
        os.utime(path, (time, time))
        return run("sync", sheet, "--photos", path.parent)

    sync_photo(0, 1_000)
    with monkeypatch.context() as patch:
        patch.delattr(members, "_checksum")
        assert "1 unchanged" in run("sync", sheet, "--photos", path.parent)
    assert "1 changed" in sync_photo(1, 2_000)


def test_a_backup_keeps_the_choices_and_the_erased_files(run, settings_env, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    (folder / "1.pgm").write_bytes(pgm(pattern(1)))
    (sheet := tmp_path / "members.csv").write_bytes(listing("1,s1", header="No,name"))
    run("sync", sheet, "--photos", folder, "--column", "external_id=No")
    with running_app() as api:
        api.post("/identities/delete", json={"external_ids": ["1"]}).raise_for_status()
        run("backup", tmp_path / "backup.zip")
        api.delete("/galleries/default").raise_for_status()
    run("restore", tmp_path / "backup.zip")
    assert "Left out: line 2, s1 (1), photos/1.pgm" in run("sync", sheet, "--photos", folder)


def test_yes_does_not_erase_the_end_of_a_list_that_may_be_cut(run, settings_env, tmp_path):
    (sheet := tmp_path / "members.csv").write_bytes(numbered(20))
    run("sync", sheet)
    sheet.write_bytes(numbered(10))
    assert "0 missing, 0 skipped, 10 held" in run("sync", sheet, "--missing", "erase", "--yes", status=1)
    assert "(10 erased)" in run("sync", sheet, "--missing", "erase", typed="y\n")
