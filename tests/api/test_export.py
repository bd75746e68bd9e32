import json
from io import BytesIO
from zipfile import ZipFile

from kernelface.service.archives.transfer import export_gallery, import_gallery
from tests.support.api import enrol_people, problem, zipped
from tests.support.patterns import patterned_people

DETAILS = {
    "external_id": "1011",
    "metadata": {"plan": "é", "big": 10**30},
    "consented_at": "2026-01-01T00:00:00Z",
    "expires_at": "2100-01-01T00:00:00.500000Z",
}


def exported(api):
    file = BytesIO()
    export_gallery(api.app.state.backend.store, "default", file, None, lambda *_: None)
    return file.getvalue()


def restored(api, data, gallery="copy"):
    """Everyone, less the ids, which a copy beside its original cannot keep."""
    import_gallery(api.app.state.backend.store, gallery, BytesIO(data), lambda *_: None)
    return everyone(api, gallery)


def everyone(api, gallery):
    listed = api.get("/identities", params={"gallery": gallery}).json()["items"]
    people = [api.get(f"/identities/{person['id']}", params={"gallery": gallery}).json() for person in listed]
    return [person | {"id": None, "cover_image_id": None} for person in people]


def contents(data):
    with ZipFile(BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


def test_a_persons_export_holds_all_of_theirs_and_nothing_of_anyone_elses(api):
    ids = enrol_people(api, patterned_people(3, shots=2))
    api.patch(f"/identities/{ids['s2']}", json=DETAILS)
    api.post(f"/identities/{ids['s1']}/merge", json={"source_id": ids["s2"]})
    api.patch(f"/identities/{ids['s3']}", json={"metadata": {"a": 1}})
    response = api.get(f"/identities/{ids['s1']}/export")
    assert response.headers["content-type"] == "application/zip"

    files = contents(response.content)
    manifest = json.loads(files["manifest.json"])
    for image in manifest["images"]:
        assert files[image["crop"]] == api.get(f"/images/{image['id']}").content
        assert files[image["crop"].replace(".png", ".face-texture.descriptor")]
    assert [image["filename"] for image in manifest["images"]] == ["s1/1.pgm", "s1/2.pgm", "s2/1.pgm", "s2/2.pgm"]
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
    merged = api.post(f"/identities/{ids['s3']}/merge", json={"source_id": ids["s2"]})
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
