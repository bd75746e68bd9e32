"""One attempt to download a file over HTTP. A failure names the host at fault, which a redirect may have changed."""

from collections.abc import Callable
from contextlib import closing
from time import monotonic
from urllib.parse import urlsplit

import httpx

from ..proxies import advice_on_trust, proxy_for, tls_context

_MAX_BYTES = 64 * 2**20
_MAX_REDIRECTS = 10
# A download has stalled if it brings less than this within the timeout.
_MIN_PROGRESS_BYTES = 4096

# Called with the bytes received, and the bytes expected if the server says.
Progress = Callable[[int, int | None], None]


class TransferError(Exception):
    """`answered`: the host replied, so another URL on it may work. `temporary`: the same URL may work soon."""

    def __init__(
        self, cause: str, *, answered: bool = False, temporary: bool = False, status: int = 0, retry_after: int = 0
    ) -> None:
        super().__init__(cause)
        self.answered, self.temporary, self.status, self.retry_after = answered, temporary, status, retry_after


def receive(url: str, token: str | None, timeout: float, progress: Progress) -> bytes:
    """Download `url`. Redirects are followed here, because each host may need another proxy."""
    # httpx drops the token from a redirect that leaves the host.
    headers = {"User-Agent": "kernelface"} | ({"Authorization": f"Bearer {token}"} if token else {})
    host = "the mirror"
    try:
        request = httpx.Request("GET", url, headers=headers)
        for _ in range(_MAX_REDIRECTS):
            proxy = proxy_for(str(request.url))
            host = _host(str(request.url)) + (f" (through the proxy {_host(proxy)})" if proxy else "")
            with (
                httpx.Client(transport=httpx.HTTPTransport(tls_context(), proxy=proxy), timeout=timeout) as client,
                closing(client.send(request, stream=True)) as reply,
            ):
                if reply.next_request is None:
                    return _read_body(reply, host, timeout, progress)
                request = reply.next_request
    except TransferError:
        raise
    except Exception as error:  # of the network, or of a proxy's settings: none may stop a server from starting
        raise _explained(error, host, timeout) from error
    raise TransferError(f"{host} redirects without end")


def _read_body(reply: httpx.Response, host: str, timeout: float, progress: Progress) -> bytes:
    if not reply.is_success:
        status, wait = reply.status_code, reply.headers.get("retry-after", "")
        raise TransferError(
            f"{host} answered {status} {reply.reason_phrase}",
            answered=True,
            temporary=status in (408, 429) or reply.is_server_error,
            status=status,
            retry_after=int(wait) if wait.isdecimal() else 0,
        )
    expected = int(reply.headers.get("content-length", 0)) or None
    content, due_bytes, deadline = bytearray(), _MIN_PROGRESS_BYTES, monotonic() + timeout
    for piece in reply.iter_bytes():
        content += piece
        if len(content) > _MAX_BYTES:
            raise TransferError(f"{host} sends far more than the published file")
        if len(content) >= due_bytes:
            due_bytes, deadline = len(content) + _MIN_PROGRESS_BYTES, monotonic() + timeout
        elif monotonic() > deadline:
            raise httpx.ReadTimeout("the reply only drips")
        progress(len(content), expected)
    return bytes(content)


def _explained(error: Exception, host: str, timeout: float) -> TransferError:
    cause = str(error).rstrip(".") or type(error).__name__
    if isinstance(error, httpx.TimeoutException):
        return TransferError(f"{host} stalled for {timeout:g} s")
    if isinstance(error, httpx.ReadError | httpx.RemoteProtocolError):
        return TransferError(f"{host} broke off ({cause})", temporary=True)
    if isinstance(error, httpx.ProxyError):
        return TransferError(f"the way to {host} was refused: {cause}. Have the proxy allow that host")
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return TransferError(
            f"the certificate of {host} is not trusted ({cause}), as when a proxy inspects HTTPS. {advice_on_trust()}"
        )
    return TransferError(f"{host} cannot be reached ({cause})")


def _host(url: str) -> str:
    """The URL's host and port, without any password."""
    return urlsplit(url).netloc.rpartition("@")[2] or url
