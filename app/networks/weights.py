"""The published networks' files, and where this machine has them."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from ..errors import Code, KernelfaceError
from ..settings import Settings


class Source(NamedTuple):
    site: Literal["Hugging Face", "GitHub"]
    repository: str
    revision: str
    folder: str = ""  # within the repository


class Weights(NamedTuple):
    source: Source
    filename: str  # within a folder of networks
    sha256: str


YUNET = Weights(
    Source("Hugging Face", "opencv/face_detection_yunet", "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"),
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
# Block-quantised: a quarter of the float file's size, and as accurate.
SFACE = Weights(
    Source("Hugging Face", "opencv/face_recognition_sface", "3d7082438a6e4551e840c9b2bb60b71e8da4b524"),
    "face_recognition_sface_2021dec_int8bq.onnx",
    "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
)
# Never fetched, but used by the galleries that were described with it.
SFACE_FLOAT = Weights(
    SFACE.source,
    "face_recognition_sface_2021dec.onnx",
    "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
)

_MINIVISION = Source(
    "GitHub",
    "minivision-ai/Silent-Face-Anti-Spoofing-APK",
    "83329c97ba1153e2bbdd374dee1b5d33a7367dc7",
    "engine/src/main/assets/live/",
)
# Two networks in ncnn's format: each one's layers, then its numbers.
PHOTO_CHECK = [
    Weights(_MINIVISION, f"photo-check/{name}", sha256)
    for name, sha256 in (
        ("model_1.param", "88d3202267126ba3733ac4b606830d125fa0089449173b38b333dd15d4cef8d2"),
        ("model_1.bin", "60ba49675c24bc3533ccdc997499389955d3c8f7a9244ecee8bce929eea23509"),
        ("model_2.param", "bfb10dec01036d2515779e604b00b7311e9a67d0777a8c43974f5e9735cd27b0"),
        ("model_2.bin", "03318b9102e16321f171bf308609ce070d1c2d715c6b9213cdde4e0748a4421a"),
    )
]


def needed(settings: Settings) -> list[Weights]:
    return [YUNET] if settings.embedding_model else [YUNET, SFACE]


def locate(weights: Weights, folders: Sequence[Path]) -> Path | None:
    """The first copy that has the published hash. A damaged one is never used."""
    return next((path for path in _copies(weights, folders) if sha256_of(path) == weights.sha256), None)


def lacking(files: Sequence[Weights], folders: Sequence[Path]) -> list[Weights]:
    """Those that are missing or damaged."""
    return [weights for weights in files if not locate(weights, folders)]


def why_lacking(weights: Weights, folders: Sequence[Path], command: str = "kernelface weights pull") -> KernelfaceError:
    if damaged := next(_copies(weights, folders), None):
        return KernelfaceError(
            Code.WEIGHTS_INVALID,
            f"{damaged} is damaged: its SHA-256 is not the published one. Run `{command}` on the server to replace it.",
        )
    return KernelfaceError(
        Code.WEIGHTS_MISSING,
        f"{folders[0] / weights.filename} is missing or cannot be read. Run `{command}` on the server, or correct "
        "KERNELFACE_WEIGHTS.",
    )


def is_readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113 (Path.is_file raises in a closed folder)


def sha256_of(path: Path) -> str:
    """A file is read again only when it has changed."""
    status = path.stat()
    return _sha256_of(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=64)
def _sha256_of(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _copies(weights: Weights, folders: Sequence[Path]) -> Iterator[Path]:
    return filter(is_readable, (folder / weights.filename for folder in folders))
