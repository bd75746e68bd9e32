"""Days on which the clocks change, in browsers and galleries that are not in UTC."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

MINUTE = timedelta(minutes=1)


def start_of(day, zone):
    return datetime.combine(day, time(), ZoneInfo(zone)).astimezone(UTC)


def last_day_of(hours, zone):
    days = (date.today() - timedelta(back) for back in range(2, 400))
    return next(
        day for day in days if start_of(day + timedelta(1), zone) - start_of(day, zone) == timedelta(hours=hours)
    )


# Santiago skips midnight itself.
@pytest.mark.parametrize(("device_zone", "hours"), [("Europe/Berlin", 25), ("America/Santiago", 23)])
def test_a_filter_holds_the_whole_day_and_no_more(console, people, device_zone, hours, expect):
    day = last_day_of(hours, device_zone)
    start, end = start_of(day, device_zone), start_of(day + timedelta(1), device_zone)
    console.send("PATCH", f"/galleries/{console.gallery}", {"keep_checkins_days": 500})
    for name, at in {"s1": start - MINUTE, "s2": start, "s3": end - MINUTE, "s4": end}.items():
        console.send("POST", "/checkins", {"identity_id": people[name], "at": at.isoformat()})
    console.open("checkins")
    for label in ("From", "To"):
        console.type(label, day.isoformat())
    expect(console.page.locator("td:first-child")).to_have_text(["s3", "s2"])
    expect(console.page.locator("tbody tr").first).to_contain_text("11:59")

    console.type("To", "20310-01-01")
    expect(console.page.locator(".alert:not(:empty)")).to_contain_text("Check the year")


@pytest.mark.parametrize("device_zone", ["Pacific/Auckland"])
def test_a_membership_ends_with_the_gallerys_day_when_its_clocks_change(console, people, expect):
    console.send("PATCH", f"/galleries/{console.gallery}", {"time_zone": "America/New_York"})
    console.open("people")
    console.open_person("s1")
    console.press("Edit")
    console.type("Consent given on", "2024-11-03")
    console.type("Member until", "20360-03-09")
    console.press("Save")
    expect(console.page.locator("input:invalid")).to_be_focused()
    console.type("Member until", "2036-03-09")
    console.press("Save")
    expect(console.dialog.locator("dl")).to_contain_text("ConsentNov 3, 2024Member untilMar 9, 2036Erased")
    person = console.get(f"/identities/{people['s1']}")
    assert [person["consented_at"], person["valid_until"]] == ["2024-11-03T04:00:00Z", "2036-03-10T03:59:59Z"]
