"""The list of recipes, a gallery's model under any of them, and the model's stored form."""

import json
import struct
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from io import BytesIO
from threading import Lock
from typing import Annotated, Any, get_args

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from ..errors import Code, KernelfaceError
from ..subspace.feature_space import Axes, Kernel
from ..subspace.local_fisher import LocalFisher
from .calibration import HeldOut, Threshold, Trials
from .descriptors import Modalities, Samples
from .hybrid import EmbeddingSpace, FusedSpace, HybridRecipe, NeuralRecipe
from .kfda import FisherSpace, KfdaRecipe, NystromSpace
from .recipes import FullSpaceKfdaRecipe, IndividualKldaRecipe, KldaRecipe, KpcaRecipe, LdaRecipe, PcaRecipe, Recipe
from .spaces import MAX_COPIED_ROWS, AxesSpace, Matcher, Space, Term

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
VERSION = 9
_HEADER = struct.Struct("<4sII")  # magic, version, CRC-32 of the rest
_BLOCK_BYTES = 2**14  # padding to this size gives successive models the same length, so SQLite overwrites in place
_MAGIC = b"KFMD"
_loading = Lock()  # NumPy parses headers with `ast`, which fails now and then in two threads of an early Python 3.11
_SPACES = (Space, AxesSpace, EmbeddingSpace, FisherSpace, FusedSpace, NystromSpace)
_PARTS = (Axes, HeldOut, Kernel, LocalFisher, Matcher, Term, Threshold, Trials)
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
    earlier_matchers = earlier.matchers if earlier else {}
    try:
        matchers = {shown: recipe.fit(samples, shown, earlier_matchers.get(shown)) for shown in samples.modality_sets}
    except (np.linalg.LinAlgError, ArithmeticError, ValueError, MemoryError) as error:
        raise KernelfaceError(
            Code.FIT_FAILED,
            f"The model could not be fitted ({type(error).__name__}). Give it more regularisation, or another recipe.",
        ) from error
    return Model(matchers, time.perf_counter() - started)


def extend(recipe: Recipe, model: Model, samples: Samples) -> Model | None:
    """Add the samples that were appended since `model` was fitted. Returns None if that needs a new fit."""
    if list(model.matchers) != samples.modality_sets:
        return None
    matchers = {}
    for modalities, matcher in model.matchers.items():
        unchanged = len(samples.rows_of(modalities)) == matcher.image_count
        if (extended := matcher if unchanged else recipe.extend(matcher, samples, modalities)) is None:
            return None
        matchers[modalities] = extended
    return replace(model, matchers=matchers)


def extend_or_train(recipe: Recipe, samples: Samples, earlier: Model | None) -> tuple[Model, bool]:
    """Extend `earlier` if possible, and otherwise train. Also returns whether a new fit was needed."""
    extended = earlier and extend(recipe, earlier, samples)
    return (extended, False) if extended else (train(recipe, samples, earlier), True)


class DamagedModelError(Exception):
    """The bytes are not a model that this version can serve. It has to be fitted again."""


def dump_model(model: Model) -> bytes:
    """Serialise a model, without pickles, as a header and a series of .npy arrays.

    The first array is JSON, which describes the model's tree of dataclasses. The tree's arrays follow in order.
    """
    arrays = []

    def encode(value: Any) -> dict[str, Any]:
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"type": "array"}
        return {"type": type(value).__name__, **_stored_fields(value)}

    tree = json.dumps([model.fit_seconds, list(model.matchers.items())], default=encode)
    body = BytesIO()
    for array in (np.array(tree), *arrays):
        np.save(body, array, allow_pickle=False)
    body.write(bytes(-body.tell() % _BLOCK_BYTES))
    return _HEADER.pack(_MAGIC, VERSION, zlib.crc32(body.getbuffer())) + body.getbuffer()


def load_model(data: bytes, samples: Samples) -> Model:
    """Load a model. `samples` must start with the images that the model was fitted on."""
    stream = BytesIO(data)
    if stream.read(_HEADER.size) != _HEADER.pack(_MAGIC, VERSION, zlib.crc32(memoryview(data)[_HEADER.size :])):
        raise DamagedModelError

    def decode(stored: dict[str, Any]) -> Any:
        name = stored.pop("type")
        return np.load(stream, allow_pickle=False) if name == "array" else _restore(_TYPES[name], stored, samples)

    with _loading:
        fit_seconds, matchers = json.loads(np.load(stream, allow_pickle=False).item(), object_hook=decode)
    return Model({tuple(modalities): matcher for modalities, matcher in matchers}, fit_seconds)


def _stored_fields(value: Any) -> dict[str, Any]:
    """Return a dataclass's fields. Gallery rows become one bit each, and their labels and descriptors are left out."""
    stored = {part.name: getattr(value, part.name) for part in fields(value) if part.metadata.get("stored", True)}
    if isinstance(value, Matcher | Term):
        stored["rows"] = np.packbits(np.bincount(value.rows) > 0)
        del stored["labels"]
    if isinstance(value, Term):
        stored["kind"] = value.kind.name
        if len(value.rows):
            stored["matrix"] = value.matrix.dtype.name
    return stored


def _restore(cls: type, stored: dict[str, Any], samples: Samples) -> Any:
    """Rebuild a dataclass from its `_stored_fields`, and from the samples."""
    if cls in (Matcher, Term):
        rows = np.flatnonzero(np.unpackbits(stored["rows"]))
        if rows.max(initial=0) >= len(samples.labels):
            raise DamagedModelError
        stored |= {"rows": rows, "labels": samples.labels[rows]}
    if cls is Term:
        kinds = {kind.name: kind for kind in samples.kinds.values()}
        if stored["kind"] not in kinds:
            raise DamagedModelError
        kind = stored["kind"] = kinds[stored["kind"]]
        if kind.channel.from_network and MAX_COPIED_ROWS < len(rows) < len(samples.labels):  # as in `Term.subset`
            stored["positions"], rows = rows, np.arange(len(samples.labels))
        if len(rows):
            stored["matrix"] = samples.fetch(kind.channel, rows).astype(stored["matrix"], copy=False)
    return cls(**stored)
