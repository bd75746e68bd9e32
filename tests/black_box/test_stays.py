"""What the frames of a camera may and may not write in the check-in log."""

import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support.scenes import Figure, open_club, scene, send_frames


@pytest.fixture
def ids(networks, api, orl):
    return open_club(api, orl)


@pytest.fixture
def wait(monkeypatch):
    """Call it to move the clock on."""

    def advance(seconds):
        earlier_clock = time.time
        monkeypatch.setattr(time, "time", lambda: earlier_clock() + seconds)

    return advance


def log(api):
    return api.get("/checkins").json()["items"]


def follow(api, frames, state="", times=""):
    return send_frames(api, frames, {"state": state, "times": times}, follow=True, checkin=True).json()


def test_a_start_without_a_zone_is_in_the_gallerys(api, ids, orl):
    api.patch("/galleries/default", json={"time_zone": "America/Los_Angeles"})
    start = datetime.now(ZoneInfo("America/Los_Angeles")).replace(hour=12, microsecond=0) - timedelta(days=1)
    send_frames(api, scene(3, Figure(orl["s1"][2])), checkin=True, start=f"{start:%Y-%m-%dT%H:%M:%S}")
    assert [datetime.fromisoformat(row["at"]) for row in log(api)] == [start.astimezone(UTC)]


def test_a_visit_writes_the_memberships_end_as_other_answers_do(api, ids, orl):
    person = api.patch(f"/identities/{ids['s1']}", json={"valid_until": "2099-01-31"}).json()
    (visit,) = send_frames(api, scene(3, Figure(orl["s1"][2]))).json()["visits"]
    assert visit["valid_until"] == person["valid_until"] == "2099-01-31T23:59:59Z"


@pytest.mark.parametrize("seconds", [20, 3_600])
def test_an_old_state_with_a_blank_frame_records_nothing(api, ids, orl, wait, seconds):
    api.patch("/galleries/default", json={"checkin_interval_seconds": 10})
    state = follow(api, scene(3, Figure(orl["s1"][2])), times="0,0.2,0.4")["state"]
    wait(seconds)
    visits = follow(api, scene(1), state, "0.4")["visits"]
    assert [visit["checkin"] for visit in visits] == ([None] if seconds == 20 else [])
    assert len(log(api)) == 1


@pytest.mark.parametrize(("in_the_background", "rows"), [("s1", 1), ("s34", 2)])
def test_a_member_who_steps_back_but_stays_in_sight_is_logged_once(api, ids, orl, wait, in_the_background, rows):
    api.patch("/galleries/default", json={"checkin_interval_seconds": 10})
    near, far = scene(3, Figure(orl["s1"][2])), scene(7, Figure(orl[in_the_background][2], 150, 0.74))
    answer = follow(api, near, times="0,0.2,0.4")
    for number, frame in enumerate(far, 1):
        wait(2)
        answer = follow(api, [frame], answer["state"], str(2 * number))
        assert [face["reason"] for face in answer["ignored"]] == ["distant"]
    wait(2)
    answer = follow(api, near, answer["state"], "16,16.2,16.4")
    assert [visit["identity"] for visit in answer["visits"] if visit["in_view"]] == ["s1"]
    assert len(log(api)) == rows


def test_a_removed_row_is_not_written_again_until_the_person_has_left(api, ids, orl, wait):
    def status():
        (visit,) = send_frames(api, scene(3, Figure(orl["s1"][2])), checkin=True).json()["visits"]
        return visit["checkin"]["status"]

    assert status() == "recorded"
    api.delete(f"/checkins/{log(api)[0]['id']}").raise_for_status()
    for seconds in (0, 40, 40):
        wait(seconds)
        assert (status(), log(api)) == ("removed", [])
    wait(61)
    assert status() == "recorded"


def test_staff_can_enter_a_removed_row_again_by_hand(api, ids, orl):
    frames = scene(3, Figure(orl["s1"][2]))
    send_frames(api, frames, checkin=True)
    api.delete(f"/checkins/{log(api)[0]['id']}").raise_for_status()
    assert api.post("/checkins", json={"identity_id": ids["s1"]}).status_code == 201
    assert send_frames(api, frames, checkin=True).json()["visits"][0]["checkin"]["status"] == "repeat"
