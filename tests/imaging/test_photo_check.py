"""The photo check, through every way in. The clips are real: members, and their prints held up to the same webcam."""

import json
import shutil
import time
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from kernelface.imaging.face import Face, find_faces
from kernelface.imaging.photo_check import PhotoChecker, PhotoNetworks
from kernelface.networks import weights
from kernelface.networks.onnx import Network, from_ncnn
from kernelface.recognition.pipeline import Extractor
from kernelface.settings import Settings
from tests.support.api import enrol, enrol_people, first, identify, problem, running_app
from tests.support.exports import exported, imported
from tests.support.hub import serving
from tests.support.scenes import Figure, jpeg, open_club, scene, send_frames
from tests.support.server import Server

MEMBER = "0001"
GALLERY = "/galleries/default"


def clip(shared, kind, person=MEMBER):
    return [path.read_bytes() for path in sorted(min((shared / "faces/webcam" / kind / person).iterdir()).iterdir())]


def pixels_of(frame):
    return np.asarray(Image.open(BytesIO(frame)))


@pytest.fixture(scope="module")
def live(shared):
    return clip(shared, "same-day")


@pytest.fixture(scope="module")
def prints(shared):
    return clip(shared, "prints")


@pytest.fixture
def desk(api, networks, photo_check_folder, shared):
    """One member, with the log on. It sets the check, and gives the client."""
    enrol(api, MEMBER, [next((shared / "faces/webcam/enrol" / MEMBER).iterdir()).read_bytes()])

    def set_check(mode, **settings):
        assert api.patch(GALLERY, json={"keep_checkins_days": 30, "photo_check": mode} | settings).is_success
        return api

    return set_check


def visit(api, frames, **params):
    return send_frames(api, frames, checkin=True, **params).json()["visits"][0]


def followed(api, frames):
    """The visits in view after each frame, sent one at a time as the Desk does."""
    state, answers = "", []
    for frame in frames:
        answer = send_frames(api, [frame], {"state": state}, follow=True, checkin=True).json()
        state = answer["state"]
        answers.append([visit for visit in answer["visits"] if visit["in_view"]])
    return answers


def marks(api, **params):
    return [row["photo_check"] for row in api.get("/checkins", params=params).json()["items"]]


def status(api):
    return api.get(GALLERY).json()["photo_check_status"]


def test_the_translation_gives_what_ncnn_gives(photo_check_folder):
    """The expected numbers are ncnn's own, for this pattern."""
    down, across = np.indices((80, 80))
    pattern = np.stack([3 * down, 3 * across, down * across % 256])[None].astype(np.float32)
    for number, expected in ((1, [0.00351969, 0.0377356, 0.9587447]), (2, [0.00797374, 0.95452935, 0.03749691])):
        path = photo_check_folder / "photo-check" / f"model_{number}.param"
        network = Network(from_ncnn(path.read_text(), path.with_suffix(".bin").read_bytes(), (80, 80)))
        assert network.run(pattern).ravel() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("scores", "result", "reason"),
    [
        ((0.1, 0.9, 0.5, 0.6, 0.5), "passed", None),
        ((0.1, 0.1, 0.1, 1.0, 1.0), "marked", "looks_like_picture"),
        ((0.69,), "marked", "looks_like_picture"),
        ((0.71,), "passed", None),
        ((0.6, "grey", "grey", "grey", "grey"), "marked", "looks_like_picture"),
        (("too_dark", "grey", "grey"), "not_judged", "grey"),
        ((), "not_judged", "no_surroundings"),
    ],
)
def test_frames_are_judged_together_and_fewer_need_more(scores, result, reason):
    face = Face(None, photo_scores=scores)
    verdict = PhotoChecker(PhotoNetworks([]), False, 0.5).verdict(face)
    assert (verdict.result, verdict.reason) == (result, reason)
    assert PhotoChecker(PhotoNetworks([]), True, 0.5).verdict(face).result == ("refused" if reason else "passed")


