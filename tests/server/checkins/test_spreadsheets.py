"""The check-in log as CSV and in Excel's format."""

import csv
from datetime import datetime
from io import BytesIO, StringIO

import pytest
from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from kernelface.server.checkins import reading
from kernelface.server.checkins.log import insert_checkins
from tests.support.api import problem
from tests.support.checkins import check_in, club, keep, time_ago
from tests.support.stores import report, store_of

PEOPLE = {'=HYPERLINK("x")': "+1", "@s2, é": "007", "s3;-1+1": "#N/A", "<r>s4_x0041_\uffff</r>": "1e5"}


@pytest.fixture
def ids(api):
    enrolled = club(api)
    for number, (name, external_id) in enumerate(PEOPLE.items(), 1):
        api.patch(f"/identities/{enrolled[f's{number}']}", json={"name": name, "external_id": external_id})
        check_in(api, number)
    return enrolled


def csv_rows(api, query=""):
    return list(csv.reader(StringIO(api.get(f"/checkins?format=csv{query}").content.decode("utf-8-sig"))))


def excel_rows(api, query=""):
    return list(load_workbook(BytesIO(api.get(f"/checkins?format=xlsx{query}").content)).active.rows)


def test_csv_has_every_row_and_no_formula(api, ids):
    response = api.get("/checkins?format=csv&limit=1")
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    assert response.content == api.get("/checkins", headers={"Accept": "text/csv"}).content
    headings, *rows = csv_rows(api)
    assert headings == ["name", "external_id", "time", "source", "photo_check", "door", "time_zone"]
    assert [row[:2] for row in rows[:3]] == [['\'=HYPERLINK("x")', "'+1"], ["'@s2, é", "007"], ["s3;'-1+1", "#N/A"]]
    assert len(rows) == 4
    assert csv_rows(api, "&order=newest")[1:] == rows[::-1]


def test_excels_format_keeps_text_as_it_is(api, ids):
    rows = excel_rows(api, "&limit=1")[1:]
    assert {unescape(row[0].value): row[1].value for row in rows} == PEOPLE
    assert {cell.data_type for row in rows for cell in row[:2]} == {"s"}


def test_times_are_the_gallerys_own_in_summer_and_in_winter(api, ids):
    keep(api, 3_650)
    api.patch("/galleries/default", json={"time_zone": "America/New_York"})
    for at in ("2026-03-08T01:30:00+00:00", "2026-03-09T00:30:00+00:00"):
        report(store_of(api), ids["s2"], at)
    period = "&since=2026-03-07&until=2026-03-09"
    assert [row[2] for row in csv_rows(api, period)[1:]] == ["2026-03-07 20:30:00", "2026-03-08 20:30:00"]
    assert [row[2].value for row in excel_rows(api, period)[1:]] == [datetime(2026, 3, day, 20, 30) for day in (7, 8)]


def add_rows(api, identity_id, count):
    with store_of(api).changing("default") as change:
        rows = [{"identity_id": identity_id, "at": time_ago(minutes=1), "door": str(door)} for door in range(count)]
        insert_checkins(change.connection, change.gallery_id(), rows)


def test_a_long_log_comes_whole_and_in_order(api, ids):
    add_rows(api, ids["s1"], 4_100)
    doors = [str(door) for door in range(4_100)]
    assert [row[5] for row in csv_rows(api)[5:]] == doors
    assert [row[5].value for row in excel_rows(api, "&order=newest")[1:-4]] == doors[::-1]


def test_too_many_rows_for_excel_are_refused(api, ids, monkeypatch):
    monkeypatch.setattr(reading, "MAX_EXCEL_ROWS", 2_100)  # reading up to the real limit takes several seconds
    add_rows(api, ids["s1"], 2_100)
    assert problem(api.get("/checkins?format=xlsx")) == (413, "too_large")
