import pytest

from kernelface.imaging.cascade import CascadeFinder
from kernelface.imaging.weights import YUNET
from kernelface.imaging.yunet import YuNetFinder


@pytest.fixture(scope="session")
def yunet(weights_folder):
    return YuNetFinder(weights_folder / YUNET.filename)


@pytest.fixture(scope="session", params=["cascade", "yunet"])
def finder(request):
    return CascadeFinder() if request.param == "cascade" else request.getfixturevalue("yunet")


@pytest.fixture(scope="session")
def face(orl):
    return orl["s1"][0]
