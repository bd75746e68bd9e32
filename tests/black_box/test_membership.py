"""External ids, names that are alike, lists and moves."""

from uuid import uuid4

import pytest

from tests.support.api import enrol, enrol_people, first, identify, pgm, problem, running_app, upload, zipped
from tests.support.patterns import pattern

SOON, LATER = "2100-01-01T00:00:00Z", "2101-01-01T00:00:00Z"


def enrol_names(api, names):
    return enrol_people(api, {name: [pattern(number)] for number, name in enumerate(names)})


def edit(api, identity_id, **details):
    return api.patch(f"/identities/{identity_id}", json=details)


def listed(api, **params):
    return [person["name"] for person in api.get("/identities", params=params).json()["items"]]


def test_an_external_id_is_unique_and_lets_two_people_share_a_name(api):
    a, b = enrol_names(api, ["s1", "s2"]).values()
    assert edit(api, a, external_id=" 1011\u00a0").json()["external_id"] == "1011"
    assert problem(edit(api, b, external_id="1011")) == (409, "external_id_conflict")
    assert problem(edit(api, b, name="s1")) == (409, "name_conflict")
    assert edit(api, b, name="s1", external_id="101").status_code == 200
    assert problem(edit(api, b, external_id=None)) == (409, "name_conflict")
    assert problem(edit(api, b, external_id="")) == (422, "invalid_name")

    page = api.get("/identities", params={"external_id": "101"}).json()
    assert ([person["id"] for person in page["items"]], page["total"]) == ([b], 1)
    assert listed(api, external_id="10") == listed(api, external_id="") == []
    refusal = enrol(api, "s1", [pattern(0, 1)])
    assert problem(refusal) == (409, "ambiguous_name")
    assert refusal.json()["identity_ids"] == [a, b]


def test_times_are_kept_cleared_and_audited_without_their_values(api):
    person = enrol_names(api, ["s1"])["s1"]
    for unclear in ("2100-13-01", "2100", 2100, "01/02/2100", "", "9999-12-31T23:59:59-05:00"):
        assert problem(edit(api, person, expires_at=unclear)) == (422, "invalid_request")
    edit(api, person, consented_at="2026-01-01T02:00:00.25+02:00", expires_at=SOON)
    kept = edit(api, person, name=None, metadata=None).json()
    assert (kept["name"], kept["consented_at"], kept["expires_at"]) == ("s1", "2026-01-01T00:00:00.250000Z", SOON)
    cleared = edit(api, person, expires_at=None).json()
    assert {field: value for field, value in cleared.items() if value != kept[field]}.keys() == {
        "expires_at",
        "version",
    }
    assert cleared["expires_at"] is None
    assert api.get("/audit").json()["items"][0]["subjects"] == {"identity_ids": [person], "fields": ["expires_at"]}


def test_the_list_sorts_naturally_and_pages_through_namesakes(api):
    order = ["Ea", "Éb", "ec", "f", "Øa", "p", "s2", "s10", "twin", "twin", "twin", "张"]
    ids = enrol_names(api, [f"x{number}" for number in range(len(order))])
    for number, (identity_id, name) in enumerate(zip(ids.values(), reversed(order), strict=True)):
        edit(api, identity_id, name=name, external_id=str(number)).raise_for_status()
    seen, cursor = [], ""
    while cursor is not None:
        page = api.get("/identities", params={"limit": 3, "cursor": cursor}).json()
        assert page["total"] == len(order)
        seen, cursor = seen + page["items"], page["next_cursor"]
    assert [person["name"] for person in seen] == order
    assert {person["id"] for person in seen} == set(ids.values())


def test_search_ignores_accents_case_underscores_and_the_kind_of_apostrophe(api):
    found_by = {"José": "JOSE", "O\u2019x": "o'x", "D'y": "d\u00b4y", "s1_b": "s1 b", "s2 c": "S2_C", "Łß": "lss"}
    enrol_names(api, found_by)
    for name, typed in found_by.items():
        assert listed(api, name=typed) == [name]
    assert api.get("/identities", params={"name": "'", "limit": 1}).json()["total"] == 2


def test_unseen_spaces_make_no_other_person(api):
    spellings = ["s1\u00a0a", "s1  a", "s1 \u200ba", "s\u200b1 a", "s1\u202fa", "s1 a"]
    people = {enrol(api, name, [pattern(1, shot)]).json()["identity"]["id"] for shot, name in enumerate(spellings)}
    assert (len(people), listed(api)) == (1, ["s1 a"])


def test_a_members_number_does_not_become_a_second_person(api):
    edit(api, enrol_names(api, ["s1"])["s1"], external_id="1011")
    assert problem(enrol(api, "1011", [pattern(0, 1)])) == (409, "external_id_conflict")
    badges = zipped({"1011.pgm": pgm(pattern(0, 1)), "1012.pgm": pgm(pattern(1))})
    skipped = api.post("/enrol/archive?name_from=file", files={"archive": badges}).json()["skipped"]
    assert [(file["filename"], file["code"]) for file in skipped] == [("1011.pgm", "external_id_conflict")]
    assert listed(api) == ["1012", "s1"]


