import json
import tracemalloc
from datetime import UTC, datetime, timedelta
from io import BytesIO
from zipfile import ZipFile

import pytest

from kernelface.errors import KernelfaceError
from kernelface.gallery.export import ExportedCheckin, ExportedIdentity, ExportReader, GallerySettings
from kernelface.server.checkins.log import insert_checkins, page_of_checkins
from kernelface.store import tables
from kernelface.store.rows import IdentityRow, fetch_identities, find_gallery, insert_identities
from kernelface.store.tables import new_id, now, timestamp
from tests.support.api import enrol_people, problem, zipped
from tests.support.exports import exported, imported
from tests.support.patterns import patterned_people

DETAILS = {
    "external_id": "1011",
    "metadata": {"plan": "é", "big": 10**30},
    "consented_at": "2026-01-01T00:00:00Z",
    "expires_at": "2100-01-01T00:00:00.500000Z",
}


def restored(api, data, gallery="copy"):
    """Everyone, less the ids, which a copy beside its original cannot keep."""
    imported(api, data, gallery)
    return everyone(api, gallery)


def everyone(api, gallery):
    listed = api.get("/identities", params={"gallery": gallery}).json()["items"]
    people = [api.get(f"/identities/{person['id']}", params={"gallery": gallery}).json() for person in listed]
    return [person | {"id": None, "cover_image_id": None, "version": None} for person in people]


