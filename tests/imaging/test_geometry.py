import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kernelface.imaging.alignment import CROP_LANDMARKS
from kernelface.imaging.geometry import Box, fit_similarity, inverse_transform_points, transform_points, warp

coordinates = st.floats(-500, 500)


@given(st.floats(0.1, 10), st.floats(-3, 3), coordinates, coordinates)
def test_similarity_recovers_a_transform_and_move_back_undoes_it(zoom, angle, x, y):
    cosine, sine = zoom * np.cos(angle), zoom * np.sin(angle)
    transform = np.array([[cosine, -sine, x], [sine, cosine, y]])
    moved = transform_points(CROP_LANDMARKS, transform)
    assert np.allclose(fit_similarity(CROP_LANDMARKS, moved), transform)
    assert np.allclose(inverse_transform_points(moved, transform), CROP_LANDMARKS)


@given(coordinates, coordinates, st.floats(0, 500), st.floats(0, 500))
def test_a_clipped_box_is_inside_the_image_and_not_empty(x, y, width, height):
    assert Box.within((64, 48), x, y, width, height).overlap(Box(0, 0, 64, 48)) == 1


def test_shrinking_neither_aliases_nor_shifts():
    quarter = np.array([[0.25, 0, 1], [0, 0.25, 1]])
    stripes = np.tile(np.array([0, 200], np.uint8), (200, 100))
    assert np.abs(warp(stripes, quarter, (40, 40))[5:, 5:] - 100.0).max() <= 1
    ramp = np.tile(np.arange(200, dtype=np.uint8), (200, 1))
    assert abs(int(warp(ramp, quarter, (40, 40))[20, 21]) - 80) <= 1
    assert abs(int(warp(ramp, quarter, (40, 40), sparse=True)[20, 21]) - 80) <= 1
