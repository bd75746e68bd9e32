"""What an invitation's key can do, and all that it cannot."""

import csv
import json
import re
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from io import BytesIO, StringIO
from zipfile import ZipFile
from zoneinfo import ZoneInfo

import pytest
from openpyxl import load_workbook

from kernelface.server.galleries.transfer import export_gallery, import_gallery
from kernelface.server.http.roles import Role
from kernelface.server.http.routing import guarded_routes
from kernelface.server.invitations import MAX_ATTEMPTS
from tests.support.api import enrol, enrol_people, identify, operators_app, photo, problem, running_app, zipped

GONE = (401, "unauthorised")
TEXT = "I agree to <b>all</b> of it.\nÜberall."


@pytest.fixture
def face(orl):
    return lambda name, index=0: photo((orl[name][index], 2.5))


@pytest.fixture
def staff(settings_env, face):
    """A server with a main key, and the members "s1 private" to "s4 private"."""
    with operators_app() as client:
        enrol_people(client, {f"s{n} private": [face(f"s{n}", index) for index in (0, 2)] for n in range(1, 5)})
        client.patch("/galleries/default", json={"consent_text": TEXT, "time_zone": "Asia/Tokyo"}).raise_for_status()
        yield client


def add(client, name="Ann", **details):
    return client.post("/identities", json={"name": name} | details).raise_for_status().json()["id"]


def invite(client, identity_id, **params):
    response = client.post(f"/identities/{identity_id}/invitation", params=params)
    return {"X-API-Key": response.raise_for_status().json()["key"]}


def send(client, key, picture, params=None, **fields):
    return client.post(
        "/enrol", headers=key, params=params, files={"images": picture}, data={"consent": "true"} | fields
    )


def refusal(response):
    assert problem(response) == (422, "no_usable_image")
    return response.json()["skipped"][0]["code"]


def person(client, identity_id):
    return client.get(f"/identities/{identity_id}").json()


def id_of(client, name):
    return client.get("/identities", params={"name": name}).json()["items"][0]["id"]


def test_a_member_enrols_once_and_their_consent_is_recorded(networks, staff, face, tmp_path):
    ann = add(staff)
    made = staff.post(f"/identities/{ann}/invitation").json()
    key = {"X-API-Key": made["key"]}
    assert made["url"] == f"http://localhost/invite#{made['key']}"
    assert abs(datetime.fromisoformat(made["expires_at"]) - datetime.now(UTC) - timedelta(days=14)).total_seconds() < 60
    own = staff.get("/invitation", headers=key).json()
    assert (own["name"], own["consent_text"], own["has_picture"]) == ("Ann", TEXT, False)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file())
    assert made["key"][-36:].encode() not in stored + staff.get("/audit").content
    assert staff.get("/keys").json()["items"] == []

    assert send(staff, key, face("s9"), consent_version=own["consent_version"]).status_code == 201
    assert identify(staff, face("s9", 2)).json()["identity"] == "Ann"
    record = person(staff, ann)
    assert (record["consent"]["given"], record["consent"]["text"]) == (True, TEXT)
    assert datetime.fromisoformat(record["consent"]["at"]) == datetime.fromisoformat(record["consented_at"])
    event = staff.get("/audit").json()["items"][0]
    assert (event["action"], event["subjects"]["consent_text"]) == ("give_consent", TEXT)
    assert problem(send(staff, key, face("s9", 1))) == problem(staff.get("/invitation", headers=key)) == GONE

    enrol(staff, "Ann", [face("s9", 1)])
    images = staff.get(f"/identities/{ann}/images").json()["items"]
    assert [image["by_invitation"] for image in images] == [True, False]
    store, file = staff.app.state.backend.store, BytesIO()
    export_gallery(store, "default", file)
    import_gallery(store, "copy", file, keep_expired=lambda expired: False)
    (copy,) = staff.get("/identities", params={"gallery": "copy", "name": "Ann"}).json()["items"]
    assert copy["consent"] == record["consent"]
    assert staff.get(f"/identities/{copy['id']}/images?gallery=copy").json()["items"][0]["by_invitation"]


