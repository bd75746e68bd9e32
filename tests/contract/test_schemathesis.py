"""Requests generated from the OpenAPI document, valid and not, get no 500 and no undocumented answer."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.api import enrol_people
from tests.support.optional import require_module
from tests.support.patterns import patterned_people
from tests.support.server import Server, environment

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_no_server_error_and_no_undocumented_answer(store_env, tmp_path):
    require_module("schemathesis")
    examples = 200 if os.environ.get("KERNELFACE_TEST_LONG") else 20
    answers = tmp_path / "answers"
    with (
        Server(store_env | {"KERNELFACE_API_KEY": "key"}) as server,
        server.client(headers={"X-API-Key": "key"}) as api,
    ):
        enrol_people(api, patterned_people(8, shots=4))
        paths = api.get("/openapi.json").json()["paths"]
        variables = {
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "SCHEMATHESIS_HOOKS": "tests.contract.hooks",
            "FUZZED_URL": server.url,
            "FUZZED_ANSWERS": str(answers),
        }
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        command += ["--header", "X-API-Key: key", "--checks", CHECKS, "--phases", "examples,coverage,fuzzing"]
        command += ["--max-examples", str(examples), "--seed", os.environ.get("KERNELFACE_TEST_SEED", "0")]
        result = subprocess.run(command, env=environment(variables), cwd=tmp_path, timeout=3_000)
        errors = [line for line in server.log().splitlines() if json.loads(line)["level"] == "error"]

    assert (result.returncode, errors) == (0, [])
    answered = [line.rsplit(" ", 1) for line in answers.read_text().splitlines()]
    succeeded = {operation for operation, status in answered if status.startswith("2")}
    assert succeeded == {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
