"""From a Python program's arguments to a recipe, with the networks that it needs."""

import sys
import warnings
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ..errors import KernelfaceError
from ..features.extractor import Extractor
from ..matching.pipeline import Pipeline
from ..matching.recipes.catalogue import default_recipe, recipe_named
from ..networks import download, weights
from ..settings import Settings


def choose(name: str | None, parameters: Mapping[str, Any], settings: Settings) -> Pipeline:
    """Without a name, the recipe is the one that a server's new gallery would get."""
    recipe = recipe_named(name or default_recipe(has_networks=True).recipe, parameters)
    extractor = Extractor(settings)
    if recipe.needs_networks:
        cause = fetch_networks(settings)
        if not name and not extractor.has_networks:
            warnings.warn(
                f"{cause} So the recipe is kfda, which suits face crops but names few people from ordinary photos. "
                "Run `kernelface weights pull`, or ask for kfda by name.",
                stacklevel=3,
            )
            recipe = recipe_named(default_recipe(has_networks=False).recipe, parameters)
    pipeline = Pipeline.of(extractor, recipe)
    if advice := extractor.uncalibrated(pipeline.network):
        warnings.warn(advice, stacklevel=3)
    return pipeline


def settings_with(weights: str | PathLike[str] | None) -> Settings:
    return Settings() if weights is None else Settings(weights=Path(weights).expanduser())


def fetch_networks(settings: Settings) -> str:
    """As a server's first start does. Returns what to say if they are still missing."""
    try:
        if download.may_download() and weights.lacking(files := weights.needed(settings), settings.weights_folders):
            print("kernelface: downloading the face networks (11 MB, once).", file=sys.stderr)
            download.fetch(files, settings)
    except KernelfaceError as error:
        return error.detail
    return "The face networks are missing."
