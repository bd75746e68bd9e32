"""Find and download the published networks. A file is kept only if it has the published hash."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import count
from pathlib import Path, PurePosixPath
from time import monotonic, sleep
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from ..errors import Code, KernelfaceError
from ..process import certificate_advice, proxy_for, tls_context
from ..settings import Settings

if TYPE_CHECKING:
    import httpx  # imported on use, since the library needs it only for a download

# How many seconds a download may stall at start-up. This also limits the total pause between retries.
STARTUP_TIMEOUT_SECONDS = 5
_RETRY_PAUSE_SECONDS = (0.5, 1, 2)  # before each retry, unless Retry-After asks for longer
_MIN_PROGRESS_BYTES = 4096  # a download has stalled if it receives less than this within the timeout
_MAX_BYTES = 64 * 2**20
_MAX_REDIRECTS = 10

_log = logging.getLogger("kernelface")

Progress = Callable[[int, int | None], None]  # called with the bytes received, and the total if the server states it


class Weights(NamedTuple):
    filename: str  # within a folder of networks
    sha256: str
    repository: str
    revision: str
    site: str = "Hugging Face"


YUNET = Weights(
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    "opencv/face_detection_yunet",
    "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
)
# Block-quantised: a quarter of the float file's size, and as accurate.
SFACE = Weights(
    "face_recognition_sface_2021dec_int8bq.onnx",
    "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
    "opencv/face_recognition_sface",
    "3d7082438a6e4551e840c9b2bb60b71e8da4b524",
)
# Never downloaded, but still used by galleries that were enrolled with it.
SFACE_FLOAT = SFACE._replace(
    filename="face_recognition_sface_2021dec.onnx",
    sha256="0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
)
# Two networks in ncnn's format, each as a file of layers and a file of weights.
_PHOTO_CHECK_SOURCE = "minivision-ai/Silent-Face-Anti-Spoofing-APK", "83329c97ba1153e2bbdd374dee1b5d33a7367dc7"
_PHOTO_CHECK_FOLDER = "engine/src/main/assets/live"  # within that repository
PHOTO_CHECK = [
    Weights(f"photo-check/{name}", sha256, *_PHOTO_CHECK_SOURCE, site="GitHub")
    for name, sha256 in (
        ("model_1.param", "88d3202267126ba3733ac4b606830d125fa0089449173b38b333dd15d4cef8d2"),
        ("model_1.bin", "60ba49675c24bc3533ccdc997499389955d3c8f7a9244ecee8bce929eea23509"),
        ("model_2.param", "bfb10dec01036d2515779e604b00b7311e9a67d0777a8c43974f5e9735cd27b0"),
        ("model_2.bin", "03318b9102e16321f171bf308609ce070d1c2d715c6b9213cdde4e0748a4421a"),
    )
]


def required_weights(settings: Settings) -> list[Weights]:
    return [YUNET] if settings.embedding_model else [YUNET, SFACE]


def locate(weights: Weights, folders: Sequence[Path]) -> Path | None:
    """Return the first copy that has the published hash, so that a damaged copy is never used."""
    return next((path for path in _copies(weights, folders) if sha256_of(path) == weights.sha256), None)


def missing_weights(files: Sequence[Weights], folders: Sequence[Path]) -> list[Weights]:
    """Return the files that are missing or damaged."""
    return [weights for weights in files if not locate(weights, folders)]


def explain_missing(
    weights: Weights, folders: Sequence[Path], command: str = "kernelface weights pull"
) -> KernelfaceError:
    if damaged := _copies(weights, folders):
        cause = f"{damaged[0]} is damaged: its SHA-256 is not the published one."
        return KernelfaceError(Code.WEIGHTS_INVALID, f"{cause} Run `{command}` on the server to replace it.")
    cause = f"{folders[0] / weights.filename} is missing or cannot be read."
    advice = f"Run `{command}` on the server, or correct KERNELFACE_WEIGHTS."
    return KernelfaceError(Code.WEIGHTS_MISSING, f"{cause} {advice}")


def is_readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113 (Path.is_file raises in a closed folder)


def sha256_of(path: Path) -> str:
    """Hash a file. The result is cached until the file changes."""
    status = path.stat()
    return _sha256_of(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=64)
def _sha256_of(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _copies(weights: Weights, folders: Sequence[Path]) -> list[Path]:
    return [folder / weights.filename for folder in folders if is_readable(folder / weights.filename)]


def fetch_weights(
    files: Sequence[Weights],
    settings: Settings,
    say: Callable[[str], None] = _log.info,
    progress: Progress = lambda *_: None,
    *,
    timeout: float = STARTUP_TIMEOUT_SECONDS,
    ignore_offline: bool = False,
) -> None:
    """Download the files that are missing or damaged. If that fails, raise with the other ways to get them.

    `say` is told of each download as it starts. HF_HUB_OFFLINE forbids downloads, except with `ignore_offline`.
    """
    if not (missing := missing_weights(files, settings.weights_folders)):
        return
    advice = _alternatives(missing, settings)
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on") and not ignore_offline:
        detail = f"The networks are missing or damaged, and HF_HUB_OFFLINE forbids fetching them. {advice}"
        raise KernelfaceError(Code.DOWNLOAD_FAILED, detail)
    for weights in missing:
        try:
            target = _writable_folder(settings.weights_folders) / weights.filename
            say(f"Downloading {target}, once, from {weights.site} or the mirror that is set.")
            _save(_download(weights, settings, timeout, progress), target)
        except (_TransferError, OSError) as error:
            detail = f"Could not download {weights.filename}: {error}. {advice}"
            raise KernelfaceError(Code.DOWNLOAD_FAILED, detail) from error


def _alternatives(files: Sequence[Weights], settings: Settings) -> str:
    """Explain how to get the files when their site cannot be reached."""
    site, folder = files[0].site, (settings.weights_folders[0] / files[0].filename).parent.absolute()
    variable = "KERNELFACE_GITHUB_MIRROR" if site == "GitHub" else "HF_ENDPOINT"
    names = ", ".join(PurePosixPath(weights.filename).name for weights in files)
    repositories = " and ".join(dict.fromkeys(weights.repository for weights in files))
    return (
        f"If {site} is out of reach, set {variable} to a mirror, or copy {names} (from {repositories}) into {folder}. "
        "KERNELFACE_WEIGHTS moves that folder."
    )


def _writable_folder(folders: Sequence[Path]) -> Path:
    """Return the first writable folder. The home folder of a container or a service often is not writable."""
    for folder in folders:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            cause = f"{folder}: {error.strerror}"
        else:
            return folder
    raise OSError(f"there is nowhere to keep the networks ({cause})")


def _save(content: bytes, target: Path) -> None:
    """Write a file atomically. A different file of that name is kept, since it may be the user's own network."""
    target.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".download-") as scratch:
        (complete := Path(scratch) / target.name).write_bytes(content)
        # Another replica may have saved the published file meanwhile.
        if target.exists() and not (is_readable(target) and target.read_bytes() == content):
            names = (target.with_stem(f"{target.stem}.kept-{number}") for number in count(1))
            kept = target.rename(next(name for name in names if not name.exists()))
            _log.warning(f"{target.name} was not the published file, and is kept beside it as {kept.name}.")
        complete.replace(target)


