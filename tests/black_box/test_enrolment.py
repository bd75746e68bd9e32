import numpy as np
import pytest

from tests.support.api import enrol, enrol_people, first, identify, pgm, photo, problem

BLANK = np.full((112, 92), 128, np.uint8)


def test_enrolment_answers_with_the_person_their_images_and_a_new_revision(api, orl):
    response = enrol(api, "s1", orl["s1"][:2])
    assert response.status_code == 201
    body = response.json()
    assert body["identity"]["name"] == "s1"
    assert [image["filename"] for image in body["enrolled"]] == ["1.pgm", "2.pgm"]
    assert (body["skipped"], body["warnings"], body["model_revision"]) == ([], [], 1)
    more = enrol(api, "s1", orl["s1"][2:3]).json()
    assert (more["identity"], more["model_revision"]) == (body["identity"] | {"created": False}, 2)


def test_repeating_a_call_succeeds_and_changes_nothing(api, orl):
    once, again = (enrol(api, "s1", [*orl["s1"][:2], orl["s1"][0]]) for _ in range(2))
    assert again.status_code == 201
    assert [image["image_id"] for image in again.json()["enrolled"]] == [i["image_id"] for i in once.json()["enrolled"]]
    assert [image["already_enrolled"] for image in once.json()["enrolled"]] == [False, False, True]
    assert again.json()["model_revision"] == 1
    assert api.get("/model").json()["image_count"] == 2


def test_one_bad_file_never_sinks_the_rest(api, orl):
    good = pgm(orl["s1"][0])
    body = enrol(api, "s1", [b"", b"not an image", good[:5000], BLANK, good]).json()
    assert [file["code"] for file in body["skipped"]] == [
        "empty_file",
        "unsupported_image",
        "damaged_image",
        "blank_image",
    ]
    assert [image["filename"] for image in body["enrolled"]] == ["5.pgm"]


def test_nothing_is_stored_when_no_file_is_usable(api):
    response = enrol(api, "s1", [b"not an image", BLANK])
    assert problem(response) == (422, "no_usable_image")
    assert len(response.json()["skipped"]) == 2
    assert api.get("/galleries").json()["items"] == []


def test_an_image_of_another_person_is_refused_and_creates_nobody(api, orl):
    enrol(api, "s1", orl["s1"][:1])
    response = enrol(api, "s2", orl["s1"][:1])
    assert problem(response) == (422, "no_usable_image")
    assert response.json()["skipped"][0]["code"] == "enrolled_as_other"
    assert "s1" in response.json()["detail"]
    assert [person["name"] for person in api.get("/identities").json()["items"]] == ["s1"]


@pytest.mark.without_networks
def test_a_face_taken_for_another_person_is_enrolled_with_a_warning(api, orl):
    enrol_people(api, first(orl, 12))
    body = enrol(api, "newcomer", [orl["s2"][6], orl["s30"][0]]).json()
    assert len(body["enrolled"]) == 2
    assert [(warning["filename"], warning["identity"]) for warning in body["warnings"]] == [("1.pgm", "s2")]


@pytest.mark.without_networks
def test_without_the_networks_another_persons_photo_under_a_members_name_gets_a_warning(api, orl):
    def portrait(name, number):
        return photo((orl[name][number], 3))

    enrol_people(api, {f"s{number}": [portrait(f"s{number}", 0)] for number in range(1, 13)})
    for name in ("s2", "s5", "s8"):
        assert enrol(api, name, [portrait(name, 1)]).json()["warnings"] == []
    for name, other in (("s1", "s31"), ("s4", "s34"), ("s7", "s37")):
        warnings = enrol(api, name, [portrait(other, 0)]).json()["warnings"]
        assert ("not_same_person", name) in [(warning["code"], warning["identity"]) for warning in warnings]


def test_one_image_at_a_time_gives_the_answers_of_one_fit(api, orl):
    people = first(orl, 6, 3)
    enrol_people(api, people, gallery="at-once")
    for name, images in people.items():
        for image in images:
            enrol(api, name, [image])
    for probe in (orl["s1"][7], orl["s4"][9], orl["s30"][0]):
        grown, whole = identify(api, probe).json(), identify(api, probe, gallery="at-once").json()
        assert grown["identity"] == whole["identity"]
        assert [grown["distance"], grown["threshold"]] == pytest.approx(
            [whole["distance"], whole["threshold"]], abs=1e-4
        )


@pytest.mark.parametrize("name", ["张伟", "O'Brien", "[test]", "a/b", "..", "%00", "<b>", "null", "👩‍🔬", "x" * 200])
def test_any_accepted_name_can_be_found_renamed_and_deleted(api, orl, name):
    person = enrol(api, name, orl["s1"][:1]).json()["identity"]
    assert identify(api, orl["s1"][0]).json()["identity"] == name
    assert [found["id"] for found in api.get("/identities", params={"name": name}).json()["items"]] == [person["id"]]
    assert api.patch(f"/identities/{person['id']}", json={"name": "other"}).json()["name"] == "other"
    assert api.delete(f"/identities/{person['id']}").status_code == 204


def test_spaces_and_composition_make_no_difference_and_case_is_a_conflict(api, orl):
    person = enrol(api, "Zo\u00eb", orl["s1"][:1]).json()["identity"]
    assert enrol(api, "\u00a0 Zoe\u0308\t", orl["s1"][1:2]).json()["identity"]["id"] == person["id"]
    response = enrol(api, "ZOE\u0308", orl["s1"][2:3])
    assert problem(response) == (409, "name_conflict")
    assert "Zo\u00eb" in response.json()["detail"]


def test_unusable_names_are_refused(api, orl):
    for name in ["", "  ", "\u200b", "a\x00b", "a\nb", "x" * 201, b"\xff\xfe"]:
        assert problem(enrol(api, name, orl["s1"][:1])) == (422, "invalid_name")


def test_galleries_are_independent(api, orl):
    enrol(api, "s1", orl["s1"][:3], gallery="a")
    enrol(api, "S1", orl["s1"][:3], gallery="b")
    assert [identify(api, orl["s1"][0], gallery=name).json()["identity"] for name in "ab"] == ["s1", "S1"]
    assert api.delete("/galleries/a").status_code == 204
    assert problem(identify(api, orl["s1"][0], gallery="a")) == (409, "empty_gallery")
    assert [(item["name"], item["image_count"]) for item in api.get("/galleries").json()["items"]] == [("b", 3)]
    assert problem(api.delete("/galleries/a")) == (404, "gallery_not_found")
