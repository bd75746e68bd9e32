import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from matplotlib.cbook import get_sample_data

from kernelface.descriptors.neural import Embedder
from kernelface.errors import Code, KernelfaceError
from kernelface.imaging.cascade import CascadeFinder
from kernelface.imaging.faces import Face, find_faces, restore_face, take_portrait
from kernelface.imaging.opencv import cv2
from kernelface.imaging.weights import SFACE, YUNET
from tests.imaging.pictures import encoded, scene


@pytest.fixture(scope="module")
def network(shared):
    return shared / "weights" / "dlib_resnet_112.onnx"


@pytest.fixture(scope="module")
def embedder(network):
    return Embedder.load(network.parent, network)


@pytest.fixture(scope="module")
def photo():
    with get_sample_data("grace_hopper.jpg") as file:
        return file.read()


def failure(folder, embedding=None):
    with pytest.raises(KernelfaceError) as caught:
        Embedder.load(folder, embedding)
    return caught.value


def test_missing_weights_name_the_command(tmp_path):
    error = failure(tmp_path)
    assert error.code == Code.WEIGHTS_MISSING
    assert "kernelface weights pull" in error.detail


@pytest.mark.parametrize("content", [b"", b"not a network"])
def test_a_file_that_is_no_network_is_invalid(tmp_path, content):
    for weights in (YUNET, SFACE):
        (tmp_path / weights.filename).write_bytes(content)
    assert failure(tmp_path).code == Code.WEIGHTS_INVALID


def test_a_network_in_the_wrong_role_is_invalid(network, tmp_path):
    assert failure(network.parent, network.parent / YUNET.filename).code == Code.WEIGHTS_INVALID
    (tmp_path / YUNET.filename).symlink_to(network)
    assert failure(tmp_path, network).code == Code.WEIGHTS_INVALID


def test_the_hash_is_that_of_the_embedding(embedder, network):
    assert embedder.sha256 == hashlib.sha256(network.read_bytes()).hexdigest()


def test_alignment_and_channel_order_agree_with_opencv(embedder, network, photo, monkeypatch):
    face = find_faces(photo, embedder.finder, cropped=False)[0]
    monkeypatch.setattr(embedder.finder, "relocate", lambda pixels, rough: rough)
    (ours,) = embedder.describe([face])
    recogniser = cv2.FaceRecognizerSF.create(str(network), "")
    row = np.array([*face.box, *face.landmarks.ravel(), 1], np.float32)

    def distance(pixels):
        theirs = recogniser.feature(recogniser.alignCrop(pixels, row))[0]
        return np.linalg.norm(ours - theirs / np.linalg.norm(theirs))

    # OpenCV takes BGR.
    assert distance(face.surroundings[..., ::-1].copy()) < 0.5 * distance(face.surroundings)


def test_every_stored_form_describes_the_same_face(embedder, photo, orl):
    portraits = [take_portrait(photo, finder, cropped=False) for finder in (embedder.finder, CascadeFinder())]
    portraits.append(take_portrait(photo, embedder.finder, cropped=True))
    probe, stranger, *stored = embedder.describe(
        [find_faces(photo, embedder.finder, cropped=False)[0], Face(orl["s1"][0]), *map(restore_face, portraits)]
    )
    assert np.linalg.norm(stored - probe, axis=1).max() < 0.3 * np.linalg.norm(stranger - probe)


def test_tilted_photos_match_enrolled_crops(embedder, orl):
    people = list(orl.values())[:10]
    photos = [encoded(scene((person[5], 200, 100, 2), degrees=15), "JPEG") for person in people]
    gallery = embedder.describe([Face(person[0]) for person in people])
    probes = embedder.describe([find_faces(photo, embedder.finder, cropped=False)[0] for photo in photos])
    assert (probes @ gallery.T).argmax(axis=1).tolist() == list(range(10))


def test_rows_are_unit_float32_even_without_a_detectable_face(embedder):
    rows = embedder.describe([Face(np.zeros((112, 92), np.uint8))])
    assert rows.dtype == np.float32
    assert np.allclose(np.linalg.norm(rows, axis=1), 1)
    assert embedder.describe([]).shape == (0, 128)


def test_threads_get_the_answers_of_one(embedder, orl):
    faces = [Face(crop) for crop in orl["s2"]]
    with ThreadPoolExecutor(3) as pool:
        together = np.vstack(list(pool.map(lambda face: embedder.describe([face]), faces)))
    assert np.array_equal(together, embedder.describe(faces))
