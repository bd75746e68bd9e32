"""On SQLite, the time of an erased check-in is in no file of the store."""

import random
import re
from datetime import UTC, datetime, timedelta

from kernelface.server.checkins.log import insert_checkins
from kernelface.store.rows import find_gallery
from tests.support.api import enrol_people, running_app
from tests.support.patterns import patterned_people
from tests.support.stores import locked


def test_no_time_is_left_of_an_erased_persons_check_ins_or_of_old_ones(tmp_path):
    def times_on_disk():
        stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        return {time.decode() for time in re.findall(rb"[\d-]{10}T[\d:]{8}\+00:00", stored)}

    chance, start = random.Random(0), datetime.now(UTC) - timedelta(days=20, minutes=30)
    with running_app(store=tmp_path) as client:
        ids = list(enrol_people(client, patterned_people(6)).values())
        client.patch("/galleries/default", json={"keep_checkins_days": 30})
        visits = [(chance.choice(ids), (start + timedelta(hours=n)).isoformat(timespec="seconds")) for n in range(450)]
        with locked({"KERNELFACE_STORE": tmp_path}) as connection:
            rows = [{"identity_id": person, "at": at} for person, at in visits]
            insert_checkins(connection, find_gallery(connection, "default").id, rows)
        times = {at for _, at in visits}
        assert times <= times_on_disk()
        client.post("/identities/delete", json={"identity_ids": ids[:3]})
        assert times & times_on_disk() == {at for identity_id, at in visits if identity_id in ids[3:]}
        client.patch("/galleries/default", json={"keep_checkins_days": 10})
        assert times & times_on_disk() == {at for identity_id, at in visits[241:] if identity_id in ids[3:]}
