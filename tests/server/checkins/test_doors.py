"""Doors, their states and their misses."""

import json
import subprocess
import time
from datetime import UTC, datetime, timedelta
from io import BytesIO
from types import SimpleNamespace
from zipfile import ZipFile
from zoneinfo import ZoneInfo

import cv2
import pytest
from sqlalchemy import event, select

from kernelface.server.checkins import doors
from kernelface.server.retention import Sweeper
from kernelface.store import tables
from tests.support.api import operators_app, problem, running_app
from tests.support.checkins import keep, time_ago
from tests.support.receiver import Receiver
from tests.support.scenes import Figure, jpeg, open_club, scene, send_frames, write_video
from tests.support.server import COMMAND, environment
from tests.support.stores import locked, store_of


@pytest.fixture
def api(settings_env):
    with operators_app() as client:
        yield client


@pytest.fixture
def ids(networks, api, orl):
    return open_club(api, orl)


@pytest.fixture
def who(orl):
    return lambda name, **placing: Figure(orl[name][2], **placing)


def follow(client, frames, seconds=0.2, **params):
    """Sends frames one by one as a camera does, and then an empty room until the visits have ended."""
    times = [index * seconds for index in range(len(frames))]
    state = ""
    for frame, at in zip([*frames, *scene(2)], [*times, times[-1] + 0.2, times[-1] + 6], strict=True):
        answer = send_frames(client, [frame], {"state": state, "times": str(at)}, follow=True, checkin=True, **params)
        state = answer.json()["state"]


def items(api, path, **params):
    return api.get(path, params=params).json()["items"]


def stored_misses(api):
    api.app.state.doors.flush()
    with store_of(api).database.read() as connection:
        return connection.execute(select(tables.misses)).all()


def lapse(api, identity_id):
    api.patch(f"/identities/{identity_id}", json={"valid_until": time_ago(days=20)}).raise_for_status()


def test_a_check_in_keeps_its_keys_label_after_the_key_is_revoked(api, ids, who):
    key = api.post("/keys", json={"role": "identify", "label": "=South"}).json()
    with Receiver() as receiver, running_app() as tablet:
        api.put("/galleries/default/webhook", json={"url": receiver.url})
        tablet.headers["X-API-Key"] = key["key"]
        follow(tablet, scene(3, who("s1")), door="North")
        assert problem(tablet.get("/doors")) == problem(tablet.get("/misses")) == (403, "key_not_allowed")
        assert (receiver.names(1), receiver.messages[0].data["door"]) == (["s1"], "=South")
    assert api.delete(f"/keys/{key['id']}").is_success
    api.post("/identify?checkin=true&door=North", files={"image": jpeg(scene(1, who("s2"))[0])})
    api.post("/checkins", json={"identity_id": ids["s3"]})
    assert [row["door"] for row in items(api, "/checkins")] == ["=South", "North", None]
    assert [row["identity"] for row in items(api, "/checkins", door="=South")] == ["s1"]
    _, row = api.get("/checkins", params={"format": "csv", "door": "=South"}).text.splitlines()
    assert ",'=South," in row
    assert [(door["name"], door["named"], door["missed"]) for door in items(api, "/doors")] == [("=South", 1, 0)]


def test_each_miss_has_its_reason_and_only_a_lapsed_member_is_named(api, ids, who):
    lapse(api, ids["s2"])
    follow(api, scene(4, who("s34")), door="a")
    follow(api, scene(6, who("s1", zoom=0.65, sway=6)), door="a")
    follow(api, scene(4, who("s34"), light=0.15), door="b")
    follow(api, [cv2.GaussianBlur(frame, (0, 0), 6) for frame in scene(4, who("s34", sway=8))], door="b")
    follow(api, scene(4, who("s2")), door="b")
    misses = items(api, "/misses")[::-1]
    assert [(miss["door"], miss["reason"], miss["identity"]) for miss in misses] == [
        ("a", "not_recognised", None),
        ("a", "too_far", None),
        ("b", "too_dark", None),
        ("b", "blurred_or_turned", None),
        ("b", "lapsed", "s2"),
    ]
    assert misses[1]["face_width"] < 70 < misses[0]["face_width"]
    assert [row.identity_id for row in stored_misses(api)].count(None) == 4
    assert items(api, "/doors")[0]["missed_by_reason"] == {"not_recognised": 1, "too_far": 1}
    page = api.get("/misses", params={"door": "b", "limit": 2}).json()
    assert page["items"] + items(api, "/misses", door="b", cursor=page["next_cursor"]) == misses[:1:-1]


def test_a_refusal_by_the_photo_check_is_a_miss_with_no_name(photo_check_folder, api, ids, who):
    api.patch("/galleries/default", json={"photo_check": "refuse"}).raise_for_status()
    follow(api, scene(7, who("s1")))  # grey frames cannot be judged
    assert [(miss["reason"], miss["identity"]) for miss in items(api, "/misses")] == [("refused", None)]


