"""Clients that are generated from openapi.json with default settings, against a live server."""

import json
import os
import re
import shutil
import subprocess
import sys
from base64 import b64encode
from io import BytesIO
from pathlib import Path

import pytest

from tests.support.api import pgm, zipped
from tests.support.optional import require, require_module
from tests.support.server import Server, environment

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "client.py"


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    require_module("openapi_python_client")
    folder = tmp_path_factory.mktemp("client")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run([ROOT / "scripts" / "generate-client.sh", folder], env=environment({"PATH": path}), check=True)
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server({"KERNELFACE_STORE": str(tmp_path_factory.mktemp("store")), "KERNELFACE_API_KEY": "key"}) as running:
        yield running


def test_every_operation_is_generated(generated):
    paths = json.loads((ROOT / "openapi.json").read_text())["paths"]
    operations = {operation["operationId"] for methods in paths.values() for operation in methods.values()}
    assert {module.stem for module in generated.glob("kernelface_client/api/*/[a-z]*.py")} == operations


@pytest.fixture
def faces(orl, tmp_path):
    for name in ("s1", "s2", "s3"):
        (tmp_path / name).mkdir()
        for number, face in enumerate(orl[name], 1):
            (tmp_path / name / f"{number}.pgm").write_bytes(pgm(face))
    return tmp_path


def test_the_python_example_prints_what_its_comments_say(generated, server, faces):
    variables = {"KERNELFACE_URL": server.url, "KERNELFACE_API_KEY": "key", "PYTHONPATH": str(generated)}
    printed = subprocess.check_output([sys.executable, EXAMPLE, faces], env=environment(variables), text=True)
    assert printed.splitlines() == re.findall(r"^print\(.*# (.*)$", EXAMPLE.read_text(), re.MULTILINE)


def test_the_typescript_example_prints_what_its_comments_say(server, faces, node_project, tmp_path):
    require_module("openapi_generator_cli")
    require(shutil.which("java"), "java on the PATH")
    example = Path(shutil.copy(EXAMPLE.with_suffix(".ts"), tmp_path / "main.ts"))
    generator = Path(sys.executable).with_name("openapi-generator-cli")
    variables = environment({"KERNELFACE_URL": server.url, "KERNELFACE_API_KEY": "key"})
    for command in (
        [generator, "generate", "-g", "typescript-fetch", "-i", ROOT / "openapi.json", "-o", "client"],
        ["node_modules/.bin/tsc", "--strict", "--module", "nodenext", "--skipLibCheck", example],
    ):
        subprocess.run(command, cwd=tmp_path, env=variables, check=True)
    printed = subprocess.check_output(["node", example.with_suffix(".js"), faces], env=variables, text=True)
    assert printed.splitlines() == re.findall(r"console.log.* // (.*)", example.read_text())


def test_other_kinds_of_body_and_answer(generated, server, orl, monkeypatch):
    monkeypatch.syspath_prepend(generated)
    from kernelface_client import AuthenticatedClient, models
    from kernelface_client.api.enrolment import enrol, enrol_archive
    from kernelface_client.api.identification import identify, identify_batch
    from kernelface_client.api.model import set_model, tune_model
    from kernelface_client.api.people import get_image, list_identities
    from kernelface_client.types import File

    def upload(data):
        return File(BytesIO(data), "file")

    with AuthenticatedClient(server.url, token="key", auth_header_name="X-API-Key", prefix="") as client:
        archive = zipped({f"s{person}/{n}.pgm": orl[f"s{person}"][n] for person in range(1, 9) for n in range(4)})
        assert len(enrol_archive.sync(client=client, body=models.ArchiveForm(upload(archive))).identities) == 8
        assert isinstance(tune_model.sync(client=client), models.TuneResult)

        set_model.sync(client=client, body=models.GallerySettings(false_accept_rate=0.05))
        model = set_model.sync(client=client, body=models.KpcaRecipe(recipe="kpca"))
        assert (model.recipe, model.false_accept_rate) == ("kpca", 0.05)

        batch = identify_batch.sync(client=client, body=models.BatchForm([upload(pgm(orl["s1"][0])), upload(b"text")]))
        assert (batch.items[0].result.identity, batch.items[1].error.code) == ("s1", "unsupported_image")
        cover = list_identities.sync(client=client).items[0].cover_image_id
        assert get_image.sync(cover, client=client).payload.read(4) == b"\x89PNG"

        probe = models.IdentifyBody(image=b64encode(pgm(orl["s1"][0])).decode())
        assert identify.sync(client=client, body=probe).identity == "s1"

        refusal = enrol.sync(client=client, body=models.EnrolForm(identity="s9", images=[upload(b"text")]))
        assert isinstance(refusal, models.Problem)
        assert (refusal.code, refusal.skipped[0].code) == ("no_usable_image", "unsupported_image")


def test_a_gallerys_key_checks_in_without_naming_its_gallery(generated, server, orl, monkeypatch):
    monkeypatch.syspath_prepend(generated)
    from kernelface_client import AuthenticatedClient, models
    from kernelface_client.api.checkins import list_checkins
    from kernelface_client.api.enrolment import enrol
    from kernelface_client.api.galleries import update_gallery
    from kernelface_client.api.identification import identify
    from kernelface_client.api.keys import create_key
    from kernelface_client.types import File

    def connect(key):
        return AuthenticatedClient(server.url, token=key, auth_header_name="X-API-Key", prefix="")

    def face():
        return File(BytesIO(pgm(orl["s1"][0])), "file")

    with connect("key") as client:
        key = create_key.sync(client=client, body=models.KeyRequest.from_dict({"gallery": "desk", "role": "manage"}))
    with connect(key.key) as client:
        enrol.sync(client=client, body=models.EnrolForm(identity="s1", external_id="1011", images=[face()]))
        update_gallery.sync("desk", client=client, body=models.GalleryUpdate(keep_checkins_days=30))
        answer = identify.sync(client=client, body=face(), checkin=True)
        (checkin,) = list_checkins.sync(client=client, external_id="1011").items
    assert (answer.external_id, answer.checkin.status, answer.checkin.at) == ("1011", "recorded", checkin.at)
