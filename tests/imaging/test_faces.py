import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from kernelface.errors import Code, KernelfaceError
from kernelface.imaging.cascade import CascadeDetector
from kernelface.imaging.face import find_faces
from kernelface.imaging.geometry import Box, quarter_turns
from kernelface.imaging.quality import has_motion_blur, is_blurred, sharpness
from kernelface.imaging.sample import REGION_SIDE, Sample, take_sample
from kernelface.imaging.yunet import YuNetDetector
from tests.imaging.pictures import encoded, faces_in, likeness, scene, scenery, streaked

CASCADE = CascadeDetector()


def refusal(pixels, detector=CASCADE, cropped=False):
    with pytest.raises(KernelfaceError) as caught:
        take_sample(encoded(pixels, "BMP"), detector, cropped=cropped)
    return caught.value


def test_a_crop_is_used_as_it_is(face):
    (found,) = faces_in(face, CASCADE)
    assert np.array_equal(found.crop, face)
    assert found.box is None


def test_crops_never_load_opencv_or_a_network(face):
    script = (
        "import sys, kernelface.recognition.embedding;"
        "from kernelface.imaging import cascade, sample;"
        "sample.take_sample(sys.stdin.buffer.read(), cascade.CascadeDetector(), cropped=True);"
        "print({'cv2', 'onnxruntime'} & sys.modules.keys())"
    )
    result = subprocess.run([sys.executable, "-c", script], input=encoded(face), capture_output=True)
    assert result.stdout.strip() == b"set()"


def test_a_probe_of_the_crop_size_needs_no_detector(face, tmp_path):
    (found,) = faces_in(face, YuNetDetector(tmp_path / "absent.onnx"))
    assert found.score is None


def test_a_declared_crop_is_fitted_without_stretching(face, detector):
    wide = encoded(scene((face, 58, 0, 2), size=(300, 224)))
    (found,) = find_faces(wide, detector, cropped=True)
    assert found.box is None
    assert np.abs(found.crop - face.astype(int)).mean() < 3
    assert np.array_equal(Sample.restore_face(take_sample(wide, detector, cropped=True)).crop, found.crop)


@pytest.mark.parametrize("size", [(640, 480), (480, 480), (360, 640)])
def test_a_photo_that_is_declared_a_crop_is_still_a_photo(face, detector, size):
    photo = encoded(scene((face, 90, 100, 2), size=size))
    assert take_sample(photo, detector, cropped=True) == take_sample(photo, detector, cropped=False)
    assert find_faces(photo, detector, cropped=True)[0].box.overlap(Box(90, 100, 184, 224)) > 0.8


@pytest.mark.parametrize("name", ["china.jpg", "flower.jpg"])
def test_a_frame_without_a_face_is_not_enrolled_as_a_crop(detector, name):
    assert refusal(scenery(name, (320, 240)), detector, cropped=True).code == Code.NO_FACE


@pytest.mark.parametrize("name", ["china.jpg", "flower.jpg"])
@pytest.mark.parametrize("size", [(92, 112), (200, 240)])
def test_with_the_network_nothing_without_a_face_is_enrolled_but_it_is_answered(yunet, name, size):
    assert refusal(scenery(name, size), yunet, cropped=True).code == Code.NO_FACE
    assert find_faces(encoded(scenery(name, size)), yunet, cropped=True)[0].score is None


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_photo_is_enrolled_upright(face, detector, turns):
    photo = scene((face, 30, 100, 2))
    upright, turned = (
        Sample.restore_face(take_sample(encoded(pixels), detector, cropped=False))
        for pixels in (photo, np.rot90(photo, turns))
    )
    assert likeness(upright.crop, turned.crop) > 0.97
    assert turned.box.mutual_overlap(upright.box) > 0.85
    assert quarter_turns(detector.find(turned.surroundings)[0].landmarks) == 0


def test_an_upside_down_crop_is_enrolled_upright(face, yunet):
    sample = take_sample(encoded(face[::-1, ::-1]), yunet, cropped=False)
    assert likeness(sample.restore_face().crop, faces_in(scene((face, 90, 100, 2)), yunet)[0].crop) > 0.9


@pytest.mark.parametrize("degrees", [-15, 15])
def test_framing_does_not_depend_on_tilt_size_or_detector(orl, detector, degrees):
    scores = []
    for person in ("s1", "s5", "s12", "s22", "s30"):
        upright = faces_in(scene((orl[person][0], 50, 50, 3)), CASCADE)[0]
        tilted = faces_in(scene((orl[person][0], 300, 120, 1.7), degrees=degrees), detector)[0]
        scores.append(likeness(upright.crop, tilted.crop))
    assert np.mean(scores) > 0.9


def test_the_box_is_in_the_upright_full_size_image(face, detector):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = encoded(np.rot90(scene((face, 1000, 1800, 8), size=(2000, 3000))), "JPEG", exif=exif)
    (found,) = find_faces(photo, detector, cropped=False)
    assert found.box.overlap(Box(1000, 1800, 736, 896)) > 0.8
    assert found.box.width > 450


