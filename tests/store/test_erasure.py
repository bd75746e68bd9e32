"""On SQLite, what is deleted is in no file of the store."""

import random
import re
from itertools import count, islice
from uuid import UUID

import numpy as np
import pytest
from sqlalchemy import select

from kernelface.server.retention import Sweeper
from kernelface.store.rows import IdentityRow, delete_identity_rows, insert_identities
from kernelface.store.tables import descriptors, images, models, pictures
from tests.support import expiry
from tests.support.api import enrol_people, identify, pgm, running_app
from tests.support.patterns import pattern, patterned_people
from tests.support.stores import locked, opened_store


def bytes_on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


def test_a_deleted_person_leaves_no_name_picture_descriptor_or_model(either_recipe, tmp_path):
    def stored_values():
        with locked({"KERNELFACE_STORE": tmp_path}) as connection:
            columns = pictures.c.crop, descriptors.c.vector, models.c.data
            return {value for column in columns for value in connection.scalars(select(column))}

    with running_app(store=tmp_path) as client:
        ids = enrol_people(client, {f"{name}-marked": shots for name, shots in patterned_people(6).items()})
        values, before = stored_values(), bytes_on_disk(tmp_path)
        kinds = client.app.state.backend.store.reader.current("default").pipeline.kinds
        with locked({"KERNELFACE_STORE": tmp_path}) as connection:
            own = select(descriptors.c.kind).join(images, images.c.id == descriptors.c.image_id)
            described = connection.scalars(own.where(images.c.identity_id == ids["s3-marked"])).all()
        assert client.delete(f"/identities/{ids['s3-marked']}").status_code == 204
        kept, after = stored_values(), bytes_on_disk(tmp_path)

    assert set(described) == {kind.name for kind in kinds.values()}, "the search covers every kind"
    assert len(values - kept) == 3 + len(described) + 1
    still_stored = b"".join(kept)
    for value in [b"s3-marked", *(values - kept)]:
        # Pages cut a value up, so look for pieces. Those that are mostly one byte could be anything.
        pieces = [value[start : start + 48] for start in range(0, len(value), 1_000)]
        own = [piece for piece in pieces if len(set(piece)) > 8 and piece not in still_stored]
        assert any(piece in before for piece in own)
        assert not any(piece in after for piece in own)


def test_the_model_after_a_deletion_is_that_of_a_gallery_which_never_had_them(either_recipe, api):
    """A search of the bytes cannot see a face that has been mixed into a model's axes."""

    def answers(gallery):
        found = (identify(api, pattern(person, 9), top_k=10, gallery=gallery).json() for person in (1, 3, 99))
        return np.array([[each["threshold"], *(near["distance"] for near in each["candidates"])] for each in found])

    people = patterned_people(5, shots=2)
    ids = enrol_people(api, people, gallery="had")
    enrol_people(api, {name: shots for name, shots in people.items() if name != "s3"}, gallery="never")
    api.delete(f"/identities/{ids['s3']}", params={"gallery": "had"}).raise_for_status()
    assert answers("had") == pytest.approx(answers("never"), rel=1e-5)


def delete(client, person):
    client.delete(f"/identities/{person['id']}")


def delete_among_many(client, person):
    client.post("/identities/delete", json={"external_ids": [person["external_id"]]})


def expire(client, person):
    expiry.expire(client, person["id"], at="2003-04-05T06:07:08Z")
    Sweeper(client.app.state.backend.store).sweep()