def contents(data):
    with ZipFile(BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


def test_a_persons_export_holds_all_of_theirs_and_nothing_of_anyone_elses(api):
    ids = enrol_people(api, patterned_people(3, shots=2))
    api.patch(f"/identities/{ids['s2']}", json=DETAILS)
    api.post(f"/identities/{ids['s1']}/merge?force=true", json={"source_id": ids["s2"]})
    api.patch(f"/identities/{ids['s3']}", json={"metadata": {"a": 1}})
    response = api.get(f"/identities/{ids['s1']}/export")
    assert response.headers["content-type"] == "application/zip"

    files = contents(response.content)
    manifest = json.loads(files["manifest.json"])
    for image in manifest["images"]:
        assert files[image["crop"]] == api.get(f"/images/{image['id']}").content
        assert [len(files[path]) > 0 for path in image["descriptors"].values()] == [True]
    assert [image["filename"] for image in manifest["images"]] == ["s1/1.pgm", "s1/2.pgm", "1.pgm", "2.pgm"]
    actions = [event["action"] for event in json.loads(files["audit.json"])]
    assert actions == ["enrol", "update_identity", "merge_identities"]
    others = [ids["s3"], *(image["id"] for image in api.get(f"/identities/{ids['s3']}/images").json()["items"])]
    assert not any(other.encode() in data for other in others for data in files.values())

    assert restored(api, response.content) == everyone(api, "default")[:1]
    assert api.get("/audit").json()["items"][0]["action"] == "export"
    assert problem(api.get(f"/identities/{ids['s1']}/export?gallery=absent")) == (404, "identity_not_found")


def test_the_deepest_metadata_that_is_accepted_can_be_fetched_merged_and_restored(api):
    ids = enrol_people(api, patterned_people(3, shots=1))
    api.patch(f"/identities/{ids['s1']}", json=DETAILS)
    deepest = next(
        depth
        for depth in range(260, 0, -1)
        if api.patch(f"/identities/{ids['s2']}", json={"metadata": nested(depth)}).status_code != 422
    )
    assert 200 < deepest < 260
    assert restored(api, exported(api)) == everyone(api, "default")
    api.patch(f"/identities/{ids['s3']}", json={"metadata": {"a": 1}})
    merged = api.post(f"/identities/{ids['s3']}/merge?force=true", json={"source_id": ids["s2"]})
    assert merged.json()["dropped"] == {"metadata": nested(deepest)}


def test_a_format_1_export_with_deep_metadata_and_names_that_are_now_alike_arrives_whole(api):
    enrol_people(api, patterned_people(2, shots=1))
    files = contents(exported(api))
    manifest = json.loads(files["manifest.json"]) | {"version": 1}
    manifest["identities"] = [
        {"id": person["id"], "created_at": person["created_at"], "name": name, "metadata": nested(250)}
        for person, name in zip(manifest["identities"], ["s1 a", "s1\u00a0a"], strict=True)
    ]
    people = restored(api, zipped(files | {"manifest.json": json.dumps(manifest).encode()}))
    assert [(person["name"], person["metadata"]) for person in people] == [
        ("s1 a", nested(250)),
        ("s1\u00a0a", nested(250)),
    ]


@pytest.mark.parametrize(
    ("table", "record", "others"),
    [
        (tables.identities, ExportedIdentity, "gallery_id"),
        (tables.checkins, ExportedCheckin, "id gallery_id backdated"),
        (
            tables.galleries,
            GallerySettings,
            "id name recipe recipe_chosen network revision token checkin_history first_expiry secret",
        ),
    ],
    ids=["people", "check-ins", "settings"],
)
def test_no_column_is_left_out_of_exports_by_oversight(table, record, others):
    """`others` are elsewhere in the manifest, or belong to one store."""
    assert set(table.c.keys()) - set(others.split()) == set(record.model_fields)


def changing(api, gallery="default"):
    return api.app.state.backend.store.changing(gallery)


def rows_of(api, gallery):
    """The gallery's settings, people and check-ins, with names in place of ids."""
    with changing(api, gallery) as change:
        connection = change.connection
        people = fetch_identities(connection, list(change.before.roster.identity_ids))
        log = page_of_checkins(connection, change.gallery_id(), limit=100)
        return (
            GallerySettings.model_validate(dict(find_gallery(connection, gallery))),
            sorted(person._replace(id="") for person in people.values()),
            [row._asdict() | {"id": 0, "gallery_id": "", "identity_id": people[row.identity_id].name} for row in log],
        )


def counts(manifest):
    return len(manifest.identities), len(manifest.images), manifest.checkin_count


def ago(**time):
    return timestamp(datetime.now(UTC) - timedelta(**time))


def test_settings_people_without_pictures_and_whole_check_ins_travel(api):
    ids = enrol_people(api, patterned_people(2, shots=1))
    api.patch("/galleries/default", json={"keep_checkins_days": 30})
    unseen = IdentityRow(new_id(), "s9", {}, now(), "1019", valid_until="2020-01-01T00:00:00+00:00")
    with changing(api) as change:
        insert_identities(change.connection, change.gallery_id(), [unseen])
        details = {"last_seen_at": now(), "distance_ratio": 0.5, "photo_check": "marked", "door": "South é"}
        visits = [
            {"identity_id": ids["s1"], "at": ago(hours=1)} | details,
            {"identity_id": unseen.id, "at": ago(days=2)},
        ]
        for visit in [*visits, visits[1] | {"source": "hand"}]:
            insert_checkins(change.connection, change.gallery_id(), [visit])
        change.apply(time_zone="Asia/Tokyo", checkin_interval_seconds=600, photo_check_threshold=0.25)
    assert counts(imported(api, exported(api), "copy")) == (3, 2, 3)
    assert rows_of(api, "copy") == rows_of(api, "default")

    own = api.get(f"/identities/{unseen.id}/export").content
    assert counts(imported(api, own, "one")) == (1, 0, 2)
    with pytest.raises(KernelfaceError, match="already has people"):
        imported(api, own, "one")


def test_a_persons_export_holds_descriptors_that_the_recipe_does_not_use(networks, api, orl):
    ids = enrol_people(api, {"s1": orl["s1"][:1], "s2": orl["s2"][:1]})
    with changing(api) as change:
        spare = {"kind": "spare", "checksum": 0, "vector": b"numbers"}
        for image_id in change.before.roster.image_ids:
            change.connection.execute(tables.descriptors.insert().values(image_id=image_id), spare)
        stored = change.connection.execute(tables.descriptors.select()).all()
        embedding = change.before.pipeline.main_kind.name
    files = contents(api.get(f"/identities/{ids['s1']}/export").content)
    (image,) = json.loads(files["manifest.json"])["images"]
    own = {row.kind: row.vector for row in stored if row.image_id == image["id"]}
    assert {kind: files[path] for kind, path in image["descriptors"].items()} == own
    assert {"spare", embedding} <= set(image["descriptors"])


def as_format_2(data, visits, **layout):
    files = contents(data)
    manifest = json.loads(files["manifest.json"])
    log = [{"identity_id": manifest["identities"][0]["id"], "at": ago(days=1)}] * visits
    manifest = {key: manifest[key] for key in manifest if key not in ("settings", "network", "checkin_count")}
    manifest |= {"version": 2, "keep_checkins_days": 30, "checkins": log, "reserved_names": ["s7", "S1"]}
    return zipped(files | {"manifest.json": json.dumps(manifest, **layout).encode()})


@pytest.mark.parametrize("layout", [{"indent": 1}, {"indent": 2}, {}])
def test_format_2_brings_its_check_ins_and_reserved_names_however_it_is_laid_out(api, layout):
    enrol_people(api, patterned_people(1, shots=1))
    imported(api, as_format_2(exported(api), 3, **layout), "copy")
    _, people, log = rows_of(api, "copy")
    assert ([person.name for person in people], len(log)) == (["s1", "s7"], 3)


def test_a_long_log_of_format_2_is_never_held_in_memory(api):
    enrol_people(api, patterned_people(1, shots=1))
    data = as_format_2(exported(api), 20_000, indent=1)
    tracemalloc.start()
    try:
        assert sum(1 for _ in ExportReader(BytesIO(data)).checkins()) == 20_000
        assert tracemalloc.get_traced_memory()[1] < len(data) / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("saved", [[], {"format": 1}, {"format": 1, "images": [{}]}, {"format": 1, "images": ["s1"]}])
def test_a_damaged_file_of_the_old_library_is_refused(saved):
    with pytest.raises(KernelfaceError, match=r"recogniser\.json is damaged"):
        ExportReader(BytesIO(zipped({"recogniser.json": json.dumps(saved).encode()})))


@pytest.mark.parametrize(("keep", "names", "visits"), [(True, ["s1", "s2"], 1), (False, ["s2"], 0)])
def test_an_import_asks_about_erase_dates_that_have_passed(api, keep, names, visits):
    ids = enrol_people(api, patterned_people(2, shots=1))
    api.patch("/galleries/default", json={"keep_checkins_days": 30})
    with changing(api) as change:
        insert_checkins(change.connection, change.gallery_id(), [{"identity_id": ids["s1"], "at": now()}])
    files, asked = contents(exported(api)), []
    manifest = json.loads(files["manifest.json"])
    manifest["identities"][0]["expires_at"] = "2020-01-01T00:00:00Z"
    old = zipped(files | {"manifest.json": json.dumps(manifest).encode()})
    imported(api, old, "copy", lambda people: asked.extend(people) or keep)
    _, people, log = rows_of(api, "copy")
    assert [person.name for person in asked] == ["s1"]
    assert ([(person.name, person.expires_at) for person in people], len(log)) == ([(n, None) for n in names], visits)


@pytest.mark.parametrize(
    ("line", "message"),
    [(b"", "0 check-ins of 1"), (b"{\n", "check-in 1"), (b'{"identity_id": "x", "at": 0}', "no person")],
)
def test_a_faulty_log_is_refused_whole(api, line, message):
    ids = enrol_people(api, patterned_people(1, shots=1))
    api.patch("/galleries/default", json={"keep_checkins_days": 30})
    with changing(api) as change:
        insert_checkins(change.connection, change.gallery_id(), [{"identity_id": ids["s1"], "at": now()}])
    with pytest.raises(KernelfaceError, match=message):
        imported(api, zipped(contents(exported(api)) | {"checkins.jsonl": line}), "copy")
    assert [gallery["name"] for gallery in api.get("/galleries").json()["items"]] == ["default"]


def test_an_import_knows_whether_anyone_chose_the_recipe(api):
    enrol_people(api, patterned_people(2, shots=1))
    imported(api, exported(api), "fallback")
    api.put("/model", json={"recipe": "kfda"})
    imported(api, exported(api), "chosen")
    reader = api.app.state.backend.store.reader
    assert [reader.current(name).gallery.recipe_chosen for name in ("fallback", "chosen")] == [False, True]
