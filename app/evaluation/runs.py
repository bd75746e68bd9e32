"""One recipe on one split: train as the server does, and record what it answers to each probe."""

import time
from collections import Counter
from dataclasses import dataclass
from statistics import median

import numpy as np

from ..errors import Code, KernelfaceError
from ..recognition.matcher import Match, Matcher
from ..recognition.recipes import Recipe
from ..recognition.samples import Samples, Vectors, View
from ..recognition.training import train
from .dataset import Dataset, Note
from .protocols import Split
from .readings import Readings

DEEPEST_RANK = 20
_TIMED_PROBES = 5


@dataclass(frozen=True)
class Answer:
    """The defaults are the answer to a probe in which no face was found."""

    row: int
    rank: int | None = None  # of the probe's own person, if among the DEEPEST_RANK nearest
    nearest: int | None = None  # the row of the nearest enrolled image
    distance: float = np.inf  # as a multiple of the threshold, which differs from split to split
    barred: bool = True  # from getting a name at any distance: featureless, or screened out

    @property
    def named(self) -> bool:
        return not self.barred and self.distance <= 1


@dataclass(frozen=True)
class Run:
    members: list[Answer]
    strangers: list[Answer]
    answering: str
    people: int
    images: int
    threshold: float
    fit_seconds: float
    probe_seconds: float | None


def admit(dataset: Dataset, split: Split, readings: Readings) -> tuple[list[int], list[Note]]:
    """The rows that the server would enrol. It takes an image once, for whoever brings it first."""
    first: dict[str, int] = {}
    notes = []
    for row in split.gallery:
        image = dataset.images[row]
        if row in readings.enrolled and (original := first.setdefault(image.digest, row)) != row:
            notes.append(Note("not_enrolled", image.name, f"It is the same image as {dataset.images[original].name}."))
    if not first:
        reasons = Counter(note.detail for note in readings.notes if note.kind == "not_enrolled")
        raise KernelfaceError(Code.NO_USABLE_IMAGE, f"No image could be enrolled. {reasons.most_common(1)[0][0]}")
    return list(first.values()), notes


def run_split(recipe: Recipe, dataset: Dataset, split: Split, readings: Readings) -> dict[View, Run]:
    """`split.gallery` must hold admitted rows only."""
    people = [dataset.images[row].person for row in split.gallery]
    faces = np.array([readings.enrolled[row] for row in split.gallery])
    ears = _vectors(readings, ("ear",), split.gallery)["ear"] if dataset.has_ears else None
    model = train(recipe, Samples.of(people, readings.kind, faces, ears))

    runs = {}
    for view, matcher in model.matchers.items():
        rows = [row for row in split.members + split.strangers if all(row in readings.probes[part] for part in view)]
        answers = {}
        for row, match in zip(rows, matcher.match(_vectors(readings, view, rows), DEEPEST_RANK), strict=True):
            nearest = match.candidates[0]
            answers[row] = Answer(
                row,
                _rank(match, people, dataset.images[row].person),
                split.gallery[nearest.row],
                nearest.distance / matcher.threshold.distance,
                barred=not match.threshold or any(readings.probes[part][row].featureless for part in view),
            )
        runs[view] = Run(
            members=[answers.get(row, Answer(row)) for row in split.members],
            # A stranger with no face is no test of the threshold, and would only flatter it.
            strangers=[answers[row] for row in split.strangers if row in answers],
            answering=matcher.answering,
            people=len(set(people)),
            images=len(people),
            threshold=matcher.threshold.distance,
            fit_seconds=model.fit_seconds,
            probe_seconds=_probe_seconds(matcher, readings, view, rows),
        )
    return runs


def _vectors(readings: Readings, view: View, rows: list[int]) -> Vectors:
    return {modality: np.array([readings.probes[modality][row].vector for row in rows]) for modality in view}


def _rank(match: Match, people: list[str], person: str) -> int | None:
    ranked = [people[candidate.row] for candidate in match.candidates]
    return ranked.index(person) + 1 if person in ranked else None


def _probe_seconds(matcher: Matcher, readings: Readings, view: View, rows: list[int]) -> float | None:
    """From bytes to an answer. Probes are timed singly, as a server meets them: a batch is much cheaper."""
    if not rows:
        return None
    matching = []
    for row in rows[:_TIMED_PROBES]:
        vectors = _vectors(readings, view, [row])
        started = time.perf_counter()
        matcher.match(vectors)
        matching.append(time.perf_counter() - started)
    return median(matching) + median(sum(readings.probes[part][row].seconds for part in view) for row in rows)
