"""Train one recipe on one split as the server does, and record its answer to each probe."""

import time
from collections import Counter
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from ..errors import Code, KernelfaceError
from ..gallery.enrolment import NOT_SAME_PERSON, Action, MemoryGallery, PreparedImage, plan_enrolment
from ..imaging.sample import take_sample
from ..recognition.descriptors import Template, View
from ..recognition.model import Model, train
from ..recognition.pipeline import Pipeline, decide
from ..recognition.spaces import Decision
from .dataset import Dataset, Note, ShowProgress
from .protocols import Split, SplitPlan

DEEPEST_RANK = 20
_TIMED_PROBES = 5


@dataclass(frozen=True, eq=False)
class ExtractedImages:
    """By row of the data set. A row is absent where the server would refuse the image."""

    offers: dict[int, PreparedImage] = field(default_factory=dict)
    probes: dict[int, Template] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)  # from a probe's bytes to its descriptors
    notes: list[Note] = field(default_factory=list)


def extract_images(
    dataset: Dataset, plan: SplitPlan, pipeline: Pipeline, *, cropped: bool, track: ShowProgress
) -> ExtractedImages:
    enrolled = {row for split in plan.splits for row in split.gallery}
    probed = {row for split in plan.splits for row in split.members + split.strangers}
    readings = ExtractedImages()
    for row in track(sorted(enrolled | probed), "Describing faces"):
        image = dataset.images[row]
        face, ear = image.path.read_bytes(), image.ear.read_bytes() if image.ear else None
        if row in enrolled:
            try:
                sample = take_sample(face, pipeline.extractor.detector, ear=ear, cropped=cropped)
                readings.offers[row] = PreparedImage(image.name, image.person, sample, pipeline.extract_stored(sample))
            except KernelfaceError as error:
                readings.notes.append(Note("not_enrolled", image.name, _reason(error, cropped)))
        if row in probed:
            try:
                started = time.perf_counter()
                readings.probes[row] = pipeline.probe(face, ear, cropped=cropped)
                readings.seconds.append(time.perf_counter() - started)
            except KernelfaceError as error:
                readings.notes.append(Note("no_face", image.name, _reason(error, cropped)))
    return readings


def _reason(error: KernelfaceError, cropped: bool) -> str:
    """Research sets often come as tight crops, in which a detector sees no head."""
    if error.code == Code.NO_FACE and not cropped:
        return f"{error.detail} If the images are already face crops, add --cropped."
    return error.detail


@dataclass(frozen=True)
class ProbeResult:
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
    members: list[ProbeResult]
    strangers: list[ProbeResult]
    answering: str
    stood_in: bool  # whether the descriptors answered, as the method is undefined for this gallery
    people: int
    images: int
    threshold: float
    fit_seconds: float
    probe_seconds: float | None


def admitted(pipeline: Pipeline, split: Split, readings: ExtractedImages) -> tuple[list[int], list[Note]]:
    """The rows that the server would enrol, were they sent in one call."""
    offers = {row: readings.offers[row] for row in split.gallery if row in readings.offers}
    plan = plan_enrolment(list(offers.values()), MemoryGallery(pipeline), pipeline.main_kind)
    originals = {offer.sample.digest: offer.image for offer in plan.offers(Action.ADD)}
    strangers = {file.image for file in plan.skipped if file.code is Code.NOT_SAME_PERSON}
    rows, notes = [], []
    for row, offer in offers.items():
        if offer.image in strangers:
            notes.append(Note("not_enrolled", offer.image, NOT_SAME_PERSON))
        elif (original := originals[offer.sample.digest]) != offer.image:
            notes.append(Note("not_enrolled", offer.image, f"It is the same image as {original}."))
        else:
            rows.append(row)
    if not rows:
        reasons = Counter(note.detail for note in readings.notes + notes if note.kind == "not_enrolled")
        raise KernelfaceError(Code.NO_USABLE_IMAGE, f"No image could be enrolled. {reasons.most_common(1)[0][0]}")
    return rows, notes


def run_split(pipeline: Pipeline, dataset: Dataset, split: Split, readings: ExtractedImages) -> dict[View, Run]:
    """`split.gallery` must hold admitted rows only."""
    people = [dataset.images[row].person for row in split.gallery]
    offers = (readings.offers[row] for row in split.gallery)
    album = MemoryGallery(pipeline, ((offer.person, offer.sample, offer.vectors) for offer in offers))
    model = train(pipeline.recipe, album.training_samples())
    rows = [row for row in split.members + split.strangers if row in readings.probes]
    runs = {}
    for view, matcher in model.matchers.items():
        probes = [readings.probes[row].showing(view) for row in rows]
        answers = {}
        for row, decision in zip(rows, decide(model, probes, top_k=DEEPEST_RANK), strict=True):
            nearest = decision.candidates[0]
            answers[row] = ProbeResult(
                row,
                _rank(decision, people, dataset.images[row].person),
                split.gallery[nearest.row],
                nearest.distance / matcher.threshold.distance,
                barred=decision.refusal is not None,
            )
        runs[view] = Run(
            members=[answers.get(row, ProbeResult(row)) for row in split.members],
            # A stranger with no face is no test of the threshold, and would only flatter it.
            strangers=[answers[row] for row in split.strangers if row in answers],
            answering=matcher.answering,
            stood_in=not matcher.space.dimension,
            people=len(set(people)),
            images=len(people),
            threshold=matcher.threshold.distance,
            fit_seconds=model.fit_seconds,
            probe_seconds=median(readings.seconds) + _matching_seconds(model, probes) if probes else None,
        )
    return runs


def _rank(decision: Decision, people: list[str], person: str) -> int | None:
    ranked = [people[candidate.row] for candidate in decision.candidates]
    return ranked.index(person) + 1 if person in ranked else None


def _matching_seconds(model: Model, probes: list[Template]) -> float:
    """Probes are timed singly, as a server meets them: a batch is much cheaper."""
    seconds = []
    for probe in probes[:_TIMED_PROBES]:
        started = time.perf_counter()
        decide(model, [probe])
        seconds.append(time.perf_counter() - started)
    return median(seconds)
