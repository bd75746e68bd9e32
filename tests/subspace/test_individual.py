import numpy as np
import pytest
from scipy.linalg import qr

from kernelface.subspace.individual import individual_basis
from tests.subspace import naive


@pytest.fixture(params=["distinct", "duplicates"])
def images(request):
    gallery = naive.make_problem(dimension=40).gallery + 3
    return gallery if request.param == "distinct" else np.vstack([gallery, gallery[:4]])


def test_the_basis_is_that_of_a_pivoted_qr(images):
    centred = (images - images.mean(axis=0)).T
    expected = qr(centred, pivoting=True)[0][:, : np.linalg.matrix_rank(centred)]
    found = images.T @ individual_basis(images @ images.T)
    np.testing.assert_allclose(found.T @ found, np.eye(expected.shape[1]), atol=1e-9)
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-9)


def test_every_training_image_has_the_same_common_face(images):
    basis = images.T @ individual_basis(images @ images.T)
    common = images - images @ basis @ basis.T
    assert np.linalg.norm(common[0]) > 1
    np.testing.assert_allclose(common, np.tile(common[0], (len(images), 1)), atol=1e-8)


def test_identical_images_have_no_individual_difference():
    images = np.tile(np.linspace(1, 2, 40), (3, 1))
    assert individual_basis(images @ images.T).shape == (3, 0)
