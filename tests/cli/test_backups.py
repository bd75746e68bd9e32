import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from zipfile import ZipFile

import pytest
from sqlalchemy import text

from kernelface.settings import Settings
from kernelface.store.backup import copied_tables
from kernelface.store.database import FORMAT_VERSION, Database, stored_format
from kernelface.store.tables import webhooks
from tests.storage.recorded import lay_out, recording_path
from tests.support.api import enrol, enrol_people, identify, operators_app, problem, running_app, zipped
from tests.support.patterns import pattern, patterned_people
from tests.support.server import Server, environment
from tests.support.stores import locked

PAST = "2020-01-01T00:00:00+00:00"


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "backup.zip"


@pytest.fixture
def club(api):
    ids = enrol_people(api, patterned_people(3, shots=2))
    api.patch(f"/identities/{ids['s1']}", json={"external_id": "1011", "metadata": {"plan": "é\n", "big": 10**30}})
    api.patch("/galleries/default", json={"keep_checkins_days": 30})
    identify(api, pattern(1), checkin=True)
    return ids


def stored():
    """The store's format, and every row that a restore must bring back as it was."""
    with closing(Database(Settings())) as database, database.copying() as connection:
        version = stored_format(connection)
        rows = {
            name: sorted(
                repr({k: v for k, v in row._mapping.items() if k not in ("token", "epoch", "checkin_history")})
                for row in connection.execute(table.select())
                if row._mapping.get("action") != "restore"
            )
            for name, table in copied_tables(version).items()
        }
    return version, rows


def names(api):
    return [person["name"] for person in api.get("/identities").json()["items"]]


def use_new_sqlite_store(monkeypatch, folder):
    monkeypatch.delenv("KERNELFACE_DATABASE_URL", raising=False)
    monkeypatch.setenv("KERNELFACE_STORE", str(folder))


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_store_is_backed_up_and_restored_as_it_is(settings_env, run, copy, tmp_path, monkeypatch, version):
    with ZipFile(recording_path(version)) as recording:
        lay_out(recording, settings_env)
    before = stored()
    for command in (["people", "list"], ["keys", "list"], ["export", tmp_path / "a.zip"]):
        assert "kernelface upgrade" in run(*command, status=1)
    assert "2 galleries" in run("backup", copy)
    assert stored() == before and before[0] == version

    assert f"from format {version} to format {FORMAT_VERSION}" in run("upgrade")
    assert "Nothing to migrate" in run("upgrade")
    assert "s1" in run("people", "list")
    assert f"format {version}" in run("restore", copy, "--replace")
    assert stored() == before
    with operators_app() as api:
        assert enrol(api, "s50", [pattern(50)]).status_code == 201

    use_new_sqlite_store(monkeypatch, tmp_path / "other")
    run("restore", copy)
    assert stored() == before


def test_serve_says_that_it_migrates(settings_env):
    with ZipFile(recording_path(2)) as recording:
        lay_out(recording, settings_env)
    with Server(settings_env) as server:
        said = [json.loads(line)["message"] for line in server.log().splitlines() if "Migrating" in line]
    assert len(said) == 1 and f"from format 2 to format {FORMAT_VERSION}" in said[0]


def test_a_restore_brings_back_everything_and_a_running_server_follows(networks, api, run, copy, orl):
    ids = enrol_people(api, {f"s{number}": orl[f"s{number}"][:2] for number in (1, 2, 3)})
    key = {"X-API-Key": run("keys", "create", "--role", "manage").strip()}
    api.headers.update(key)
    answer = identify(api, orl["s2"][5]).json()
    run("backup", copy)
    before = stored()
    assert copy.stat().st_mode & 0o077 == 0
    assert api.delete(f"/identities/{ids['s2']}").status_code == 204
    assert enrol(api, "s9", orl["s9"][:1]).status_code == 201

    assert "--replace" in run("restore", copy, status=1)
    run("restore", copy, typed="n\n", status=1)
    assert names(api) == ["s1", "s3", "s9"]
    run("restore", copy, typed="y\n")
    assert stored() == before
    assert identify(api, orl["s2"][5]).json() == answer
    assert api.get("/audit").json()["items"][0]["action"] == "restore"


