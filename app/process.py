"""The process and its environment: cores, native libraries, proxies and trusted certificate authorities."""

import os
import ssl
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache
from ipaddress import ip_address, ip_network
from typing import TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi

T = TypeVar("T")

# Each thread may hold a decoded photo, so using every core of a large machine would cost too much memory.
_MAX_THREADS = 16


@cache
def picture_threads() -> int:
    """Return the size for CPU-bound thread pools. Unlike the affinity mask, it follows a container's CPU quota."""
    from joblib import cpu_count

    return min(cpu_count(), _MAX_THREADS)


def in_parallel(tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Run tasks on all cores, and yield their results in order. `tasks` is read slightly ahead, in this thread."""
    count = picture_threads()
    with ThreadPoolExecutor(count, "extract") as threads:
        running: deque[Future[T]] = deque()
        for task in tasks:
            running.append(threads.submit(task))
            if len(running) > 2 * count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def configure_native_libraries() -> None:
    """Limit the threads and logging of native libraries that are not loaded yet.

    Requests are the unit of parallelism, so a library's own threads would only compete with them.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def proxy_for(url: str) -> str | None:
    """Return the proxy that the environment sets for a URL.

    httpx reads the same variables, but it ignores address ranges in NO_PROXY, and fails on `[::1]` and `fd00::/8`.
    """
    proxies, address = getproxies(), urlsplit(url)
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(address.netloc.rpartition("@")[2]):
        return None
    for entry in (entry.strip(" []") for entry in proxies.get("no", "").split(",")):
        with suppress(ValueError):  # the host or the entry is a name
            if entry == "*" or ip_address(address.hostname or "") in ip_network(entry, strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"


def authority_files() -> list[str]:
    """Return the files of trusted authorities: the public ones, plus SSL_CERT_FILE or else the system's."""
    return [path for path in (certifi.where(), ssl.get_default_verify_paths().cafile) if path]


def tls_context() -> ssl.SSLContext:
    """Create a context that trusts `authority_files`. In httpx's default, SSL_CERT_FILE replaces the public ones."""
    context = ssl.create_default_context()  # OpenSSL reads SSL_CERT_FILE, and skips a file that it cannot use
    context.load_verify_locations(certifi.where())
    return context


def certificate_advice() -> str:
    """Return advice, without a full stop, for a certificate that failed verification."""
    if path := os.environ.get("SSL_CERT_FILE"):
        try:
            ssl.create_default_context(cafile=path)
        except OSError as error:
            return f"SSL_CERT_FILE names {path}, which cannot be used ({error.strerror})"
    return "To trust a certificate authority of your own, name its file in SSL_CERT_FILE"
