"""schemathesis hooks. Random ids and bytes only ever meet errors, so every other case gets real ones."""

import os
from base64 import b64encode
from collections import Counter
from itertools import count

import httpx
import schemathesis

from tests.support.api import enrol, pgm, zipped
from tests.support.patterns import pattern

_client = httpx.Client(base_url=os.environ["FUZZED_URL"], headers={"X-API-Key": "key"}, trust_env=False, timeout=60)
_OWN_ADDRESS = f"{os.environ['FUZZED_URL']}/healthz"
_LEFT_OUT = ("ear", "photos", "checksums")
_numbers = count(1_000)
_calls = Counter()


def _newcomer(gallery="default"):
    number = next(_numbers)
    return enrol(_client, f"s{number}", [pattern(number)], gallery=gallery).raise_for_status().json()["enrolled"][0]


def _visitor():
    person = {"identity_id": _newcomer()["identity_id"]}
    _client.patch("/galleries/default", json={"keep_checkins_days": 1})
    return person


def _real_path_parameter(name):
    if name == "checkin_id":
        return _client.post("/checkins", json=_visitor()).json()["id"]
    if name == "name":
        _newcomer("spare")
        return "spare"
    if name == "key_id":
        return _client.post("/keys", json={"gallery": "default", "role": "identify"}).json()["id"]
    return _newcomer()[name]


def _make_real(case):
    if "gallery" in (case.query or {}):
        case.query["gallery"] = "default"
    if case.path.endswith(("/merge", "/sync")):
        case.query = {"force": True}
    if case.path == "/identity":
        case.query = {"external_id": f"member/{next(_numbers)}"}
        _client.post("/identities", json=case.query)
    for name in case.path_parameters or {}:
        case.path_parameters[name] = _real_path_parameter(name)
    if case.path.endswith("/webhook"):
        _client.put("/galleries/spare/webhook", json={"url": _OWN_ADDRESS})
    if case.operation.label == "PUT /galleries/{name}/webhook":
        case.body = {"url": _OWN_ADDRESS}
    elif case.operation.label == "POST /checkins":
        case.body = _visitor()
    elif case.path.endswith("/merge"):
        case.body = {"source_id": _newcomer()["identity_id"]}
    elif case.path.endswith("/dismiss"):
        case.body = {"identity_ids": [_newcomer()["identity_id"] for _ in range(2)]}
    elif isinstance(case.body, dict):
        picture = pgm(pattern(next(_numbers)))
        image = b64encode(picture).decode() if case.media_type == "application/json" else picture
        real = {
            "first": image,
            "second": image,
            "image": image,
            "images": [image],
            "archive": zipped({"s1/1.pgm": picture}),
            "identity": "s1",
            "sheet": b"external_id,name\n1011,s1011\n",
        }
        if case.path in ("/identify", "/verify"):
            case.body = case.body | {"image": image}
        case.body = {name: real.get(name, value) for name, value in case.body.items() if name not in _LEFT_OUT}


@schemathesis.hook
def before_call(context, case, kwargs):
    _calls[case.operation.label] += 1
    if _calls[case.operation.label] % 2:
        _make_real(case)
    # The server calls a webhook's address, so it is never given one that could be someone else's.
    if isinstance(case.body, dict) and "http" in str(case.body.get("url")).lower():
        case.body["url"] = _OWN_ADDRESS
    if str((case.query or {}).get("wait")).isdigit():
        case.query["wait"] = 0


@schemathesis.hook
def after_call(context, case, response):
    with open(os.environ["FUZZED_ANSWERS"], "a") as answers:  # noqa: PTH123
        print(case.operation.label, response.status_code, file=answers)
