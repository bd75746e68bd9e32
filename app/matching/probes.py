"""From templates to decisions. The server, CompreFace's routes, the library and evaluation all come through here."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..errors import Code, KernelfaceError
from ..features.template import Template
from .decision import Decision, Refusal
from .model import Model, train
from .pipeline import Pipeline
from .samples import FACE, Samples, Vectors, View, kinds_for

_PROBES_AT_A_TIME = 32  # their distances to the largest gallery take 32 MB
_CLOSE_CALL = 0.04  # of the threshold. The mirror image seldom moves a distance by more


def decide(
    model: Model | None,
    probes: Sequence[Template],
    *,
    top_k: int = 1,
    only: int | None = None,
    hidden: Collection[int] = (),
) -> list[Decision]:
    """Match each probe with everyone but the `hidden` labels, or with the label `only`."""
    if model is None:
        raise _nobody_enrolled()
    decisions: dict[int, Decision] = {}
    views = [_view(model, probe, only, hidden) for probe in probes]
    for view in set(views):
        alike = [index for index, own in enumerate(views) if own == view]
        match = partial(model.matchers[view].match, top_k=top_k, only=only, hidden=hidden)
        for start in range(0, len(alike), _PROBES_AT_A_TIME):
            batch = alike[start : start + _PROBES_AT_A_TIME]
            for index, decision in zip(batch, match(_stacked([probes[index] for index in batch], view)), strict=True):
                if "face" in view and probes[index].mirror and _is_close_call(decision):
                    (decision,) = match(_stacked([probes[index].with_mirror()], view))
                refusal = _refusal(probes[index], view) or decision.refusal
                decisions[index] = replace(decision, refusal=refusal, face=probes[index].face, view=view)
    return [decisions[index] for index in range(len(probes))]


def compare(pipeline: Pipeline, reference: Template, probes: Sequence[Template]) -> list[Decision]:
    """Match probes with one face, as a gallery of that alone would. The descriptor's prior is the threshold."""
    if advice := pipeline.extractor.uncalibrated(pipeline.network):
        raise KernelfaceError(Code.NETWORK_UNCALIBRATED, f"Two pictures alone show no threshold. {advice}")
    kinds = kinds_for(pipeline.kinds, [face.box is not None for face in reference.faces])
    decisions = decide(train(pipeline.recipe, Samples.of([0], kinds, _stacked([reference], FACE))), probes)
    refusal = _refusal(reference, FACE)
    return [replace(decision, refusal=refusal or decision.refusal) for decision in decisions]


def _is_close_call(decision: Decision) -> bool:
    return abs(decision.candidates[0].distance - decision.threshold) < _CLOSE_CALL * decision.threshold


def _refusal(probe: Template, view: View) -> Refusal | None:
    """What bars a name, whoever is enrolled."""
    return Refusal.BLANK if probe.blank.intersection(view) else None


def _view(model: Model, probe: Template, only: int | None, hidden: Collection[int]) -> View:
    """What the probe shows, unless its face points to someone whom that view does not know."""
    shown = probe.view
    matcher, by_face = model.matchers.get(shown), model.matchers.get(FACE)
    if matcher and matcher.knows_any_but(hidden) and (only is None or only in matcher.labels):
        if shown == FACE or "face" not in shown or not by_face or by_face.seen == matcher.seen:
            return shown
        if by_face.match(_stacked([probe], FACE), 1, only, hidden)[0].candidates[0].label in matcher.labels:
            return shown
    if not by_face or not by_face.knows_any_but(hidden):
        raise _nobody_enrolled()
    if "face" not in shown:
        raise KernelfaceError(
            Code.EMPTY_GALLERY, "No ear is enrolled to compare with. Enrol faces with ears, or send a face."
        )
    return FACE


def _stacked(probes: Sequence[Template], view: View) -> Vectors:
    channels = [channel for channel in probes[0].vectors if channel.source in view]
    return {channel: np.array([probe.vectors[channel] for probe in probes]) for channel in channels}


def _nobody_enrolled() -> KernelfaceError:
    return KernelfaceError(Code.EMPTY_GALLERY, "Nobody is enrolled. Enrol someone first.")
