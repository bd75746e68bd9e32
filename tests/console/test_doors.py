"""Doors and misses on the Check-ins page, and the Desk's region."""

import pytest

from kernelface.store import tables
from tests.console.driver import MAIN_KEY, MARKUP, centred
from tests.console.test_desk import STAGED_CAMERA
from tests.support.checkins import time_ago
from tests.support.scenes import Figure, open_club, scene, send_frames
from tests.support.server import Server
from tests.support.stores import locked


@pytest.fixture(scope="module")
def server(chromium, weights_folder, tmp_path_factory):
    variables = {"KERNELFACE_API_KEY": MAIN_KEY, "KERNELFACE_WEIGHTS": str(weights_folder)}
    with Server(variables | {"KERNELFACE_STORE": str(tmp_path_factory.mktemp("store"))}) as running:
        yield running


@pytest.fixture
def ids(console, orl):
    return open_club(console.client, orl, console.gallery)


def test_doors_are_listed_filtered_warned_of_and_forgotten(console, ids, server, orl, expect):
    def visit(door, name, **options):
        frames = scene(2, Figure(orl[name][2]), **options)
        send_frames(console.client, frames, gallery=console.gallery, checkin=True, door=door).raise_for_status()

    page = console.page
    names, misses = page.locator("td:first-child"), page.get_by_label("Missed visits").locator("li")
    console.send("PATCH", f"/identities/{ids['s3']}", {"valid_until": time_ago(days=1)})
    for door, name in (("North", "s1"), ("North", "s3"), (MARKUP, "s2")):
        visit(door, name)
    console.open("checkins")
    console.enter_key(MAIN_KEY)
    expect(page.locator(".doors li", has_text="North")).to_contain_text("Live1 named, 1 missed")
    expect(misses).to_contain_text(["Lapsed: s3"])
    expect(page.locator(".note")).to_have_count(0)

    for _ in range(5):
        visit(MARKUP, "s34", light=0.15)
    expect(misses).to_have_count(6)
    expect(page.locator(".note")).to_contain_text(["shows a dark picture", f"At {MARKUP}, 5 of 6 visits were too dark"])
    with locked({"KERNELFACE_STORE": server.variables["KERNELFACE_STORE"]}) as connection:
        north = tables.doors.update().where(tables.doors.c.name == "North")
        connection.execute(north.values(reported_at=time_ago(minutes=5)))
    expect(page.locator(".note").last).to_contain_text("North has sent nothing since")
    page.get_by_label("Door", exact=True).select_option("North")
    expect(names).to_have_text(["s1"])
    expect(misses).to_have_count(1)
    console.press("Forget this door")
    console.press("Forget")
    expect(page.locator(".doors li")).to_have_count(1)


def test_the_desk_ignores_the_shaded_side_of_its_mirror_and_remembers_it(console, ids, orl, expect):
    page, outlines = console.page, console.page.locator(".outline")
    pair = list(centred((orl["s1"][2], 2), (orl["s2"][2], 2)))  # the mirror shows s2 on the left
    page.add_init_script(STAGED_CAMERA)
    page.goto(f"{console.url}/#desk?gallery={console.gallery}&door=Porch")
    console.enter_key(MAIN_KEY)
    console.press("Region")
    page.get_by_label("Leave out at the left").fill("35")
    page.evaluate("bytes => stage(bytes)", pair)
    expect(outlines).to_have_text(["s1"])
    console.press("Save")
    page.reload()
    page.evaluate("bytes => stage(bytes)", pair)
    expect(outlines).to_have_text(["s1"])
    assert [(row["identity"], row["door"]) for row in console.get("/checkins")["items"]] == [("s1", "Porch")]
