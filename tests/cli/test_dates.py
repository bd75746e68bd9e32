"""The commands' side of time zones and erase dates."""

import subprocess
from datetime import UTC, datetime, timedelta

from tests.support.api import pgm
from tests.support.patterns import pattern
from tests.support.scenes import Figure, open_club, scene, write_video
from tests.support.server import COMMAND, Server, environment


def test_a_gallery_takes_the_zone_of_the_command_that_makes_it(run, api, machine_zone, tmp_path):
    machine_zone("America/Los_Angeles")
    (sheet := tmp_path / "members.csv").write_text("external_id,name,valid_until\n1,Ada,2099-01-31\n")
    (folder := tmp_path / "photos" / "s1").mkdir(parents=True)
    (folder / "1.pgm").write_bytes(pgm(pattern(1)))
    run("sync", sheet)
    run("enrol", folder.parent, "--gallery", "enrolled")
    assert [gallery["time_zone"] for gallery in api.get("/galleries").json()["items"]] == ["America/Los_Angeles"] * 2
    assert api.get("/identities").json()["items"][0]["valid_until"] == "2099-02-01T07:59:59Z"


def test_upgrade_lists_those_with_only_an_erase_date_and_one_command_moves_the_dates(run, api):
    api.patch("/galleries/gym?create=true", json={"time_zone": "Asia/Tokyo"})
    people = {
        "Ada": {"expires_at": "2099-01-31"},
        "Guest": {"expires_at": "2099-01-30"},
        "Dated": {"valid_until": "2098-01-31", "expires_at": "2099-01-31"},
        "Undated": {},
    }
    for name, dates in people.items():
        api.post("/identities?gallery=gym", json={"name": name} | dates).raise_for_status()

    def listed():
        said = run("upgrade")
        return [name for name in people if name in said]

    assert listed() == ["Ada", "Guest"]
    run("people", "move-erase-dates", "--gallery", "gym", status=1, typed="n\n")
    assert listed() == ["Ada", "Guest"]
    assert "1 person" in run("people", "move-erase-dates", "--gallery", "gym", "--except", "Guest", "--yes")
    assert listed() == ["Guest"]
    ada = api.get("/identities?gallery=gym&name=Ada").json()["items"][0]
    assert (ada["valid_until"], ada["expires_at"]) == ("2099-01-31T14:59:59Z", None)


def test_watch_reads_its_start_in_the_gallerys_zone(networks, api, store_env, orl, tmp_path):
    open_club(api, orl)
    api.patch("/galleries/default", json={"time_zone": "Asia/Tokyo"})
    video = write_video(tmp_path / "door.mp4", scene(4, Figure(orl["s1"][2])))
    day = datetime.now(UTC).date() - timedelta(days=2)
    command = [*COMMAND, "watch", video, "--checkin", "--names", "--start", f"{day} 12:00:00"]
    printed = subprocess.run(command, env=environment(store_env), capture_output=True, text=True, check=True).stdout
    assert printed == f"{day} 12:00:00  s1  checked in\n"
    assert [row["at"] for row in api.get("/checkins").json()["items"]] == [f"{day}T03:00:00Z"]


def test_a_file_sent_to_a_server_is_backdated_unless_the_key_may_only_identify(networks, orl, tmp_path):
    start = f"{datetime.now(UTC).date() - timedelta(days=2)}T12:00:00Z"
    with (
        Server({"KERNELFACE_STORE": str(tmp_path / "store"), "KERNELFACE_API_KEY": "main"}) as server,
        server.client(headers={"X-API-Key": "main"}) as client,
    ):
        open_club(client, orl)
        identify_key = client.post("/keys", json={"gallery": "default", "role": "identify"}).json()["key"]
        options = "--checkin", "--start", start, "--door", "south", "--region", "0,0,90,100", "--min-face", "60"
        for name, key in (("s1", "main"), ("s2", identify_key)):
            video = write_video(tmp_path / f"{name}.mp4", scene(4, Figure(orl[name][2])))
            variables = environment({"KERNELFACE_URL": server.url, "KERNELFACE_API_KEY": key})
            warned = subprocess.run([*COMMAND, "watch", video, *options], env=variables, capture_output=True).stderr
            assert (b"cannot backdate" in warned) == (key == identify_key)
        rows = client.get("/checkins").json()["items"]
    backdated = {(row["identity"], row["door"]): row["at"] == start for row in rows}
    assert backdated == {("s1", "south"): True, ("s2", "south"): False}
