"""Galleries cut from the ORL faces, whose descriptors are extracted once."""

from functools import cache

import numpy as np

from kernelface.evaluation.dataset import packaged_orl
from kernelface.recognition.descriptors import FACE, Channel, Samples, kind_of
from kernelface.recognition.model import parse_recipe, train
from kernelface.recognition.texture import extract_texture

RECIPES = ["kfda", "pca", "kpca", "lda", "klda", "individual-klda", "full-space-kfda"]
PIXELS, TEXTURE = Channel("face", "pixels"), Channel("face", "texture")


@cache
def vectors(descriptor):
    """Row 10 p + i is image i of person p."""
    crops = np.array([crop for crops in packaged_orl().values() for crop in crops])
    return extract_texture(crops) if descriptor == "texture" else crops.reshape(400, -1).astype(np.float32)


def rows(people, images):
    return np.array([10 * person + image for person in people for image in images])


def recipe(name="kfda", **parameters):
    return parse_recipe({"recipe": name, **parameters})


def samples_of(people, extracted):
    return Samples.of(people, {channel: kind_of(channel) for channel in extracted}, extracted)


def samples(chosen, gallery, people=None):
    """`people` replaces the true ones."""
    people = np.asarray(gallery) // 10 if people is None else people
    return samples_of(list(people), {Channel("face", chosen.descriptor): vectors(chosen.descriptor)[gallery]})


def fit(chosen, gallery, people=None):
    return train(chosen, samples(chosen, gallery, people))


def by_channel(probes):
    return {channel: vectors(channel.descriptor)[probes] for channel in (PIXELS, TEXTURE)}


def match(model, probes, top_k=1):
    return model.matchers[FACE].match(by_channel(probes), top_k)


def nearest(matches):
    return np.array([found.candidates[0].label for found in matches])


def distances(matches):
    return np.array([found.candidates[0].distance for found in matches])


def suspects(summary):
    """Each mislabelled row, and whom it shows."""
    return [(row, nearest) for row, _, nearest, _ in summary.mislabelled]


def look_alikes(summary):
    return [sorted([first, second]) for _, first, second, _ in summary.look_alikes]


def accepted(matches):
    return np.array([found.accepted for found in matches])