@pytest.mark.parametrize(
    ("subject", "other"),
    [
        ((300, 100, 2.6), (20, 50, 1.2)),
        ((265, 170, 1.2), (5, 5, 1.8)),  # before a poster in the corner
        ((400, 100, 2.6), (275, 180, 1)),  # at the side, with someone far off in the middle
    ],
)
def test_the_subject_comes_first_by_its_size_and_place(orl, detector, subject, other):
    found = faces_in(scene((orl["s5"][0], *other), (orl["s1"][0], *subject)), detector)
    assert [face.box.x > subject[0] - 20 for face in found] == [True, False]


@pytest.mark.parametrize("poster_zoom", [1.8, 2.9])
def test_a_poster_is_never_enrolled_in_place_of_the_central_person(orl, detector, poster_zoom):
    error = refusal(scene((orl["s5"][0], 0, 0, poster_zoom), (orl["s1"][0], 275, 180, 1)), detector)
    assert (error.code, len(error.extra["boxes"])) == (Code.SEVERAL_FACES, 2)


@pytest.mark.parametrize("scale", [1, 5])  # the larger picture is halved when it is read
def test_a_point_chooses_the_face_and_each_face_is_another_image(orl, yunet, scale):
    people = [(orl[name][0], x * scale, 130 * scale, 2 * scale) for name, x in (("s5", 60), ("s1", 380))]
    photo = encoded(scene(*people, size=(640 * scale, 480 * scale)), "JPEG")
    points = [(150, 250), (470, 250), (480, 270)]
    left, right, again = (take_sample(photo, yunet, cropped=False, point=np.multiply(each, scale)) for each in points)
    assert right == again
    assert left.digest != right.digest
    for sample, name in ((left, "s5"), (right, "s1")):
        assert likeness(sample.restore_face().crop, faces_in(scene((orl[name][0], 90, 90, 2)), yunet)[0].crop) > 0.95
    with pytest.raises(KernelfaceError, match="5,5 lies in no face"):
        take_sample(photo, yunet, cropped=False, point=(5, 5))


@pytest.mark.parametrize("size", [(640, 480), (1, 1), (3000, 2), (7, 900)])
def test_no_face_names_the_size(detector, size):
    error = refusal(np.random.default_rng(0).integers(0, 256, size[::-1], np.uint8), detector)
    assert error.code == Code.NO_FACE
    assert "{}x{}".format(*size) in error.detail


@pytest.mark.parametrize("zoom", [2.3, 1.7, 1.2, 0.8])
@pytest.mark.parametrize("x", [200, 360], ids=["subject in the middle", "side by side"])
def test_a_second_face_that_could_be_enrolled_is_asked_about(orl, detector, x, zoom):
    error = refusal(scene((orl["s1"][0], x + 25, 100, 2.6), (orl["s5"][0], 10, 130, zoom)), detector)
    assert (error.code, len(error.extra["boxes"])) == (Code.SEVERAL_FACES, 2)


def test_a_second_face_that_is_too_small_to_enrol_brings_a_warning(orl, yunet):
    main = (orl["s1"][0], 300, 100, 2.6)
    photo = encoded(scene(main, (orl["s5"][0], 40, 50, 0.45)))
    sample = take_sample(photo, yunet, cropped=False)
    assert likeness(sample.restore_face().crop, faces_in(scene(main), yunet)[0].crop) > 0.95
    assert list(sample.warnings) == ["other_faces"]
    assert take_sample(photo, yunet, cropped=False, point=(420, 260)).warnings == {}
    with pytest.raises(KernelfaceError, match="has 2 faces"):
        take_sample(photo, yunet, cropped=False, only_face=True)


def test_a_group_is_refused_even_with_someone_in_its_middle(orl, detector):
    row = [(orl[name][0], x, 130, zoom) for name, x, zoom in (("s5", 30, 1.8), ("s1", 228, 2), ("s12", 440, 1.8))]
    assert refusal(scene(*row), detector).code == Code.SEVERAL_FACES


def test_someone_half_out_of_the_picture_is_no_rival_to_its_middle(orl, yunet):
    passer_by = (orl["s5"][0], -32, 130, 2)
    aimed = scene((orl["s1"][0], 220, 120, 2.2), passer_by)
    subject, _ = faces_in(aimed, yunet)
    sample = take_sample(encoded(aimed), yunet, cropped=False)
    assert np.array_equal(sample.restore_face().crop, subject.crop)
    assert list(sample.warnings) == ["other_faces"]
    assert refusal(scene((orl["s1"][0], 400, 120, 2.2), passer_by), yunet).code == Code.SEVERAL_FACES


def test_small_faces_are_not_enrolled(face, detector):
    assert refusal(scene((face, 80, 60, 0.4), size=(240, 180)), detector).code == Code.FACE_TOO_SMALL
    assert refusal(face[::4, ::4], cropped=True).code == Code.FACE_TOO_SMALL


def test_blurred_faces_are_not_enrolled(face, detector):
    assert refusal(gaussian_filter(scene((face, 80, 60, 2)), 7), detector).code == Code.FACE_TOO_BLURRED
    assert refusal(gaussian_filter(face, 3.5)).code == Code.FACE_TOO_BLURRED