class _TransferError(Exception):
    """A failed request. `status` is 0 if the host did not answer, and `temporary` means that a retry may work."""

    def __init__(self, cause: str, *, status: int = 0, temporary: bool = False, retry_after: int = 0) -> None:
        super().__init__(cause)
        self.status, self.temporary, self.retry_after = status, temporary, retry_after


def _download(weights: Weights, settings: Settings, timeout: float, progress: Progress) -> bytes:
    """Download and verify one file, retrying temporary failures and then trying the next URL."""
    urls, token = _addresses(weights, settings)
    pauses, time_left = list(_RETRY_PAUSE_SECONDS), timeout
    while True:
        try:
            content = _get(urls[0], token, timeout, progress)
            if hashlib.sha256(content).hexdigest() == weights.sha256:
                return content
            raise _TransferError("its SHA-256 is not the published one", status=200)
        except _TransferError as failure:
            if failure.status == 401 and token:
                token = None  # the files are public, so an expired token must not stop them
            elif failure.temporary and pauses and (pause := max(pauses.pop(0), failure.retry_after)) <= time_left:
                time_left -= pause
                sleep(pause)
            elif failure.status and urls[1:] and not failure.retry_after:
                del urls[0]
            else:
                raise


def _addresses(weights: Weights, settings: Settings) -> tuple[list[str], str | None]:
    """Return the URLs to try in order, and their token. A mirror may have only a repository's newest revision."""
    name = PurePosixPath(weights.filename).name
    if weights.site == "GitHub":
        mirror = settings.github_mirror.rstrip("/")
        return [f"{mirror}/{weights.repository}/{weights.revision}/{_PHOTO_CHECK_FOLDER}/{name}"], None
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    urls = [f"{hub}/{weights.repository}/resolve/{revision}/{name}" for revision in (weights.revision, "main")]
    token = os.environ.get("HF_TOKEN", "").strip()
    # Drop a token that is not a valid header value, because httpx's error would print it.
    return urls, token if token and token.isascii() and token.isprintable() else None