def test_a_frame_scores_the_same_at_any_size_and_way_up_and_says_what_it_cannot_judge(photo_check_folder, live, prints):
    networks, detector = PhotoNetworks([photo_check_folder]), Extractor(Settings(weights=photo_check_folder)).detector

    def score(pixels, zoom=1):
        sized = Image.fromarray(np.ascontiguousarray(pixels)).resize([int(zoom * side) for side in pixels.shape[1::-1]])
        return networks.score(find_faces(jpeg(np.asarray(sized)), detector, cropped=False)[0])

    real, held_up = pixels_of(live[0]), pixels_of(prints[0])
    assert min(score(real), score(np.rot90(real)), score(real, 8)) > 0.8
    assert max(score(held_up), score(np.rot90(held_up)), score(held_up, 8)) < 0.3
    grey = held_up.mean(axis=2, keepdims=True)
    for tint in ((1, 1, 1), (1.1, 0.8, 1.05)):
        assert score((grey * tint).clip(0, 255).astype(np.uint8)) == "grey"
    assert (score(held_up // 8), score(real, 0.25)) == ("too_dark", "too_small")


def test_off_judges_nothing_and_loads_nothing(desk, prints):
    api = desk("off")
    answer = visit(api, prints)
    assert (answer["identity"], answer["photo_check"], marks(api), status(api)) == (MEMBER, None, [None], None)
    assert not api.app.state.backend.store.photo_networks._networks


def test_mark_lets_a_print_through_and_says_so_everywhere(desk, live, prints):
    api = desk("mark")
    answer = visit(api, prints)
    assert (answer["identity"], answer["checkin"]["status"]) == (MEMBER, "recorded")
    assert (answer["photo_check"]["result"], answer["photo_check"]["reason"]) == ("marked", "looks_like_picture")
    assert visit(api, live)["photo_check"]["result"] == "passed"
    assert status(api) == {"problem": None, "visits": 2, "marked": 1, "not_judged": {}}
    assert marks(api) == ["marked"]
    api.patch(GALLERY, json={"photo_check_threshold": 0.9999999})
    assert status(api)["visits"] == 0
    assert visit(api, live)["photo_check"]["result"] == "marked"
    archive = exported(api)
    api.delete(GALLERY)
    imported(api, archive, "copy")
    assert (marks(api, gallery="copy"), api.get("/galleries/copy").json()["photo_check"]) == (["marked"], "mark")


def test_refuse_gives_a_print_no_name_and_no_row_by_any_way_in(desk, live, prints):
    api = desk("refuse", compreface_checkins=True)
    key = api.post("/keys", json={"gallery": "default", "role": "manage"}).json()["key"]
    api.headers["X-API-Key"] = key
    answers = [visit(api, prints), visit(api, prints[:1])]
    answers += [identify(api, frame, checkin=True, reject_unknown=False).json() for frame in prints]
    for answer in answers:
        assert f'"{MEMBER}"' not in json.dumps(answer)
        assert (answer["checkin"]["status"], answer["photo_check"]["reason"]) == ("refused", "looks_like_picture")
    (face,) = api.post("/api/v1/recognition/recognize", files={"file": prints[0]}).json()["result"]
    assert (face["subjects"][0]["subject"], face["photo_check"]["result"]) == ("unknown", "refused")
    crop = identify(api, jpeg(pixels_of(live[0])[:112, :92]), checkin=True).json()
    assert crop["photo_check"] == {"result": "refused", "reason": "no_surroundings", "score": None}
    assert marks(api) == []

    assert identify(api, prints[0]).json()["identity"] == MEMBER  # which checks nobody in
    assert enrol(api, MEMBER, prints[:1]).status_code == 201
    assert identify(api, live[0], checkin=True).json()["checkin"]["status"] == "recorded"
    assert marks(api) == ["passed"]


def test_an_identify_key_is_not_told_the_score(desk, prints):
    api = desk("refuse")
    api.headers["X-API-Key"] = api.post("/keys", json={"gallery": "default", "role": "identify"}).json()["key"]
    for answer in (visit(api, prints), identify(api, prints[0], checkin=True).json()):
        assert answer["photo_check"] == {"result": "refused", "reason": "looks_like_picture", "score": None}


def test_a_followed_visit_is_judged_once_on_five_frames(desk, live, prints):
    api = desk("refuse")
    answers = [visits[0] for visits in followed(api, prints * 2)]
    assert [answer["status"] for answer in answers] == ["undecided"] * 4 + ["refused"] * 6
    assert len({answer["photo_check"]["score"] for answer in answers[4:]}) == 1
    assert (status(api)["visits"], marks(api)) == (1, [])
    assert [visits[0]["status"] for visits in followed(api, live[:6])] == ["undecided"] * 4 + ["named"] * 2
    assert (status(api)["visits"], marks(api)) == (2, ["passed"])


def test_a_live_stranger_passes_nothing_on_to_a_print(desk, shared, prints):
    api = desk("refuse")
    answers = followed(api, clip(shared, "same-day", "0002")[:6] + prints)
    assert (answers[5][0]["photo_check"]["result"], answers[-1][0]["status"], marks(api)) == ("passed", "refused", [])


def test_replaying_the_state_of_someone_who_left_undecided_records_no_second_check_in(desk, live, monkeypatch):
    api, real_time = desk("mark"), time.time
    api.patch("/galleries/default", json={"checkin_interval_seconds": 10})
    state = send_frames(api, live[:4], follow=True, checkin=True).json()["state"]
    for seconds in (0, 30, 3_600):
        monkeypatch.setattr(time, "time", lambda seconds=seconds: real_time() + seconds)
        send_frames(api, [np.zeros((480, 640), np.uint8)], {"state": state}, checkin=True).raise_for_status()
        assert marks(api) == ["passed"]


def test_someone_who_leaves_before_five_frames_is_still_checked_in(desk, live):
    api = desk("mark")
    followed(api, [*live[:4], jpeg(np.zeros((480, 640), np.uint8))])
    assert marks(api) == ["passed"]


def test_a_grey_camera_is_not_judged_and_does_not_pass(api, networks, photo_check_folder, orl):
    open_club(api, orl)
    frames = scene(5, Figure(orl["s1"][2]))
    api.patch(GALLERY, json={"photo_check": "refuse"})
    answer = visit(api, frames)
    assert (answer["status"], answer["identity"], answer["photo_check"]["reason"]) == ("refused", None, "grey")
    api.patch(GALLERY, json={"photo_check": "mark"})
    assert (visit(api, frames)["identity"], marks(api)) == ("s1", ["not_judged"])
    assert status(api)["not_judged"] == {"grey": 2}


def test_turning_it_on_without_its_files_changes_nothing(api, orl):
    enrol_people(api, first(orl, 1, 1))
    answer = api.patch(GALLERY, json={"photo_check": "mark", "keep_checkins_days": 5})
    assert problem(answer) == (409, "photo_check_unavailable")
    assert "kernelface weights pull --photo-check" in answer.json()["detail"]
    gallery = api.get(GALLERY).json()
    assert (gallery["photo_check"], gallery["keep_checkins_days"]) == ("off", None)
    for wrong in ({"photo_check": "on"}, {"photo_check": None}, {"photo_check_threshold": 1}):
        assert problem(api.patch(GALLERY, json=wrong)) == (422, "invalid_request")


def test_its_files_are_fetched_when_asked_for_and_their_loss_is_never_silent(
    settings_env, photo_check_folder, orl, tmp_path, monkeypatch
):
    for file in (weights.YUNET, weights.SFACE):
        shutil.copyfile(photo_check_folder / file.filename, tmp_path / file.filename)
    published = {path.name: path.read_bytes() for path in (photo_check_folder / "photo-check").glob("model_*")}
    frames = scene(5, Figure(orl["s1"][2]))
    with serving(published | {"model_2.bin": b"other"}) as mirror, monkeypatch.context() as patch:
        for name, value in (mirror.variables | {"HF_TOKEN": "secret"}).items():
            patch.setenv(name, value)
        with running_app(weights=tmp_path) as api:
            open_club(api, orl)
            assert mirror.asked == []
            assert "SHA-256" in api.patch(GALLERY, json={"photo_check": "refuse"}).json()["detail"]
            mirror.files = published
            assert api.patch(GALLERY, json={"photo_check": "mark"}).json()["photo_check_status"]["problem"] is None
    path, headers = mirror.requests[0]
    assert path.endswith(f"/{weights.PHOTO_CHECK[0].revision}/engine/src/main/assets/live/model_1.param")
    assert headers["Authorization"] is None

    (tmp_path / "photo-check" / "model_1.bin").write_bytes(b"damaged")
    with running_app(weights=tmp_path) as api:
        assert visit(api, frames)["photo_check"]["reason"] == "networks_missing"
        assert "model_1.bin is damaged" in status(api)["problem"]
        with api.app.state.backend.store.changing("default") as change:  # as an import or another replica would
            change.apply(photo_check="refuse")
        for answer in (send_frames(api, frames), identify(api, jpeg(frames[0]), checkin=True)):
            assert problem(answer) == (409, "photo_check_unavailable")
        assert api.get("/readyz").status_code == 503
    with serving(published) as mirror, Server(settings_env | mirror.variables | {"KERNELFACE_WEIGHTS": str(tmp_path)}):
        assert mirror.asked == ["model_1.bin"]
