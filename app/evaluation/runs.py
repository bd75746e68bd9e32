"""One recipe on one split: train as the server does, and record what it answers to each probe."""

import time
from collections import Counter
from dataclasses import dataclass
from statistics import median

import numpy as np

from ..enrolment.admission import NOT_SAME_PERSON, Verdict, admit
from ..errors import Code, KernelfaceError
from ..library.recogniser import Recogniser
from ..matching.matcher import Match
from ..matching.probes import Probe
from ..matching.samples import View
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
    stood_in: bool  # whether the descriptors answered, as the method is undefined for this gallery
    people: int
    images: int
    threshold: float
    fit_seconds: float
    probe_seconds: float | None


def admitted(
    recogniser: Recogniser, dataset: Dataset, split: Split, readings: Readings
) -> tuple[list[int], list[Note]]:
    """The rows that the server would enrol, were they sent in one call."""
    usable = [row for row in split.gallery if row in readings.entries]
    verdicts = admit(
        [(dataset.images[row].person, readings.entries[row]) for row in usable], {}, recogniser.main_kind, lambda _: []
    )
    rows, notes, first = [], [], dict[str, str]()
    for row, verdict in zip(usable, verdicts, strict=True):
        name = dataset.images[row].name
        if verdict is Verdict.STRANGER:
            notes.append(Note("not_enrolled", name, NOT_SAME_PERSON))
            continue
        original = first.setdefault(readings.entries[row].portrait.digest, name)
        if verdict.joins:
            rows.append(row)
        else:
            notes.append(Note("not_enrolled", name, f"It is the same image as {original}."))
    if not rows:
        reasons = Counter(note.detail for note in readings.notes + notes if note.kind == "not_enrolled")
        raise KernelfaceError(Code.NO_USABLE_IMAGE, f"No image could be enrolled. {reasons.most_common(1)[0][0]}")
    return rows, notes


def run_split(recogniser: Recogniser, dataset: Dataset, split: Split, readings: Readings) -> dict[View, Run]:
    """`split.gallery` must hold admitted rows only."""
    people = [dataset.images[row].person for row in split.gallery]
    recogniser = recogniser.trained_on(people, [readings.entries[row] for row in split.gallery])
    assert recogniser.model
    rows = [row for row in split.members + split.strangers if row in readings.probes]
    runs = {}
    for view, matcher in recogniser.model.matchers.items():
        probes = [readings.probes[row].showing(view) for row in rows]
        answers = {}
        for row, sighting in zip(rows, recogniser.decide(probes, top_k=DEEPEST_RANK), strict=True):
            nearest = sighting.match.candidates[0]
            answers[row] = Answer(
                row,
                _rank(sighting.match, people, dataset.images[row].person),
                split.gallery[nearest.row],
                nearest.distance / matcher.threshold.distance,
                barred=not sighting.match.threshold,
            )
        runs[view] = Run(
            members=[answers.get(row, Answer(row)) for row in split.members],
            # A stranger with no face is no test of the threshold, and would only flatter it.
            strangers=[answers[row] for row in split.strangers if row in answers],
            answering=matcher.answering,
            stood_in=not matcher.space.dimension,
            people=len(set(people)),
            images=len(people),
            threshold=matcher.threshold.distance,
            fit_seconds=recogniser.model.fit_seconds,
            probe_seconds=median(readings.seconds) + _matching_seconds(recogniser, probes) if probes else None,
        )
    return runs


def _rank(match: Match, people: list[str], person: str) -> int | None:
    ranked = [people[candidate.row] for candidate in match.candidates]
    return ranked.index(person) + 1 if person in ranked else None


def _matching_seconds(recogniser: Recogniser, probes: list[Probe]) -> float:
    """Probes are timed singly, as a server meets them: a batch is much cheaper."""
    seconds = []
    for probe in probes[:_TIMED_PROBES]:
        started = time.perf_counter()
        recogniser.decide([probe])
        seconds.append(time.perf_counter() - started)
    return median(seconds)
