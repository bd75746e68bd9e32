"""From a folder and a user's choices to an evaluation, for the command and for Python programs."""

from collections.abc import Sequence
from pathlib import Path

from ..enrolment.folders import NameFrom
from ..features.extractor import Extractor
from ..matching.recipes.catalogue import default_recipe
from .comparison import Evaluation, compare
from .dataset import read_dataset
from .progress import ShowProgress, untracked
from .protocol_name import ProtocolName
from .protocols import make_plan
from .recipe_list import parse_recipes

WITHOUT_NETWORKS = "The networks are not here, so this measures kfda. `kernelface weights pull` gets them."


def evaluate_folder(
    folder: Path,
    extractor: Extractor,
    *,
    recipes: Sequence[str],
    descriptors: Sequence[str],
    protocol: ProtocolName | None,
    enrol: int | None,
    splits: int,
    seed: int,
    stranger_percent: float,
    name_from: NameFrom | None,
    cropped: bool,
    ears: Path | None,
    track: ShowProgress = untracked,
) -> Evaluation:
    # With the networks, the usual recipe has no choice of descriptor.
    usual = default_recipe(has_networks=extractor.has_networks and not descriptors).recipe
    chosen, sweeps = parse_recipes(recipes or [usual], descriptors=descriptors, has_networks=extractor.has_networks)
    dataset = read_dataset(folder, ears, track, name_from)
    plan = make_plan(dataset, protocol, enrol=enrol, splits=splits, seed=seed, stranger_share=stranger_percent / 100)
    return compare(dataset, plan, chosen, extractor, sweeps=sweeps, cropped=cropped, track=track)
