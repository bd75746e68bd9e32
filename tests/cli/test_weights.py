"""The download at a first start, and `kernelface weights pull`."""

import hashlib
from pathlib import Path

import pytest

from kernelface import Recogniser, settings
from kernelface.cli.model import pull
from kernelface.cli.serve import prepare_networks
from kernelface.errors import KernelfaceError
from kernelface.networks import weights
from kernelface.settings import Settings
from tests.support.api import enrol
from tests.support.hub import serving
from tests.support.server import Server

CONTENT = b"network" * 5000
NAMES = [weights.YUNET.filename, weights.SFACE.filename]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Small files stand for the networks. The user's cache is tmp_path/kernelface."""
    for name in ("YUNET", "SFACE"):
        monkeypatch.setattr(weights, name, getattr(weights, name)._replace(sha256=hashlib.sha256(CONTENT).hexdigest()))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("KERNELFACE_WEIGHTS")
    with serving(dict.fromkeys(NAMES, CONTENT)) as hub:
        for name, value in (hub.variables | {"KERNELFACE_STORE": str(tmp_path / "store")}).items():
            monkeypatch.setenv(name, value)
        yield hub


@pytest.fixture
def start(hub, capsys):
    def fetch(**given):
        prepare_networks(Settings(**given))
        return capsys.readouterr().out

    return fetch


def held(folder):
    return {path.name: path.read_bytes() for path in (folder / "weights").glob("*")}


def test_one_download_serves_later_starts_and_other_stores(hub, start, tmp_path):
    assert str(tmp_path / "kernelface") in start()
    assert start() == start(store=tmp_path / "other") == ""
    assert hub.asked == NAMES
    assert held(tmp_path / "kernelface") == hub.files


def test_the_library_fetches_them_only_for_a_recipe_that_needs_them(weights_folder, tmp_path, monkeypatch):
    with serving({name: (weights_folder / name).read_bytes() for name in NAMES}) as hub:
        for name, value in hub.variables.items():
            monkeypatch.setenv(name, value)
        Recogniser("kfda", weights=tmp_path)
        assert hub.asked == []
        assert [Recogniser(weights=tmp_path).recipe.recipe for _ in range(2)] == ["hybrid"] * 2
    assert hub.asked == NAMES


def test_the_library_says_why_it_has_none(hub):
    hub.files.clear()
    with pytest.warns(UserWarning, match="Could not download.*404.*recipe is kfda"):
        assert Recogniser().recipe.recipe == "kfda"


def test_a_damaged_file_is_fetched_again(hub, start, tmp_path):
    start()
    (tmp_path / "kernelface" / "weights" / NAMES[1]).write_bytes(b"damaged")
    start()
    assert hub.asked[2:] == NAMES[1:]
    assert held(tmp_path / "kernelface") == hub.files | {NAMES[1].replace(".onnx", ".kept-1.onnx"): b"damaged"}


def test_an_embedding_of_ones_own_needs_only_the_detector(hub, start):
    start(embedding_model=Path("own.onnx"))
    assert hub.asked == NAMES[:1]


def test_the_store_keeps_them_when_the_home_cannot(hub, start, tmp_path):
    (tmp_path / "kernelface").touch()  # stops root too, as permissions would not
    start()
    assert held(tmp_path / "store") == hub.files
    assert "nowhere to keep" in start(store=tmp_path / "kernelface")


def test_a_user_without_a_home_has_only_the_store(hub, monkeypatch, tmp_path):
    def no_home(*_, **__):
        raise RuntimeError

    monkeypatch.setattr(settings, "user_cache_path", no_home)
    assert Settings().weights_folders == [tmp_path / "store" / "weights"]


def test_offline_asks_nothing_and_says_the_cost_and_the_cure(hub, start, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    said = start()
    assert all(words in said for words in ("HF_HUB_OFFLINE", "kfda", "unknown", "kernelface weights pull", *NAMES))
    assert hub.asked == []


@pytest.mark.parametrize(("files", "cause"), [({NAMES[0]: b"other"}, "SHA-256"), ({}, "404")])
def test_a_failed_download_leaves_nothing_and_stops_only_a_pull(hub, start, tmp_path, files, cause):
    hub.files = files
    assert cause in start()
    with pytest.raises(KernelfaceError, match=f"{cause}.*HF_ENDPOINT"):
        pull()
    assert held(tmp_path / "kernelface") == {}


@pytest.mark.parametrize(("piece", "pause"), [(2**20, 3), (1, 0.05)], ids=["silent", "dripping"])
def test_a_stalled_download_is_given_up(hub, start, monkeypatch, piece, pause):
    monkeypatch.setattr(weights, "STARTUP_TIMEOUT_SECONDS", 0.3)
    hub.piece, hub.pause = piece, pause
    assert "stalled" in start()


def test_a_slow_download_is_waited_for(hub, start, monkeypatch, tmp_path):
    monkeypatch.setattr(weights, "STARTUP_TIMEOUT_SECONDS", 1)
    hub.piece, hub.pause = 5000, 0.16
    start(embedding_model=Path("own.onnx"))
    assert list(held(tmp_path / "kernelface")) == NAMES[:1]


def test_several_workers_start_on_one_download(weights_folder, tmp_path, orl):
    with serving({name: (weights_folder / name).read_bytes() for name in NAMES}) as hub:
        folders = {"KERNELFACE_STORE": str(tmp_path / "store"), "KERNELFACE_WEIGHTS": str(tmp_path / "weights")}
        with Server(hub.variables | folders, workers=2) as server, server.client() as client:
            assert enrol(client, "s1", orl["s1"][:1]).status_code == 201
    assert hub.asked == NAMES
    assert held(tmp_path) == hub.files


def test_a_pull_downloads_even_when_offline_is_set(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    pull()
    assert hub.asked == NAMES


def test_a_start_says_that_a_network_of_ones_own_is_missing(start, tmp_path):
    assert f"names {tmp_path / 'own.onnx'}, which is missing" in start(embedding_model=tmp_path / "own.onnx")
