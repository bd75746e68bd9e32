"""The stored form of a model: a format version, a CRC-32, and an .npz archive that holds no pickles.

An exact model refers to gallery rows and does not copy their descriptors.
"""

import json
import struct
import zlib
from dataclasses import asdict
from io import BytesIO
from typing import Any

import numpy as np

from ..subspace.axes import Axes
from ..subspace.kernels import Kernel
from .fisher_training import fisher_points
from .held_out import HeldOut, Trials
from .matcher import Matcher
from .recipes import Recipe
from .samples import Samples
from .support import Channel, Support, precise
from .threshold import Threshold
from .training import Model

VERSION = 1
_HEADER = struct.Struct("<4sII")
_MAGIC = b"KFMD"
_SCALARS = ("mode", "answering", "spherical", "share", "screen", "ridge", "fitted_rows")


class DamagedModelError(Exception):
    """The bytes are not a model that this version can serve. It has to be fitted again."""


def dump_model(model: Model) -> bytes:
    arrays: dict[str, Any] = {}
    described = []
    for number, matcher in enumerate(model.matchers.values()):
        arrays |= {f"{number}.{name}": array for name, array in _arrays(matcher).items() if array is not None}
        described.append(
            {name: getattr(matcher, name) for name in _SCALARS}
            | {
                "threshold": asdict(matcher.threshold),
                "held_out": {"people": matcher.held_out.people, "images": matcher.held_out.images},
                "channels": [
                    {"modality": channel.modality, "weight": channel.weight, "kernel": asdict(channel.kernel)}
                    for channel in matcher.support.channels
                ],
            }
        )
    description = json.dumps({"fit_seconds": model.fit_seconds, "matchers": described})
    buffer = BytesIO()
    np.savez(buffer, description=np.array(description), **arrays)
    body = buffer.getbuffer()
    return _HEADER.pack(_MAGIC, VERSION, zlib.crc32(body)) + body


def load_model(data: bytes, recipe: Recipe, samples: Samples) -> Model:
    """`samples` must start with the images that the model was fitted on."""
    if data[: _HEADER.size] != _HEADER.pack(_MAGIC, VERSION, zlib.crc32(memoryview(data)[_HEADER.size :])):
        raise DamagedModelError
    with np.load(BytesIO(data[_HEADER.size :]), allow_pickle=False) as archive:
        description = json.loads(archive["description"].item())
        matchers = {}
        for number, fields in enumerate(description["matchers"]):
            prefix = f"{number}."
            arrays = {name.removeprefix(prefix): archive[name] for name in archive if name.startswith(prefix)}
            if arrays["rows"].max() >= len(samples.labels):
                raise DamagedModelError
            view = tuple(channel["modality"] for channel in fields["channels"])
            matchers[view] = _matcher(fields, arrays, recipe, samples)
    return Model(recipe, matchers, description["fit_seconds"])


def _arrays(matcher: Matcher) -> dict[str, Any]:
    arrays = {
        "rows": matcher.rows,
        "coefficients": matcher.axes.coefficients,
        "origin": matcher.axes.origin,
        "points": matcher.points if matcher.ridge is None else None,
    }
    for name, trials in (("members", matcher.held_out.members), ("strangers", matcher.held_out.strangers)):
        arrays |= {f"{name}.{column}": values for column, values in vars(trials).items()}
    for channel in matcher.support.channels:
        arrays[f"{channel.modality}.landmarks"] = None if matcher.fitted_rows is None else channel.vectors
        arrays[f"{channel.modality}.basis"] = channel.basis
        arrays[f"{channel.modality}.coordinates"] = channel.coordinates
    return arrays


def _matcher(fields: dict[str, Any], arrays: dict[str, Any], recipe: Recipe, samples: Samples) -> Matcher:
    rows, coefficients = arrays["rows"], arrays["coefficients"]
    labels = samples.labels[rows]
    channels = []
    for channel in fields["channels"]:
        modality = channel["modality"]
        kind = samples.kind_of(modality)
        vectors = arrays.get(f"{modality}.landmarks")
        channels.append(
            Channel(
                modality,
                kind,
                channel["weight"],
                Kernel(**channel["kernel"]),
                precise(recipe, kind, samples.fetch(modality, rows)) if vectors is None else vectors,
                arrays.get(f"{modality}.basis"),
                arrays.get(f"{modality}.coordinates"),
            )
        )
    members, strangers = (
        Trials(arrays[f"{name}.rows"], arrays[f"{name}.nearest"], arrays[f"{name}.distances"])
        for name in ("members", "strangers")
    )
    return Matcher(
        rows=rows,
        labels=labels,
        support=Support(tuple(channels)),
        axes=Axes(coefficients, arrays["origin"]),
        points=arrays["points"] if "points" in arrays else fisher_points(coefficients, labels, fields["ridge"]),
        held_out=HeldOut(members, strangers, **fields["held_out"]),
        threshold=Threshold(**fields["threshold"]),
        **{name: fields[name] for name in _SCALARS},
    )
