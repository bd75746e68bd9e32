"""Split files into requests that are quick enough to show progress, and well within the server's limits."""

from collections.abc import Iterator, Sequence
from pathlib import Path

_BATCH_BYTES = 48 * 2**20


def file_batches(paths: Sequence[Path], most: int) -> Iterator[list[Path]]:
    batch: list[Path] = []
    size = 0
    for path in paths:
        batch.append(path)
        size += path.stat().st_size
        if len(batch) == most or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def read_upload(path: Path) -> bytes:
    """Of a file over the limit, such as a video, just enough for the server to refuse it."""
    from ..images.decode import MAX_IMAGE_BYTES

    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, MAX_IMAGE_BYTES + 1))
