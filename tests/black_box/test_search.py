"""People and check-ins are found by the same searches."""

import pytest

from tests.support.checkins import keep, names


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("Smith Ann", ["Ann Smith"]),
        ("smith, ann", ["Ann Smith"]),
        ("nunez jose", ["José Núñez"]),
        ("204", ["Ann Smith", "Bob Smith"]),
        ("m-2041", ["Ann Smith"]),
        ("smith 42", ["Bob Smith"]),
        ("smith jose", []),
    ],
)
def test_words_match_in_any_order_and_so_does_part_of_a_number(api, search, found):
    keep(api, 30)
    for name, number in (("Ann Smith", "M-2041"), ("Bob Smith", "M-2042"), ("José Núñez", None)):
        person = api.post("/identities", json={"name": name, "external_id": number}).json()
        api.post("/checkins", json={"identity_id": person["id"]}).raise_for_status()
    people = api.get("/identities", params={"search": search}).json()["items"]
    assert [person["name"] for person in people] == names(api, search=search) == found
