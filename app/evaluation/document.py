"""A comparison as JSON."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from statistics import median
from typing import Any

import numpy as np

from .comparison import Evaluation, Result
from .dataset import Dataset
from .metrics import open_set_curve, rates_of
from .protocols import Split
from .runs import ProbeResult, Run


def as_document(comparison: Evaluation) -> dict[str, Any]:
    dataset, plan = comparison.dataset, comparison.plan
    return {
        "dataset": {
            "name": dataset.name,
            "people": len(dataset.rows_by_person()),
            "images": len(dataset.images),
            "stranger_images": len(dataset.rows_on("stranger")),
        },
        "protocol": {"name": plan.protocol.value, "description": plan.description, "splits": len(plan.splits)},
        "splits": [
            {side: [dataset.images[row].name for row in rows] for side, rows in asdict(split).items()}
            for split in plan.splits
        ],
        "results": [_result(result, comparison) for result in comparison.results],
        "notes": [asdict(note) for note in comparison.notes],
    }


def _result(result: Result, comparison: Evaluation) -> dict[str, Any]:
    dataset, splits = comparison.dataset, comparison.plan.splits
    return {
        "recipe": result.label,
        "descriptor": result.descriptor,
        "view": result.view,
        "parameters": result.recipe.model_dump(),
        "answering": sorted({run.answering for run in result.runs}),
        **_scores(result.runs, dataset),
        "fit_seconds": result.fit_seconds,
        "probe_seconds": result.probe_seconds,
        "cmc": result.cmc,
        "open_set": _open_set(result),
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
        "splits": [_split(run, split, dataset) for run, split in zip(result.runs, splits, strict=True)],
    }


def _scores(runs: Sequence[Run], dataset: Dataset) -> dict[str, Any]:
    rates = {name: rate and asdict(rate) for name, rate in rates_of(runs, dataset).items()}
    return rates | {"threshold": median(run.threshold for run in runs)}


def _split(run: Run, split: Split, dataset: Dataset) -> dict[str, Any]:
    """Every recipe's lists follow the split's, so that two recipes can be compared probe by probe."""
    tried = {answer.row: answer for answer in run.strangers}
    strangers = [tried.get(row, ProbeResult(row)) for row in split.strangers]
    return {
        **_scores([run], dataset),
        "fit_seconds": run.fit_seconds,
        "members": {"rank": [answer.rank for answer in run.members], **_answers(run.members)},
        "strangers": _answers(strangers),
    }


def _answers(answers: Sequence[ProbeResult]) -> dict[str, Any]:
    return {
        "distance_over_threshold": _finite(answer.distance for answer in answers),
        "named": [answer.named for answer in answers],
    }


def _open_set(result: Result) -> dict[str, Any] | None:
    if not (result.strangers_admitted and result.members_named):
        return None
    curve = open_set_curve(result.runs)
    corners = np.diff(curve.members_named, prepend=-1) > 0
    corners[-1] = True
    return {name: _finite(values[corners].tolist()) for name, values in curve._asdict().items()}


def _finite(numbers: Iterable[float]) -> list[float | None]:
    """JSON has no infinity."""
    return [number if math.isfinite(number) else None for number in numbers]
