"""One try at getting a file over HTTP. A failure names the host at fault, which a redirect may have changed."""

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from urllib.parse import urlsplit

import httpx

from ..proxies import advice_on_trust, proxy_for, tls_context

_MAX_BYTES = 64 * 2**20
_MAX_REDIRECTS = 10
# A download is moving for as long as it brings this much within its patience.
_PIECE_BYTES = 4096


class TransferError(Exception):
    """`answered`: the host is there, so another address on it may do. `passing`: the same one may, in a moment."""

    def __init__(
        self, cause: str, *, answered: bool = False, passing: bool = False, status: int = 0, retry_after: int = 0
    ) -> None:
        super().__init__(cause)
        self.answered, self.passing, self.status, self.retry_after = answered, passing, status, retry_after


def receive(url: str, token: str | None, patience: float, progress: Callable[[int, int | None], None]) -> bytes:
    """A thread does the waiting, because no socket timeout covers a name lookup or a reply that only drips."""
    transfer, content = _Transfer(url, token, 2 * patience), bytearray()
    threading.Thread(target=transfer.run, daemon=True).start()
    try:
        while piece := transfer.arrivals.get(timeout=patience):
            if isinstance(piece, TransferError):
                raise piece
            content += piece
            progress(len(content), transfer.expected)
    except queue.Empty:
        raise TransferError(f"{transfer.place} stalled for {patience:g} s") from None
    return bytes(content)


class _Transfer:
    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        self._url, self._token, self._timeout = url, token, timeout
        self.arrivals: queue.SimpleQueue[bytes | TransferError | None] = queue.SimpleQueue()
        self.place = "the mirror"
        self.expected: int | None = None

    def run(self) -> None:
        try:
            for piece in self._pieces():
                self.arrivals.put(piece)
            self.arrivals.put(None)
        except TransferError as failure:
            self.arrivals.put(failure)
        except Exception as error:  # of the network, or of a proxy's settings: none may stop a server from starting
            self.arrivals.put(self._explained(error))

    def _pieces(self) -> Iterator[bytes]:
        # httpx drops the token from a redirect that leaves the host.
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        request = httpx.Request("GET", self._url, headers={"User-Agent": "kernelface", **headers})
        for _ in range(_MAX_REDIRECTS):
            proxy = proxy_for(str(request.url))
            self.place = _host(str(request.url)) + (f" (through the proxy {_host(proxy)})" if proxy else "")
            transport = httpx.HTTPTransport(tls_context(), proxy=proxy)
            with (
                httpx.Client(transport=transport, timeout=self._timeout) as client,
                closing(client.send(request, stream=True)) as reply,
            ):
                if reply.next_request is None:
                    yield from self._body(reply)
                    return
                request = reply.next_request
        raise TransferError(f"{self.place} redirects without end")

    def _body(self, reply: httpx.Response) -> Iterator[bytes]:
        if not reply.is_success:
            status, wait = reply.status_code, reply.headers.get("retry-after", "")
            raise TransferError(
                f"{self.place} answered {status} {reply.reason_phrase}",
                answered=True,
                passing=status in (408, 429) or reply.is_server_error,
                status=status,
                retry_after=int(wait) if wait.isdecimal() else 0,
            )
        self.expected = int(reply.headers.get("content-length", 0)) or None
        for number, piece in enumerate(reply.iter_bytes(_PIECE_BYTES)):
            if number * _PIECE_BYTES > _MAX_BYTES:
                raise TransferError(f"{self.place} sends far more than the published file")
            yield piece

    def _explained(self, error: Exception) -> TransferError:
        cause = str(error).rstrip(".") or type(error).__name__
        if isinstance(error, httpx.ReadError | httpx.RemoteProtocolError):
            return TransferError(f"{self.place} broke off ({cause})", passing=True)
        if isinstance(error, httpx.ProxyError):
            return TransferError(f"the way to {self.place} was refused: {cause}. Have the proxy allow that host")
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            return TransferError(
                f"the certificate of {self.place} is not trusted ({cause}), as when a proxy inspects HTTPS. "
                + advice_on_trust()
            )
        return TransferError(f"{self.place} cannot be reached ({cause})")


def _host(url: str) -> str:
    """Without any password."""
    return urlsplit(url).netloc.rpartition("@")[2] or url
