import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from kernelface.errors import Code, KernelfaceError
from kernelface.imaging.weights import SFACE, YUNET, Weights, locate, pull, sha256_of

CONTENT = b"network" * 1000
NETWORK = Weights("maker/model", "model.onnx", hashlib.sha256(CONTENT).hexdigest())


class Hub(SimpleHTTPRequestHandler):
    """Redirects to the file, as Hugging Face does."""

    def do_GET(self):
        if self.path != "/maker/model/resolve/main/model.onnx":
            return super().do_GET()
        self.send_response(302)
        self.send_header("Location", "/blob")
        return self.end_headers()


@pytest.fixture
def blob(tmp_path, monkeypatch):
    (tmp_path / "blob").write_bytes(CONTENT)
    with HTTPServer(("127.0.0.1", 0), partial(Hub, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / "blob"
        server.shutdown()


def test_pull_fetches_once_and_repairs_damage(blob, tmp_path):
    folder, reports = tmp_path / "new" / "weights", []
    path = folder / NETWORK.filename
    assert pull(folder, lambda *report: reports.append(report), [NETWORK]) == [path]
    assert reports[-1] == (NETWORK.filename, len(CONTENT), len(CONTENT))
    assert pull(folder, files=[NETWORK]) == []
    path.write_bytes(b"damaged")
    assert pull(folder, files=[NETWORK]) == [path]
    assert [file.read_bytes() for file in folder.iterdir()] == [CONTENT]


@pytest.mark.parametrize(
    ("spoil", "cause"), [(lambda blob: blob.write_bytes(b"other"), "SHA-256"), (lambda blob: blob.unlink(), "404")]
)
def test_a_failed_download_leaves_nothing(blob, tmp_path, spoil, cause):
    spoil(blob)
    with pytest.raises(KernelfaceError, match=cause) as caught:
        pull(tmp_path / "weights", files=[NETWORK])
    assert caught.value.code == Code.DOWNLOAD_FAILED
    assert list((tmp_path / "weights").iterdir()) == []


@pytest.mark.parametrize("weights", [YUNET, SFACE])
def test_the_hashes_are_those_of_the_published_files(weights_folder, weights):
    assert sha256_of(weights_folder / weights.filename) == weights.sha256


def test_the_first_folder_that_has_a_file_supplies_it(tmp_path):
    folders = [tmp_path / name for name in "abc"]
    assert locate(NETWORK, folders) is None
    for folder in folders[1:]:
        folder.mkdir()
        (folder / NETWORK.filename).touch()
    assert locate(NETWORK, folders) == folders[1] / NETWORK.filename
