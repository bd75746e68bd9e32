import time
from base64 import b64encode

import certifi
import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from kernelface.server.checkins import webhook
from kernelface.store.tables import webhooks
from tests.support.api import enrol, problem, running_app
from tests.support.certificates import self_signed
from tests.support.checkins import check_in, club, keep
from tests.support.patterns import pattern
from tests.support.receiver import Receiver, eventually
from tests.support.server import free_port
from tests.support.stores import store_of

PATH = "/galleries/default/webhook"


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def ids(api):
    return club(api)


def status(api, **wanted):
    def found():
        webhook = api.get("/galleries/default").json()["webhook"]
        return webhook.items() >= wanted.items() and webhook

    return eventually(found)


def test_each_new_check_in_is_posted_and_the_reference_library_accepts_it(api, ids, receiver):
    check_in(api, 2)
    secret = api.put(PATH, json={"url": receiver.url}).json()["secret"]
    api.patch(f"/identities/{ids['s1']}", json={"name": "Zoë"})
    check_in(api, 1)
    api.post("/checkins", json={"identity_id": ids["s3"]})
    assert receiver.names(2) == ["Zoë", "s3"]
    for message, item in zip(receiver.messages, api.get("/checkins").json()["items"][1:], strict=True):
        assert Webhook(secret).verify(message.body, message.headers) == {
            "type": "checkin.recorded",
            "timestamp": item["at"],
            "data": item | {"gallery": "default"},
        }
    assert receiver.messages[0].data["external_id"] == "1011"
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(message.body.replace(b"s3", b"s4"), message.headers)
    assert status(api, undelivered=0).items() >= {"state": "ok", "lag_seconds": 0}.items()


def test_a_secret_is_kept_until_another_is_given(api, ids, receiver):
    given = b64encode(bytes(range(32))).decode()
    for body in ({"secret": given.rstrip("=")}, {}):
        assert api.put(PATH, json={"url": receiver.url} | body).json()["secret"] == f"whsec_{given}"
    for secret in ("", "hunter2", "whsec_" + "é" * 40, b64encode(bytes(65)).decode()):
        assert problem(api.put(PATH, json={"url": receiver.url, "secret": secret})) == (422, "invalid_request")
    for url in (
        "",
        "crm.example/hook",
        "ftp://localhost",
        "http://",
        "http://a b/",
        "http://localhost:99999",
        "http://\n",
    ):
        assert problem(api.put(PATH, json={"url": url})) == (422, "invalid_request")
    assert api.get(PATH).json() == {"url": receiver.url, "secret": f"whsec_{given}", "removals": False}


def test_only_the_main_key_sets_or_sees_the_address(settings_env, receiver):
    with running_app(api_key="main") as api:
        api.headers["X-API-Key"] = "main"
        club(api)
        api.put(PATH, json={"url": receiver.url.replace("//", "//user:password@") + "?token=private"})
        check_in(api, 1)
        receiver.names(1)
        assert receiver.messages[0].headers["Authorization"] == "Basic " + b64encode(b"user:password").decode()
        office = api.post("/keys", json={"gallery": "default", "role": "manage", "label": "office"}).json()
        api.headers["X-API-Key"] = office["key"]
        for method in ("PUT", "GET", "DELETE"):
            assert problem(api.request(method, PATH, json={"url": receiver.url})) == (403, "key_not_allowed")
        shown = api.get("/galleries").text + api.get("/audit").text
        assert "127.0.0.1" in shown
        assert not any(word in shown for word in ("password", "private", "whsec_"))