@pytest.mark.parametrize("degrees", [0, 30, 65, 90, 135])
def test_streaked_faces_are_enrolled_with_a_warning(orl, degrees):
    crops = [streaked(person[0], 9, degrees) for person in orl.values()]
    assert np.mean([has_motion_blur(crop) and sharpness(crop) < 0.5 for crop in crops]) >= 0.9
    sample = take_sample(next(crop for crop in crops if not is_blurred(crop)), CASCADE, cropped=False)
    assert list(sample.warnings) == ["motion_blur"]
    assert min(sharpness(person[0]) for person in orl.values()) > 0.9


def test_soft_crops_are_enrolled(shared, detector):
    crops = [path.read_bytes() for path in shared.glob("field/soft/*.png")]
    assert len({take_sample(crop, detector, cropped=False).digest for crop in crops}) == 10


def test_profile_crops_are_enrolled_and_ears_are_not(shared, yunet):
    for path in shared.glob("faces/profiles/enrol/*/*"):
        assert take_sample(path.read_bytes(), yunet, cropped=False).box is None
    for path in sorted(shared.glob("faces/ears/*/*"))[::12]:
        refusal(np.asarray(Image.open(path).resize((92, 112))), yunet)


def featureless_crops():
    random = np.random.default_rng(0)
    down, across = np.mgrid[:112, :92]
    noise = random.normal(size=(112, 92))
    return {
        "black": 0 * down,
        "white": 0 * down + 255,
        "ramp": down + across,
        "clipped ramp": 3 * down + 2 * across - 130,
        "vignette": 255 - 3 * np.hypot(down - 56, across - 46),
        "stripes": 255 * (across // 8 % 2),
        "noise": random.integers(0, 256, (112, 92)),
        "dark noise": 5 + 2 * noise,
        "soft noise": 128 + 100 * gaussian_filter(noise, 1),
        "noisy ramp": down + across + 10 * noise,
    }


@pytest.mark.parametrize("name", featureless_crops())
def test_featureless_images_are_flagged_and_not_enrolled(name):
    pixels = featureless_crops()[name].clip(0, 255).astype(np.uint8)
    assert faces_in(pixels, CASCADE)[0].featureless
    assert refusal(pixels).code == Code.BLANK_IMAGE


@pytest.mark.parametrize("dimming", [1, 12])
def test_every_orl_face_can_be_enrolled_even_in_the_dark(orl, dimming):
    crops = [crop // dimming for person in orl.values() for crop in person]
    assert len({take_sample(encoded(crop, "PPM"), CASCADE, cropped=False).digest for crop in crops}) == 400


def test_only_black_yale_faces_are_featureless(shared):
    faces = [find_faces(path.read_bytes(), CASCADE, cropped=False)[0] for path in shared.glob("faces/yaleb/*/*/*.png")]
    assert len(faces) == 2414
    assert all(face.crop.max() < 10 for face in faces if face.featureless)


def test_the_digest_depends_on_the_pixels_alone(face, detector):
    photo = Image.fromarray(scene((face, 200, 100, 2)))
    samples = [
        take_sample(encoded(photo), CASCADE, cropped=False),
        take_sample(encoded(photo.convert("RGBA"), "TIFF"), detector, cropped=False),
        take_sample(encoded(photo, "PPM"), detector, cropped=True),
    ]
    assert len({sample.digest for sample in samples}) == 1


def test_a_grey_crop_needs_no_region(face):
    sample = take_sample(encoded(np.dstack([face] * 3)), CASCADE, cropped=False)
    assert (sample.region, sample.box) == (None, None)
    assert np.array_equal(sample.restore_face().crop, face)


def test_the_region_is_bounded_in_colour_and_free_of_metadata(face, detector):
    grey = scene((face, 400, 200, 5), size=(1400, 1000))
    exif = Image.Exif()
    exif[0x010E] = "private"
    photo = encoded((grey[..., None] * (1, 0.8, 0.7)).astype(np.uint8), "JPEG", exif=exif, comment="private")
    sample = take_sample(photo, detector, cropped=False)
    region = Image.open(io.BytesIO(sample.region))
    assert max(region.size) == REGION_SIDE
    assert b"private" not in sample.region + sample.crop
    restored = sample.restore_face()
    assert restored.surroundings[..., 0].mean() > 1.3 * restored.surroundings[..., 2].mean()
    assert detector.find(restored.surroundings)[0].box.overlap(sample.box) > 0.8
    assert np.array_equal(restored.crop, find_faces(photo, detector, cropped=False)[0].crop)


@pytest.mark.parametrize(
    ("ear", "code"), [(b"hello", Code.UNSUPPORTED_IMAGE), (np.zeros((112, 92), np.uint8), Code.BLANK_IMAGE)]
)
def test_an_unusable_ear_is_not_blamed_on_the_face(face, ear, code):
    with pytest.raises(KernelfaceError, match="Its ear") as caught:
        take_sample(face, CASCADE, cropped=True, ear=ear)
    assert caught.value.code == code
