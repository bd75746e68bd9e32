"""Train one recipe on one split as the server does, and record its answer to each probe."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from ..errors import Code, KernelfaceError
from ..gallery.enrolment import NOT_SAME_PERSON, Action, MemoryGallery, PreparedImage, plan_enrolment
from ..imaging.sample import take_sample
from ..recognition.descriptors import Template, View
from ..recognition.model import Model, train
from ..recognition.pipeline import Pipeline, decide
from .dataset import Dataset, Note, ShowProgress
from .protocols import Split

MAX_RANK = 20  # the length of the CMC curve
_TIMED_PROBES = 5


@dataclass(frozen=True, eq=False)
class ExtractedImages:
    """Descriptors by row of the data set. An image that the server would refuse has a note instead."""

    enrolled: dict[int, PreparedImage] = field(default_factory=dict)
    probes: dict[int, Template] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)  # for each probe, from its bytes to its descriptors
    notes: list[Note] = field(default_factory=list)


@dataclass(frozen=True)
class ProbeResult:
    """A model's answer to one probe. The defaults describe a probe in which no face was found."""

    row: int
    rank: int | None = None  # of the probe's own person, or None beyond MAX_RANK
    nearest: int | None = None  # the row of the nearest enrolled image
    distance: float = np.inf  # as a multiple of the threshold, which differs from split to split
    refused: bool = True  # the probe gets no name at any threshold, for example because it is blank

    @property
    def named(self) -> bool:
        return not self.refused and self.distance <= 1


@dataclass(frozen=True)
class Run:
    """One method's answers on one split."""

    members: list[ProbeResult]
    strangers: list[ProbeResult]
    answering: str  # the method that answered, in words
    fallback: bool  # the method is undefined for this gallery, so the nearest descriptor answered
    people: int
    threshold: float
    fit_seconds: float
    probe_seconds: float | None


def extract_images(
    dataset: Dataset, splits: Sequence[Split], pipeline: Pipeline, *, cropped: bool, track: ShowProgress
) -> ExtractedImages:
    """Compute each image's descriptors once, for all the splits."""
    enrolled = {row for split in splits for row in split.gallery}
    probed = {row for split in splits for row in split.members + split.strangers}
    extracted = ExtractedImages()
    for row in track(sorted(enrolled | probed), "Describing faces"):
        image = dataset.images[row]
        face, ear = image.path.read_bytes(), image.ear.read_bytes() if image.ear else None
        if row in enrolled:
            try:
                sample = take_sample(face, pipeline.extractor.detector, ear=ear, cropped=cropped)
                vectors = pipeline.extract_stored(sample)
                extracted.enrolled[row] = PreparedImage(image.name, image.person, sample, vectors)
            except KernelfaceError as error:
                extracted.notes.append(Note("not_enrolled", image.name, _explain(error, cropped)))
        if row in probed:
            try:
                started = time.perf_counter()
                extracted.probes[row] = pipeline.probe(face, ear, cropped=cropped)
                extracted.seconds.append(time.perf_counter() - started)
            except KernelfaceError as error:
                extracted.notes.append(Note("no_face", image.name, _explain(error, cropped)))
    return extracted


def _explain(error: KernelfaceError, cropped: bool) -> str:
    # Research sets often come as tight crops, in which a detector finds no face.
    if error.code == Code.NO_FACE and not cropped:
        return f"{error.detail} If the images are already face crops, add --cropped."
    return error.detail


def enrollable_rows(pipeline: Pipeline, split: Split, extracted: ExtractedImages) -> tuple[list[int], list[Note]]:
    """Return the gallery rows that the server would enrol in one request, and a note on each row it would skip."""
    images = {row: extracted.enrolled[row] for row in split.gallery if row in extracted.enrolled}
    plan = plan_enrolment(list(images.values()), MemoryGallery(pipeline), pipeline.main_kind)
    originals = {added.sample.digest: added.image for added in plan.offers(Action.ADD)}
    mislabelled = {file.image for file in plan.skipped if file.code is Code.NOT_SAME_PERSON}
    rows, notes = [], []
    for row, prepared in images.items():
        if prepared.image in mislabelled:
            notes.append(Note("not_enrolled", prepared.image, NOT_SAME_PERSON))
        elif (original := originals[prepared.sample.digest]) != prepared.image:
            notes.append(Note("not_enrolled", prepared.image, f"It is the same image as {original}."))
        else:
            rows.append(row)
    if not rows:
        reasons = Counter(note.detail for note in extracted.notes + notes if note.kind == "not_enrolled")
        raise KernelfaceError(Code.NO_USABLE_IMAGE, f"No image could be enrolled. {reasons.most_common(1)[0][0]}")
    return rows, notes


def run_recipe(pipeline: Pipeline, dataset: Dataset, split: Split, extracted: ExtractedImages) -> dict[View, Run]:
    """Train on the split's gallery, which must hold only enrollable rows, and test the model of each view."""
    people = [dataset.images[row].person for row in split.gallery]
    enrolled = (extracted.enrolled[row] for row in split.gallery)
    gallery = MemoryGallery(pipeline, ((image.person, image.sample, image.vectors) for image in enrolled))
    model = train(pipeline.recipe, gallery.training_samples())
    rows = [row for row in split.members + split.strangers if row in extracted.probes]
    runs = {}
    for view, matcher in model.matchers.items():
        probes = [extracted.probes[row].showing(view) for row in rows]
        answers = {}
        for row, decision in zip(rows, decide(model, probes, top_k=MAX_RANK), strict=True):
            person, nearest = dataset.images[row].person, decision.candidates[0]
            ranked = [people[candidate.row] for candidate in decision.candidates]
            answers[row] = ProbeResult(
                row,
                rank=ranked.index(person) + 1 if person in ranked else None,
                nearest=split.gallery[nearest.row],
                distance=nearest.distance / matcher.threshold.distance,
                refused=decision.refusal is not None,
            )
        runs[view] = Run(
            members=[answers.get(row, ProbeResult(row)) for row in split.members],
            # A stranger with no detected face does not test the threshold, and would lower the false match rate.
            strangers=[answers[row] for row in split.strangers if row in answers],
            answering=matcher.answering,
            fallback=not matcher.space.dimension,
            people=len(set(people)),
            threshold=matcher.threshold.distance,
            fit_seconds=model.fit_seconds,
            probe_seconds=median(extracted.seconds) + _matching_seconds(model, probes) if probes else None,
        )
    return runs


def _matching_seconds(model: Model, probes: list[Template]) -> float:
    """Time probes one at a time, as a server receives them. A batch would be much cheaper for each probe."""
    seconds = []
    for probe in probes[:_TIMED_PROBES]:
        started = time.perf_counter()
        decide(model, [probe])
        seconds.append(time.perf_counter() - started)
    return median(seconds)
