"""A comparison as JSON."""

from dataclasses import asdict
from statistics import median
from typing import Any

from .comparison import Comparison, Result

_RATES = ("rank1", "rank5", "members_named", "members_misnamed", "strangers_admitted")


def as_document(comparison: Comparison) -> dict[str, Any]:
    dataset, plan = comparison.dataset, comparison.plan
    return {
        "dataset": {
            "name": dataset.name,
            "people": len(dataset.rows_by_person()),
            "images": len(dataset.images),
            "stranger_images": len(dataset.rows_on("stranger")),
        },
        "protocol": {"name": plan.protocol.value, "description": plan.description, "splits": len(plan.splits)},
        "results": [_result(result) for result in comparison.results],
        "notes": [asdict(note) for note in comparison.notes],
    }


def _result(result: Result) -> dict[str, Any]:
    return {
        "recipe": result.label,
        "view": result.view,
        "parameters": result.recipe.model_dump(),
        "answering": sorted({run.answering for run in result.runs}),
        **{name: asdict(rate) if (rate := getattr(result, name)) else None for name in _RATES},
        "threshold": median(run.threshold for run in result.runs),
        "fit_seconds": result.fit_seconds,
        "probe_seconds": result.probe_seconds,
        "cmc": result.cmc,
        "confused_pairs": [asdict(confusion) for confusion in result.confusions],
        "mistakes": [
            {
                "kind": mistake.kind,
                "probe": mistake.probe.name,
                "nearest": mistake.nearest.name,
                "distance_over_threshold": mistake.distance,
            }
            for mistake in result.mistakes
        ],
    }
