"""Two records of one person become one, and the member loses nothing by it."""

import pytest

from tests.support.api import enrol_people, photo, problem
from tests.support.patterns import pattern

EARLY, LATE = "2025-01-01T00:00:00Z", "2026-01-01T00:00:00Z"
SOON, LATER = "2100-01-01T00:00:00Z", "2101-01-01T00:00:00Z"


def pair(api, first, second):
    ids = list(enrol_people(api, {"s1": [pattern(1)], "s2": [pattern(1, 1)]}).values())
    for identity_id, details in zip(ids, (first, second), strict=True):
        api.patch(f"/identities/{identity_id}", json=details).raise_for_status()
    return ids


def merge(api, target, source, query="", **body):
    return api.post(f"/identities/{target}/merge{query}", json={"source_id": source} | body)


@pytest.mark.parametrize("step", [1, -1])
def test_the_later_consent_and_the_longer_life_are_kept_whichever_way_round(api, step):
    member = {"consented_at": EARLY, "valid_until": LATER, "expires_at": LATER, "external_id": "7"}
    day_pass = {"consented_at": LATE, "valid_until": SOON, "expires_at": SOON}
    target, source = pair(api, member, day_pass)[::step]
    preview = merge(api, target, source, "?dry_run=true").json()
    assert api.get("/identities").json()["total"] == 2
    merged = merge(api, target, source).json()
    assert merged == preview
    dropped = {field: value[:4] for field, value in merged.pop("dropped").items()}
    assert dropped == {"consented_at": "2025", "valid_until": "2100", "expires_at": "2100"}
    assert merged.items() >= (member | {"consented_at": LATE, "image_count": 2}).items()
    assert api.get(f"/identities/{target}").json() == merged


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(("end", "merged_end"), [(LATER, LATER), (EARLY, SOON), (None, SOON)])
def test_a_day_pass_does_not_make_a_membership_endless(api, step, end, merged_end):
    merged = merge(api, *pair(api, {"valid_until": end}, {"expires_at": SOON})[::step]).json()
    assert (merged["valid_until"], merged["expires_at"]) == (merged_end, None)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("erase_date", [None, LATER])
def test_an_undated_duplicate_changes_no_date(api, step, erase_date):
    merged = merge(api, *pair(api, {"valid_until": EARLY, "expires_at": erase_date}, {})[::step]).json()
    assert (merged["valid_until"], merged["expires_at"], merged["lapsed"]) == (EARLY, erase_date, True)


def test_the_caller_chooses_between_two_member_numbers(api):
    target, source = pair(api, {"external_id": "1"}, {"external_id": "2", "name": "s1"})
    for choice in ({}, {"external_id": "3"}):
        assert problem(merge(api, target, source, **choice)) == (409, "merge_conflict")
    merged = merge(api, target, source, external_id="2").json()
    assert (merged["id"], merged["external_id"], merged["dropped"]) == (target, "2", {"external_id": "1"})
    assert [api.get(f"/identities?external_id={number}").json()["total"] for number in "12"] == [0, 1]


def test_all_metadata_is_accounted_for(api):
    target, source = pair(api, {"metadata": {"paid": 1, "a": "x" * 3000}}, {"metadata": {"b": "x" * 3000}})
    assert problem(merge(api, target, source)) == (409, "merge_conflict")
    api.patch(f"/identities/{source}", json={"metadata": {"paid": True}})
    assert merge(api, target, source).json()["dropped"]["metadata"]["paid"] is True


def test_two_faces_are_merged_only_by_force(networks, api, orl):
    faces = {"a": orl["s1"][0], "b": orl["s1"][2], "c": orl["s8"][0]}
    a, b, c = enrol_people(api, {name: [photo((face, 2.5))] for name, face in faces.items()}).values()
    assert problem(merge(api, a, c)) == (409, "not_same_person")
    assert merge(api, a, b).json()["image_count"] == 2
    assert merge(api, a, c, "?force=true").json()["image_count"] == 3
