import numpy as np

from kernelface.faces.alignment import landmarks
from kernelface.faces.alignment.framing import CROP_LANDMARKS
from scripts import train_landmarks


def disagreement(crops):
    """How far apart two starts end up, in pixels. They begin 12 apart."""
    starts = CROP_LANDMARKS + np.array([5, -3]), CROP_LANDMARKS - np.array([5, -3])
    ends = np.array([[landmarks.refine(crop, start) for start in starts] for crop in crops])
    return np.linalg.norm(ends[:, 0] - ends[:, 1], axis=-1).mean()


def test_different_starts_settle_in_one_place(orl):
    assert disagreement([person[7] for person in orl.values()]) < 1


def test_training_gives_stages_that_settle_other_people(orl, yunet, monkeypatch):
    crops = [person[0] for person in orl.values()]
    stages = train_landmarks.fit_stages(crops[:6], yunet)
    assert stages.shape == landmarks._stages().shape
    monkeypatch.setattr(landmarks, "_stages", lambda: stages)
    assert disagreement(crops[6:]) < 3
