"""The rough first pass over a large gallery changes no answer that matters."""

import numpy as np
import pytest

from kernelface.recognition import hybrid
from tests.recognition.embeddings import described, face, fit, shots


def answers(matcher, faces, top_k):
    return [matcher.match(described([probe]), top_k)[0] for probe in faces]


def test_it_keeps_every_image_that_is_near_enough_to_be_named():
    random = np.random.default_rng(0)
    gallery = random.normal(size=(100_000, 128)).astype(np.float32)
    codes = hybrid.QuantisedIndex.of(gallery * random.uniform(0.5, 1.2, (len(gallery), 1)).astype(np.float32))
    for position in range(0, len(gallery), 1_000):
        own, other = gallery[position], random.normal(size=128)
        other -= own * (own @ other) / (own @ own)
        probe = 0.45 * own / np.linalg.norm(own) + (1 - 0.45**2) ** 0.5 * other / np.linalg.norm(other)
        assert position in codes.nearest(probe.astype(np.float32))


@pytest.mark.parametrize("top_k", [3, 100])
def test_members_get_the_same_answers_and_as_many_candidates(top_k, monkeypatch):
    people, faces = shots(range(600), [0])
    crowding = shots([0], range(1, 600))  # more of one person than the index keeps
    matcher, probes = fit(people + crowding[0], faces + crowding[1]), [face(person, 999) for person in range(30)]
    exact = answers(matcher, probes, top_k)
    monkeypatch.setattr(hybrid, "_INDEXED_FROM", 1_000)
    rough = answers(matcher, probes, top_k)
    assert "_index" in vars(matcher.space)
    for before, after in zip(exact, rough, strict=True):
        assert (after.accepted, len(after.candidates)) == (before.accepted, top_k)
        assert after.candidates[0] == pytest.approx(before.candidates[0], rel=1e-4)
