import numpy as np

from kernelface.imaging import alignment
from kernelface.imaging.geometry import Box
from scripts import train_landmarks
from tests.imaging.pictures import scene


def error(crops, yunet, **options):
    """How far the result lies from YuNet's landmarks, in pixels. Each face lies elsewhere, and starts 6 off."""
    random, errors = np.random.default_rng(0), []
    for crop in crops:
        corner, angle = random.integers(10, 90, 2), random.uniform(0, 2 * np.pi)
        truth = yunet.locate(crop, Box(0, 0, 92, 112)) + corner
        start = truth + 6 * np.array([np.cos(angle), np.sin(angle)])
        found = alignment.refine_landmarks(scene((crop, *corner.tolist(), 1), size=(200, 220)), start, **options)
        errors.append(np.linalg.norm((found - truth)[[0, 1, 3, 4]].mean(axis=0)))  # the nose is not regressed
    return np.mean(errors)


def test_a_rough_start_settles_on_the_face(orl, yunet):
    assert error([person[7] for person in orl.values()], yunet) < 2.5


def test_training_gives_stages_that_settle_other_people(orl, yunet):
    crops = [person[0] for person in orl.values()]
    stages = train_landmarks.fit_stages(crops[:6], yunet)
    assert error(crops[6:], yunet, stages=stages) < 2.5
