from collections import defaultdict

import pytest
from sklearn.svm import SVC

from kernelface.errors import KernelfaceError
from kernelface.evaluation.methods import parse_methods
from kernelface.recognition.model import RECIPES

WITHOUT_NETWORKS = {"kfda", "pca", "kpca", "lda", "klda", "individual-klda", "full-space-kfda"}


def recipes_of(texts, **options):
    return {method.label: method.recipe for method in parse_methods(texts, **options)}


def test_commas_separate_both_recipes_and_parameters():
    recipes = recipes_of(["kfda,kpca:degree=3,components=null,pca", "full-space-kfda:space=null"])
    assert list(recipes) == ["kfda", "kpca:degree=3,components=null", "pca", "full-space-kfda:space=null"]
    _, kpca, pca, full_space = recipes.values()
    assert (kpca.degree, kpca.components, pca.components, full_space.space) == (3, None, 32, "null")


def test_all_is_every_recipe_that_can_run():
    assert set(recipes_of(["all"])) == WITHOUT_NETWORKS
    assert set(recipes_of(["all"], has_networks=True)) == set(RECIPES)


def test_one_descriptor_goes_to_every_recipe_that_has_the_choice():
    methods = parse_methods(["all"], descriptors=["texture"], has_networks=True)
    assert {method.label: method.recipe.descriptor for method in methods} == dict.fromkeys(WITHOUT_NETWORKS, "texture")
    assert not any(method.swept for method in methods)
    named = recipes_of(["neural,pca:descriptor=pixels"], descriptors=["texture"])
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
    *sweep, other = parse_methods([option, "kfda"])
    assert [(method.swept, getattr(method.recipe, parameter)) for method in sweep] == [(parameter, v) for v in values]
    assert (other.label, other.swept) == ("kfda", "")


def test_the_longest_list_is_the_axis_and_the_others_make_lines():
    lines = defaultdict(list)
    for method in parse_methods(["kpca:degree=1,2,components=4..6"], descriptors=["pixels,texture"]):
        lines[method.sweep_label].append((method.swept, method.recipe.components))
    assert list(lines.values()) == [[("components", 4), ("components", 5), ("components", 6)]] * 4
    assert list(lines)[1] == "kpca:degree=1,descriptor=texture"


@pytest.mark.parametrize("descriptors", [[], ["pixels", "texture"]])
def test_equal_estimators_are_numbered(descriptors):
    labels = [method.label for method in parse_methods([SVC(), SVC(), SVC()], descriptors)]
    assert len(set(labels)) == len(labels)
    assert {label.split(":")[0] for label in labels} == {"SVC()", "SVC() #2", "SVC() #3"}


def test_a_parameter_goes_only_to_the_kernels_that_use_it():
    recipes = recipes_of(["klda:kernel=linear,gaussian,width=1,2"])
    assert list(recipes) == ["klda:kernel=linear", "klda:kernel=gaussian,width=1", "klda:kernel=gaussian,width=2"]
    assert set(recipes_of(["all:degree=3"])) == WITHOUT_NETWORKS - {"kpca"} | {"kpca:degree=3"}


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("fisher", "Choose from .*kfda"),
        ("", "Name a recipe"),
        ("degree=3", "recipe before"),
        ("pca:regularisation=1", "no parameter regularisation. It has components"),
        ("kpca:degree=99", "degree=99: .* 10"),
        ("kfda:modalities=ear", "use --ears"),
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
        parse_methods([option])
