"""Give people an expiry that has passed, as only time can."""

from unittest.mock import patch

PAST = "2020-01-01T00:00:00Z"


def expire(client, *ids, at=PAST, **params):
    with (
        patch("kernelface.server.people.records.has_passed", return_value=False),
        patch("kernelface.server.people.records.check_erase_date"),
    ):
        for identity_id in ids:
            client.patch(f"/identities/{identity_id}", json={"expires_at": at}, params=params).raise_for_status()
