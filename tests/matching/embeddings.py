"""Made-up SFace embeddings, with cosines like the real ones: about 0.1 between people and 0.7 within one."""

import numpy as np

from kernelface.features.kinds import Channel, kind_of
from kernelface.matching.model import train
from kernelface.matching.samples import FACE, Samples
from kernelface.networks.weights import SFACE
from kernelface.subspace.axes import unit_rows
from tests.matching.galleries import TEXTURE, recipe

EMBEDDING = Channel("face", "neural")
KINDS = {channel: kind_of(channel, SFACE.sha256) for channel in (EMBEDDING, TEXTURE)}


def _direction(*seed):
    return unit_rows(np.random.default_rng(seed).normal(size=(1, 128)))[0]


def face(person, shot, poor=False):
    """A poor face's embedding is short, and mostly what all poor faces share. Its texture is as good as ever."""
    own = 0.3 * _direction(0) + 0.8 * _direction(1, person) + 0.55 * _direction(2, person, shot)
    if poor:
        own = 0.8 * _direction(3) + 0.1 * own + 0.55 * _direction(2, person, shot)
    texture = _direction(4) + _direction(5, person) + 0.5 * _direction(6, person, shot)
    return own / np.linalg.norm(own) * (6 if poor else 12), texture / np.linalg.norm(texture)


def described(faces):
    return {channel: np.array(rows, np.float32) for channel, rows in zip(KINDS, zip(*faces, strict=True), strict=True)}


def shots(people, numbers, poor=False):
    """The people and the faces."""
    return [p for p in people for _ in numbers], [face(p, n, poor) for p in people for n in numbers]


def samples(people, faces, name="hybrid"):
    vectors = described(faces)
    return Samples.of(people, KINDS, {channel: vectors[channel] for channel in recipe(name).channels})


def fit(people, faces, name="hybrid", **parameters):
    return train(recipe(name, **parameters), samples(people, faces, name)).matchers[FACE]


def names(matcher, faces, always=False):
    """Labels, and -1 for unknown."""
    return np.array([m.candidates[0].label if m.accepted or always else -1 for m in matcher.match(described(faces))])
