"""A membership ends, is renewed, and has its photo replaced. None of that erases the member."""

from uuid import uuid4

import pytest

from tests.support.api import enrol, enrol_people, identify, photo, problem, running_app, upload
from tests.support.patterns import pattern, patterned_people


def add(api, name, **details):
    return api.post("/identities", json={"name": name} | details)


def counts(api):
    return {person["name"]: person["image_count"] for person in api.get("/identities").json()["items"]}


def verify(api, image, **who):
    return api.post("/verify", data=who, files={"image": upload(image)})


def test_a_lapsed_member_is_named_as_lapsed_until_one_patch_renews_them(api):
    path = f"/identities/{enrol_people(api, patterned_people(3))['s1']}"
    api.patch("/galleries/default", json={"keep_checkins_days": 30})
    with running_app() as other:
        for day, lapsed, status in (("2020-01-31", True, "lapsed"), ("2100-01-31", False, "recorded")):
            patched = api.patch(path, json={"valid_until": day}).json()
            named = identify(other, pattern(1), checkin=True).json()
            assert (named["identity"], named["checkin"]["status"]) == ("s1", status)
            for answer in (
                patched,
                named,
                named["faces"][0],
                verify(other, pattern(1), identity="s1").json(),
                enrol(other, "s1", [pattern(1)]).json()["identity"],
                other.get("/identities?name=s1").json()["items"][0],
            ):
                assert (answer["valid_until"], answer["lapsed"]) == (f"{day}T23:59:59Z", lapsed)
            assert verify(other, pattern(2), identity="s1").json()["valid_until"] is None


def test_an_expiry_that_has_passed_is_refused(api):
    path = f"/identities/{add(api, 's1').json()['id']}"
    assert problem(api.patch(path, json={"expires_at": "2016-03-01T00:00:00Z"})) == (422, "invalid_request")
    assert problem(add(api, "s2", expires_at="2016-03-01")) == (422, "invalid_request")
    assert api.get(path).json()["expires_at"] is None


@pytest.mark.parametrize(
    ("zone", "day", "start", "end"),
    [
        ("America/New_York", "2036-03-09", "2036-03-09T05:00:00Z", "2036-03-10T03:59:59Z"),  # a day of 23 hours
        ("Asia/Tokyo", "2036-03-01", "2036-02-29T15:00:00Z", "2036-03-01T14:59:59Z"),
        ("America/New_York", "9999-12-31", "9999-12-30T05:00:00Z", "9999-12-31T04:59:59Z"),
    ],
)
def test_days_begin_and_end_in_the_gallerys_zone(api, zone, day, start, end):
    enrol(api, "s1", [pattern(1)])
    api.patch("/galleries/default", json={"time_zone": zone}).raise_for_status()
    days = dict.fromkeys(["consented_at", "valid_until", "expires_at"], day)
    api.post("/enrol", data={"identity": "s2"} | days, files={"images": upload(pattern(2))}).raise_for_status()
    for person in (add(api, "s3", **days).json(), api.get("/identities?name=s2").json()["items"][0]):
        assert [person[field] for field in days] == [start, end, end]


def test_someone_with_no_picture_is_listed_and_can_be_given_one(api):
    person = add(api, "s1", external_id="1", metadata={"plan": "gold"}).json()
    listed = api.get("/identities").json()["items"][0]
    assert (listed["image_count"], listed["cover_image_id"], listed["metadata"]) == (0, None, {"plan": "gold"})
    assert problem(add(api, "s1")) == (409, "name_conflict")
    assert problem(add(api, "s2", external_id="1")) == (409, "external_id_conflict")
    enrol(api, "s2", [pattern(2)])
    assert problem(verify(api, pattern(1), identity="s1")) == (409, "no_picture")
    assert enrol(api, "s1", [pattern(1)]).json()["identity"]["id"] == person["id"]
    assert identify(api, pattern(1)).json()["external_id"] == "1"


@pytest.mark.parametrize("one_image", [True, False])
def test_a_photo_of_the_wrong_person_is_replaced_in_one_call(networks, api, orl, one_image):
    wrong, right = (photo((orl[name][0], 2.5)) for name in ("s8", "s1"))
    old = enrol_people(api, {"s1": [wrong], "s2": [photo((orl["s2"][0], 2.5))]})["s1"]
    image_id = api.get(f"/identities/{old}").json()["cover_image_id"]

    def replace(picture):
        if one_image:
            return api.put(f"/images/{image_id}", files={"image": picture})
        return api.post("/enrol?replace=true", data={"identity": "s1"}, files={"images": picture})

    assert enrol(api, "s1", [right]).json()["skipped"][0]["code"] == "not_same_person"
    assert problem(replace(photo())) == (422, "no_usable_image")
    assert replace(wrong).json()["removed_image_ids"] == []
    answer = replace(right).json()
    assert (answer["removed_image_ids"], answer["warnings"], answer["model_revision"]) == ([image_id], [], 2)
    assert [identify(api, picture).json()["identity_id"] for picture in (right, wrong)] == [old, None]


def test_a_refused_enrolment_gives_no_number_and_no_dates(networks, api, orl):
    person = enrol(api, "s1", [photo((orl["s1"][0], 2.5))]).json()["identity"]["id"]
    before, details = api.get(f"/identities/{person}").json(), {"external_id": "7", "valid_until": "2100-01-01"}

    def offer(face):
        return api.post("/enrol", data={"identity_id": person} | details, files={"images": photo((face, 2.5))})

    assert problem(offer(orl["s8"][0])) == (422, "no_usable_image")
    assert api.get(f"/identities/{person}").json() == before
    assert offer(orl["s1"][2]).json()["identity"]["external_id"] == "7"


def test_double_take_retrains_and_relabels_without_erasing_anyone(networks, api, orl):
    api.headers["x-api-key"] = str(uuid4())
    faces, picture = "/api/v1/recognition/faces", photo((orl["s1"][0], 2.5))
    member = add(api, "s2", external_id="2").json()
    api.post(f"{faces}?subject=s2", files={"file": picture}).raise_for_status()
    assert api.delete(f"{faces}?subject=s2").json() == {"deleted": 1}
    assert api.get(f"/identities/{member['id']}").json() == member
    api.post(f"{faces}?subject=s2", files={"file": picture}).raise_for_status()

    api.post(f"{faces}?subject=s8", files={"file": photo((orl["s8"][0], 2.5))}).raise_for_status()
    assert api.post(f"{faces}?subject=s8", files={"file": picture}).status_code == 400
    assert counts(api) == {"s2": 1, "s8": 1}
    api.post(f"{faces}?subject=s1", files={"file": picture}).raise_for_status()
    assert (counts(api), identify(api, picture).json()["identity"]) == ({"s1": 1, "s2": 0, "s8": 1}, "s1")
