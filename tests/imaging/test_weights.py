import pytest

from kernelface.networks.weights import SFACE, YUNET, locate, sha256_of


@pytest.mark.parametrize("weights", [YUNET, SFACE])
def test_the_hashes_are_those_of_the_published_files(weights_folder, weights):
    assert sha256_of(weights_folder / weights.filename) == weights.sha256


def test_the_first_folder_that_has_a_file_supplies_it(tmp_path):
    folders = [tmp_path / name for name in "abc"]
    assert locate(YUNET, folders) is None
    for folder in folders[1:]:
        folder.mkdir()
        (folder / YUNET.filename).touch()
    assert locate(YUNET, folders) == folders[1] / YUNET.filename
