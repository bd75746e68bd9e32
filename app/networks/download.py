"""Fetch published files. Whatever a server says, only a file with the published hash is kept."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from pathlib import Path, PurePosixPath
from time import sleep

from ..errors import Code, KernelfaceError
from ..settings import Settings
from .weights import Weights, lacking, locate

_log = logging.getLogger("kernelface")

# Seconds that a download may stall, and also that it may wait to try again.
BRIEF_PATIENCE = 5
_PAUSES = (0.5, 1, 2)  # seconds before each further try, unless the server names its own

# Called with the file's path, the bytes received, and the bytes expected if the server says.
Progress = Callable[[Path, int, int | None], None]


def may_download() -> bool:
    """Without being asked to by `kernelface weights pull`."""
    return os.environ.get("HF_HUB_OFFLINE", "").lower() not in ("1", "true", "yes", "on")


def fetch(
    files: Sequence[Weights],
    settings: Settings,
    patience: float = BRIEF_PATIENCE,
    progress: Progress = lambda *_: None,
) -> None:
    """Download those that are missing or damaged."""
    for weights in lacking(files, settings.weights_folders):
        target = _writable(settings.weights_folders) / weights.filename
        content = _download(weights, settings, patience, partial(progress, target))
        try:
            target.parent.mkdir(exist_ok=True)
            # Beside the target, so that the rename is atomic.
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=".download-") as scratch:
                (whole := Path(scratch) / target.name).write_bytes(content)
                if target.exists() and not locate(weights, settings.weights_folders):  # a replica may have been faster
                    _set_aside(target)
                whole.replace(target)
        except OSError as error:
            raise KernelfaceError(Code.DOWNLOAD_FAILED, f"Could not write {target}: {error.strerror}.") from error


def other_ways(files: Sequence[Weights], settings: Settings) -> str:
    """What to do where the files' site cannot be reached."""
    site = files[0].source.site
    names = ", ".join(PurePosixPath(weights.filename).name for weights in files)
    repositories = " and ".join(dict.fromkeys(weights.source.repository for weights in files))
    return (
        f"If {site} is out of reach, set {'KERNELFACE_GITHUB_MIRROR' if site == 'GitHub' else 'HF_ENDPOINT'} to a "
        f"mirror, or copy {names} (from {repositories}) into "
        f"{(settings.weights_folders[0] / files[0].filename).parent.absolute()}. KERNELFACE_WEIGHTS moves that folder."
    )


def _set_aside(path: Path) -> None:
    """A file with another hash may be damaged, or be the only copy of someone's own network."""
    names = (path.with_stem(f"{path.stem}.kept-{number}") for number in count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    _log.warning(f"{path.name} was not the published file, and is kept beside it as {kept.name}.")


def _download(
    weights: Weights, settings: Settings, patience: float, progress: Callable[[int, int | None], None]
) -> bytes:
    from .transfer import TransferError, receive

    urls, token = _addresses(weights, settings)
    pauses, time_left = list(_PAUSES), patience
    while True:
        try:
            content = receive(urls[0], token, patience, progress)
            if hashlib.sha256(content).hexdigest() == weights.sha256:
                return content
            raise TransferError("its SHA-256 is not the published one", answered=True)
        except TransferError as failure:
            if failure.status == 401 and token:
                token = None  # the files are public, so an expired token must not stop them
            elif failure.temporary and pauses and (pause := max(pauses.pop(0), failure.retry_after)) <= time_left:
                time_left -= pause
                sleep(pause)
            elif failure.answered and urls[1:] and not failure.retry_after:
                del urls[0]
            else:
                raise KernelfaceError(
                    Code.DOWNLOAD_FAILED, f"Could not download {weights.filename}: {failure}."
                ) from failure


def _addresses(weights: Weights, settings: Settings) -> tuple[list[str], str | None]:
    """Where to try, in order, and the token for there. A mirror may know only a repository's newest revision."""
    source, name = weights.source, PurePosixPath(weights.filename).name
    if source.site == "GitHub":
        mirror = settings.github_mirror.rstrip("/")
        return [f"{mirror}/{source.repository}/{source.revision}/{source.folder}{name}"], None
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    urls = [f"{hub}/{source.repository}/resolve/{revision}/{name}" for revision in (source.revision, "main")]
    token = os.environ.get("HF_TOKEN", "").strip()
    # The error for a value that no header can hold would show it.
    return urls, token if token and token.isascii() and token.isprintable() else None


def _writable(folders: Sequence[Path]) -> Path:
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
