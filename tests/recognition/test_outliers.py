import numpy as np
import pytest

from kernelface.recognition.label_errors import MAX_COMPARED_IMAGES, clear_outlier_mask, outlier_mask
from tests.recognition.embeddings import EMBEDDING, KINDS, face

POOR = -1


def vectors(people, first_shot):
    rows = [face(abs(person), first_shot + shot, poor=person == POOR) for shot, person in enumerate(people)]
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
    marks = outlier_mask(KINDS[EMBEDDING], vectors(offered, 10), vectors(enrolled, 0))
    assert np.array(offered)[marks].tolist() == refused


@pytest.mark.parametrize(
    ("offered", "refused"),
    [([3] * 12 + [2] * 48, [3] * 12), ([2] * 30 + [3] * 30, [2] * 30 + [3] * 30), ([POOR] * 59 + [2], [])],
)
def test_a_sample_says_who_the_person_is_among_very_many(offered, refused):
    offered, refused = (np.repeat(people, 40).tolist() for people in (offered, refused))
    assert len(offered) > 2 * MAX_COMPARED_IMAGES
    marks = outlier_mask(KINDS[EMBEDDING], vectors(offered, 0), vectors([], 0))
    assert np.array(offered)[marks].tolist() == refused


@pytest.mark.parametrize(
    ("pictures", "cosine", "possible", "clear"),
    [
        (1, 0.4, False, False),
        (1, 0.28, True, False),
        (5, 0.33, True, False),
        (1, 0.2, True, True),
        (5, 0.2, True, True),
    ],
)
def test_a_hard_picture_is_doubted_and_only_a_far_one_is_clearly_someone_else(pictures, cosine, possible, clear):
    axes = 12 * np.eye(128)
    enrolled, offered = axes[[0] * pictures], cosine * axes[:1] + (1 - cosine**2) ** 0.5 * axes[1]
    strange = outlier_mask(KINDS[EMBEDDING], offered, enrolled)
    assert (strange.item(), clear_outlier_mask(KINDS[EMBEDDING], offered, enrolled, strange).item()) == (
        possible,
        clear,
    )
