"""Generated 92x112 images that pass for face crops, and show nobody."""

import numpy as np

_FREQUENCIES = np.hypot.outer(np.fft.fftfreq(112), np.fft.rfftfreq(92))

real_faces = None  # ORL's, while `either_recipe` runs a test with the networks, which take no pattern for a face


def pattern(person, shot=0):
    """Shots of one person share most of their pattern."""
    if real_faces:
        face = real_faces[f"s{(person - 1) % 40 + 1}"][shot % 10].copy()
        face[0, :2] = person % 256, shot % 256  # no two are the same file
        return face
    field = _pink_noise([0, person]) + 0.3 * _pink_noise([1, person, shot])
    return np.clip(128 + 40 * field, 0, 255).astype(np.uint8)


def patterned_people(people, shots=3):
    return {f"s{person}": [pattern(person, shot) for shot in range(shots)] for person in range(1, people + 1)}


def _pink_noise(seed):
    """Its spectrum falls as a photo's does, so enrolment takes it for neither noise nor blur."""
    white = np.random.default_rng(seed).normal(size=(112, 92))
    field = np.fft.irfft2(np.fft.rfft2(white) / (_FREQUENCIES + 0.01) ** 1.5)
    return (field - field.mean()) / field.std()
