"""A comparison as a table: a row for each result, with plain numbers."""

import csv
from io import StringIO
from typing import Any

from ..subspace.kernels import ignored_by
from .comparison import Evaluation, Result
from .metrics import RATES


def as_records(comparison: Evaluation) -> list[dict[str, Any]]:
    """All have the same keys. A parameter that a recipe lacks is None."""
    results = comparison.results
    figures, parameters = [_figures(result) for result in results], [_parameters(result) for result in results]
    empty = {key: None for row in figures + parameters for key in row}
    return [empty | own | chosen for own, chosen in zip(figures, parameters, strict=True)]


def as_csv(comparison: Evaluation) -> str:
    """It holds no name of a person or a file, so no cell can be taken for a formula."""
    records, text = as_records(comparison), StringIO()
    writer = csv.DictWriter(text, list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def _figures(result: Result) -> dict[str, object]:
    row: dict[str, object] = {
        "recipe": result.label,
        "method": result.recipe.recipe,
        "descriptor": result.descriptor,
        "view": result.view,
    }
    for name in RATES:
        rate = getattr(result, name)
        row |= {name: rate and rate.rate, f"{name}_spread": rate and rate.spread, f"{name}_total": rate and rate.total}
    return row | {"fit_seconds": result.fit_seconds, "probe_seconds": result.probe_seconds}


def _parameters(result: Result) -> dict[str, object]:
    return result.recipe.model_dump(exclude={"recipe", "descriptor", "modalities", *ignored_by(result.recipe.kernel)})
