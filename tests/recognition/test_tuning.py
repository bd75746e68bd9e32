import numpy as np
import pytest

from kernelface.errors import Code, KernelfaceError
from kernelface.recognition.review import held_out_images, tune
from tests.recognition.galleries import fit, match, nearest, recipe, rows, samples

GALLERY, PROBES = rows(range(15), range(4)), rows(range(15), range(4, 10))


def rank1(chosen):
    return np.mean(nearest(match(fit(chosen, GALLERY), PROBES)) == PROBES // 10)


@pytest.mark.parametrize("name", ["kfda", "klda"])
def test_a_good_recipe_is_kept(name):
    sample = samples(recipe(name), GALLERY)
    trials = tune(recipe(name), sample)
    assert not trials[0].is_improvement
    assert held_out_images(sample) == 60
    assert len(trials) > 10
    assert sum(trial.current for trial in trials) == 1


@pytest.mark.parametrize("name", ["kpca", "klda", "lda", "full-space-kfda"])
def test_a_crippled_recipe_is_replaced_by_one_that_does_better_on_new_images(name):
    crippled = recipe(name, components=1, false_accept_rate=0.05)
    best, *others = tune(crippled, samples(crippled, GALLERY))
    assert best.is_improvement
    assert best.rank1 >= max(trial.rank1 for trial in others)
    assert rank1(crippled.model_copy(update=best.parameters)) > rank1(crippled) + 0.15


@pytest.mark.parametrize("gallery", [[0, 1, 2], [0, 10, 20]], ids=["one person", "one image each"])
def test_it_needs_images_to_hold_out(gallery):
    with pytest.raises(KernelfaceError) as refusal:
        tune(recipe(), samples(recipe(), gallery))
    assert refusal.value.code == Code.TOO_FEW_IMAGES