def test_a_backup_from_before_the_first_key_does_not_reopen_the_store(api, club, run, copy):
    run("backup", copy)
    run("keys", "create", "--role", "manage")
    for _ in range(2):
        run("restore", copy, "--replace")
        assert problem(api.get("/identities")) == (401, "unauthorised")
    api.headers["X-API-Key"] = run("keys", "create", "--role", "manage").strip()
    assert names(api) == ["s1", "s2", "s3"]


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION))
def test_a_running_server_migrates_a_restored_store_of_an_older_format(settings_env, run, copy, version):
    with ZipFile(recording_path(version)) as recording:
        lay_out(recording, settings_env)
    run("backup", copy)
    with operators_app() as api:
        people = names(api)
        run("restore", copy, "--replace")
        assert api.get("/readyz").json().get("code") in (None, "not_ready")  # a recording may need the networks
        assert names(api) == people
    assert stored()[0] == FORMAT_VERSION


def test_a_backup_moves_a_store_to_the_other_database(club, run, copy, tmp_path, monkeypatch):
    run("backup", copy)
    before = stored()
    with monkeypatch.context() as elsewhere:
        use_new_sqlite_store(elsewhere, tmp_path / "other")
        run("restore", copy)
        run("backup", copy)
    run("restore", copy, "--replace")
    assert stored() == before


def test_no_number_of_a_check_in_is_given_twice(api, club, run, copy, settings_env, tmp_path, monkeypatch):
    def number_of_next(api, person):
        identify(api, pattern(person), checkin=True)
        with closing(Database(Settings())) as database, database.read() as connection:
            return connection.scalar(text("SELECT max(id) FROM checkins"))

    api.delete(f"/identities/{club['s1']}")  # and the first check-in
    run("backup", copy)
    assert number_of_next(api, 2) == 2
    run("restore", copy, "--replace")
    assert number_of_next(api, 2) == 3
    use_new_sqlite_store(monkeypatch, tmp_path / "other")
    run("restore", copy)
    with running_app() as other:
        assert number_of_next(other, 2) == 2


def follow(api, cursor=""):
    return api.get("/checkins", params={"cursor": cursor})


def test_a_cursor_from_before_a_restore_or_an_import_is_refused(api, club, run, copy):
    run("backup", copy)
    cursor = follow(api).json()["follow_cursor"]
    run("restore", copy, "--replace")
    assert problem(follow(api, cursor))[1] == "stale_cursor"

    run("export", copy)
    api.post("/identities/delete", json={"identity_ids": list(club.values())})
    cursor = follow(api).json()["follow_cursor"]
    run("import", copy)
    assert problem(follow(api, cursor))[1] == "stale_cursor"
    assert [row["identity"] for row in follow(api).json()["items"]] == ["s1"]


def test_a_store_that_is_upgraded_again_has_another_history(settings_env, run, copy):
    with ZipFile(recording_path(2)) as recording:
        lay_out(recording, settings_env)
    run("backup", copy)
    with operators_app() as api:
        cursor = follow(api).json()["follow_cursor"]
    run("restore", copy, "--replace")
    with operators_app() as api:
        assert problem(follow(api, cursor))[1] == "stale_cursor"


def test_an_imported_check_in_is_not_left_for_the_webhook(api, club, run, copy):
    run("export", copy)
    api.post("/identities/delete", json={"identity_ids": list(club.values())})
    store = api.app.state.backend.store
    with store.changing("default") as change:
        row = {"url": "", "secret": "", "delivered_id": 0, "failures": 0, "not_before": 0, "disabled": True}
        change.connection.execute(webhooks.insert(), row | {"gallery_id": change.gallery_id()})
    assert "1 check-in" in run("import", copy)
    with store.database.read() as connection:
        assert connection.execute(webhooks.select()).one().delivered_id == 2


@pytest.mark.parametrize(
    ("options", "typed", "left"),
    [([], "yes\nkeep\n", ["s1", "s2", "s3"]), (["--expired", "erase"], "", ["s2", "s3"])],
)
def test_nobody_is_erased_unasked_for_an_old_date(settings_env, run, copy, options, typed, left):
    with running_app() as api:
        ids = enrol_people(api, patterned_people(3, shots=1))
        api.patch(f"/identities/{ids['s1']}", json={"external_id": "1011", "expires_at": "2999-01-01T00:00:00Z"})

    def set_date(date):
        with locked(settings_env) as connection:
            connection.execute(text("UPDATE identities SET expires_at = :date WHERE name = 's1'"), {"date": date})

    set_date(PAST)
    run("backup", copy)
    set_date(None)
    renewed = stored()
    refusal = run("restore", copy, "--replace", status=1)
    assert all(word in refusal for word in ("s1", "1011", PAST, "--expired keep")) and "s2" not in refusal
    assert stored() == renewed

    run("restore", copy, "--replace", *options, typed=typed)
    run("export", copy)  # which erases those who are due
    with running_app() as api:
        assert names(api) == left


