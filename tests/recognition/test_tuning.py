import numpy as np
import pytest

from kernelface.errors import Code, KernelfaceError
from kernelface.recognition.review import tune
from tests.recognition.galleries import fit, match, nearest, recipe, rows, samples

GALLERY, PROBES = rows(range(15), range(4)), rows(range(15), range(4, 10))


def rank1(chosen):
    return np.mean(nearest(match(fit(chosen, GALLERY), PROBES)) == PROBES // 10)


@pytest.mark.parametrize("name", ["kfda", "klda"])
def test_a_good_recipe_is_kept(name):
    tuning = tune(recipe(name), samples(recipe(name), GALLERY))
    assert tuning.winner is None
    assert tuning.images == 60
    assert len(tuning.trials) > 10
    assert tuning.current in [trial.parameters for trial in tuning.trials]


@pytest.mark.parametrize("name", ["kpca", "klda", "lda", "full-space-kfda"])
def test_a_crippled_recipe_is_replaced_by_one_that_does_better_on_new_images(name):
    crippled = recipe(name, components=1, false_accept_rate=0.05)
    tuning = tune(crippled, samples(crippled, GALLERY))
    assert tuning.trials[0].rank1 == max(trial.rank1 for trial in tuning.trials)
    assert (tuning.winner.recipe, tuning.winner.false_accept_rate) == (name, 0.05)
    assert rank1(tuning.winner) > rank1(crippled) + 0.15


@pytest.mark.parametrize("gallery", [[0, 1, 2], [0, 10, 20]], ids=["one person", "one image each"])
def test_it_needs_images_to_hold_out(gallery):
    with pytest.raises(KernelfaceError) as refusal:
        tune(recipe(), samples(recipe(), gallery))
    assert refusal.value.code == Code.TOO_FEW_IMAGES
