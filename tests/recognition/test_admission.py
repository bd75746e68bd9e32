import numpy as np
import pytest

from kernelface.recognition.admission import misfits
from tests.recognition.embeddings import EMBEDDING, KINDS, face

POOR = -1


def vectors(people, first_shot):
    rows = [face(abs(person), first_shot + shot, poor=person == POOR)[0] for shot, person in enumerate(people)]
    return np.array(rows).reshape(-1, 128)


@pytest.mark.parametrize(
    ("enrolled", "offered", "refused"),
    [
        ([], [2], []),
        ([2], [2, 3], [3]),
        ([2, 2], [3, 3, 3], [3, 3, 3]),
        ([], [2, 2, 3], [3]),
        ([], [3, 2, 2, 4], [3, 4]),
        ([], [2, 3], [2, 3]),
        ([], [2, 2, 3, 3], [2, 2, 3, 3]),
        ([], [2, 3, 4, 5, 6, 7], [2, 3, 4, 5, 6, 7]),
        ([2], [POOR], []),
        ([POOR], [2], []),
        ([], [2, POOR], []),
    ],
)
def test_who_the_person_is(enrolled, offered, refused):
    marks = misfits(KINDS[EMBEDDING], vectors(offered, 10), vectors(enrolled, 0))
    assert np.array(offered)[marks].tolist() == refused
