"""What a load balancer and Prometheus are told."""

import socket
import time

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import enrol_people, first, identify, operators_app, photo, problem
from tests.support.patterns import pattern, patterned_people
from tests.support.receiver import eventually
from tests.support.server import NO_WEIGHTS, Server

LAST_CALL = "key_last_call_timestamp_seconds"


def scraped(client, name, label, **request):
    """A metric's values, by one of its labels."""
    return {
        sample.labels[label]: sample.value
        for family in text_string_to_metric_families(client.get("/metrics", **request).raise_for_status().text)
        for sample in family.samples
        if sample.name == f"kernelface_{name}"
    }


@pytest.fixture
def main(settings_env):
    with operators_app() as client:
        yield client


def test_a_server_without_a_gallerys_networks_is_not_ready_and_can_be_mended(networks, main, orl, tmp_path):
    enrol_people(main, first(orl, 3, 2), gallery="gym")
    assert main.get("/readyz").json() == {"status": "ok"}
    with operators_app(weights=tmp_path / "weights") as replica:
        assert problem(identify(replica, orl["s1"][0], gallery="gym")) == (409, "weights_missing")
        assert problem(replica.get("/readyz")) == (503, "not_ready")
        assert "gym" not in replica.get("/readyz").text
        assert replica.get("/healthz").status_code == 200

        enrol_people(replica, patterned_people(3), gallery="crops")
        assert replica.get("/readyz").json() == {"status": "degraded"}
        assert problem(replica.get("/readyz?gallery=gym")) == (503, "not_ready")
        assert replica.get("/readyz?gallery=crops").json() == {"status": "ok"}
        assert scraped(replica, "gallery_ready", "gallery") == {"gym": 0, "crops": 1}

        (tmp_path / "weights").symlink_to(networks)
        assert replica.get("/readyz").json() == {"status": "ok"}


def test_a_change_of_recipe_mends_it_too(networks, main, orl):
    enrol_people(main, first(orl, 3, 2))
    with operators_app(weights=NO_WEIGHTS) as replica:
        enrol_people(replica, patterned_people(3), gallery="crops")
        assert problem(replica.get("/readyz")) == (503, "not_ready")
        assert replica.put("/model", json={"recipe": "kfda"}).status_code == 200
        assert replica.get("/readyz").json() == {"status": "ok"}


def test_a_picture_counts_once_and_an_empty_one_not_at_all(networks, main, orl):
    enrol_people(main, first(orl, 6, 2))
    crowded = photo((orl["s1"][0], 2.5), (orl["s30"][0], 1.2), (orl["s31"][0], 1.2))
    assert len(identify(main, crowded).json()["faces"]) == 3
    main.post("/api/v1/recognition/recognize", files={"file": crowded}).raise_for_status()
    identify(main, photo())
    identify(main, np.zeros((112, 92), np.uint8))
    assert scraped(main, "identifications_total", "outcome") == {"named": 2, "unknown": 0}


@pytest.fixture
def deaf():
    """A port of our own that refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def test_check_ins_and_the_webhooks_lag_show(deaf, main):
    ids = enrol_people(main, patterned_people(3))
    main.patch("/galleries/default", json={"keep_checkins_days": 30}).raise_for_status()
    assert scraped(main, "last_checkin_timestamp_seconds", "gallery") == {}
    main.put("/galleries/default/webhook", json={"url": f"http://127.0.0.1:{deaf.getsockname()[1]}"}).raise_for_status()
    assert scraped(main, "webhook_lag_seconds", "gallery") == {"default": 0}
    for _ in range(2):
        identify(main, pattern(1), checkin=True)
    assert scraped(main, "checkins_total", "status") == {"recorded": 1, "repeat": 1}
    assert scraped(main, "last_checkin_timestamp_seconds", "gallery") == {"default": pytest.approx(time.time(), abs=99)}
    assert scraped(main, "webhook_undelivered", "gallery") == {"default": 1}
    eventually(lambda: scraped(main, "webhook_lag_seconds", "gallery")["default"] > 0)
    yesterday = time.strftime("%Y-%m-%d", time.gmtime(time.time() - 86_400))
    main.post("/checkins", json={"identity_id": ids["s2"], "at": yesterday}).raise_for_status()
    assert scraped(main, "last_checkin_timestamp_seconds", "gallery") == {"default": pytest.approx(time.time(), abs=99)}


def test_each_working_key_shows_when_it_last_called_any_worker(store_env):
    with Server(store_env | {"KERNELFACE_API_KEY": "main"}, workers=2) as server:
        with server.client(headers={"X-API-Key": "main"}) as main:
            desk, idle, lost, monitor = (
                main.post("/keys", json={"role": role, "label": label}).json()
                for role, label in (("identify", 'a "desk"'), ("checkins", ""), ("identify", ""), ("metrics", ""))
            )
            started = time.time()
            for key in (desk, lost):
                main.get("/key", headers={"X-API-Key": key["key"]})
            main.delete(f"/keys/{lost['id']}")
        with server.client(headers={"X-API-Key": monitor["key"]}) as prometheus:
            calls = scraped(prometheus, LAST_CALL, "key_id")
            assert scraped(prometheus, LAST_CALL, "label")['a "desk"'] >= started
    assert set(calls) == {"main-1", desk["id"], idle["id"], monitor["id"]}
    assert calls[idle["id"]] == 0
