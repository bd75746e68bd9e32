"""The neural recipe's two published networks, and their download."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import Code, KernelfaceError

_MAX_BYTES = 256 * 2**20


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


def locate(weights: Weights, folders: Sequence[Path]) -> Path | None:
    """The file in the first folder that has it. A folder that this user may not read has nothing."""
    paths = (folder / weights.filename for folder in folders)
    return next((path for path in paths if os.path.isfile(path)), None)  # noqa: PTH113 (Path.is_file would raise)


def pull(folder: Path, progress: Progress | None = None, files: Sequence[Weights] = (YUNET, SFACE)) -> list[Path]:
    """Fetch the files that `folder` lacks or holds damaged, and return the paths of those."""
    import httpx

    endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    fetched = []
    for weights in files:
        path = folder / weights.filename
        url = f"{endpoint}/{weights.repository}/resolve/main/{weights.filename}"
        try:
            if not path.is_file() or sha256_of(path) != weights.sha256:
                _download(url, path, weights.sha256, progress)
                fetched.append(path)
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            raise KernelfaceError(
                Code.DOWNLOAD_FAILED,
                f"Could not download {weights.filename}: {error}. Try again, set HF_ENDPOINT to a mirror, or "
                f"copy the file from the Hugging Face repository {weights.repository} into {folder}.",
            ) from error
    return fetched


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download(url: str, path: Path, sha256: str, progress: Progress | None) -> None:
    import httpx

    path.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, so that the rename is atomic.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".download-") as scratch:
        partial = Path(scratch) / path.name
        with httpx.stream("GET", url, follow_redirects=True, timeout=30) as reply, partial.open("wb") as file:
            if not reply.is_success:
                raise ValueError(f"the server answered {reply.status_code} {reply.reason_phrase}")
            expected = int(reply.headers.get("content-length", 0)) or None
            for chunk in reply.iter_bytes():
                file.write(chunk)
                if file.tell() > _MAX_BYTES:
                    raise ValueError("it is far larger than the published file")
                if progress:
                    progress(path.name, file.tell(), expected)
        if sha256_of(partial) != sha256:
            raise ValueError("its SHA-256 is not the published one")
        partial.replace(path)