def test_members_pictures_and_bystanders_are_not_misses(api, ids, who):
    coming, going = scene(5, who("s1", x=100, zoom=0.65, sway=6)), scene(5, who("s1", x=540, zoom=0.65, sway=6))
    follow(api, coming + scene(4, who("s1"), who("s34", x=560, zoom=0.65, sway=6)) + going)
    follow(api, scene(12, who("s34", x=150, sway=0), who("s35", x=500, zoom=0.65, sway=0)))
    assert items(api, "/misses") == []
    assert [(door["named"], door["missed"]) for door in items(api, "/doors")] == [(1, 0)]


def test_a_persons_readable_page_lists_their_own_misses(api, ids, who):
    def page(name):
        return ZipFile(BytesIO(api.get(f"/identities/{ids[name]}/export").content)).read("index.html").decode()

    api.patch("/galleries/default", json={"time_zone": "Asia/Tokyo"}).raise_for_status()
    lapse(api, ids["s1"])
    send_frames(api, scene(3, who("s1")), checkin=True, door="<South>")
    (miss,) = items(api, "/misses")
    local = datetime.fromisoformat(miss["at"]).astimezone(ZoneInfo("Asia/Tokyo"))
    section = page("s1").partition("Visits with no check-in (1)")[2]
    for cell in (f"{local:%Y-%m-%d %H:%M}", "&lt;South&gt;", "Membership had ended", miss["face_width"]):
        assert f"<bdi>{cell}</bdi>" in section
    assert "no check-in" not in page("s2")


def test_erasure_merging_and_a_persons_export_reach_misses(api, ids, who):
    for name in ("s1", "s2"):
        lapse(api, ids[name])
        send_frames(api, scene(3, who(name)), checkin=True)
    send_frames(api, scene(3, who("s34")), checkin=True)
    assert len(stored_misses(api)) == 3
    api.post(f"/identities/{ids['s1']}/merge?force=true", json={"source_id": ids["s2"]}).raise_for_status()
    exported = ZipFile(BytesIO(api.get(f"/identities/{ids['s1']}/export").content)).read("misses.json")
    assert [miss["reason"] for miss in json.loads(exported)] == ["lapsed", "lapsed"]
    api.delete(f"/identities/{ids['s1']}")
    assert [row.reason for row in stored_misses(api)] == ["not_recognised"]
    keep(api, None)
    send_frames(api, scene(3, who("s34")), checkin=True)
    assert (stored_misses(api), items(api, "/doors")[0]["missed"]) == ([], 4)


def test_misses_last_a_week_or_as_long_as_the_log(api, ids, who, settings_env):
    for days in (6, 0, 8, 3):
        send_frames(api, scene(3, who("s34")), checkin=True, start=time_ago(days=days, minutes=1))
    assert (len(stored_misses(api)), items(api, "/doors")[0]["missed"]) == (3, 1)
    with locked(settings_env) as connection:
        old = tables.misses.c.at < time_ago(days=5)
        connection.execute(tables.misses.update().where(old).values(at=time_ago(days=7, minutes=1)))
    assert len(items(api, "/misses")) == 2
    Sweeper(store_of(api)).sweep()
    assert len(stored_misses(api)) == 2
    keep(api, 2)
    assert len(stored_misses(api)) == 1


def test_the_oldest_misses_and_doors_make_room(api, ids, who):
    with store_of(api).changing("default") as change:
        gallery_id, at = change.gallery_id(), time_ago(minutes=1)
        miss = {"gallery_id": gallery_id, "at": at, "face_width": 50, "reason": "too_far", "backdated": False}
        change.connection.execute(tables.misses.insert(), [miss | {"door": str(door)} for door in range(10_000)])
        door = {"gallery_id": gallery_id, "picture": "live", "counts": {}}
        earlier = [door | {"name": str(age), "reported_at": time_ago(minutes=age)} for age in range(1, 201)]
        change.connection.execute(tables.doors.insert(), earlier)
    send_frames(api, scene(2, who("s34")), checkin=True, door="new")
    assert {miss.door for miss in stored_misses(api)} == {"new", *map(str, range(1, 10_000))}
    assert {door["name"] for door in items(api, "/doors")} == {"new", *map(str, range(1, 200))}


@pytest.mark.parametrize(
    ("frames", "picture"), [(scene(2), "live"), (scene(2, light=0.1), "dark"), (scene(1) * 2, "frozen")]
)
def test_any_replica_gives_the_state_of_a_doors_picture(api, ids, frames, picture):
    with operators_app() as replica:
        send_frames(replica, scene(1), door="a")
        send_frames(replica, frames, {"times": "0,31"}, door="a")
    (door,) = items(api, "/doors")
    assert (door["picture"], door["quiet"]) == (picture, False)
    assert datetime.now(UTC) - datetime.fromisoformat(door["last_reported_at"]) < timedelta(seconds=60)