def test_a_restore_ends_the_invitations_that_a_backup_holds(api, club, run, copy, settings_env):
    """Backups used to include invitations."""
    link = api.post(f"/identities/{club['s1']}/invitation").raise_for_status().json()["url"]
    invited = {"X-API-Key": link.partition("#")[2]}
    assert api.get("/invitation", headers=invited).is_success
    run("backup", copy)
    with ZipFile(copy) as archive, locked(settings_env) as connection:
        files = {name: archive.read(name) for name in archive.namelist()}
        invitation = connection.execute(copied_tables(FORMAT_VERSION)["gallery_keys"].select()).one()
    contents = json.loads(files["backup.json"])
    contents["tables"]["gallery_keys"]["rows"] = 1
    files["backup.json"] = json.dumps(contents).encode()
    files["tables/gallery_keys"] = f"{json.dumps(list(invitation))}\n".encode()
    copy.write_bytes(zipped(files))

    run("restore", copy, "--replace")
    assert problem(api.get("/invitation", headers=invited)) == (401, "unauthorised")


def test_a_faulty_backup_changes_nothing(club, run, copy, tmp_path):
    run("backup", copy)
    run("export", tmp_path / "export.zip")
    before, good = stored(), copy.read_bytes()
    with ZipFile(copy) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    newer = json.loads(files["backup.json"]) | {"store_format": FORMAT_VERSION + 1}
    flipped = good.replace(b"IDAT", b"IDAU", 1)
    for data, message in (
        (good[:-100], "cut short"),
        (flipped, "pictures is damaged"),
        (zipped(files | {"tables/checkins": b""}), "checkins is incomplete"),
        (zipped(files | {"tables/images": files["tables/images"] * 2}), "images is"),
        (zipped(files | {"backup.json": json.dumps(newer).encode()}), "Upgrade kernelface"),
        ((tmp_path / "export.zip").read_bytes(), "kernelface import"),
    ):
        copy.write_bytes(data)
        assert message in run("restore", copy, "--replace", status=1)
    assert stored() == before


def test_a_damaged_store_is_to_be_moved_aside(club, run, copy, tmp_path, monkeypatch):
    run("backup", copy)
    assert "kernelface restore" in run("import", copy, status=1)
    use_new_sqlite_store(monkeypatch, tmp_path)
    (tmp_path / "kernelface.db").write_bytes(b"not a database" * 100)
    assert "move that folder aside" in run("restore", copy, "--replace", status=1)


def test_only_a_server_on_this_machine_may_be_named(club, run, copy, monkeypatch):
    monkeypatch.setenv("KERNELFACE_URL", "https://faces.example")
    assert "KERNELFACE_URL" in run("backup", copy, status=1)
    monkeypatch.setenv("KERNELFACE_URL", "http://127.0.0.1:8000")
    run("backup", copy)


def test_a_backup_loads_no_recognition_code(club, settings_env, copy):
    script = (
        "import atexit, sys; from kernelface.cli.commands import main\n"
        "atexit.register(lambda: print('numpy' in sys.modules)); main()"
    )
    command = [sys.executable, "-c", script, "backup", str(copy)]
    finished = subprocess.run(command, env=environment(settings_env), capture_output=True, text=True, check=True)
    assert finished.stdout.splitlines()[-1] == "False"


STOPPED_WHILE_WRITING = """
import os, sys
from kernelface.cli.commands import main
stop, nameless = int(sys.argv.pop(1)), sys.argv.pop(1) == "True"
if not nameless:
    vars(os).pop("O_TMPFILE", None)
os.fsync = lambda _: os.kill(os.getpid(), stop)
main()
"""


@pytest.mark.parametrize(
    ("command", "stop", "nameless"), [("export", signal.SIGTERM, False), ("backup", signal.SIGKILL, True)]
)
def test_a_stopped_command_leaves_only_the_older_file(club, settings_env, tmp_path, command, stop, nameless):
    folder = tmp_path / "copies"
    folder.mkdir()
    if nameless:
        try:
            os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
        except (AttributeError, OSError):
            pytest.skip("this file system has no nameless files")
    (folder / "faces.zip").write_bytes(b"older")
    arguments = [sys.executable, "-c", STOPPED_WHILE_WRITING, str(int(stop)), str(nameless), command, "faces.zip"]
    ended = subprocess.run(arguments, cwd=folder, env=environment(settings_env), timeout=120)
    assert ended.returncode in (-stop, 128 + stop)
    assert [file.read_bytes() for file in folder.iterdir()] == [b"older"]
