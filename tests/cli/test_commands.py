import json
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from zipfile import ZipFile

import pytest

from kernelface.cli import terminal
from kernelface.settings import Settings
from tests.support.api import enrol, enrol_people, first, identify, pgm, photo, running_app, zipped
from tests.support.hub import serving
from tests.support.server import COMMAND, Server, environment, free_port


@pytest.fixture
def folder(tmp_path, orl):
    for name, faces in {"s1": orl["s1"], "[bold]x": orl["s2"], "张伟": orl["s3"]}.items():
        (tmp_path / "faces" / name).mkdir(parents=True)
        for number, face in enumerate(faces[:3], 1):
            (tmp_path / "faces" / name / f"{number}.pgm").write_bytes(pgm(face))
    (tmp_path / "faces" / "s1" / "Thumbs.db").write_bytes(b"x")
    (tmp_path / "faces" / "s1" / "broken.jpg").write_bytes(b"x")
    return tmp_path / "faces"


def test_enrol_identify_list_and_delete(settings_env, run, folder):
    with (folder / "s1" / "2-huge.jpg").open("wb") as file:
        file.truncate(48 * 2**20)  # it fills a request, so s1's pictures take two
    output = run("enrol", folder)
    assert "Skipped s1/broken.jpg" in output
    assert "Enrolled 9 images of 3 people" in output
    assert "9 already there" in run("enrol", folder)

    probes = folder / "张伟" / "1.pgm", folder / "s1" / "broken.jpg"
    assert json.loads(run("identify", probes[0], "--json"))[0]["identity"] == "张伟"
    assert "not" in run("identify", *probes, status=1).splitlines()[-1]
    assert "[bold]x" in run("people", "list")
    run("people", "delete", "[bold]x", "--yes")
    assert [person["name"] for person in json.loads(run("people", "list", "--json"))] == ["s1", "张伟"]
    assert "people list" in run("people", "delete", "nobody", "--yes", status=1)
    assert "current" in run("tune")


def test_the_model_is_shown_and_its_recipe_changed(settings_env, run, folder):
    run("enrol", folder)
    shown = run("model", "show")
    assert "kfda" in shown and "9 images of 3 people" in shown and "held-out members named" in shown
    assert json.loads(run("model", "set", "kpca:degree=3", "--json"))["recipe"] == "kpca"
    assert "Name one recipe" in run("model", "set", "pca,lda", status=1)


def test_commands_reach_a_server_with_its_key(tmp_path, run, folder, monkeypatch):
    with Server({"KERNELFACE_STORE": str(tmp_path / "store"), "KERNELFACE_API_KEY": "key"}) as server:
        assert "X-API-Key" in run("enrol", folder, "--url", server.url, status=1)
        monkeypatch.setenv("KERNELFACE_API_KEY", "key")
        run("enrol", folder, "--url", server.url, "--gallery", "club")
        with server.client(headers={"X-API-Key": "key"}) as client:
            assert client.get("/model", params={"gallery": "club"}).json()["image_count"] == 9
    assert "Cannot reach" in run("people", "list", "--url", server.url, status=1)


def test_an_identify_key_is_told_of_a_stranger_without_a_distance(run, folder, orl, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFACE_STORE", str(tmp_path / "store"))
    run("enrol", folder)
    monkeypatch.setenv("KERNELFACE_API_KEY", run("keys", "create", "--role", "identify").strip())
    (tmp_path / "stranger.pgm").write_bytes(pgm(orl["s34"][0]))
    with Server({"KERNELFACE_STORE": str(tmp_path / "store")}) as server:
        output = run("identify", folder / "s1" / "1.pgm", tmp_path / "stranger.pgm", "--url", server.url)
    _, member, stranger = (line.split() for line in output.splitlines())
    assert (member[1], stranger[1]) == ("s1", "(unknown)")
    assert "nearest" not in stranger


def test_redirected_output_is_utf8_whatever_the_code_page(orl, run, tmp_path, monkeypatch):
    (tmp_path / "faces" / "Łucja").mkdir(parents=True)
    (tmp_path / "faces" / "Łucja" / "1.pgm").write_bytes(pgm(orl["s1"][0]))
    monkeypatch.setenv("KERNELFACE_STORE", str(tmp_path / "store"))
    run("enrol", tmp_path / "faces")
    variables = environment({"KERNELFACE_STORE": str(tmp_path / "store"), "PYTHONIOENCODING": "cp1252"})
    listed = subprocess.run([*COMMAND, "people", "list"], env=variables, capture_output=True, check=True)
    assert "Łucja" in listed.stdout.decode()


def test_serve_refuses_another_address_without_a_key_and_names_a_bad_setting(run, monkeypatch):
    assert "KERNELFACE_API_KEY" in run("serve", "--host", "0.0.0.0", status=1)
    monkeypatch.setenv("KERNELFACE_PORT", "eighty")
    assert "KERNELFACE_PORT" in run("serve", status=1)


def test_a_kubernetes_service_named_kernelface_is_not_taken_for_the_port(monkeypatch):
    monkeypatch.setenv("KERNELFACE_PORT", "tcp://10.0.0.7:80")
    assert Settings().port == 8000


def test_a_log_hears_of_long_work_early_and_then_rarely(capsys, monkeypatch):
    seconds = 0
    monkeypatch.setattr(terminal.stderr, "get_time", lambda: seconds)
    for _ in terminal.track(range(600), "Reading [faces]"):
        seconds += 1
    lines = capsys.readouterr().err.splitlines()
    assert lines[:2] == ["Reading [faces]", "Reading [faces]: 1%, about 10 min more"]
    assert len(lines) == 8


def test_version(run):
    assert run("--version") == f"kernelface {version('kernelface')}\n"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [("people list", 0), ("people delete s1 --yes", 1), ("keys list", 0), ("identify 1.pgm", 1), ("export a.zip", 1)],
)
def test_a_command_that_adds_nothing_makes_no_store(run, folder, monkeypatch, arguments, status):
    monkeypatch.chdir(folder / "s1")
    run(*arguments.split(), status=status)
    assert not Path("models_store").exists()