def test_an_idle_door_writes_rarely_waits_for_no_lock_and_goes_quiet(api, ids, settings_env, monkeypatch):
    writes = []

    def note_write(connection, cursor, statement, *_):
        if statement.startswith(("INSERT INTO doors", "UPDATE doors")):
            writes.append(statement)

    with store_of(api).database.read() as connection:
        event.listen(connection.engine, "before_cursor_execute", note_write)
    with locked(settings_env, "default/doors"):
        follow(api, scene(8), seconds=5, door="a")
    assert (items(api, "/doors")[0]["quiet"], len(writes)) == (False, 1)

    with locked(settings_env) as connection:
        connection.execute(tables.doors.update().values(reported_at=time_ago(seconds=91)))
    assert items(api, "/doors")[0]["quiet"]
    monotonic = time.monotonic
    with monkeypatch.context() as later:
        later.setattr(doors, "time", SimpleNamespace(time=time.time, monotonic=lambda: monotonic() + 31))
        send_frames(api, scene(1), door="a")
    assert not items(api, "/doors")[0]["quiet"]
    assert (api.delete("/doors?door=a").status_code, items(api, "/doors")) == (204, [])


def test_a_door_is_listed_before_anyone_has_a_picture(api, store_env, tmp_path):
    assert problem(send_frames(api, scene(1), door="a")) == (409, "empty_gallery")
    assert items(api, "/galleries") == items(api, "/doors") == []
    keep(api, 30)
    assert problem(send_frames(api, scene(2, light=0.1), follow=True, door="a")) == (409, "empty_gallery")
    command = [*COMMAND, "watch", str(write_video(tmp_path / "door.mp4", scene(2))), "--door", "b"]
    watched = subprocess.run(command, env=environment(store_env), capture_output=True, text=True, timeout=120)
    assert "Nobody is enrolled" in watched.stderr
    listed = [(door["name"], door["picture"], door["quiet"]) for door in items(api, "/doors")]
    assert listed == [("a", "dark", False), ("b", "live", False)]


def test_frames_that_are_only_tried_out_make_no_door(api, ids, who):
    send_frames(api, scene(3, who("s34")))
    assert items(api, "/doors") == items(api, "/misses") == []


def test_a_face_outside_the_region_is_neither_a_visit_nor_a_miss(api, ids, who):
    frames = scene(4, who("s1", x=150, zoom=1.2), who("s2", x=470, zoom=3))
    answer = send_frames(api, frames, checkin=True, region="0,0,50,100").json()
    assert ([visit["identity"] for visit in answer["visits"]], answer["ignored"]) == (["s1"], [])
    assert items(api, "/misses") == []
    for region in ("0,0,50", "0,0,0.5,1", "0,0,320,480", "60,0,50,100", "nan,0,50,50", "-1,0,50,50", "left"):
        assert problem(send_frames(api, frames[:1], region=region)) == (422, "invalid_request")
    for door in ("a\nb", "a\0", "x" * 101):
        assert problem(send_frames(api, frames[:1], door=door)) == (422, "invalid_request")


def test_compreface_checks_in_no_face_that_is_much_smaller_than_the_subjects(api, ids, who):
    api.patch("/galleries/default", json={"compreface_checkins": True})
    key = api.post("/keys", json={"role": "identify", "label": "porch"}).json()["key"]
    (frame,) = scene(1, who("s1", x=220, zoom=3), who("s2", x=520, zoom=1.2))
    answer = api.post("/api/v1/recognition/recognize", files={"file": jpeg(frame)}, headers={"X-API-Key": key})
    assert [face["subjects"][0]["subject"] for face in answer.json()["result"]] == ["s1", "s2"]
    assert [(row["identity"], row["door"]) for row in items(api, "/checkins")] == [("s1", "porch")]


def test_watch_names_its_door_keeps_to_its_region_and_ends_a_files_last_visit(api, ids, who, store_env, tmp_path):
    television = who("s2", x=520, zoom=1.6)
    frames = scene(6, who("s1", x=200), television) + scene(4, who("s34", x=200), television)
    video = write_video(tmp_path / "door.mp4", frames)
    command = [*COMMAND, "watch", str(video), "--checkin", "--door", "South", "--region", "0,0,60,100"]
    subprocess.run(command, env=environment(store_env), check=True, capture_output=True, timeout=120)
    assert [(row["identity"], row["door"]) for row in items(api, "/checkins")] == [("s1", "South")]
    assert [(miss["reason"], miss["door"]) for miss in items(api, "/misses")] == [("not_recognised", "South")]
