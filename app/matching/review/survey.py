"""Find what contradicts its name in a gallery of embeddings, at a bounded cost."""

from dataclasses import replace

import numpy as np

from ...arrays import Floats, Ints, unit_rows
from ...features.kinds import CLEAR, Kind
from ...features.priors import effective_size
from ..calibration.held_out import NOBODY, Findings, Trials
from ..spaces.support import Term
from .findings import Neighbours, examine, trusted
from .misfits import MOST_COMPARED

_RARE = 0.01  # of strangers
_PAIRS_AT_A_TIME = 1_000_000
_MOST_PEOPLE_SPLIT = 300  # the latest


def survey(term: Term, labels: Ints, pairs: int) -> Findings:
    """Compare as many images with all the others as `pairs` allows: first the suspects, and then the latest."""
    spread = _distances_to_first(term, labels)
    suspects = np.isin(labels, labels[spread > term.kind.prior.radius])
    order = np.concatenate([np.flatnonzero(suspects)[::-1], np.flatnonzero(~suspects)[::-1]])
    positions = np.sort(order[: max(pairs // len(labels), 1)])
    parts = np.array_split(positions, 1 + len(positions) * len(labels) // _PAIRS_AT_A_TIME)
    neighbours = Neighbours.joined([_neighbours(term, labels, part) for part in parts if len(part)])
    findings = examine(neighbours, term.kind.prior, np.bincount(labels))
    if not term.kind.prior.decisive:
        return findings
    remaining = np.flatnonzero(suspects & trusted(term.rows, labels, findings))
    return replace(
        findings,
        mislabelled=Trials.joined([findings.mislabelled, *_outsiders(term, labels, remaining, findings.duplicates)]),
    )


def _distances_to_first(term: Term, labels: Ints) -> Floats:
    """From each image to its person's first."""
    first = np.empty(labels.max() + 1, np.intp)
    first[labels[::-1]] = np.arange(len(labels))[::-1]
    later, distances = np.flatnonzero(first[labels] != np.arange(len(labels))), np.zeros(len(labels))
    for part in np.array_split(later, 1 + len(later) // 4_000):
        apart = unit_rows(term.vectors[part]) - unit_rows(term.vectors[first[labels[part]]])
        distances[part] = np.linalg.norm(apart, axis=1)
    return distances


def _neighbours(term: Term, labels: Ints, positions: Ints) -> Neighbours:
    probes, clear = term.vectors[positions], term.clarity >= CLEAR
    squared, poor = term.squared_distances(probes), np.ix_(~clear[positions], ~clear)
    squared[poor] = np.maximum(squared[poor], term.kind.prior.radius**2)  # poor faces resemble each other
    squared[np.arange(len(positions)), positions] = np.inf
    found = Neighbours.of(term.rows[positions], labels[positions], squared, labels)
    comparable = clear[positions] & (np.bincount(labels, clear)[labels[positions]] > 1)
    # Where strangers come nearer than the prior says, another member must come as much nearer to be the same face.
    size = effective_size(np.bincount(labels))
    stretch = term.kind.prior.at(_RARE, size) / term.kind.radii(probes, _RARE, size)
    others = replace(found.others, distances=found.others.distances * stretch)
    return replace(found, others=others, own=np.where(comparable, found.own, np.nan))


def _outsiders(term: Term, labels: Ints, suspects: Ints, duplicates: Trials) -> list[Trials]:
    """Clear pictures that are not linked to most of their person's. Several of them may vouch for each other."""
    suspects, distances = suspects[term.clarity[suspects] >= CLEAR], np.zeros(len(labels))
    for label in np.unique(labels[suspects])[-_MOST_PEOPLE_SPLIT:]:
        own = suspects[labels[suspects] == label][-MOST_COMPARED:]
        distances[own] = _distances_to_majority(term.kind, term.vectors[own])
    outsiders = Trials(term.rows, labels, np.full(len(labels), NOBODY), distances, distances)[distances > 0]
    return [duplicates[np.isin(duplicates.rows, outsiders.rows)], outsiders[~np.isin(outsiders.rows, duplicates.rows)]]


def _distances_to_majority(kind: Kind, pictures: Floats) -> Floats:
    """Zero within the largest group that is linked by near pictures. Of equal ones, that is the earliest."""
    if len(pictures) < 2:
        return np.zeros(len(pictures))
    distances = kind.distances(pictures, pictures)
    alike, groups = distances <= kind.prior.apart_from(len(pictures) - 1), np.arange(len(pictures))
    while not np.array_equal(groups, joined := np.where(alike, groups, len(groups)).min(axis=1)):
        groups = joined
    majority = groups == np.bincount(groups).argmax()
    return np.where(majority, 0, distances[:, majority].min(axis=1))
