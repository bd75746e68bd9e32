"""Enrolment and editing, with faults injected or the store inspected."""

from io import BytesIO
from pathlib import Path
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile

import pytest

from kernelface.recognition import recipes
from kernelface.recognition.texture import extract_texture
from kernelface.server.galleries.transfer import export_gallery, import_gallery
from kernelface.server.people.enrolment_routes import MAX_ARCHIVE_FILES, UNREADABLE_NAME
from kernelface.store.rows import fetch_identities, update_identity_row
from kernelface.store.tables import schema
from tests.black_box.test_archives import UNIX, WINDOWS, names, send, with_raw_name
from tests.black_box.test_membership import LATER, SOON, edit, enrol_names, join, listed
from tests.support.api import enrol, enrol_people, first, identify, pgm, problem, running_app, zipped
from tests.support.patterns import pattern
from tests.support.stores import opened_store, store_of


@pytest.mark.parametrize(
    ("name", "encoding", "system", "separator"),
    [
        ("José Müller", "cp850", WINDOWS, "/"),
        ("José", "cp850", WINDOWS, "\\"),
        ("Paweł", "cp852", WINDOWS, "/"),
        ("Zoë", "utf-8", WINDOWS, "/"),
        ("谢伟", "cp936", WINDOWS, "/"),  # valid UTF-8 too
        ("张伟", "cp936", UNIX, "/"),
        ("表a", "cp932", WINDOWS, "/"),  # its second byte is a backslash
        ("表a", "cp932", WINDOWS, "\\"),
    ],
)
def test_an_unstated_encoding_is_asked_for_and_not_guessed(api, orl, name, encoding, system, separator):
    archive = with_raw_name(f"{name}{separator}1.pgm".encode(encoding), orl["s1"][0], system=system)
    (skipped,) = send(api, archive).json()["skipped"]
    assert skipped["code"] == "invalid_name"
    assert skipped["detail"] == UNREADABLE_NAME
    assert names(send(api, archive, name_encoding=encoding)) == [name]


def test_a_zip_of_loose_pictures_names_the_option_that_would_enrol_them(api, orl):
    loose = send(api, zipped({"Ann.pgm": orl["s1"][0], "Bob.pgm": orl["s2"][0]}))
    assert problem(loose) == (422, "no_usable_image")
    skipped = [(file["filename"], file["code"], file["parameter"]) for file in loose.json()["skipped"]]
    assert skipped == [("Ann.pgm", "no_person_folder", "name_from"), ("Bob.pgm", "no_person_folder", "name_from")]


def test_limits_refuse_before_anything_is_unpacked(api, orl):
    buffer = BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("s1/bomb.pgm", bytes(65 * 2**20))
        archive.writestr("s1/odd.pgm", pgm(orl["s1"][1]), ZIP_BZIP2)
        archive.writestr("s1/ok.pgm", pgm(orl["s1"][0]))
    assert [file["code"] for file in send(api, buffer.getvalue()).json()["skipped"]] == ["too_large", "invalid_archive"]

    with ZipFile(buffer := BytesIO(), "w") as archive:
        archive.writestr("s1/1.pgm", b"")
        archive.getinfo("s1/1.pgm").file_size = 5 * 2**30  # what the zip's directory will declare
    assert problem(send(api, buffer.getvalue())) == (413, "too_large")

    with ZipFile(buffer := BytesIO(), "w") as archive:
        for number in range(MAX_ARCHIVE_FILES + 1):
            archive.writestr(f"s1/{number}.pgm", b"")
    assert problem(send(api, buffer.getvalue())) == (413, "too_many_files")


@pytest.fixture
def ids(api, orl):
    return enrol_people(api, first(orl, 8))


def test_a_dismissed_pair_stays_dismissed_in_an_export_and_goes_with_its_people(api, ids, orl):
    def listed(gallery="default"):
        model = api.get("/model", params={"gallery": gallery}).json()
        assert model["look_alikes_total"] == len(model["look_alikes"])
        return [{pair["first"]["name"], pair["second"]["name"]} for pair in model["look_alikes"]]

    twin = enrol(api, "twin", orl["s2"][5:]).json()["identity"]["id"]
    assert {"s2", "twin"} in listed()
    for pair, status in (([twin, ids["s2"]], 204), ([ids["s2"], twin], 204), ([twin, twin], 422), ([twin, "x"], 404)):
        assert api.post("/model/look-alikes/dismiss", json={"identity_ids": pair}).status_code == status
    assert {"s2", "twin"} not in listed()

    store, file = api.app.state.backend.store, BytesIO()
    export_gallery(store, "default", file)
    import_gallery(store, "copy", file, keep_expired=lambda expired: False)
    assert {"s2", "twin"} not in listed("copy")
    api.delete(f"/identities/{twin}")
    assert export_gallery(store, "default", BytesIO()).distinct_pairs == []


def test_a_full_gallery_refuses_and_loses_nothing(api, orl, monkeypatch):
    monkeypatch.setattr(recipes.EigenRecipe, "image_limit", 3)
    api.put("/model", json={"recipe": "kpca"})
    enrol(api, "s1", orl["s1"][:3])
    assert problem(enrol(api, "s2", orl["s2"][:1])) == (409, "gallery_full")
    assert api.get("/model").json()["identity_count"] == 1


