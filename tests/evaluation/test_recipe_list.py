import pytest

from kernelface.errors import KernelfaceError
from kernelface.evaluation.recipe_list import parse_recipes
from kernelface.recognition.model import RECIPES

WITHOUT_NETWORKS = {"kfda", "pca", "kpca", "lda", "klda", "individual-klda", "full-space-kfda"}


def test_commas_separate_both_recipes_and_parameters():
    recipes = parse_recipes(["kfda,kpca:degree=3,components=null,pca", "full-space-kfda:space=null"]).recipes
    assert list(recipes) == ["kfda", "kpca:degree=3,components=null", "pca", "full-space-kfda:space=null"]
    _, kpca, pca, full_space = recipes.values()
    assert (kpca.degree, kpca.components, pca.components, full_space.space) == (3, None, 32, "null")


def test_all_is_every_recipe_that_can_run():
    assert set(parse_recipes(["all"]).recipes) == WITHOUT_NETWORKS
    assert set(parse_recipes(["all"], has_networks=True).recipes) == set(RECIPES)


def test_one_descriptor_goes_to_every_recipe_that_has_the_choice():
    recipes, sweeps = parse_recipes(["all"], descriptors=["texture"], has_networks=True)
    assert {label: recipe.descriptor for label, recipe in recipes.items()} == dict.fromkeys(WITHOUT_NETWORKS, "texture")
    assert not sweeps
    named = parse_recipes(["neural,pca:descriptor=pixels"], descriptors=["texture"]).recipes
    assert [recipe.descriptor for recipe in named.values()] == ["neural", "pixels"]


@pytest.mark.parametrize(
    ("option", "parameter", "values"),
    [
        ("kpca:degree=1..7", "degree", [1, 2, 3, 4, 5, 6, 7]),
        ("pca:components=10,20,null", "components", [10, 20, None]),
        ("pca:components=1..2,10..35..10,2", "components", [1, 2, 10, 20, 30]),
        ("klda:width=0.1..0.3..0.1", "width", [0.1, 0.2, 0.3]),
        ("klda:regularisation=1e-3,.5", "regularisation", [0.001, 0.5]),
        ("full-space-kfda:space=null,range", "space", ["null", "range"]),
    ],
)
def test_several_values_make_a_sweep(option, parameter, values):
    recipes, (sweep,) = parse_recipes([option, "kfda"])
    assert sweep.parameter == parameter
    assert [getattr(recipes[label], parameter) for label in sweep.labels.values()] == values
    assert list(recipes) == [*sweep.labels.values(), "kfda"]


def test_the_longest_list_is_the_axis_and_the_others_make_lines():
    recipes, sweeps = parse_recipes(["kpca:degree=1,2,components=4..6"], descriptors=["pixels,texture"])
    assert len(recipes) == 12
    assert [(sweep.parameter, list(sweep.labels)) for sweep in sweeps] == [("components", ["4", "5", "6"])] * 4
    assert sweeps[1].title == "kpca:degree=1,descriptor=texture"


def test_a_parameter_goes_only_to_the_kernels_that_use_it():
    recipes = parse_recipes(["klda:kernel=linear,gaussian,width=1,2"]).recipes
    assert list(recipes) == ["klda:kernel=linear", "klda:kernel=gaussian,width=1", "klda:kernel=gaussian,width=2"]
    assert set(parse_recipes(["all:degree=3"]).recipes) == WITHOUT_NETWORKS - {"kpca"} | {"kpca:degree=3"}


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("fisher", "Choose from .*kfda"),
        ("", "Name a recipe"),
        ("degree=3", "recipe before"),
        ("pca:regularisation=1", "no parameter regularisation. It has components"),
        ("kpca:degree=99", "degree=99: .* 10"),
        ("klda:width=nan", "width"),
        ("pca:degree=5", "the linear kernel ignores degree.*kernel=polynomial"),
        ("kpca:kernel=quadratic,offset=2", "the quadratic kernel ignores offset"),
        ("kfda:degree=1..3", "the gaussian kernel ignores degree"),
        ("all:depth=3", "No recipe has a parameter depth"),
        ("klda:kernel=linear,rbf", "no recipe rbf.*takes linear"),
        ("kpca:degree=7..1", "not a range"),
        ("klda:width=0.5..4", "not a range"),
        ("kpca:degree=1..7..0", "not a range"),
        ("kpca:components=1..999999999999", "the limit is 500"),
        ("kpca:components=1..400,offset=1..400", "160,000 recipes"),
    ],
)
def test_a_mistake_is_explained(option, advice):
    with pytest.raises(KernelfaceError, match=advice):
        parse_recipes([option])
