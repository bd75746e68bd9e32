"""What format 4 makes of the dates and settings that format 3 could hold."""

from contextlib import closing
from zipfile import ZipFile

from sqlalchemy import text

from kernelface.settings import Settings
from kernelface.store.database import Database
from tests.storage.recorded import lay_out, recording_path
from tests.support.api import operators_app

# Each person's stored (valid_until, expires_at) in a gallery in New York, and what the API gives afterwards.
DATES = {
    "s1": (("2099-01-31T23:59:59+00:00", None), ("2099-02-01T04:59:59Z", None)),
    "s4": (("2099-01-31T18:00:00+00:00", None), ("2099-01-31T18:00:00Z", None)),
    "s3": (("2099-02-01T04:59:59+00:00", "2020-01-01T00:00:00+00:00"), ("2099-02-01T04:59:59Z",) * 2),
}


def test_utc_days_early_erase_dates_and_refused_settings_are_mended(settings_env):
    with ZipFile(recording_path(3)) as recording:
        lay_out(recording, settings_env)
    with closing(Database(Settings())) as database, database.rebuilding() as connection:
        connection.execute(text("UPDATE galleries SET time_zone = 'America/New_York', photo_check_threshold = 0"))
        for name, ((end, erase), _) in DATES.items():
            update = text("UPDATE identities SET valid_until = :end, expires_at = :erase WHERE name = :name")
            connection.execute(update, {"end": end, "erase": erase, "name": name})

    with operators_app() as client:
        people = {person["name"]: person for person in client.get("/identities").json()["items"]}
        assert client.get("/galleries/default").json()["photo_check_threshold"] == 0.5
    for name, (_, expected) in DATES.items():
        assert (people[name]["valid_until"], people[name]["expires_at"]) == expected


def test_an_erase_date_is_never_moved_to_an_earlier_time_that_has_passed(settings_env):
    with ZipFile(recording_path(3)) as recording:
        lay_out(recording, settings_env)
    with closing(Database(Settings())) as database, database.rebuilding() as connection:
        connection.execute(text("UPDATE galleries SET time_zone = 'Asia/Tokyo'"))
        update = "UPDATE identities SET valid_until = NULL, expires_at = '2020-01-02T23:59:59+00:00'"
        connection.execute(text(f"{update} WHERE name = 's1'"))
    with closing(Database(Settings(), upgrades=True)) as database, database.read() as connection:
        stored = connection.scalar(text("SELECT expires_at FROM identities WHERE name = 's1'"))
    assert stored == "2020-01-02T23:59:59+00:00"
