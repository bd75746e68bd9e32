"""Nobody is erased while they are still a member."""

from tests.support.api import problem, upload
from tests.support.patterns import pattern

REFUSED = (422, "invalid_request")


def test_a_change_that_leaves_the_erase_date_before_the_memberships_end_is_refused(api):
    early = {"valid_until": "2099-01-31", "expires_at": "2099-01-30"}
    image = {"images": upload(pattern(1))}
    assert problem(api.post("/identities", json={"name": "Ada"} | early)) == REFUSED
    assert problem(api.post("/enrol", data={"identity": "Ada"} | early, files=image)) == REFUSED

    path = f"/identities/{api.post('/identities', json={'name': 'Ada', 'expires_at': '2099-01-30'}).json()['id']}"
    assert problem(api.patch(path, json={"valid_until": "2099-01-31"})) == REFUSED
    assert problem(api.post("/enrol", data={"identity": "Ada", "valid_until": "2099-01-31"}, files=image)) == REFUSED
    assert api.get(path).json()["valid_until"] is None

    assert api.patch(path, json={"valid_until": "2099-01-31", "expires_at": "2099-01-31"}).is_success
    assert problem(api.patch(path, json={"expires_at": "2099-01-30"})) == REFUSED
    assert api.patch(path, json={"valid_until": "2100-01-31", "expires_at": None}).is_success


def test_a_membership_cannot_become_endless_and_keep_its_erase_date(api):
    dates = {"valid_until": "2099-01-31", "expires_at": "2099-03-31"}
    path = f"/identities/{api.post('/identities', json={'name': 'Ada'} | dates).json()['id']}"
    assert problem(api.patch(path, json={"valid_until": None})) == REFUSED
    assert api.patch(path, json=dict.fromkeys(dates)).is_success
