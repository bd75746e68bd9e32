"""The stored form of a model: a format version, a CRC-32, and an .npz archive that holds no pickles.

A model is a tree of the dataclasses listed here, written as JSON that names its arrays. It refers to gallery
rows by one bit each, and copies neither their descriptors nor their labels.
"""

import json
import struct
import zlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from io import BytesIO
from threading import Lock
from typing import Any

import numpy as np

from ..subspace.axes import Axes
from ..subspace.kernels import Kernel
from ..subspace.local_fisher import LocalFisher
from .calibration.held_out import Findings, HeldOut, Trials
from .calibration.threshold import Threshold
from .matcher import Matcher
from .model import Model
from .samples import Samples
from .spaces.bounded import NystromSpace
from .spaces.cohort import ViewCohort
from .spaces.embedding import EmbeddingSpace, FusedSpace
from .spaces.fisher import FisherSpace
from .spaces.space import AxesSpace, DescriptorSpace
from .spaces.support import Support, Term

VERSION = 7
_HEADER = struct.Struct("<4sII")
_LENGTH = struct.Struct("<I")  # of the archive
_BLOCK = 2**14  # zeros fill the last, so that successive models mostly have the same length
_MAGIC = b"KFMD"
_loading = Lock()  # NumPy parses headers with `ast`, which fails now and then in two threads of an early Python 3.11
_SPACES = (AxesSpace, DescriptorSpace, EmbeddingSpace, FisherSpace, FusedSpace, NystromSpace)
_PARTS = (Axes, Findings, HeldOut, Kernel, LocalFisher, Matcher, Support, Term, Threshold, Trials, ViewCohort)
_TYPES = {part.__name__: part for part in (*_SPACES, *_PARTS)}


class DamagedModelError(Exception):
    """The bytes are not a model that this version can serve. It has to be fitted again."""


def dump_model(model: Model) -> bytes:
    arrays: dict[str, Any] = {}
    description = json.dumps([model.fit_seconds, _pack(tuple(model.matchers.items()), arrays)])
    buffer = BytesIO()
    np.savez(buffer, description=np.array(description), **arrays)
    archive = buffer.getbuffer()
    body = b"".join([_LENGTH.pack(len(archive)), archive, bytes(-len(archive) % _BLOCK)])
    return _HEADER.pack(_MAGIC, VERSION, zlib.crc32(body)) + body


def load_model(data: bytes, samples: Samples) -> Model:
    """`samples` must start with the images that the model was fitted on."""
    body = memoryview(data)[_HEADER.size :]
    if data[: _HEADER.size] != _HEADER.pack(_MAGIC, VERSION, zlib.crc32(body)):
        raise DamagedModelError
    (length,) = _LENGTH.unpack_from(body)
    with _loading, np.load(BytesIO(body[_LENGTH.size :][:length]), allow_pickle=False) as archive:
        fit_seconds, matchers = json.loads(archive["description"].item())
        return Model(dict(_unpack(matchers, archive, samples)), fit_seconds)


def _pack(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = value
        return {"array": name}
    if isinstance(value, tuple):
        return [_pack(item, arrays) for item in value]
    if not is_dataclass(value):
        return value
    parts = {part.name: getattr(value, part.name) for part in fields(value) if part.metadata.get("stored", True)}
    if isinstance(value, Matcher | EmbeddingSpace):
        del parts["labels"]
    if isinstance(value, Matcher | Term):
        parts["rows"] = np.packbits(np.bincount(value.rows) > 0)
    if isinstance(value, Term):
        parts["kind"] = value.kind.name
        if len(value.rows):
            parts["vectors"] = value.vectors.dtype.name
    return {"type": type(value).__name__} | {name: _pack(part, arrays) for name, part in parts.items()}


def _unpack(value: Any, arrays: Mapping[str, Any], samples: Samples) -> Any:
    if isinstance(value, list):
        return tuple(_unpack(item, arrays, samples) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    made = _TYPES[value.pop("type")]
    parts = {name: _unpack(part, arrays, samples) for name, part in value.items()}
    if made in (Matcher, Term):
        parts["rows"] = np.flatnonzero(np.unpackbits(parts["rows"]))
        if parts["rows"].max(initial=0) >= len(samples.labels):
            raise DamagedModelError
    if made in (Matcher, EmbeddingSpace):
        parts["labels"] = samples.labels[parts["rows"] if made is Matcher else parts["support"].rows]
    if made is Term:
        kinds = {kind.name: kind for kind in samples.kinds.values()}
        if parts["kind"] not in kinds:
            raise DamagedModelError
        parts["kind"] = kinds[parts["kind"]]
        if len(parts["rows"]):
            parts["vectors"] = samples.fetch(parts["kind"].channel, parts["rows"]).astype(parts["vectors"], copy=False)
    return made(**parts)
