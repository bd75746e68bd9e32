"""POST /identify/frames."""

from base64 import urlsafe_b64decode
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.api import problem, running_app
from tests.support.scenes import Figure, jpeg, open_club, scene, send_frames


@pytest.fixture
def ids(networks, api, orl):
    return open_club(api, orl)


@pytest.fixture
def crowd(orl):
    """Two members and a stranger, with a member's picture behind them."""
    faces = [orl[name][2] for name in ("s1", "s2", "s34", "s3")]
    figures = Figure(faces[0], 320, 1.9), Figure(faces[1], 155, 1.6), Figure(faces[2], 465, 1.1)
    return scene(4, *figures, Figure(faces[3], 582, 1.2, sway=0))


def log(api):
    return [row["identity"] for row in api.get("/checkins").json()["items"]]


def test_each_member_in_a_clip_is_named_and_checked_in_once(api, ids, crowd):
    answer = send_frames(api, crowd).json()
    assert [(visit["identity_id"], visit["frames"]) for visit in answer["visits"]] == [
        *[(ids["s1"], 4), (ids["s2"], 4), (None, 4)]
    ]
    assert ([face["reason"] for face in answer["ignored"]], answer["state"], log(api)) == (["still"], None, [])
    for expected in ("recorded", "repeat"):
        visits = send_frames(api, crowd, checkin=True).json()["visits"]
        assert [visit["checkin"]["status"] for visit in visits] == [expected, expected, "unknown"]
    assert log(api) == ["s1", "s2"]


def test_an_identify_key_learns_nothing_of_whom_a_stranger_resembles(api, ids, crowd):
    assert send_frames(api, crowd).json()["visits"][2]["distance"] > 0
    api.headers["X-API-Key"] = api.post("/keys", json={"gallery": "default", "role": "identify"}).json()["key"]
    answer = send_frames(api, crowd, follow=True).json()
    assert [visit["distance"] is None for visit in answer["visits"][:3]] == [False, False, True]
    state = urlsafe_b64decode(answer["state"].partition(".")[0]).decode()
    assert not any(secret in state for secret in (*ids.values(), "distance"))
    assert problem(send_frames(api, crowd, checkin=True, start="2026-01-01T00:00:00Z")) == (403, "key_not_allowed")


def test_any_replica_goes_on_from_the_state_and_a_deleted_person_loses_the_name(api, ids, orl):
    frames, state, seen = scene(4, Figure(orl["s1"][2])), "", []
    with running_app() as replica:
        for index, (client, frame) in enumerate(zip([api, replica] * 2, frames, strict=True)):
            if index == 3:
                api.delete(f"/identities/{ids['s1']}")
            answer = send_frames(client, [frame], {"state": state}, follow=True).json()
            state, (visit,) = answer["state"], answer["visits"]
            seen.append((visit["id"], visit["status"], visit["identity"]))
    assert [row[1:] for row in seen] == [("undecided", None), ("named", "s1"), ("named", "s1"), ("unknown", None)]
    assert len({row[0] for row in seen}) == 1


def test_a_state_is_good_only_unchanged_and_at_its_own_gallery(api, ids, orl):
    frames = scene(1, Figure(orl["s1"][2]))
    state = send_frames(api, frames, follow=True).json()["state"]
    open_club(api, orl, "other")
    assert problem(send_frames(api, frames, {"state": state}, gallery="other")) == (422, "invalid_request")
    for changed in ("A" + state[1:], state[:-1], "é"):
        assert problem(send_frames(api, frames, {"state": changed})) == (422, "invalid_request")


def test_a_lapsed_member_is_named_and_not_recorded(api, ids, orl):
    assert api.patch(f"/identities/{ids['s1']}", json={"valid_until": "2020-01-01"}).is_success
    (visit,) = send_frames(api, scene(3, Figure(orl["s1"][2])), checkin=True).json()["visits"]
    assert (visit["identity"], visit["lapsed"], visit["checkin"]["status"], log(api)) == ("s1", True, "lapsed", [])


def test_a_recordings_check_ins_are_dated_by_its_own_times(api, ids, orl):
    start = datetime.now(UTC).replace(microsecond=0) - timedelta(days=1)
    frames = scene(2, Figure(orl["s1"][2])) * 2
    send_frames(api, frames, {"times": "10,10.2,7200,7200.2"}, checkin=True, start=start.isoformat())
    rows = api.get("/checkins").json()["items"]
    assert sorted((datetime.fromisoformat(row["at"]) - start).total_seconds() for row in rows) == [10, 7200]


def test_an_empty_room_has_no_visits_and_bad_input_is_named(api, ids):
    room = scene(2)
    assert send_frames(api, room).json()["visits"] == []
    for times in ("0", "1,0", "0,nan", "0,soon", "-1,0"):
        assert problem(send_frames(api, room, {"times": times})) == (422, "invalid_request")
    response = send_frames(api, [room[0], jpeg(room[1])[:2000]])
    assert (problem(response), response.json()["detail"][:8]) == ((422, "damaged_image"), "Frame 2:")
    assert problem(send_frames(api, room, gallery="nobody")) == (409, "empty_gallery")
