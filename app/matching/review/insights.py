"""What the held-out trials say about a gallery: how well it works, and what its owner should look at."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ...arrays import Ints
from ...features.kinds import CLEAR
from ..calibration.held_out import NOBODY, Trials
from ..matcher import Matcher

Reason = Literal["one_image", "poor_images", "often_unknown"]

_BINS = 30


class Suspect(NamedTuple):
    row: int
    looks_like: int | None
    distance: float


class Pair(NamedTuple):
    first: int
    second: int
    distance: float


class Need(NamedTuple):
    label: int
    reason: Reason


@dataclass(frozen=True)
class Insights:
    """Shares count each person once, and are None when no image could be held out. Each list has the worst first."""

    member_trials: int
    stranger_trials: int
    rank1: float | None
    members_named: float | None
    strangers_named: float | None
    bin_edges: list[float]
    member_counts: list[int]
    stranger_counts: list[int]
    mislabelled: list[Suspect]
    look_alikes: list[Pair]
    needs_photo: list[Need]


def inspect(matcher: Matcher) -> Insights:
    held_out, threshold = matcher.held_out, matcher.threshold
    members, strangers, odd = held_out.members, held_out.true_strangers, held_out.doubts.odd
    correct = members.nearest == members.labels
    named = correct & threshold.admits(members)
    farthest = max(members.distances.max(initial=0), strangers.distances.max(initial=0), threshold.distance, 1e-6)
    edges = np.linspace(0, 1.02 * farthest, _BINS + 1)
    return Insights(
        member_trials=len(members),
        stranger_trials=len(strangers),
        rank1=_share(members, correct),
        members_named=_share(members, named),
        strangers_named=_share(strangers, threshold.admits(strangers)),
        bin_edges=edges.tolist(),
        member_counts=np.histogram(members.distances, edges)[0].tolist(),
        stranger_counts=np.histogram(strangers.distances, edges)[0].tolist(),
        mislabelled=[
            Suspect(odd.rows.item(i), None if odd.nearest[i] == NOBODY else odd.nearest.item(i), odd.distances.item(i))
            for i in np.lexsort((np.where(odd.nearest == NOBODY, -1, 1) * odd.distances, odd.nearest == NOBODY))
        ],
        look_alikes=_look_alikes(matcher),
        needs_photo=_needs(matcher, named),
    )


def look_alike_trials(matcher: Matcher) -> Trials:
    """The images that show another member's face or would pass for them, the nearest first."""
    held_out = matcher.held_out
    close = Trials.joined([held_out.doubts.twins, held_out.strangers[matcher.threshold.admits(held_out.strangers)]])
    return close[close.distances.argsort(kind="stable")]


def _share(trials: Trials, counted: np.ndarray) -> float | None:
    return float(np.average(counted, weights=trials.person_weights)) if len(trials) else None


def _look_alikes(matcher: Matcher) -> list[Pair]:
    """Less those who only share a misfiled picture: merging them would be the wrong cure."""
    close, odd = look_alike_trials(matcher), matcher.held_out.doubts.odd
    close = close[~np.isin(close.pairs, odd[np.isin(odd.rows, matcher.rows)].pairs)]
    firsts = np.sort(np.unique(close.pairs, return_index=True)[1])
    return [Pair(close.labels.item(i), close.nearest.item(i), close.distances.item(i)) for i in firsts]


def _needs(matcher: Matcher, named: np.ndarray) -> list[Need]:
    """Those whom another picture would help, and not a better recipe, a merge or a correction."""
    members, doubts, term = matcher.held_out.members, matcher.held_out.doubts, matcher.space.terms[0]
    counts = np.bincount(matcher.labels)
    needs: dict[Reason, Ints] = {}
    if term.kind.channel.descriptor != "neural":  # a network names a person from one clear picture
        needs["one_image"] = np.flatnonzero(counts == 1)
    elif len(term.rows):
        clear = np.bincount(matcher.labels, term.kind.quality(term.vectors) >= CLEAR)
        needs["poor_images"] = np.flatnonzero((counts > 0) & (clear == 0))
    if (_share(members, named) or 0) >= 0.5:
        failing = np.bincount(members.labels, np.where(named, -1, 1), len(counts)) > 0
        explained = [doubts.odd.labels, doubts.twins.labels, doubts.twins.nearest, *needs.values()]
        needs["often_unknown"] = np.setdiff1d(np.flatnonzero(failing), np.concatenate(explained))
    return [Need(label, reason) for reason, labels in reversed(needs.items()) for label in labels.tolist()]