def test_retries_wait_longer_keep_their_id_and_keep_the_order(api, ids, receiver, monkeypatch):
    monkeypatch.setattr(webhook, "FIRST_RETRY_SECONDS", 0.3)
    receiver.status = 500
    api.put(PATH, json={"url": receiver.url})
    for number in (1, 2, 3):
        check_in(api, number)
    receiver.names(3)
    failing = status(api, state="failing", undelivered=3, last_error="The receiver answered 500.")
    assert failing["lag_seconds"] > 0
    first, second, third = (message.received_at for message in receiver.messages[:3])
    assert (second - first >= 0.3, third - second >= 0.6) == (True, True)
    receiver.status = 200
    status(api, state="ok", undelivered=0, failures=0)
    *tries, two, three = receiver.messages
    assert receiver.names() == ["s1"] * len(tries) + ["s2", "s3"]
    assert len({message.headers["webhook-id"] for message in tries}) == 1
    assert len({message.headers["webhook-id"] for message in (tries[0], two, three)}) == 3


def test_what_is_erased_while_it_waits_is_never_posted_and_a_mended_address_is_tried_at_once(api, ids, receiver):
    receiver.status, receiver.headers = 429, {"Retry-After": "200"}
    api.put(PATH, json={"url": receiver.url})
    for number in (1, 2, 3, 4):
        check_in(api, number)
    assert status(api, failures=1)["next_attempt_at"] > time.strftime("%FT%T", time.gmtime(time.time() + 100))
    api.delete(f"/identities/{ids['s2']}")
    api.delete(f"/checkins/{api.get('/checkins').json()['items'][1]['id']}")
    with Receiver() as mended:
        api.put(PATH, json={"url": mended.url})
        assert mended.names(2) == ["s1", "s4"]
    assert receiver.names() == ["s1"]


def test_a_redirect_is_not_followed(api, ids, receiver):
    receiver.status, receiver.headers = 307, {"Location": "/elsewhere"}
    api.put(PATH, json={"url": receiver.url})
    check_in(api, 1)
    assert "Redirects are not followed" in status(api, state="failing")["last_error"]
    assert {message.path for message in receiver.messages} == {"/hook"}


def test_each_kind_of_dead_receiver_shows_in_the_status(api, ids, receiver, monkeypatch):
    monkeypatch.setattr(webhook, "ANSWER_SECONDS", 1)
    receiver.answering.clear()
    api.put(PATH, json={"url": receiver.url})
    check_in(api, 1)
    status(api, last_error="The receiver did not answer within 1 s.")
    monkeypatch.undo()
    for url, words in ((f"http://127.0.0.1:{free_port()}", "Nothing"), (receiver.url.replace("http", "https"), "TLS")):
        api.put(PATH, json={"url": url})
        assert status(api, state="failing")["last_error"].startswith(words)
    keep(api, None)
    status(api, state="log_off", undelivered=0)
    api.delete(PATH)
    assert api.get("/galleries/default").json()["webhook"] is None
    assert problem(api.get(PATH)) == (404, "webhook_not_found")


def test_a_hanging_receiver_holds_up_no_write_and_no_other_gallery(api, ids, receiver):
    receiver.answering.clear()
    api.put(PATH, json={"url": receiver.url})
    check_in(api, 1)
    receiver.names(1)
    assert check_in(api, 2)["status"] == "recorded"
    person = enrol(api, "s9", [pattern(9)], gallery="lab").json()["identity"]["id"]
    api.patch("/galleries/lab", json={"keep_checkins_days": 1})
    with Receiver() as other:
        api.put("/galleries/lab/webhook", json={"url": other.url})
        api.post("/checkins?gallery=lab", json={"identity_id": person})
        assert other.names(1) == ["s9"]
    assert status(api)["failures"] == 0
    receiver.answering.set()


def test_a_lease_starts_after_the_wait_for_the_lock(api, ids, receiver):
    receiver.answering.clear()
    api.put(PATH, json={"url": receiver.url})
    check_in(api, 1)
    check_in(api, 2)
    receiver.names(1)
    database = store_of(api).database
    with database.write("default/webhook"):
        receiver.answering.set()
        time.sleep(0.5)  # the sender gets its answer, and waits for this lock
        receiver.answering.clear()
        unlocked_at = time.time()
    receiver.names(2)
    with database.read() as connection:
        assert connection.execute(webhooks.select()).one().not_before >= unlocked_at + webhook.LEASE_SECONDS


