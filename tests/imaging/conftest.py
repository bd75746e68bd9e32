import pytest

from kernelface.imaging.cascade import CascadeDetector
from kernelface.imaging.yunet import YuNetDetector
from kernelface.networks.weights import YUNET


@pytest.fixture(scope="session")
def yunet(weights_folder):
    return YuNetDetector(weights_folder / YUNET.filename)


@pytest.fixture(scope="session", params=["cascade", "yunet"])
def detector(request):
    return CascadeDetector() if request.param == "cascade" else request.getfixturevalue("yunet")


@pytest.fixture(scope="session")
def face(orl):
    return orl["s1"][0]