def test_a_refused_enrolment_changes_no_row(api, ids, orl):
    def all_rows():
        with store_of(api).database.read() as connection:
            return [connection.execute(table.select()).all() for table in schema.sorted_tables]

    own, new, others = ids["s1"], orl["s1"][7], orl["s2"][0]
    cover, before = api.get(f"/identities/{own}").json()["cover_image_id"], all_rows()
    answers = [
        join(api, others, identity="Ann", external_id="7", metadata="{}"),
        join(api, others, identity_id=own, external_id="7", valid_until=LATER),
        join(api, new, identity_id=own, external_id="7", valid_until=LATER, expires_at=SOON),
        enrol(api, "s1", [others], replace=True),
        enrol(api, "s1", [new], replace=True, if_version="stale"),
        enrol(api, "s1", [new], only_new=True),
        api.put(f"/images/{cover}", files={"image": pgm(others)}),
        send(api, zipped({"Ann/1.pgm": others, "S1/1.pgm": new})),
        enrol(api, "Ann", [b"junk"], gallery="other"),
    ]
    assert [answer.status_code for answer in answers] == [422, 422, 422, 422, 409, 409, 422, 422, 422]
    assert api.put(f"/images/{cover}", files={"image": pgm(new)}, params={"dry_run": True}).status_code == 200
    assert all_rows() == before


def test_nothing_of_a_deleted_person_or_a_probe_stays_in_the_files(tmp_path, orl):
    def stored():
        return b"".join(path.read_bytes() for path in Path(tmp_path).rglob("*") if path.is_file())

    with running_app(store=tmp_path) as api:
        ids = enrol_people(api, first(orl, 5) | {"Secret Name": orl["s9"][:2]})
        api.patch(f"/identities/{ids['Secret Name']}", json={"metadata": {"note": "secret-note"}})
        cover = api.get(f"/identities/{ids['Secret Name']}").json()["cover_image_id"]
        descriptor = extract_texture(orl["s9"][0][None]).tobytes()
        traces = [b"Secret Name", b"secret-note", api.get(f"/images/{cover}").content[100:140], descriptor[:40]]
        assert all(trace in stored() for trace in traces)
        api.delete(f"/identities/{ids['Secret Name']}")
        after = stored()
        assert not any(trace in after for trace in traces)
        identify(api, orl["s9"][0])
        assert stored() == after


def test_two_names_from_format_1_that_now_count_as_one_stay_two_people(api, settings_env):
    ids = list(enrol_names(api, ["s1 a", "s2"]).values())
    with opened_store(settings_env) as store, store.changing("default") as change:
        update_identity_row(change.connection, fetch_identities(change.connection, ids)[ids[1]]._replace(name="s1  a"))
        change.apply()
    assert listed(api) == ["s1  a", "s1 a"]
    assert [identify(api, pattern(number)).json()["identity_id"] for number in (0, 1)] == ids
    assert problem(enrol(api, "s1 a", [pattern(0, 1)])) == (409, "ambiguous_name")
    assert edit(api, ids[1], metadata={"a": 1}).json()["name"] == "s1  a"
    # Both can be given an external id, though the first to get one still shares a name with someone who has none.
    assert [edit(api, key, external_id=key[:8]).status_code for key in ids] == [200, 200]


def test_enrolment_stores_the_details_with_the_images_or_not_at_all(api):
    details = {"external_id": "1011", "consented_at": "2026-01-01T00:00:00Z", "expires_at": SOON}
    assert problem(join(api, b"junk", identity="s1", **details)) == (422, "no_usable_image")
    for fault in ({"metadata": "[1]"}, {"metadata": "{"}, {"expires_at": "2100"}, {"expires_at": "2020-01-01T00:00Z"}):
        assert problem(join(api, pattern(1), identity="s1", **fault)) == (422, "invalid_request")
    assert listed(api) == []

    person = join(api, pattern(1), identity="s1", metadata='{"plan": "é"}', **details).json()["identity"]
    assert person.items() >= {"name": "s1", "external_id": "1011", "created": True}.items()
    assert api.get(f"/identities/{person['id']}").json().items() >= (details | {"metadata": {"plan": "é"}}).items()

    assert problem(join(api, b"junk", external_id="1011", metadata="{}")) == (422, "no_usable_image")
    with running_app() as other:
        assert listed(other) == ["s1"]
        # With an image that is already there, and with a new one.
        for image, expires_at in ((pattern(1), LATER), (pattern(1, 1), SOON)):
            again = join(api, image, external_id="1011", expires_at=expires_at).json()
            assert again["identity"] == person | {"created": False}
            stored = other.get(f"/identities/{person['id']}").json()
            assert (stored["expires_at"], stored["metadata"]) == (expires_at, {"plan": "é"})
            assert (
                other.app.state.backend.store.reader.current("default").roster.person(0).expires_at[:4]
                == expires_at[:4]
            )
        assert identify(other, pattern(1, 1)).json()["external_id"] == "1011"