def test_the_key_opens_no_other_route(staff):
    ann = add(staff)
    key, opened = invite(staff, ann), set()
    for route in guarded_routes(staff.app):
        for method in route.methods if route.role is not Role.ANYONE else ():
            if route.path != "/invitation/decline":  # which would end the key
                response = staff.request(method, re.sub(r"\{.*?\}", ann, route.path), headers=key)
                assert "private" not in response.text
                assert response.status_code not in (404, 405), route.path
                opened |= set() if response.status_code in (401, 403) else {(method, route.path)}
    assert opened == {("GET", "/invitation"), ("POST", "/enrol")}
    assert problem(staff.get("/invitation")) == problem(staff.post("/invitation/decline")) == (403, "key_not_allowed")


def test_the_key_can_send_only_one_picture_and_consent(staff, face):
    ann, other = add(staff), id_of(staff, "s1")
    key, picture, before = invite(staff, ann), face("s9"), staff.get("/identities").json()
    for name in ("force", "replace", "cropped", "only_new", "if_version", "gallery"):
        assert problem(send(staff, key, picture, {name: "true"})) == (403, "key_not_allowed")
    for name in ("identity", "identity_id", "external_id", "metadata", "valid_until", "expires_at", "point", "ear"):
        assert problem(send(staff, key, picture, **{name: other})) == (422, "invalid_request")
    for consent in ("false", ""):
        assert problem(send(staff, key, picture, consent=consent)) == (422, "invalid_request")
    two = staff.post("/enrol", headers=key, files=[("images", picture)] * 2, data={"consent": "true"})
    as_json = staff.post("/enrol", headers=key, json={"images": ["AAAA"], "consent": "true", "identity_id": other})
    assert problem(two) == problem(as_json) == (422, "invalid_request")
    assert problem(send(staff, key, picture + bytes(25 * 2**20))) == (413, "too_large")
    assert problem(send(staff, {}, picture, identity="Ann")) == (422, "invalid_request")  # staff cannot consent for her
    assert staff.get("/identities").json() == before
    as_json = staff.post("/enrol", headers=key, json={"images": [b64encode(picture).decode()], "consent": True})
    assert as_json.status_code == 201, as_json.text


def test_a_wrong_face_is_refused_without_saying_whose_it_is(networks, staff, face, orl):
    newcomer, member = invite(staff, add(staff)), invite(staff, id_of(staff, "s1"))
    # Another member's own file, a new photo of another member, and a stranger in place of an enrolled member.
    attempts = [(newcomer, face("s2")), (newcomer, face("s2", 1)), (member, face("s2", 1)), (member, face("s9"))]
    answers = [send(staff, key, picture) for key, picture in attempts]
    assert {refusal(answer) for answer in answers} == {"not_same_person"}
    assert len({answer.text for answer in answers}) == 1
    assert "private" not in answers[0].text
    assert refusal(send(staff, newcomer, photo((orl["s9"][0], 3), (orl["s10"][0], 1)))) == "several_faces"
    assert send(staff, member, face("s1", 1)).json()["warnings"] == []


def test_attempts_are_limited_even_when_they_come_at_once(staff, face):
    ann = add(staff)
    key = invite(staff, ann)
    with ThreadPoolExecutor(6) as pool:
        statuses = list(pool.map(lambda _: send(staff, key, b"junk").status_code, range(MAX_ATTEMPTS + 4)))
    assert sorted(statuses) == [422] * MAX_ATTEMPTS + [429] * 4
    assert problem(send(staff, key, face("s9"))) == (429, "too_many_attempts")
    assert person(staff, ann)["consent"] is None
    assert staff.post("/invitation/decline", headers=key).status_code == 204


def test_of_simultaneous_pictures_one_is_stored(networks, staff, face):
    ann = add(staff)
    key = invite(staff, ann)
    with operators_app() as replica, ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda n: send((staff, replica)[n % 2], key, face("s9", n)).status_code, range(4))
        assert sorted(answers) == [201, 401, 401, 401]
    assert person(staff, ann)["image_count"] == 1


@pytest.mark.parametrize("ending", ["replaced", "withdrawn", "deleted", "merged", "expired"])
def test_an_invitation_ends(staff, face, monkeypatch, ending):
    ann = add(staff)
    key = invite(staff, ann, days=1)
    assert staff.get("/invitation", headers=key).is_success  # so that the server remembers the key
    with operators_app() as replica:
        if ending == "replaced":
            assert staff.get("/invitation", headers=invite(replica, ann)).is_success
        elif ending == "withdrawn":
            replica.delete(f"/identities/{ann}/invitation")
        elif ending == "deleted":
            replica.delete(f"/identities/{ann}")
        elif ending == "merged":
            replica.post(f"/identities/{add(staff, 'Bo')}/merge", json={"source_id": ann})
        else:

            class Later(datetime):
                @classmethod
                def now(cls, tz=None):
                    return datetime.now(tz) + timedelta(hours=25)

            monkeypatch.setattr("kernelface.times.datetime", Later)
        for client in (staff, replica):
            assert problem(send(client, key, face("s9"))) == GONE
            assert problem(client.post("/invitation/decline", headers=key)) == GONE


