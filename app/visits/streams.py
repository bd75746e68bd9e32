"""A network camera's address: which certificates FFmpeg trusts for it, and why it gives no picture.

OpenCV reports only that a stream did not open. The cause comes from one request of our own, sent with no password.
"""

import os
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException, parse_headers
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from ..errors import Code, KernelfaceError
from ..proxies import advice_on_trust, authority_files, tls_context

_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
_OPTIONS_VARIABLE = "OPENCV_FFMPEG_CAPTURE_OPTIONS"  # OpenCV passes options to FFmpeg in no other way
_TIMEOUT_SECONDS = 3
_MAX_LINE_BYTES = 1_024


class Stream:
    """With a `certificate`, only that one is trusted, under whatever name the camera's maker gave it."""

    def __init__(self, address: str, certificate: Path | None = None) -> None:
        self.address, self._certificate = address, certificate
        self._parts = urlsplit(address)
        self._tls = None
        if self._parts.scheme in ("rtsps", "https"):
            self._tls = _trusting_only(certificate) if certificate else tls_context()
        elif certificate:
            raise KernelfaceError(Code.INVALID_REQUEST, "--certificate is for an rtsps:// or https:// camera.")

    @contextmanager
    def trusted(self) -> Iterator[None]:
        """Open the stream inside this. The FFmpeg in OpenCV's Linux wheels finds no authorities by itself."""
        if not self._tls:
            yield
            return
        with TemporaryDirectory(prefix="kernelface-") as folder:
            bundle = Path(folder, "trusted.pem")
            files = [self._certificate] if self._certificate else map(Path, authority_files())
            bundle.write_bytes(b"\n".join(file.read_bytes() for file in files))
            options = {"ca_file": str(bundle)}
            if self._certificate:
                with suppress(OSError), self._connect() as connection:
                    assert isinstance(connection, ssl.SSLSocket)
                    options["verifyhost"] = _name_in(connection.getpeercert() or {})
            with _ffmpeg_options(options):
                yield

    def diagnose(self) -> str:
        """The likeliest reason why the stream did not open. It quotes no part of the address."""
        try:
            status, challenges = self._ask()
        except ssl.SSLCertVerificationError as error:
            if self._certificate:
                return f"Its certificate does not pass as the one in {self._certificate} ({error.verify_message})."
            return (
                f"Its certificate is not trusted ({error.verify_message}). Give a self-signed one with --certificate. "
                f"{advice_on_trust()}."
            )
        except ssl.SSLError:
            return "TLS failed. Check that the camera speaks TLS on that port."
        except (OSError, UnicodeError):
            return "Nothing answers there. Check the camera, and the address's host and port."
        except (HTTPException, ValueError):
            return f"It does not answer as {self._parts.scheme}:// does. Check the address's scheme and port."
        digests = [challenge for challenge in challenges if challenge.lower().startswith("digest")]
        # FFmpeg answers the last digest challenge, and knows only MD5.
        if digests and re.search(r'algorithm="?SHA', digests[-1], re.IGNORECASE):
            return "It asks for SHA digest authentication, which FFmpeg lacks. Set the camera's digest to MD5."
        if status == 401:
            return "Check the user, the password and the address's path."
        if status != 200:
            return f"It answered {status}. Check the address's path."
        return "It answers, but sends no video that can be read. Check the address's path, and the stream's codec."

    def _ask(self) -> tuple[int, list[str]]:
        """The status of a request for the stream, and its authentication challenges."""
        parts, host = self._parts, self._parts.netloc.rpartition("@")[2]
        if parts.scheme.startswith("rtsp"):
            request = f"DESCRIBE {parts._replace(netloc=host).geturl()} RTSP/1.0\r\nCSeq: 1"
        else:
            target = parts._replace(scheme="", netloc="", path=parts.path or "/").geturl()
            request = f"GET {target} HTTP/1.1\r\nHost: {host}"
        with self._connect() as connection, connection.makefile("rb") as answer:
            connection.sendall(f"{request}\r\n\r\n".encode())
            _, status, *_ = answer.readline(_MAX_LINE_BYTES).split()
            return int(status), parse_headers(answer).get_all("WWW-Authenticate", [])

    def _connect(self) -> socket.socket:
        host, port = self._parts.hostname, self._parts.port or _PORTS[self._parts.scheme]
        connection = socket.create_connection((host, port), _TIMEOUT_SECONDS)
        return self._tls.wrap_socket(connection, server_hostname=host) if self._tls else connection


def _trusting_only(certificate: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    try:
        context.load_verify_locations(certificate)
    except ssl.SSLError:
        raise KernelfaceError(Code.INVALID_REQUEST, f"{certificate} holds no certificate in PEM format.") from None
    return context


def _name_in(certificate: dict[str, Any]) -> str:
    """A name that a verified certificate is valid for."""
    names = [name for kind, name in certificate.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
    names += [name for part in certificate.get("subject", ()) for kind, name in part if kind == "commonName"]
    return names[0] if names else ""


@contextmanager
def _ffmpeg_options(options: dict[str, str]) -> Iterator[None]:
    """Add to the user's own options for a moment."""
    own = os.environ.get(_OPTIONS_VARIABLE)
    pairs = [name + ";" + re.sub(r"[\\';|]", r"\\\g<0>", value) for name, value in options.items() if value]
    os.environ[_OPTIONS_VARIABLE] = "|".join([*pairs, own] if own else pairs)
    try:
        yield
    finally:
        del os.environ[_OPTIONS_VARIABLE]
        if own:
            os.environ[_OPTIONS_VARIABLE] = own
