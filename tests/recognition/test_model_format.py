import pytest

from kernelface.recognition.descriptors import FACE
from kernelface.recognition.model import DamagedModelError, dump_model, load_model
from tests.recognition.galleries import RECIPES, TEXTURE, fit, match, recipe, rows, samples

GALLERY = rows(range(12), range(5))


@pytest.mark.parametrize("gallery", [GALLERY, GALLERY[:10], GALLERY[:1]], ids=["12 people", "2 people", "1 image"])
@pytest.mark.parametrize(
    "chosen", [*map(recipe, RECIPES), recipe(exact_limit=50), recipe(descriptor="pixels")], ids=lambda r: r.recipe
)
def test_a_loaded_model_gives_the_very_same_answers(chosen, gallery):
    model = fit(chosen, gallery)
    loaded = load_model(dump_model(model), samples(chosen, gallery))
    probes = rows(range(20), [9])
    assert match(loaded, probes, 3) == match(model, probes, 3)
    assert loaded.matchers[FACE].answering == model.matchers[FACE].answering
    assert loaded.matchers[FACE].threshold == model.matchers[FACE].threshold


def flipped(data, position):
    damaged = bytearray(data)
    damaged[position] ^= 1
    return bytes(damaged)


def test_damage_is_detected():
    data = dump_model(fit(recipe(), GALLERY))
    flips = [flipped(data, position) for position in (0, 4, 8, 12, len(data) // 2, -1)]
    for damaged in [b"", data[:7], data[:-1], data + b"\0", *flips]:
        with pytest.raises(DamagedModelError):
            load_model(damaged, samples(recipe(), GALLERY))


def test_a_model_of_images_that_are_gone_is_refused():
    with pytest.raises(DamagedModelError):
        load_model(dump_model(fit(recipe(), GALLERY)), samples(recipe(), GALLERY[:-1]))


def test_an_exact_model_does_not_copy_its_descriptors():
    assert len(dump_model(fit(recipe(), GALLERY))) < samples(recipe(), GALLERY).fetch(TEXTURE, slice(None)).nbytes / 10