@pytest.mark.parametrize(
    ("variable", "scheme"), [("http_proxy", "http"), ("all_proxy", "socks5"), ("all_proxy", "socks")]
)
def test_a_proxy_is_not_used_for_this_machine(run, monkeypatch, variable, scheme):
    monkeypatch.setenv("no_proxy", "")
    with serving({}) as proxy, serving({}) as server:
        monkeypatch.setenv(variable, f"{scheme}://127.0.0.1:{proxy.server_port}")
        run("people", "list", "--url", f"http://127.0.0.1:{server.server_port}/resolve/main", status=1)
    assert (len(server.asked), proxy.asked) == (1, [])


@pytest.mark.parametrize(("scheme", "said"), [("socks5", "Cannot reach"), ("socks", "all_proxy")])
def test_a_proxy_that_cannot_be_used_is_no_traceback(run, monkeypatch, scheme, said):
    for variable in ("all_proxy", "http_proxy"):
        monkeypatch.setenv(variable, f"{scheme}://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    assert said in run("people", "list", "--url", "http://faces.invalid", status=1)


def test_an_export_restores_on_any_database_with_the_same_answers(settings_env, run, orl, tmp_path, monkeypatch):
    def state(api):
        people = [api.get(f"/identities/{entry['id']}").json() for entry in api.get("/identities").json()["items"]]
        images = [api.get(f"/identities/{person['id']}/images").json() for person in people]
        probes = [(orl["s1"][7], None), (orl["s30"][0], None), (None, orl["s21"][0])]
        return people, images, [identify(api, *probe).json() for probe in probes]

    with monkeypatch.context() as source:
        source.delenv("KERNELFACE_DATABASE_URL", raising=False)
        source.setenv("KERNELFACE_STORE", str(tmp_path / "source"))
        with running_app() as api:
            ids = enrol_people(api, first(orl, 3, 3))
            api.put("/model", json={"recipe": "klda", "width": 3, "modalities": ["face", "ear"]})
            enrol(api, "../a/b", [photo((orl["s7"][0], 2))], [orl["s21"][0]])
            api.patch(f"/identities/{ids['s2']}", json={"metadata": {"badge": 7}})
            expected = state(api)
            run("export", tmp_path / "all.zip")
            run("export", tmp_path / "one.zip", "--person", "s2")
            assert api.get("/audit").json()["items"][0]["action"] == "export"
    assert (tmp_path / "all.zip").stat().st_mode & 0o077 == 0
    assert not any(".." in name for name in ZipFile(tmp_path / "all.zip").namelist())
    assert len(ZipFile(tmp_path / "one.zip").namelist()) == 3 + 3 + 4  # crops, descriptors, and four lists

    run("import", tmp_path / "all.zip")
    assert "--gallery" in run("import", tmp_path / "all.zip", status=1)
    run("import", tmp_path / "one.zip", "--gallery", "copy")
    with running_app() as api:
        assert state(api) == expected
        assert identify(api, orl["s2"][0], gallery="copy").json()["identity"] == "s2"


def test_an_export_passes_over_an_empty_default(settings_env, run, folder, tmp_path):
    run("keys", "create", "--role", "metrics")
    run("enrol", folder, "--gallery", "gym")
    assert "3 people" in run("export", tmp_path / "gym.zip")
    run("enrol", folder, "--gallery", "lab")
    assert "gym, lab" in run("export", tmp_path / "gym.zip", status=1)


def test_a_faulty_export_is_refused_whole(settings_env, run, orl, tmp_path):
    with running_app() as api:
        enrol_people(api, first(orl, 2, 2))
        run("export", tmp_path / "good.zip")
        with ZipFile(tmp_path / "good.zip") as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        manifest = json.loads(files["manifest.json"])
        for change, message in (
            ({manifest["images"][-1]["crop"]: b"junk"}, manifest["images"][-1]["id"]),
            ({"manifest.json": json.dumps(manifest | {"version": 99}).encode()}, "newer"),
            ({"manifest.json": json.dumps(manifest | {"identities": []}).encode()}, "no person"),
            ({"manifest.json": b"{"}, "JSON"),
        ):
            (tmp_path / "bad.zip").write_bytes(zipped(files | change))
            assert message in run("import", tmp_path / "bad.zip", "--gallery", "new", status=1)
        assert [gallery["name"] for gallery in api.get("/galleries").json()["items"]] == ["default"]


def test_the_demos_own_lines_work_and_it_leaves_nothing(tmp_path):
    server = Server({})
    variables = environment({"KERNELFACE_STORE": str(tmp_path / "real"), "PYTHONUNBUFFERED": "1"})
    command = [*COMMAND, "demo", "--port", str(server.port)]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True, start_new_session=True) as demo:
        server.process = demo
        try:
            printed = ""
            while (line := demo.stdout.readline()) and "Ctrl+C" not in line:
                printed += line
            server.wait_until_ready()
            probes = [Path(shlex.split(line)[2].partition("@")[2]) for line in re.findall(r"curl .*/identify", printed)]
            with server.client() as client:
                assert [identify(client, probe.read_bytes()).json()["identity"] for probe in probes] == ["s1", None]
            assert f"Console: {server.url}/" in printed
        finally:
            demo.terminate()
    assert not probes[0].exists()
    assert not (tmp_path / "real").exists()