def _get(url: str, token: str | None, timeout: float, progress: Progress) -> bytes:
    """Download `url`. Redirects are followed here, because each host may need another proxy."""
    import httpx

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
    except _TransferError:
        raise
    except Exception as error:  # no failure of the network or the proxy may stop a server from starting
        raise _to_transfer_error(error, host, timeout) from error
    raise _TransferError(f"{host} redirects too many times")


def _read_body(reply: "httpx.Response", host: str, timeout: float, progress: Progress) -> bytes:
    if not reply.is_success:
        status, wait = reply.status_code, reply.headers.get("retry-after", "")
        raise _TransferError(
            f"{host} answered {status} {reply.reason_phrase}",
            status=status,
            temporary=status in (408, 429) or reply.is_server_error,
            retry_after=int(wait) if wait.isdecimal() else 0,
        )
    expected = int(reply.headers.get("content-length", 0)) or None
    content, due_bytes, deadline = bytearray(), _MIN_PROGRESS_BYTES, monotonic() + timeout
    for piece in reply.iter_bytes():
        content += piece
        if len(content) > _MAX_BYTES:
            raise _TransferError(f"{host} sends far more than the published file")
        if len(content) >= due_bytes:
            due_bytes, deadline = len(content) + _MIN_PROGRESS_BYTES, monotonic() + timeout
        elif monotonic() > deadline:
            raise _TransferError(f"{host} stalled for {timeout:g} s")
        progress(len(content), expected)
    return bytes(content)


def _to_transfer_error(error: Exception, host: str, timeout: float) -> _TransferError:
    import httpx

    cause = str(error).rstrip(".") or type(error).__name__
    if isinstance(error, httpx.TimeoutException):
        return _TransferError(f"{host} stalled for {timeout:g} s")
    if isinstance(error, httpx.ReadError | httpx.RemoteProtocolError):
        return _TransferError(f"{host} broke off ({cause})", temporary=True)
    if isinstance(error, httpx.ProxyError):
        return _TransferError(f"the connection to {host} was refused: {cause}. Have the proxy allow that host")
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        cause = f"the certificate of {host} is not trusted ({cause}), as when a proxy inspects HTTPS"
        return _TransferError(f"{cause}. {certificate_advice()}")
    return _TransferError(f"{host} cannot be reached ({cause})")


def _host(url: str) -> str:
    """Return the URL's host and port, without any password."""
    return urlsplit(url).netloc.rpartition("@")[2] or url
