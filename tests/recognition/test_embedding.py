from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from matplotlib.cbook import get_sample_data

from kernelface.errors import Code, KernelfaceError
from kernelface.imaging.alignment import fit_crop
from kernelface.imaging.cascade import CascadeDetector
from kernelface.imaging.codec import encode_jpeg, encode_png
from kernelface.imaging.face import Face, find_faces
from kernelface.imaging.sample import Sample, take_sample
from kernelface.imaging.yunet import YuNetDetector
from kernelface.networks.weights import SFACE, YUNET
from kernelface.recognition.embedding import Embedder
from tests.imaging.pictures import faces_in, scene

# Different people's cosines are nearly all below this.
SAME_PERSON = 0.45


@pytest.fixture(scope="module")
def embedder(weights_folder):
    return Embedder(weights_folder / SFACE.filename, YuNetDetector(weights_folder / YUNET.filename))


@pytest.fixture(scope="module")
def photo():
    with get_sample_data("grace_hopper.jpg") as file:
        return file.read()


@pytest.fixture(scope="module")
def gallery(embedder, orl):
    """s1 to s10, one image each."""
    return directions(embedder, [Face(orl[f"s{number}"][0]) for number in range(1, 11)])


def embedded(embedder, faces):
    return embedder.embed([embedder.align(face) for face in faces])


def directions(embedder, faces):
    rows = embedded(embedder, faces)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize("content", [b"", b"not a network"])
def test_a_file_that_is_no_network_is_invalid(tmp_path, content):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(KernelfaceError) as caught:
        Embedder(tmp_path / "net.onnx", YuNetDetector(tmp_path / "net.onnx"))
    assert caught.value.code == Code.WEIGHTS_INVALID


def test_a_network_in_the_wrong_role_is_invalid(weights_folder, embedder, orl):
    with pytest.raises(KernelfaceError, match="embedding"):
        Embedder(weights_folder / YUNET.filename, embedder.detector)
    with pytest.raises(KernelfaceError, match="detector"):
        YuNetDetector(weights_folder / SFACE.filename).find(orl["s1"][0])


def test_a_network_of_ones_own_tells_people_apart(embedder, shared, orl):
    own = Embedder(shared / "weights" / "dlib_resnet_112.onnx", embedder.detector)
    enrolled, probes = (directions(own, [Face(orl[f"s{n}"][shot]) for n in range(1, 5)]) for shot in (0, 5))
    assert (probes @ enrolled.T).argmax(axis=1).tolist() == [0, 1, 2, 3]


def test_rows_are_those_of_opencv_for_the_same_landmarks(embedder, weights_folder, photo):
    path = weights_folder / SFACE.filename
    (face,) = faces_in(photo, embedder.detector)
    recogniser, network = cv2.FaceRecognizerSF.create(str(path), ""), cv2.dnn.readNetFromONNX(str(path))
    aligned = recogniser.alignCrop(face.surroundings, np.array([*face.box, *face.landmarks.ravel(), 1], np.float32))
    (ours,) = embedded(embedder, [face])

    def distance(*, swapped):
        network.setInput(cv2.dnn.blobFromImage(aligned, swapRB=swapped), "data")
        return np.linalg.norm(ours - network.forward()[0])

    assert distance(swapped=False) < min(0.15 * np.linalg.norm(ours), 0.5 * distance(swapped=True))


def test_every_stored_form_describes_the_same_face(embedder, photo):
    portraits = [take_sample(photo, detector, cropped=False) for detector in (embedder.detector, CascadeDetector())]
    probe, *stored = directions(embedder, [*faces_in(photo, embedder.detector), *map(Sample.restore_face, portraits)])
    assert (stored @ probe).min() > 0.95


def test_a_whole_photo_that_was_stored_as_a_crop_describes_its_face(embedder, orl, gallery):
    frame = scene((orl["s3"][5], 20, 30, 0.9), size=(320, 240))
    stored = Sample.restore_face(Sample("", encode_png(fit_crop(frame)), encode_jpeg(frame), None))
    assert directions(embedder, [stored])[0] @ gallery[2] > SAME_PERSON


def test_a_stored_face_is_told_from_its_larger_neighbour(embedder, orl, gallery):
    region = scene((orl["s3"][5], 20, 60, 1), (orl["s5"][5], 130, 30, 1.6), size=(320, 240))
    _, smaller = faces_in(region, embedder.detector)
    stored = Sample.restore_face(Sample("", encode_png(smaller.crop), encode_jpeg(region), smaller.box))
    assert (gallery @ directions(embedder, [stored])[0]).argmax() == 2


@pytest.mark.parametrize(
    "stage",
    [
        pytest.param(lambda crop: scene((crop, 200, 100, 2), degrees=25), id="tilted"),
        pytest.param(lambda crop: np.rot90(scene((crop, 200, 100, 2))), id="sideways"),
        pytest.param(lambda crop: crop[::-1, ::-1], id="upside-down crop"),
        pytest.param(lambda crop: scene((crop, -25, 100, 2)), id="at the edge"),
        pytest.param(lambda crop: np.kron(crop[30:104, 12:80], np.ones((8, 8), np.uint8)), id="close-up"),
        pytest.param(lambda crop: scene((crop, 200, 100, 2)) // 12, id="dark"),
        pytest.param(lambda crop: scene((crop, 200, 100, 0.5)), id="far"),
    ],
)
def test_awkward_photos_match_enrolled_crops(embedder, orl, gallery, stage):
    faces = [faces_in(stage(orl[f"s{number}"][5]), embedder.detector)[0] for number in range(1, 11)]
    cosines = directions(embedder, faces) @ gallery.T
    assert cosines.argmax(axis=1).tolist() == list(range(10))
    assert cosines.diagonal().min() > SAME_PERSON


def test_faces_in_deep_shadow_are_aligned(embedder, shared):
    people = sorted((shared / "faces/yaleb/enrol").iterdir())[:20]
    lit, shadowed = (
        directions(embedder, [find_faces(path.read_bytes(), embedder.detector, cropped=True)[0] for path in paths])
        for paths in (
            [person / "P00A+000E+00.png" for person in people],
            [max((shared / "faces/yaleb/probe" / person.name).glob("P00A-110E*")) for person in people],
        )
    )
    assert ((shadowed @ lit.T).argmax(axis=1) == np.arange(20)).sum() >= 18


def test_rows_are_raw_and_shorter_without_a_face(embedder, orl):
    rows = embedded(embedder, [Face(orl["s1"][0]), Face(np.zeros((112, 92), np.uint8))])
    clear, blank = np.linalg.norm(rows, axis=1)
    assert rows.dtype == np.float32
    assert clear > 10 > 6 > blank
    assert embedded(embedder, []).shape == (0, 128)


def test_threads_get_the_answers_of_one(embedder, orl):
    faces = [Face(crop) for crop in orl["s2"]]
    with ThreadPoolExecutor(3) as pool:
        together = np.vstack(list(pool.map(lambda face: embedded(embedder, [face]), faces)))
    assert np.array_equal(together, embedded(embedder, faces))