def test_keys_made_on_the_store_are_honoured_and_revoked_by_a_running_server(settings_env, run):
    key = run("keys", "create", "--gallery", "gym", "--label", "[bold]desk").strip()
    with running_app(api_key="main") as api:
        assert api.get("/key", headers={"X-API-Key": key}).json() == {"role": "identify", "gallery": "gym"}
        listing = run("keys", "list")
        assert "[bold]desk" in listing
        assert key not in listing
        assert json.loads(run("keys", "list", "--gallery", "default", "--json")) == []
        run("keys", "revoke", json.loads(run("keys", "list", "--json"))[0]["id"])
        assert api.get("/key", headers={"X-API-Key": key}).status_code == 401
    assert "no key with this id" in run("keys", "revoke", key, status=1)


def test_badge_photos_are_enrolled_when_asked_and_namesakes_are_not_guessed_at(settings_env, run, orl, tmp_path):
    (badges := tmp_path / "badges").mkdir()
    for number in range(1, 31):
        (badges / f"{1000 + number}.pgm").write_bytes(pgm(orl[f"s{number}"][0]))
    assert "--name-from file" in run("enrol", badges, status=1)
    assert "New: 1001, 1002" in run("enrol", badges, "--name-from", "file")
    with running_app() as api:
        assert api.get("/model").json()["revision"] == 2, "in two steps, so that there is progress to show"
        for number, person in enumerate(api.get("/identities").json()["items"][:2]):
            api.patch(f"/identities/{person['id']}", json={"name": "s1", "external_id": f"m{number}"})
    assert "fits 2 people" in run("people", "delete", "1003", "s1", "--yes", status=1)
    run("export", tmp_path / "one.zip", "--external-id", "m1")
    run("people", "delete", "1003", "m1", "--yes")
    assert "New: 1002, 1003." in run("enrol", badges, "--name-from", "file")


def test_calling_a_server_loads_none_of_its_code():
    script = (
        "import sys, kernelface.cli.client as client\n"
        "with client.connect(None, 'http://127.0.0.1'): sys.exit(bool({'numpy', 'sqlalchemy'} & {*sys.modules}))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_people_are_listed_with_the_gallery_s_own_days(api, run):
    api.patch("/galleries/default", json={"time_zone": "America/New_York"}).raise_for_status()
    api.post("/identities", json={"name": "s1", "valid_until": "2036-02-29"}).raise_for_status()
    assert "2036-02-29 " in run("people", "list")