def remove_first_checkin(api):
    checkin_id = api.get("/checkins").json()["items"][0]["id"]
    assert api.delete(f"/checkins/{checkin_id}").status_code == 204
    return checkin_id


def test_a_removal_is_posted_only_on_request_and_names_nobody(api, ids, receiver):
    api.put(PATH, json={"url": receiver.url})
    check_in(api, 1)
    receiver.names(1)
    remove_first_checkin(api)
    check_in(api, 2)
    assert receiver.names(2) == ["s1", "s2"]
    status(api, undelivered=0)

    secret = api.put(PATH, json={"url": receiver.url, "removals": True}).json()["secret"]
    receiver.status = 503
    removed = remove_first_checkin(api)
    api.delete(f"/identities/{ids['s2']}")
    check_in(api, 3)
    status(api, state="failing", undelivered=2)
    with Receiver() as mended:
        assert api.put(PATH, json={"url": mended.url}).json()["removals"]
        status(api, state="ok", undelivered=0)
        removal, checkin = (Webhook(secret).verify(message.body, message.headers) for message in mended.messages)
    assert (removal["type"], removal["data"]) == ("checkin.removed", {"gallery": "default", "id": removed})
    assert (checkin["type"], checkin["data"]["identity"]) == ("checkin.recorded", "s3")
    _, recorded, refused, *_ = (message.headers["webhook-id"] for message in receiver.messages)
    assert recorded != refused == mended.messages[0].headers["webhook-id"]
    assert not api.put(PATH, json={"url": receiver.url, "removals": False}).json()["removals"]


def test_a_410_stops_the_posting_until_the_webhook_is_set_again(api, ids, receiver, monkeypatch):
    monkeypatch.setattr(webhook, "FIRST_RETRY_SECONDS", 0)
    receiver.status = 410
    api.put(PATH, json={"url": receiver.url})
    check_in(api, 1)
    status(api, state="failing", disabled=True, next_attempt_at=None)
    check_in(api, 2)
    with store_of(api).database.read() as connection:
        assert connection.execute(webhook.DUE_WEBHOOKS).all() == []
    receiver.status = 204
    api.put(PATH, json={"url": receiver.url})
    status(api, state="ok", disabled=False, undelivered=0)
    assert receiver.names() == ["s1", "s1", "s2"]


def test_a_retry_that_was_planned_under_a_fast_clock_is_due_at_once(api, ids, receiver):
    receiver.status, receiver.headers = 503, {"Retry-After": "300"}
    api.put(PATH, json={"url": receiver.url})
    check_in(api, 1)
    status(api, failures=1)
    receiver.status, store = 204, store_of(api)
    with store.database.write("default/webhook") as connection:
        assert connection.execute(webhook.DUE_WEBHOOKS).all() == []
        connection.execute(webhooks.update().values(not_before=time.time() + 3_600))
    assert receiver.names(2) == ["s1", "s1"]


def test_ssl_cert_file_adds_to_the_public_authorities_and_a_wrong_path_is_named(settings_env, tmp_path, monkeypatch):
    public, own = self_signed(tmp_path / "public.pem"), self_signed(tmp_path / "own.pem")
    monkeypatch.setattr(certifi, "where", lambda: str(tmp_path / "public.pem"))
    with running_app() as api:
        club(api)
    for number, (file, tls) in enumerate([("own.pem", public), ("own.pem", own), ("mistyped.pem", None)], 1):
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / file))
        with running_app() as api, Receiver(tls) as receiver:  # a server reads the variable only once
            api.put(PATH, json={"url": receiver.url})
            check_in(api, number)
            status(api, undelivered=0)
            assert receiver.names() == [f"s{number}"]
    with running_app() as api, Receiver(own) as receiver:
        api.put(PATH, json={"url": receiver.url})
        check_in(api, 4)
        assert "mistyped.pem, which cannot be used" in status(api, state="failing")["last_error"]