@pytest.mark.parametrize("erase", [delete, delete_among_many, expire])
def test_every_way_of_erasing_leaves_no_detail_past_or_present(tmp_path, erase):
    def details(era):
        return {
            "name": f"name-{era}",
            "external_id": f"external-{era}",
            "metadata": {"note": f"note-{era}"},
            "consented_at": f"200{era}-02-03T04:05:06+00:00",
            "valid_until": f"209{era}-02-03T04:05:06+00:00",
            "expires_at": f"210{era}-02-03T04:05:06+00:00",
        }

    def traces(era):
        return [str(value["note"] if field == "metadata" else value).encode() for field, value in details(era).items()]

    with running_app(store=tmp_path) as client:
        enrol_people(client, patterned_people(3))
        enrolled = client.post("/enrol", data={"identity": "s9"}, files={"images": ("upload.pgm", pgm(pattern(9)))})
        path = f"/identities/{enrolled.json()['identity']['id']}"
        for era in (1, 2):
            person = client.patch(path, json=details(era)).json()
        client.get(f"{path}/export").raise_for_status()
        before = bytes_on_disk(tmp_path)
        erase(client, person)
        assert client.get(path).status_code == 404
        after = bytes_on_disk(tmp_path)

    assert all(trace in before for trace in [b"upload.pgm", *traces(2)])
    assert not any(trace in after for trace in [b"upload.pgm", b"2003-04-05", *traces(1), *traces(2)])


def names_left_by_churn(folder, *, padded):
    """Add 13,500 people and delete 9,000, and return the deleted names that the file still holds in any field."""
    chance, living, numbers = random.Random(0), {}, count()
    with opened_store({"KERNELFACE_STORE": folder}) as store:
        with store.changing("default") as change:
            gallery_id = change.gallery_id()
            if not padded:
                change.connection.exec_driver_sql("ALTER TABLE identities DROP COLUMN padding")
        for _ in range(45):
            people = [
                IdentityRow(
                    str(UUID(int=chance.getrandbits(128))),
                    f"s{n:06}",
                    {"a": "x" * chance.randrange(1000)},
                    "",
                    *(f"s{n:06}{{{field}" for field in ("external_id", "consented_at", "expires_at")),
                )
                for n in islice(numbers, 300)
            ]
            living |= {person.id: person.name for person in people}
            with store.database.write("default") as connection:
                insert_identities(connection, gallery_id, people)
                for identity_id in chance.sample(list(living), 200):
                    delete_identity_rows(connection, identity_id)
                    del living[identity_id]
    found = {name.decode() for name in re.findall(rb"(s\d{6})\{", bytes_on_disk(folder))}
    assert len(found & set(living.values())) > 0.9 * len(living), "the search finds the names that are there"
    return found - set(living.values())


def test_padding_erases_the_names_that_secure_delete_alone_leaves(tmp_path):
    assert names_left_by_churn(tmp_path / "padded", padded=True) == set()
    left = names_left_by_churn(tmp_path / "unpadded", padded=False)
    print(f"without the padding, {len(left)} deleted names are left")
    assert left, "this churn is too gentle to need the padding"


def move(client, theirs, other):
    client.patch(f"/images/{theirs['cover_image_id']}", json={"identity_id": other}).raise_for_status()
    delete(client, theirs)


def merge(client, theirs, other):
    client.post(f"/identities/{other}/merge?force=true", json={"source_id": theirs["id"]}).raise_for_status()


def rename(client, theirs, other):
    client.patch(f"/identities/{theirs['id']}", json={"name": "s8"}).raise_for_status()


@pytest.mark.parametrize("hand_over", [move, merge, rename])
def test_a_picture_that_becomes_someone_elses_does_not_carry_the_old_name(tmp_path, hand_over):
    with running_app(store=tmp_path) as client:
        ids = enrol_people(client, {"s1": [pattern(1)], "Marked Name": [pattern(2)]})
        theirs = client.get(f"/identities/{ids['Marked Name']}").json()
        assert b"Marked Name/1.pgm" in bytes_on_disk(tmp_path)
        hand_over(client, theirs, ids["s1"])
        assert client.get(f"/images/{theirs['cover_image_id']}").status_code == 200
        assert client.get(f"/identities/{ids['s1']}/images").json()["items"][-1]["filename"] == "s1/1.pgm"
        assert b"Marked Name" not in bytes_on_disk(tmp_path)
