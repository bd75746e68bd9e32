import pytest

from kernelface.imaging.folders import owners
from tests.support.layouts import LAYOUTS


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_picture_belongs_to_the_person_folder_that_it_lies_in(layout):
    assert owners([path.split("/") for path in layout]) == list(layout.values())
