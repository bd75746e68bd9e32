"""The process and its environment: cores, library logging, loopback addresses and proxies."""

import gc
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi


@cache
def usable_cores() -> int:
    """The size of any pool that computes. It follows a container's CPU quota, which the affinity mask does not."""
    from joblib import cpu_count

    return cpu_count()


def keep_libraries_quiet() -> None:
    """For those that are not loaded yet. Requests are the unit of parallelism, and inner threads only compete."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")


@contextmanager
def loading() -> Iterator[None]:
    """What is made meanwhile lasts as long as the process. Searching it for garbage took a third of a short command."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


# Outgoing connections: the proxy that the environment gives an address, and the trusted certificate authorities.
#
# httpx reads the same proxy variables, but fails on entries of NO_PROXY such as `[::1]` and `fd00::/8`, and
# ignores ranges.


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def proxy_for(url: str) -> str | None:
    proxies, address = getproxies(), urlsplit(url)
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(address.netloc.rpartition("@")[2]):
        return None
    for entry in (entry.strip(" []") for entry in proxies.get("no", "").split(",")):
        with suppress(ValueError):  # either is a name
            if entry == "*" or ip_address(address.hostname or "") in ip_network(entry, strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"


def authority_files() -> list[str]:
    """The public authorities, and those in SSL_CERT_FILE or else the system's."""
    return [path for path in (certifi.where(), ssl.get_default_verify_paths().cafile) if path]


def tls_context() -> ssl.SSLContext:
    """A context that trusts `authority_files`. httpx's own lets SSL_CERT_FILE replace the public authorities."""
    context = ssl.create_default_context()  # OpenSSL reads SSL_CERT_FILE, and skips a file that it cannot use
    context.load_verify_locations(certifi.where())
    return context


def advice_on_trust() -> str:
    """What to say, without a full stop, after a certificate has failed verification."""
    if path := os.environ.get("SSL_CERT_FILE"):
        try:
            ssl.create_default_context(cafile=path)
        except OSError as error:
            return f"SSL_CERT_FILE names {path}, which cannot be used ({error.strerror})"
    return "To trust a certificate authority of your own, name its file in SSL_CERT_FILE"