@pytest.mark.without_networks
def test_a_moved_image_names_its_new_person_on_every_worker(api, orl):
    ids = enrol_people(api, first(orl, 4, 2) | {"s5": [orl["s5"][0], orl["s1"][5]]})
    own, misfiled = (image["id"] for image in api.get(f"/identities/{ids['s5']}/images").json()["items"])
    with running_app() as other:
        assert identify(other, orl["s1"][5]).json()["identity"] == "s5"
        for _ in range(2):
            moved = api.patch(f"/images/{misfiled}", json={"identity_id": ids["s1"]}).json()
            assert (moved["identity_id"], moved["filename"]) == (ids["s1"], "")
        answer = identify(other, orl["s1"][5]).json()
    assert (answer["identity"], answer["model_revision"]) == ("s1", 2)

    elsewhere = enrol(api, "s9", orl["s9"][:1], gallery="other").json()["identity"]["id"]
    assert problem(api.patch(f"/images/{own}", json={"identity_id": elsewhere})) == (404, "identity_not_found")
    api.patch(f"/images/{own}", json={"identity_id": ids["s2"]}).raise_for_status()
    assert (listed(api), api.get("/model").json()["image_count"]) == (list(ids), 10)


def test_many_people_are_deleted_in_one_refit(api):
    ids = enrol_names(api, ["s1", "s2", "s3", "s4"])
    elsewhere = enrol(api, "s9", [pattern(9)], gallery="other").json()["identity"]["id"]
    for name in ("s2", "s3"):
        edit(api, ids[name], external_id=name[1])
    wanted = {"identity_ids": [ids["s1"], ids["s2"], elsewhere], "external_ids": ["2", "3", "9"]}
    assert api.post("/identities/delete", json=wanted).json() == {
        "deleted": [ids["s1"], ids["s2"], ids["s3"]],
        "not_found": [elsewhere, "9"],
    }
    assert api.post("/identities/delete", json=wanted).json()["deleted"] == []
    assert api.post("/identities/delete", json={}).json()["deleted"] == []
    for field in wanted:
        body, headers = f'{{"{field}": ["\\ud800"]}}', {"content-type": "application/json"}
        assert problem(api.post("/identities/delete", content=body, headers=headers)) == (422, "invalid_request")
    assert (listed(api), listed(api, gallery="other"), api.get("/model").json()["revision"]) == (["s4"], ["s9"], 2)


def test_the_audit_trail_filters_by_person_and_time(api):
    ids = enrol_names(api, ["s1", "s2"])
    edit(api, ids["s1"], name="s3")
    api.delete(f"/identities/{ids['s2']}")

    def actions(query):
        return [event["action"] for event in api.get(f"/audit?{query}").raise_for_status().json()["items"]]

    assert actions(f"identity_id={ids['s2']}") == ["delete_identity", "enrol"]
    assert actions(f"identity_id={ids['s2'][:8]}") == actions("identity_id=%25") == actions("identity_id=%00") == []
    start = api.get("/audit").json()["items"][-1]["at"]
    assert len(actions(f"since={start}")) == len(actions("since=2020-01-01T00:00:00+02:00&until=2100-01-01")) == 3
    assert actions(f"until={start}") == actions("since=2100-01-01") == []
    assert problem(api.get("/audit?since=yesterday")) == (422, "invalid_request")


def join(api, image, query="", **fields):
    return api.post(f"/enrol{query}", data=fields, files={"images": ("1.pgm", upload(image))})


def test_namesakes_are_enrolled_and_verified_apart(api):
    ids = [join(api, pattern(n), identity="s1", external_id=str(n)).json()["identity"]["id"] for n in (1, 2)]
    assert [identify(api, pattern(n)).json()["identity_id"] for n in (1, 2)] == ids
    assert join(api, pattern(2, 1), identity_id=ids[1]).json()["identity"]["external_id"] == "2"
    assert problem(join(api, pattern(3), identity="s1")) == (409, "ambiguous_name")

    def verify(**who):
        return api.post("/verify", data=who, files={"image": upload(pattern(1))})

    assert [verify(external_id=number).json()["match"] for number in "12"] == [True, False]
    assert [verify(identity_id=key).json()["match"] for key in ids] == [True, False]
    assert problem(verify(identity="s1")) == (409, "ambiguous_name")


def test_ids_that_fit_nobody_or_disagree_create_and_change_nobody(api):
    person = join(api, pattern(1), identity="s1", external_id="1").json()["identity"]["id"]
    enrol(api, "s2", [pattern(2)])
    for who, refusal in (
        ({}, (422, "invalid_request")),
        ({"identity": person}, (422, "invalid_name")),
        ({"identity_id": str(uuid4())}, (404, "identity_not_found")),
        ({"identity_id": str(uuid4()), "identity": "s3"}, (404, "identity_not_found")),
        ({"external_id": "1", "identity": "s3"}, (409, "external_id_conflict")),
        ({"identity_id": person, "external_id": "3"}, (409, "external_id_conflict")),
        ({"identity_id": person, "identity": "s2"}, (409, "name_conflict")),
        ({"identity": "s2", "external_id": "2"}, (409, "name_conflict")),
    ):
        assert problem(join(api, pattern(1, 1), **who)) == refusal, who
    taken = join(api, pattern(1, 1), "?only_new=true", identity="s1")
    assert (problem(taken), taken.json()["identity_ids"]) == ((409, "name_conflict"), [person])
    assert api.get("/model").json()["image_count"] == 2
    assert join(api, pattern(3), "?only_new=true", identity="s3").json()["identity"]["created"]


def test_a_zip_says_who_is_new(api):
    enrol(api, "s1", [pattern(1)])
    answer = api.post("/enrol/archive", files={"archive": zipped({"s1/1": pattern(1), "s2/1": pattern(2)})}).json()
    assert [(person["name"], person["created"]) for person in answer["identities"]] == [("s1", False), ("s2", True)]
