import hashlib
import shutil

import pytest

from kernelface.networks.weights import SFACE, YUNET, locate, sha256_of
from tests.support.api import enrol, identify, problem, running_app


@pytest.mark.parametrize("weights", [YUNET, SFACE])
def test_the_hashes_are_those_of_the_published_files(weights_folder, weights):
    assert sha256_of(weights_folder / weights.filename) == weights.sha256


def test_the_first_folder_that_has_a_file_whole_supplies_it(tmp_path):
    file = YUNET._replace(sha256=hashlib.sha256(b"whole").hexdigest())
    folders = [tmp_path / name for name in "abcd"]
    assert locate(file, folders) is None
    for folder, content in zip(folders[1:], (b"damaged", b"whole", b"whole"), strict=True):
        folder.mkdir()
        (folder / file.filename).write_bytes(content)
    assert locate(file, folders) == folders[2] / file.filename


@pytest.mark.parametrize("damaged", [YUNET, SFACE], ids=["yunet", "sface"])
def test_a_damaged_network_is_never_used(settings_env, weights_folder, orl, tmp_path, damaged):
    for weights in (YUNET, SFACE):
        shutil.copyfile(weights_folder / weights.filename, tmp_path / weights.filename)
    with running_app(weights=tmp_path) as api:
        enrol(api, "s1", orl["s1"][:1])
    whole = (tmp_path / damaged.filename).read_bytes()
    middle = len(whole) // 2  # among the weights, so that the file still loads
    (tmp_path / damaged.filename).write_bytes(whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :])
    with running_app(weights=tmp_path) as api:
        for answer in (identify(api, orl["s1"][1]), api.put("/model", json={"recipe": "hybrid"})):
            assert problem(answer) == (409, "weights_invalid")
            assert f"{damaged.filename} is damaged" in answer.json()["detail"]
        (tmp_path / damaged.filename).write_bytes(whole)
        assert identify(api, orl["s1"][0]).json()["identity"] == "s1"
