"""Every method side by side on ORL, trained as the server trains it."""

from dataclasses import replace
from typing import NamedTuple

from ..features.extractor import Extractor
from .comparison import compare
from .dataset import Dataset
from .metrics import Rate, rate_of
from .progress import ShowProgress
from .protocol_name import ProtocolName
from .protocols import make_plan
from .recipe_list import parse_recipes
from .reproduction import ENROLLED

RANDOM_SPLITS = 10
RECIPES = [
    "pca",
    "kpca",
    "kpca:kernel=gaussian,components=null",
    "lda",
    "klda",
    "full-space-kfda:space=null",
    "full-space-kfda:space=range",
    "full-space-kfda",
    "individual-klda",
    "kfda:descriptor=pixels",
    "kfda",
]


class MethodRow(NamedTuple):
    recipe: str
    descriptor: str
    first_five: Rate
    random_splits: Rate


def compare_methods(dataset: Dataset, extractor: Extractor, track: ShowProgress) -> list[MethodRow]:
    first = make_plan(dataset, ProtocolName.FIRST, enrol=ENROLLED)
    random = make_plan(dataset, ProtocolName.RANDOM, enrol=ENROLLED, splits=RANDOM_SPLITS)
    both = replace(random, splits=first.splits + random.splits)
    rows = []
    for result in compare(dataset, both, parse_recipes(RECIPES).recipes, extractor, track=track).results:
        members = [run.members for run in result.runs]
        rates = [rate_of(part, lambda answer: answer.rank == 1, dataset) for part in (members[:1], members[1:])]
        rows.append(MethodRow(result.label, result.descriptor, *filter(None, rates)))
    return rows
