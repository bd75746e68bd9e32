"""Names for the array types that the layers exchange, and operations on rows and on their labels."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def unit_rows(points: Floats) -> Floats:
    return points / np.sqrt(np.vecdot(points, points) + 1e-30)[..., None]


def batch_slices(count: int, size: int) -> list[slice]:
    """Split `count` rows into consecutive batches of at most `size`."""
    return [slice(start, start + size) for start in range(0, count, size)]


def number_people(people: Sequence[Hashable] | Ints) -> Ints:
    """Number the distinct entries from 0, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    entries = people.tolist() if isinstance(people, np.ndarray) else people
    return np.array([numbers.setdefault(person, len(numbers)) for person in entries], np.intp)


def count_people(labels: Ints) -> int:
    return int(np.count_nonzero(np.bincount(labels)))


def rank_within_person(labels: Ints) -> Ints:
    """Return, for each image, how many images of the same person come before it."""
    counts = np.bincount(labels)
    ranks = np.empty(len(labels), np.intp)
    ranks[np.argsort(labels, kind="stable")] = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks


def spread_sample(labels: Ints, size: int, per_person: int) -> Ints:
    """Sample at most `size` sorted indices: `per_person` images of each of some people, and more if there is room.

    The sample is random, with a fixed seed.
    """
    random = np.random.default_rng(0)
    people = number_people(labels)
    shuffled = random.permutation(len(people))
    ranks = np.empty(len(people), np.intp)
    ranks[shuffled] = rank_within_person(people[shuffled])
    person_order = random.permutation(people.max() + 1)[people]
    rounds = np.maximum(ranks, per_person - 1)  # the first round takes `per_person` images, and each later one takes 1
    return np.sort(np.lexsort((ranks, person_order, rounds))[:size])
