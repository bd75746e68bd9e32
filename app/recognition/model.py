"""The list of recipes, a gallery's model under any of them, and the model's stored form."""

import json
import struct
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from io import BytesIO
from threading import Lock
from typing import Annotated, Any, get_args

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from ..errors import Code, KernelfaceError
from ..subspace.axes import Axes
from ..subspace.kernels import Kernel
from ..subspace.local_fisher import LocalFisher
from .calibration import Findings, HeldOut, Threshold, Trials
from .descriptors import Modalities, Samples
from .fisher import FisherSpace, NystromSpace
from .hybrid import EmbeddingSpace, FusedSpace, ViewCohort
from .paper_recipes import FullSpaceKfdaRecipe, IndividualKldaRecipe, KldaRecipe, KpcaRecipe, LdaRecipe, PcaRecipe
from .recipes import HybridRecipe, KfdaRecipe, NeuralRecipe, Recipe
from .spaces import AxesSpace, DescriptorSpace, Matcher, Support, Term

_RecipeUnion = (
    HybridRecipe
    | KfdaRecipe
    | NeuralRecipe
    | KpcaRecipe
    | PcaRecipe
    | LdaRecipe
    | KldaRecipe
    | IndividualKldaRecipe
    | FullSpaceKfdaRecipe
)

AnyRecipe = Annotated[_RecipeUnion, Field(discriminator="recipe")]
RECIPES: dict[str, type[Recipe]] = {
    get_args(recipe.model_fields["recipe"].annotation)[0]: recipe for recipe in get_args(_RecipeUnion)
}
_PARSER: TypeAdapter[Recipe] = TypeAdapter(AnyRecipe)

# Raise this when a stored class or one of its fields changes, even in name. Older models are then fitted again.
VERSION = 8
_HEADER = struct.Struct("<4sII")  # magic, version, CRC-32 of the rest
_LENGTH = struct.Struct("<I")  # the archive's, in bytes
_BLOCK_BYTES = 2**14  # padding to this size gives successive models the same length, so SQLite overwrites in place
_MAGIC = b"KFMD"
_loading = Lock()  # NumPy parses headers with `ast`, which fails now and then in two threads of an early Python 3.11
_SPACES = (AxesSpace, DescriptorSpace, EmbeddingSpace, FisherSpace, FusedSpace, NystromSpace)
_PARTS = (Axes, Findings, HeldOut, Kernel, LocalFisher, Matcher, Support, Term, Threshold, Trials, ViewCohort)
_TYPES = {part.__name__: part for part in (*_SPACES, *_PARTS)}


def parse_recipe(fields: dict[str, Any]) -> Recipe:
    return _PARSER.validate_python(fields)


def recipe_named(name: str, parameters: Mapping[str, Any]) -> Recipe:
    """Build a recipe from a user's input, with a readable error for each kind of mistake."""
    if name not in RECIPES:
        raise KernelfaceError(Code.INVALID_REQUEST, f"There is no recipe {name}. Choose from {', '.join(RECIPES)}.")
    if unknown := [key for key in parameters if key not in RECIPES[name].model_fields]:
        known = ", ".join(sorted(RECIPES[name].model_fields.keys() - {"recipe"}))
        raise KernelfaceError(Code.INVALID_REQUEST, f"The recipe {name} has no parameter {unknown[0]}. It has {known}.")
    try:
        return parse_recipe({**parameters, "recipe": name})
    except ValidationError as error:
        problems = "; ".join(f"{fault['loc'][1]}={fault['input']}: {fault['msg']}" for fault in error.errors())
        raise KernelfaceError(Code.INVALID_REQUEST, f"In the recipe {name}, {problems}.") from None


def default_recipe(*, has_networks: bool) -> Recipe:
    """Return the recipe for a new gallery."""
    return HybridRecipe(recipe="hybrid") if has_networks else KfdaRecipe(recipe="kfda")


@dataclass(frozen=True, eq=False)
class Model:
    """A gallery's matchers: one for faces and, if it has ears, one for ears and one for both."""

    matchers: Mapping[Modalities, Matcher]
    fit_seconds: float


def train(recipe: Recipe, samples: Samples, earlier: Model | None = None) -> Model:
    """Fit a model. `earlier` is the same recipe's model of a prefix of the samples, and only saves time."""
    recipe.check_size(len(samples.labels))
    started = time.perf_counter()
    known = earlier.matchers if earlier else {}
    try:
        matchers = {view: recipe.fit(samples, view, known.get(view)) for view in samples.views}
    except (np.linalg.LinAlgError, ArithmeticError, ValueError, MemoryError) as error:
        raise KernelfaceError(
            Code.FIT_FAILED,
            f"The model could not be fitted ({type(error).__name__}). Give it more regularisation, or another recipe.",
        ) from error
    return Model(matchers, time.perf_counter() - started)


def extend(recipe: Recipe, model: Model, samples: Samples) -> Model | None:
    """Add the samples that were appended since `model` was fitted. Returns None if that needs a new fit."""
    if list(model.matchers) != samples.views:
        return None
    matchers = {}
    for view, matcher in model.matchers.items():
        unchanged = len(samples.rows_of(view)) == matcher.seen
        if (extended := matcher if unchanged else recipe.extend(matcher, samples, view)) is None:
            return None
        matchers[view] = extended
    return replace(model, matchers=matchers)


def extend_or_train(recipe: Recipe, samples: Samples, earlier: Model | None) -> tuple[Model, bool]:
    """Extend `earlier` if possible, and otherwise train. Also returns whether a new fit was needed."""
    extended = earlier and extend(recipe, earlier, samples)
    return (extended, False) if extended else (train(recipe, samples, earlier), True)


class DamagedModelError(Exception):
    """The bytes are not a model that this version can serve. It has to be fitted again."""


def dump_model(model: Model) -> bytes:
    """Serialise a model as a header and an .npz archive, without pickles.

    The model's tree of dataclasses becomes JSON, which names each class and array. Gallery rows are stored as one
    bit each, and their descriptors and labels are not copied.
    """
    arrays: dict[str, Any] = {}
    description = json.dumps([model.fit_seconds, _pack(tuple(model.matchers.items()), arrays)])
    buffer = BytesIO()
    np.savez(buffer, description=np.array(description), **arrays)
    archive = buffer.getbuffer()
    body = b"".join([_LENGTH.pack(len(archive)), archive, bytes(-len(archive) % _BLOCK_BYTES)])
    return _HEADER.pack(_MAGIC, VERSION, zlib.crc32(body)) + body


def load_model(data: bytes, samples: Samples) -> Model:
    """Load a model. `samples` must start with the images that the model was fitted on."""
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
    cls = _TYPES[value.pop("type")]
    parts = {name: _unpack(part, arrays, samples) for name, part in value.items()}
    if cls in (Matcher, Term):
        parts["rows"] = np.flatnonzero(np.unpackbits(parts["rows"]))
        if parts["rows"].max(initial=0) >= len(samples.labels):
            raise DamagedModelError
    if cls in (Matcher, EmbeddingSpace):
        parts["labels"] = samples.labels[parts["rows"] if cls is Matcher else parts["support"].rows]
    if cls is Term:
        kinds = {kind.name: kind for kind in samples.kinds.values()}
        if parts["kind"] not in kinds:
            raise DamagedModelError
        parts["kind"] = kinds[parts["kind"]]
        if len(parts["rows"]):
            parts["vectors"] = samples.fetch(parts["kind"].channel, parts["rows"]).astype(parts["vectors"], copy=False)
    return cls(**parts)
