import numpy as np
from sklearn.decomposition import KernelPCA
from sklearn.neighbors import KNeighborsClassifier

from kernelface.evaluation import reproduction
from kernelface.evaluation.dataset import read_dataset
from tests.recognition.galleries import rows, vectors


def scikit_learn_correct(pixels, choice, degree):
    gallery, probes = rows(range(40), choice), rows(range(40), sorted(set(range(10)) - set(choice)))
    scale = 1 / np.square(pixels).sum(axis=1).mean()
    kpca = KernelPCA(32, kernel="poly", degree=degree, gamma=scale, coef0=scale)
    neighbour = KNeighborsClassifier(1).fit(kpca.fit_transform(pixels[gallery]), gallery // 10)
    return int((neighbour.predict(kpca.transform(pixels[probes])) == probes // 10).sum())


def test_table_one_agrees_with_scikit_learn():
    pixels = vectors("pixels").astype(np.float64)
    choices = [reproduction.CHOICES[0], reproduction.CHOICES[100]]
    table = reproduction.table_one(pixels, choices)
    for degree in (1, 2, 7):
        expected = [scikit_learn_correct(pixels, choice, degree) for choice in choices]
        assert table["first_five"][degree - 1] == expected[0]
        assert table["mean_of_splits"][degree - 1] == np.mean(expected)


def test_figure_three_passes_through_table_one():
    pixels = vectors("pixels").astype(np.float64)
    correct = [round(2 * next(reproduction.sweep_components(pixels, degree, [32]))[0]) for degree in (1, 2)]
    assert correct == [scikit_learn_correct(pixels, range(5), degree) for degree in (1, 2)]


def test_the_exact_faces_give_the_reference_row(shared):
    pixels = reproduction.orl_vectors(read_dataset(shared / "faces" / "orl"))
    table = reproduction.table_one(pixels, reproduction.CHOICES[:1])
    assert table["first_five"] == [177, 174, 170, 168, 166, 163, 161]
