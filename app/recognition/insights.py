"""What the held-out trials say about a gallery: how well it works, and what its owner should look at."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Ints
from .matcher import Matcher

MOST_LISTED = 50
_BINS = 30


class Suspect(NamedTuple):
    row: int
    looks_like: int
    distance: float


class Pair(NamedTuple):
    first: int
    second: int
    distance: float


class Need(NamedTuple):
    label: int
    reason: Literal["one_image", "often_unknown"]


@dataclass(frozen=True)
class Insights:
    """Shares are None when no image could be held out. Each list has the worst first."""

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


def inspect(matcher: Matcher, labels: Ints) -> Insights:
    """`labels` are those of the whole gallery."""
    members, strangers = matcher.held_out.members, matcher.held_out.strangers
    threshold = matcher.threshold.distance
    correct = members.nearest == labels[members.rows]
    within = members.distances <= threshold

    # Held out, a mislabelled image is confidently someone else's.
    wrong = np.flatnonzero(~correct & within)
    wrong = wrong[members.distances[wrong].argsort()][:MOST_LISTED]
    mislabelled = [Suspect(members.rows.item(i), members.nearest.item(i), members.distances.item(i)) for i in wrong]

    # Two people look alike if one would pass for the other, or is as near as members usually are to themselves.
    usual = float(np.median(members.distances[correct])) if correct.any() else 0.0
    pairs: dict[frozenset[int], Pair] = {}
    close = np.flatnonzero(strangers.distances <= max(threshold, usual))
    for i in close[strangers.distances[close].argsort()]:
        pair = Pair(labels.item(strangers.rows[i]), strangers.nearest.item(i), strangers.distances.item(i))
        pairs.setdefault(frozenset(pair[:2]), pair)

    counts = np.bincount(labels)
    tried = np.bincount(labels[members.rows], minlength=len(counts))
    named = np.bincount(labels[members.rows[correct & within]], minlength=len(counts))
    needs = [Need(label, "one_image") for label in np.flatnonzero(counts == 1).tolist()]
    needs += [Need(label, "often_unknown") for label in np.flatnonzero(2 * named < tried).tolist()]

    farthest = max(members.distances.max(initial=0), strangers.distances.max(initial=0), threshold, 1e-6)
    edges = np.linspace(0, 1.02 * farthest, _BINS + 1)
    return Insights(
        member_trials=len(members.rows),
        stranger_trials=len(strangers.rows),
        rank1=float(correct.mean()) if len(correct) else None,
        members_named=float((correct & within).mean()) if len(correct) else None,
        strangers_named=float(np.mean(strangers.distances <= threshold)) if len(strangers.rows) else None,
        bin_edges=edges.tolist(),
        member_counts=np.histogram(members.distances, edges)[0].tolist(),
        stranger_counts=np.histogram(strangers.distances, edges)[0].tolist(),
        mislabelled=mislabelled,
        look_alikes=list(pairs.values())[:MOST_LISTED],
        needs_photo=needs[:MOST_LISTED],
    )
