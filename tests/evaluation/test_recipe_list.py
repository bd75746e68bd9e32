import pytest

from kernelface.errors import KernelfaceError
from kernelface.evaluation.recipe_list import parse_recipes


def test_commas_separate_both_recipes_and_parameters():
    recipes = parse_recipes(["kfda,kpca:degree=3,components=null,pca", "full-space-kfda:space=null"])
    assert list(recipes) == ["kfda", "kpca:degree=3,components=null", "pca", "full-space-kfda:space=null"]
    _, kpca, pca, full_space = recipes.values()
    assert (kpca.degree, kpca.components, pca.components, full_space.space) == (3, None, 32, "null")


def test_all_is_every_recipe_that_needs_no_weights():
    assert set(parse_recipes(["all"])) == {"kfda", "pca", "kpca", "lda", "klda", "individual-klda", "full-space-kfda"}


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("fisher", "Choose from kfda"),
        ("", "Name a recipe"),
        ("degree=3", "recipe before"),
        ("pca:regularisation=1", "no parameter regularisation. It has components"),
        ("kpca:degree=99", "degree: .* 10"),
        ("klda:width=nan", "width"),
    ],
)
def test_a_mistake_is_explained(option, advice):
    with pytest.raises(KernelfaceError, match=advice):
        parse_recipes([option])
