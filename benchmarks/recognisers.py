"""kernelface and each peer behind one interface. Each imports its own libraries, so memory is its own."""

from collections.abc import Callable
from importlib.metadata import distribution
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from .memory import memory_mb
from .page import timed

KFDA, HYBRID = "kernelface `kfda`", "kernelface `hybrid`"

Predict = Callable[[Any], str]


class Recogniser(NamedTuple):
    prepare: Callable[[bytes], Any]  # not timed
    fit: Callable[[list[str], list[Any]], Predict]


def decoded(data: bytes) -> np.ndarray:
    return np.asarray(Image.open(BytesIO(data)).convert("L"))


def kernelface(scratch: Path, weights: Path | None = None) -> Recogniser:
    """`hybrid` with the networks, and `kfda` without."""
    from kernelface.gallery.enrolment import Upload
    from kernelface.server.identify.pictures import identify_probes
    from kernelface.server.people.enrolment import EnrolOptions, enrol
    from kernelface.settings import Settings
    from kernelface.store.store import Store

    store = Store(Settings(store=scratch, weights=weights or scratch))
    store.database.open()
    galleries: list[str] = []

    def fit(names: list[str], images: list[bytes]) -> Predict:
        galleries.append(gallery := f"set{len(galleries)}")
        files = [Upload("", BytesIO(image).read, name) for name, image in zip(names, images, strict=True)]
        enrol(store, gallery, files, EnrolOptions())

        def predict(image: bytes) -> str:
            snapshot = store.fitted(gallery)
            decisions = identify_probes(snapshot, snapshot.pipeline.probes(image)[0], top_k=3)
            return snapshot.roster.person(decisions[0].candidates[0].label).name

        return predict

    return Recogniser(bytes, fit)


def _opencv(kind: str, *parameters: int) -> Recogniser:
    import cv2

    def fit(names: list[str], images: list[np.ndarray]) -> Predict:
        people, labels = np.unique(names, return_inverse=True)
        model = getattr(cv2.face, f"{kind}FaceRecognizer_create")(*parameters)
        model.train(images, labels.astype(np.int32))
        return lambda image: people[model.predict(image)[0]]

    return Recogniser(decoded, fit)


def scikit_learn(_: Path) -> Recogniser:
    from sklearn.decomposition import KernelPCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline

    def fit(names: list[str], images: list[np.ndarray]) -> Predict:
        # LDA needs more images than people, and a within-class scatter that is not singular.
        spare = len(names) - len(set(names))
        steps = [KernelPCA(spare // 2), LinearDiscriminantAnalysis()] if spare else [KernelPCA()]
        steps[0].set_params(kernel="rbf")
        model = make_pipeline(*steps, KNeighborsClassifier(1)).fit(np.array(images), names)
        return lambda image: model.predict(image[None])[0]

    return Recogniser(lambda data: decoded(data).ravel() / 255, fit)


def dlib_embedder() -> Callable[[np.ndarray], np.ndarray]:
    """As `face_recognition` uses it, with the whole image as the box where it finds no face."""
    import dlib

    models = Path(str(distribution("face_recognition_models").locate_file("face_recognition_models/models")))
    detect = dlib.get_frontal_face_detector()
    landmarks = dlib.shape_predictor(str(models / "shape_predictor_5_face_landmarks.dat"))
    network = dlib.face_recognition_model_v1(str(models / "dlib_face_recognition_resnet_model_v1.dat"))

    def embed(image: np.ndarray) -> np.ndarray:
        whole = dlib.rectangle(0, 0, image.shape[1] - 1, image.shape[0] - 1)
        box = max(detect(image, 1), key=dlib.rectangle.area, default=whole)
        return np.array(network.compute_face_descriptor(image, landmarks(image, box)))

    return embed


def dlib_resnet(_: Path) -> Recogniser:
    embed = dlib_embedder()

    def fit(names: list[str], images: list[np.ndarray]) -> Predict:
        gallery = np.array([embed(image) for image in images])
        return lambda image: names[np.linalg.norm(gallery - embed(image), axis=1).argmin()]

    return Recogniser(lambda data: np.dstack([decoded(data)] * 3), fit)


RECOGNISERS: dict[str, Callable[[Path], Recogniser]] = {
    KFDA: kernelface,
    "OpenCV Eigenfaces": lambda _: _opencv("Eigen", 80),
    "OpenCV Fisherfaces": lambda _: _opencv("Fisher"),
    "OpenCV LBPH": lambda _: _opencv("LBPH"),
    "scikit-learn KernelPCA + LDA": scikit_learn,
    "dlib ResNet": dlib_resnet,
}


class Result(NamedTuple):
    correct: list[list[bool]]  # for each protocol; the rest is for the first
    probe_seconds: float
    fit_seconds: float
    peak_mb: float


def try_recogniser(
    name: str, protocols: list[tuple[list[tuple[str, bytes]], ...]], scratch: Path, weights: Path | None
) -> Result:
    """Runs in a process of its own."""
    prepare, fit = kernelface(scratch, weights) if name == HYBRID else RECOGNISERS[name](scratch)
    correct, costs = [], []
    for gallery, probes in protocols:
        fit_seconds, predict = timed(fit, [person for person, _ in gallery], [prepare(image) for _, image in gallery])
        outcomes = [timed(predict, prepared) for prepared in [prepare(image) for _, image in probes]]
        correct.append([bool(guess == person) for (_, guess), (person, _) in zip(outcomes, probes, strict=True)])
        costs.append((float(np.median([seconds for seconds, _ in outcomes])), fit_seconds, memory_mb(peak=True)))
    return Result(correct, *costs[0])
