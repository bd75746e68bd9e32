"""Awkward but ordinary photos, end to end. The data's `field/EXPECTED.txt` gives each right answer."""

import pytest

from tests.support.api import enrol_people, first, identify

GROUPS = {f"12mp-heads-{width}px": 12 for width in (120, 150, 170, 260, 320)} | {
    "one-near-six-far": 7,
    "thirty-people": 30,
}


def names(numbers):
    return [f"s{number}" for number in numbers]


def answer(api, path):
    return identify(api, path.read_bytes()).raise_for_status().json()


@pytest.fixture
def store_env(tmp_path):
    """The database plays no part here."""
    return {"KERNELFACE_STORE": str(tmp_path / "store")}


def test_everyone_is_named_in_groups_and_awkward_photos(networks, api, orl, shared):
    enrol_people(api, first(orl, 30))
    for group, people in GROUPS.items():
        faces = answer(api, shared / f"field/group/{group}.jpg")["faces"]
        assert sorted(str(face["identity"]) for face in faces) == sorted(names(range(1, people + 1))), group
    found = {
        kind: [answer(api, shared / f"field/{kind}/{name}.jpg")["identity"] for name in names(range(1, 11))]
        for kind in ("turned-90", "turned-180", "far-4k", "tight", "edge", "mask")
    }
    assert found == dict.fromkeys(found, names(range(1, 11)))
    # Sunglasses put some people just beyond the threshold, but never nearer to someone else.
    shaded = {name: answer(api, shared / f"field/sunglasses/{name}.jpg") for name in names(range(1, 11))}
    assert [face["candidates"][0]["identity"] for face in shaded.values()] == list(shaded)
    assert sum(face["identity"] == name for name, face in shaded.items()) >= 8


def test_upside_down_enrolments_name_their_owners_and_no_upside_down_stranger(networks, api, shared):
    members = names(range(1, 11))
    enrol_people(api, {name: [(shared / f"field/enrol-upside-down/{name}/1.jpg").read_bytes()] for name in members})
    assert [answer(api, shared / f"field/control/photo-{name}.jpg")["identity"] for name in members] == members
    strangers = [shared / f"field/upside-down-strangers/{name}.jpg" for name in names(range(11, 41))]
    assert [answer(api, path)["identity"] for path in strangers] == [None] * 30
