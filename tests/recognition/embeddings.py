"""Made-up SFace embeddings, with cosines like the real ones: about 0.1 between people and 0.7 within one."""

import zlib
from functools import cache

import numpy as np

from kernelface.arrays import unit_rows
from kernelface.networks.weights import SFACE
from kernelface.recognition.descriptors import ALTERED_VIEWS, EMBEDDING, FACE, MIRROR, Samples, kind_of
from kernelface.recognition.embedding import FAMILY_OF_VIEW
from kernelface.recognition.model import train
from tests.recognition.galleries import recipe

KINDS = {channel: kind_of(channel, SFACE.sha256) for channel in (EMBEDDING, MIRROR, ALTERED_VIEWS)}


@cache
def _direction(*seed):
    return unit_rows(np.random.default_rng(seed).normal(size=(1, 128)))[0]


def face(person, shot, poor=False, changed=None):
    """A poor face's embedding is short, and mostly what all poor faces share. So is much of a `changed` one."""
    own = 0.3 * _direction(0) + 0.8 * _direction(1, person) + 0.55 * _direction(2, person, shot)
    if poor:
        own = 0.8 * _direction(3) + 0.1 * own + 0.55 * _direction(2, person, shot)
    if changed is not None:
        own = own + 0.7 * _direction(4, changed)
    return (own / np.linalg.norm(own) * (5.5 if poor else 12)).astype(np.float32)


def _views(embedding):
    """Its mirror image, and a view of each kind."""
    noise = np.random.default_rng(zlib.crc32(embedding.tobytes())).normal(0, 1 / 128**0.5, (13, 128))
    changes = np.array([0.7 * _direction(4, family) if family else np.zeros(128) for family in FAMILY_OF_VIEW])
    own = unit_rows(embedding[None])[0]
    return own + 0.25 * noise[0], (own + changes + 0.5 * noise[1:]).ravel()


def by_channel(faces):
    return {EMBEDDING: np.array(faces)}


def shots(people, numbers, **conditions):
    """The people and the faces."""
    return [p for p in people for _ in numbers], [face(p, n, **conditions) for p in people for n in numbers]


def vectors(faces, name="hybrid"):
    mirrors, views = (np.array(rows, np.float32) for rows in zip(*map(_views, faces), strict=True))
    return by_channel(faces) | ({MIRROR: mirrors, ALTERED_VIEWS: views} if name == "hybrid" else {})


def samples(people, faces, name="hybrid"):
    return Samples.of(people, KINDS, vectors(faces, name))


def fit(people, faces, name="hybrid", **parameters):
    return train(recipe(name, **parameters), samples(people, faces, name)).matchers[FACE]


def names(matcher, faces, always=False):
    """Labels, and -1 for unknown."""
    return np.array([m.candidates[0].label if m.accepted or always else -1 for m in matcher.match(by_channel(faces))])
