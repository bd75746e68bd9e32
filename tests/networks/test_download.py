"""A download from mirrors and through proxies, all on loopback."""

import hashlib
import logging
from logging.handlers import BufferingHandler

import pytest

from kernelface.errors import KernelfaceError
from kernelface.networks import weights
from kernelface.networks.weights import YUNET, locate
from kernelface.process import proxy_for
from kernelface.settings import Settings
from tests.support.certificates import self_signed
from tests.support.hub import serving

CONTENT = b"network" * 5000
FILE = YUNET._replace(sha256=hashlib.sha256(CONTENT).hexdigest())
FILES = {FILE.filename: CONTENT}


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy", "hf_token", "ssl_cert_file", "ssl_cert_dir"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def hub(monkeypatch):
    with serving(dict(FILES)) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        yield hub


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(weights, "sleep", (taken := []).append)
    return taken


@pytest.fixture
def fetch(tmp_path, pauses):
    """Gives the error's message, or nothing."""

    def run():
        try:
            weights.fetch_weights([FILE], Settings(weights=tmp_path), ignore_offline=True)
        except KernelfaceError as error:
            return error.detail
        assert locate(FILE, [tmp_path])
        return None

    return run


def revisions(hub):
    return [path.split("/")[-2] for path, _ in hub.requests if "/resolve/" in path]


def test_another_file_of_the_same_name_is_kept(hub, fetch, tmp_path, request):
    logger, handler = logging.getLogger("kernelface"), BufferingHandler(10)
    logger.addHandler(handler)
    request.addfinalizer(lambda: logger.removeHandler(handler))
    for own in (b"mine", b"mine too"):
        (tmp_path / FILE.filename).write_bytes(own)
        assert fetch() is None
    kept = sorted(tmp_path.glob("*.kept-*.onnx"))
    assert [path.read_bytes() for path in kept] == [b"mine", b"mine too"]
    assert all(path.name in record.getMessage() for path, record in zip(kept, handler.buffer, strict=True))


def test_a_copy_that_another_replica_saved_meanwhile_is_not_set_aside(hub, tmp_path):
    def save_as_another_replica(*_):
        (tmp_path / FILE.filename).write_bytes(CONTENT)

    weights.fetch_weights([FILE], Settings(weights=tmp_path), progress=save_as_another_replica, ignore_offline=True)
    assert [path.name for path in tmp_path.glob("*.onnx")] == [FILE.filename]


def test_endless_redirects_are_given_up(hub, fetch):
    hub.refusals = [(302, {"Location": "/again"})] * 20
    assert "redirects too many times" in fetch()


def test_a_busy_server_is_tried_again_after_the_time_that_it_names(hub, fetch, pauses):
    hub.refusals = [(503, {}), (429, {"Retry-After": "2"})]
    assert fetch() is None
    assert (pauses, revisions(hub)) == ([0.5, 2], [FILE.revision] * 3)


def test_a_reply_that_breaks_off_is_tried_again(hub, fetch):
    hub.refusals = [(200, {"Content-Length": "100"})]
    assert fetch() is None


@pytest.mark.parametrize("refusal", [(502, {}), (429, {"Retry-After": "3600"})])
def test_trying_again_is_brief(hub, fetch, pauses, refusal):
    hub.refusals = [refusal] * 20
    assert f"127.0.0.1:{hub.server_port} answered {refusal[0]}" in fetch()
    assert sum(pauses) <= weights.STARTUP_TIMEOUT_SECONDS
    assert len(hub.requests) <= 5


@pytest.mark.parametrize("status", [404, 200], ids=["unknown", "another file"])
def test_the_newest_revision_is_the_second_try(hub, fetch, status):
    hub.refusals = [(status, {})]
    assert fetch() is None
    assert revisions(hub) == [FILE.revision, "main"]


def test_the_token_goes_to_the_hub_and_not_where_it_redirects(hub, fetch, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "secret\n")
    with serving(FILES) as blobs:
        hub.blobs = blobs.url
        assert fetch() is None
    assert [headers["Authorization"] for _, headers in hub.requests + blobs.requests] == ["Bearer secret", None]


def test_an_expired_token_does_not_stop_a_public_file(hub, fetch, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "expired")
    hub.refusals = [(401, {})]
    assert fetch() is None
    assert hub.requests[1][1]["Authorization"] is None


def test_the_host_that_a_proxy_refuses_is_named_and_its_password_is_not(hub, fetch, monkeypatch):
    with serving({}) as proxy, serving(FILES) as blobs:
        hub.blobs = f"https://localhost:{blobs.server_port}"
        monkeypatch.setenv("https_proxy", proxy.url.replace("//", "//user:secret@"))
        said = fetch()
    assert f"localhost:{blobs.server_port} (through the proxy 127.0.0.1:{proxy.server_port}) was refused: 403" in said
    assert "secret" not in said


def test_an_unknown_authority_is_cured_by_the_variable_that_the_message_names(fetch, monkeypatch, tmp_path):
    certificate = tmp_path / "certificate.pem"
    tls = self_signed(certificate)
    with serving(FILES, tls) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        said = fetch()
        assert f"127.0.0.1:{hub.server_port} is not trusted" in said
        assert "SSL_CERT_FILE" in said
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "mistyped.pem"))
        assert "mistyped.pem, which cannot be used" in fetch()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert fetch() is None


def test_ipv6_entries_in_no_proxy_do_no_harm(hub, fetch, monkeypatch):
    with serving({}) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("NO_PROXY", "[::1],fd00::/8,127.0.0.0/8")
        assert fetch() is None
    assert proxy.requests == []


@pytest.mark.parametrize(
    ("host", "direct"),
    [
        *((host, True) for host in ("[::1]:8000", "[fd00::5]", "10.1.2.3", "a.inner.example", "user:x@inner.example")),
        *((host, False) for host in ("[fe00::5]", "11.1.2.3", "winner.example")),
    ],
)
def test_no_proxy_takes_names_addresses_and_ranges(monkeypatch, host, direct):
    monkeypatch.setenv("all_proxy", "proxy.example:3128")
    monkeypatch.setenv("no_proxy", "[::1], fd00::/8,10.0.0.0/8,.inner.example")
    assert proxy_for(f"https://{host}/file") == (None if direct else "http://proxy.example:3128")
