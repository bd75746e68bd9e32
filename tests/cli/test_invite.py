import csv

from tests.support.api import problem


def test_the_command_writes_a_private_sheet_whose_links_a_restore_ends(run, api, tmp_path):
    api.post("/identities", params={"gallery": "club"}, json={"name": "Zoë", "metadata": {"email": "z@club.example"}})
    sheet, club = tmp_path / "links.csv", ("--gallery", "club")
    assert "--address" in run("invite", sheet, *club, status=1)
    assert not sheet.exists()

    assert "1 person" in run("invite", sheet, *club, "--address", "https://join.club.example", "--consent-text", "Yes?")
    assert sheet.stat().st_mode & 0o077 == 0
    (row,) = csv.DictReader(sheet.read_text("utf-8-sig").splitlines())
    address, key = row["url"].split("#")
    assert (row["name"], row["email"], address) == ("Zoë", "z@club.example", "https://join.club.example/invite")

    assert "already exists" in run("invite", sheet, *club, status=1)
    run("invite", tmp_path / "no-folder" / "links.xlsx", *club, status=1)
    assert api.get("/invitation", headers={"X-API-Key": key}).json()["consent_text"] == "Yes?"

    run("backup", tmp_path / "backup.zip")
    run("restore", tmp_path / "backup.zip", "--replace")
    assert problem(api.get("/invitation", headers={"X-API-Key": key})) == (401, "unauthorised")
    assert api.get("/identities", params={"gallery": "club"}).json()["total"] == 1


def test_a_backup_does_not_count_invitations_as_keys(run, api, tmp_path):
    api.post("/identities", json={"name": "Zoë"})
    run("invite", tmp_path / "links.csv", "--address", "https://join.club.example")
    assert "and 0 keys" in run("backup", tmp_path / "none.zip")
    run("keys", "create")
    assert "and 1 key." in run("backup", tmp_path / "one.zip")
    assert "The backup has no keys" in run("restore", tmp_path / "none.zip", "--replace")