def test_consent_to_a_text_that_has_changed_is_refused(staff, face):
    key = invite(staff, add(staff))
    shown = staff.get("/invitation", headers=key).json()
    staff.patch("/galleries/default", json={"consent_text": ""})
    assert problem(send(staff, key, face("s9"), consent_version=shown["consent_version"])) == (409, "stale_revision")
    assert staff.get("/invitation", headers=key).json()["consent_text"].startswith("I agree that a photo")


def test_a_store_without_a_key_is_neither_locked_nor_opened(settings_env):
    with running_app() as office:
        ann = add(office)
        key, proxied = invite(office, ann), {"X-Forwarded-For": "192.0.2.1"}
        assert office.get("/identities").is_success
        assert problem(office.get("/identities", headers=key)) == (403, "key_not_allowed")
        assert problem(office.get("/identities", headers=proxied)) == (403, "foreign_origin")
        assert office.post("/invitation/decline", headers=key).is_success
        for _ in range(2):  # while the server remembers the key, and afterwards
            assert problem(office.get("/identities", headers=key)) == GONE
        assert office.get("/identities").is_success


def test_a_member_who_declines_has_no_picture_until_staff_record_their_consent(staff, face):
    def sync():
        sheet = b"external_id,name,consented_at\n7,s1 private,2020-01-01\n"
        files = {"sheet": ("members.csv", sheet), "photos": ("photos.zip", zipped({"7.jpg": face("s1", 3)}))}
        staff.post("/identities/sync", files=files).raise_for_status()
        return person(staff, member)

    member = id_of(staff, "s1")
    staff.patch(f"/identities/{member}", json={"external_id": "7", "consented_at": "2020-01-01"})
    assert staff.post("/invitation/decline", headers=invite(staff, member)).status_code == 204
    assert staff.get("/audit").json()["items"][0]["action"] == "decline_consent"
    record = sync()
    assert (record["image_count"], record["consented_at"], record["consent"]["given"]) == (0, None, False)
    assert refusal(enrol(staff, "s1 private", [face("s1", 4)])) == "consent_declined"
    other = person(staff, id_of(staff, "s2"))
    moved = staff.patch(f"/images/{other['cover_image_id']}", json={"identity_id": member})
    merged = staff.post(f"/identities/{other['id']}/merge", json={"source_id": member})
    assert problem(moved) == problem(merged) == (409, "consent_declined")
    assert staff.post("/invitations").headers["Invitation-Count"] == "0"

    staff.patch(f"/identities/{member}", json={"consented_at": "2020-01-01"})
    assert sync()["image_count"] == 0

    today = datetime.now(ZoneInfo("Asia/Tokyo")).date()
    staff.patch(f"/identities/{member}", json={"consented_at": today.isoformat()})
    assert sync()["image_count"] == 1


def test_deleting_a_member_who_declined_does_not_let_sync_enrol_their_photo(staff, face):
    def sync():
        files = {"sheet": b"external_id,name\n7,Ann\n", "photos": zipped({"7.jpg": face("s9")})}
        return staff.post("/identities/sync", files=files).raise_for_status().json()

    ann = add(staff, external_id="7")
    staff.post("/invitation/decline", headers=invite(staff, ann)).raise_for_status()
    assert sync()["unchanged"] == 1
    staff.delete(f"/identities/{ann}").raise_for_status()
    report = sync()
    assert (report["added"], [row["reason"] for row in report["left_out"]]) == ([], ["erased"])


def test_a_members_page_says_that_their_consent_was_withdrawn(staff, face):
    def page():
        return ZipFile(BytesIO(staff.get(f"/identities/{member}/export").content)).read("index.html").decode()

    member = id_of(staff, "s1")
    key = invite(staff, member)
    assert send(staff, key, b"no picture").json()["detail"].startswith("Nothing was enrolled. Th")
    send(staff, key, face("s1")).raise_for_status()
    assert "withdrawn" not in page()
    staff.patch(f"/identities/{member}", json={"consented_at": None}).raise_for_status()
    assert "This consent has since been withdrawn." in page()


