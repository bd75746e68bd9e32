"""The two published networks: where they are, and their download."""

import hashlib
import os
import queue
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import Code, KernelfaceError
from ..settings import Settings

# Seconds that a download may stall. A start that gives up is still ready within ten.
PATIENCE_AT_START = 5
_MAX_BYTES = 64 * 2**20
# A download is moving for as long as it brings this much within its patience.
_PIECE_BYTES = 4096


class Weights(NamedTuple):
    repository: str
    filename: str
    sha256: str


YUNET = Weights(
    "opencv/face_detection_yunet",
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
# Block-quantised: a quarter of the float file's size, and as accurate.
SFACE = Weights(
    "opencv/face_recognition_sface",
    "face_recognition_sface_2021dec_int8bq.onnx",
    "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
)
# Never fetched, but used by the galleries that were described with it.
SFACE_FLOAT = Weights(
    "opencv/face_recognition_sface",
    "face_recognition_sface_2021dec.onnx",
    "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
)

# Called with the file's name, the bytes received, and the bytes expected if the server says.
Progress = Callable[[str, int, int | None], None]


def needed(settings: Settings) -> list[Weights]:
    return [YUNET] if settings.embedding_model else [YUNET, SFACE]


def may_download() -> bool:
    """Without being asked to."""
    return os.environ.get("HF_HUB_OFFLINE", "").lower() not in ("1", "true", "yes", "on")


def locate(weights: Weights, folders: Sequence[Path]) -> Path | None:
    """The file in the first folder that has it. A folder that this user may not read has nothing."""
    paths = (folder / weights.filename for folder in folders)
    return next((path for path in paths if os.path.isfile(path)), None)  # noqa: PTH113 (Path.is_file would raise)


def lacking(files: Sequence[Weights], folders: Sequence[Path]) -> list[Weights]:
    """Those that are missing or damaged."""
    return [weights for weights in files if not (path := locate(weights, folders)) or sha256_of(path) != weights.sha256]


def writable(folders: Sequence[Path]) -> Path:
    """The first folder that takes a file. A container's or a service's home often does not."""
    for folder in folders:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            cause = f"{folder}: {error.strerror}"
        else:
            return folder
    raise KernelfaceError(Code.DOWNLOAD_FAILED, f"There is nowhere to keep the networks ({cause}).")


def pull(weights: Weights, folder: Path, patience: float, progress: Progress) -> None:
    """Download a file, and put it in place whole if its hash is right. `patience` is the seconds that it may stall."""
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    content = bytearray()
    try:
        for piece, expected in _pieces(f"{hub}/{weights.repository}/resolve/main/{weights.filename}", patience):
            content += piece
            progress(weights.filename, len(content), expected)
        if hashlib.sha256(content).hexdigest() != weights.sha256:
            raise ValueError("its SHA-256 is not the published one")
        # Beside the target, so that the rename is atomic.
        with tempfile.TemporaryDirectory(dir=folder, prefix=".download-") as scratch:
            partial = Path(scratch) / weights.filename
            partial.write_bytes(content)
            partial.replace(folder / weights.filename)
    except Exception as error:  # of the network, a proxy's settings or the disk: none may stop a server from starting
        cause = str(error).rstrip(".") or type(error).__name__
        raise KernelfaceError(Code.DOWNLOAD_FAILED, f"Could not download {weights.filename}: {cause}.") from error


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _pieces(url: str, patience: float) -> Iterator[tuple[bytes, int | None]]:
    """A thread does the waiting, because no socket timeout covers a name lookup or a reply that only drips."""
    import httpx

    arrivals: queue.SimpleQueue[tuple[bytes, int | None] | Exception | None] = queue.SimpleQueue()

    def receive() -> None:
        try:
            with httpx.stream("GET", url, follow_redirects=True, timeout=2 * patience) as reply:
                if not reply.is_success:
                    raise ValueError(f"the server answered {reply.status_code} {reply.reason_phrase}")
                expected = int(reply.headers.get("content-length", 0)) or None
                for number, piece in enumerate(reply.iter_bytes(_PIECE_BYTES)):
                    if number * _PIECE_BYTES > _MAX_BYTES:
                        raise ValueError("it is far larger than the published file")
                    arrivals.put((piece, expected))
            arrivals.put(None)
        except Exception as error:
            arrivals.put(error)

    threading.Thread(target=receive, daemon=True).start()
    try:
        while arrival := arrivals.get(timeout=patience):
            if isinstance(arrival, Exception):
                raise arrival
            yield arrival
    except queue.Empty:
        raise TimeoutError(f"it stalled for {patience:g} s") from None
