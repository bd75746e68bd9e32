import json
from pathlib import Path

from kernelface.main import create_app


def test_the_committed_document_is_the_servers():
    committed = json.loads((Path(__file__).parents[2] / "openapi.json").read_text())
    assert committed == create_app().openapi(), "run: uv run kernelface openapi > openapi.json"