def test_a_list_keeps_a_members_own_consent_date_and_its_no_gets_no_invitation(networks, staff, face):
    ann = add(staff, external_id="1")
    send(staff, invite(staff, ann), face("s9")).raise_for_status()
    before = person(staff, ann)
    sheet = b"external_id,name,consented_at,agreed\n1,Ann,2020-01-01,\n2,Bo,,no\n3,Cy,,\n"
    staff.post("/identities/sync?column=consent=agreed", files={"sheet": ("members.csv", sheet)}).raise_for_status()
    assert [person(staff, ann)[field] for field in ("consented_at", "image_count")] == [before["consented_at"], 1]
    assert [
        row["name"] for row in csv.DictReader(StringIO(staff.post("/invitations").content.decode("utf-8-sig")))
    ] == ["Cy"]


def test_no_photo_is_collected_while_the_list_says_no_and_a_later_yes_has_its_date(networks, staff, face):
    def sync(answer):
        sheet = f"external_id,name,consented_at,agreed\n1,Ann,2020-01-01,{answer}\n".encode()
        staff.post("/identities/sync?column=consent=agreed", files={"sheet": sheet}).raise_for_status()

    ann = add(staff, external_id="1")
    send(staff, invite(staff, ann), face("s9")).raise_for_status()
    earlier_key = invite(staff, ann)
    sync("no")
    assert problem(staff.post(f"/identities/{ann}/invitation")) == (409, "consent_declined")
    assert problem(send(staff, earlier_key, face("s9"))) == (409, "consent_declined")
    sync("yes")
    assert person(staff, ann)["consented_at"] == "2019-12-31T15:00:00Z"  # the list's day, in Tokyo


@pytest.mark.parametrize("sheet_format", ["csv", "xlsx"])
def test_the_sheet_invites_everyone_without_a_picture_and_keeps_text_as_text(staff, sheet_format):
    add(staff, "=1+1", external_id="007", metadata={"email": "zoë@club.example", "url": "x\x07y", "@note": 5})
    add(staff, "Bo")
    staff.patch("/galleries/default", json={"invitation_url": "https://join.club.example/"})
    for has_picture, total in (("false", 2), ("true", 4)):
        assert staff.get("/identities", params={"has_picture": has_picture, "limit": 1}).json()["total"] == total
    add(staff, "Lapsed", valid_until="2020-01-01")
    content = staff.post("/invitations", params={"format": sheet_format}).content
    if sheet_format == "csv":
        rows, guard = list(csv.reader(StringIO(content.decode("utf-8-sig")))), "'"
    else:
        cells = list(load_workbook(BytesIO(content)).active)
        assert "f" not in {cell.data_type for row in cells for cell in row}
        rows, guard = [[cell.value for cell in row] for row in cells], ""
    first, second = (dict(zip(rows[0], row, strict=True)) for row in rows[1:])
    expected = {"name": f"{guard}=1+1", "external_id": "007", "email": "zoë@club.example", "metadata_url": "x y"}
    assert first.items() >= (expected | {f"{guard}@note": "5"}).items()
    address, key = second["url"].split("#")
    assert address == "https://join.club.example/invite"
    assert staff.get("/invitation", headers={"X-API-Key": key}).json()["name"] == "Bo"


def test_a_persons_export_has_a_readable_page_in_local_time(networks, staff, face):
    ann = add(staff, "<i>Ann</i>", metadata={"<plan>": "<gold>"}, valid_until="2099-06-30")
    send(staff, invite(staff, ann), face("s9")).raise_for_status()
    staff.patch("/galleries/default", json={"keep_checkins_days": 30})
    visit = datetime.now(UTC) - timedelta(days=2)
    staff.post("/checkins", json={"identity_id": ann, "at": visit.isoformat()}).raise_for_status()
    with ZipFile(BytesIO(staff.get(f"/identities/{ann}/export").content)) as export:
        page, manifest = export.read("index.html").decode(), json.loads(export.read("manifest.json"))
    assert manifest["identities"][0]["consent"]["text"] == TEXT
    in_tokyo = f"{visit + timedelta(hours=9):%Y-%m-%d %H:%M}"
    for text in (
        "&lt;i&gt;Ann",
        "&lt;gold&gt;",
        "&lt;b&gt;all",
        "2099-06-30",
        in_tokyo,
        "data:image/jpeg",
        "by invitation",
    ):
        assert text in page
    assert not re.search("<i>|<b>|<plan>|private", page)
