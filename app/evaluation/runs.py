"""Train one method on one split, and record its answer to each probe. Recipes train as they do on the server."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from timeit import timeit
from typing import Any

import numpy as np

from ..arrays import Floats
from ..errors import Code, KernelfaceError
from ..gallery.enrolment import NOT_SAME_PERSON, MemoryGallery, PreparedImage, plan_enrolment
from ..gallery.recogniser import open_image
from ..imaging.sample import take_sample
from ..recognition.descriptors import Modalities, Template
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
    threshold: float | None  # an estimator has none
    fit_seconds: float
    probe_seconds: float | None
    ranked: bool = True  # false if the method names one person without ordering the others


def extract_images(
    dataset: Dataset, splits: Sequence[Split], pipeline: Pipeline, *, cropped: bool, track: ShowProgress
) -> ExtractedImages:
    """Compute each image's descriptors once, for all the splits."""
    enrolled = {row for split in splits for row in split.gallery}
    probed = {row for split in splits for row in split.members + split.strangers}
    extracted = ExtractedImages()
    for row in track(sorted(enrolled | probed), "Describing faces"):
        image = dataset.images[row]
        face, ear = open_image(image.source), None if image.ear is None else open_image(image.ear)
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
    if error.code == Code.FACE_TOO_SMALL and cropped:
        return f"{error.detail} In Python, kernelface.estimators take images of any size, as rows of a matrix X."
    return error.detail


def enrollable_rows(pipeline: Pipeline, split: Split, extracted: ExtractedImages) -> tuple[list[int], list[Note]]:
    """Return the gallery rows that the server would enrol in one request, and a note on each row it would skip."""
    images = {row: extracted.enrolled[row] for row in split.gallery if row in extracted.enrolled}
    plan = plan_enrolment(list(images.values()), MemoryGallery(pipeline))
    originals = {added.sample.digest: added.filename for added in plan.added}
    mislabelled = {file.image for file in plan.skipped if file.code is Code.NOT_SAME_PERSON}
    rows, notes = [], []
    for row, prepared in images.items():
        if prepared.filename in mislabelled:
            notes.append(Note("not_enrolled", prepared.filename, NOT_SAME_PERSON))
        elif (original := originals[prepared.sample.digest]) != prepared.filename:
            notes.append(Note("not_enrolled", prepared.filename, f"It is the same image as {original}."))
        else:
            rows.append(row)
    if not rows:
        reasons = Counter(note.detail for note in extracted.notes + notes if note.kind == "not_enrolled")
        raise KernelfaceError(Code.NO_USABLE_IMAGE, f"No image could be enrolled. {reasons.most_common(1)[0][0]}")
    return rows, notes


def run_recipe(pipeline: Pipeline, dataset: Dataset, split: Split, extracted: ExtractedImages) -> dict[Modalities, Run]:
    """Train on the split's gallery, which must hold only enrollable rows, and test the model of each view."""
    people = [dataset.images[row].person for row in split.gallery]
    gallery = MemoryGallery(pipeline, [extracted.enrolled[row] for row in split.gallery])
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
            fallback=not matcher.space.dimension or len(set(people)) == 1,
            people=len(set(people)),
            threshold=matcher.threshold.distance,
            fit_seconds=model.fit_seconds,
            probe_seconds=median(extracted.seconds) + _matching_seconds(model, probes) if probes else None,
        )
    return runs


def _matching_seconds(model: Model, probes: list[Template]) -> float:
    """Time probes one at a time, as a server receives them. A batch would be much cheaper for each probe."""
    return median(timeit(partial(decide, model, [probe]), number=1) for probe in probes[:_TIMED_PROBES])


def run_estimator(
    template: Any, dataset: Dataset, split: Split, gallery_vectors: Floats, probe_vectors: Mapping[int, Floats]
) -> Run:
    """Fit a clone of a scikit-learn estimator, and classify the members' probes, which are given by row.

    A transformer is followed by a nearest neighbour. Estimators never answer "unknown", so strangers are not tried.
    """
    from sklearn.base import clone

    people = [dataset.images[row].person for row in split.gallery]
    started = time.perf_counter()
    with warnings.catch_warnings():
        # With one image of each person, scikit-learn suspects that the labels are a regression target.
        warnings.filterwarnings("ignore", "The number of unique classes")
        try:
            estimator = clone(template).fit(gallery_vectors, people)
        except ValueError as error:
            gallery = f"{len(people)} images of {len(set(people))} people"
            error.add_note(f"This happened while fitting {estimator_name(template)} on {gallery}.")
            raise
    classifies = hasattr(estimator, "predict")
    gallery_points = None if classifies else estimator.transform(gallery_vectors)
    fit_seconds = time.perf_counter() - started

    def classify(vectors: Floats) -> tuple[list[str], Floats | None]:
        if classifies:
            return [str(person) for person in estimator.predict(vectors)], _class_scores(estimator, vectors)
        return _nearest_people(estimator.transform(vectors), gallery_points, people)

    rows = [row for row in split.members if row in probe_vectors]
    predicted, scores = classify(np.array([probe_vectors[row] for row in rows])) if rows else ([], None)
    columns = {person: column for column, person in enumerate(sorted(set(people)))}
    row_of = dict(zip(people, split.gallery, strict=True))
    answers = {}
    for index, row in enumerate(rows):
        person = dataset.images[row].person
        rank = 1 if predicted[index] == person else None
        if rank is None and scores is not None and person in columns:
            rank = max(2, int(np.sum(scores[index] >= scores[index, columns[person]])))  # a tie counts against
        answers[row] = ProbeResult(row, rank if rank and rank <= MAX_RANK else None, row_of.get(predicted[index]))

    predict = estimator.predict if classifies else classify
    seconds = [timeit(partial(predict, probe_vectors[row][None]), number=1) for row in rows[:_TIMED_PROBES]]
    return Run(
        members=[answers.get(row, ProbeResult(row)) for row in split.members],
        strangers=[],
        answering=estimator_name(template) + ("" if classifies else ", then nearest neighbour"),
        fallback=False,
        people=len(columns),
        threshold=None,
        fit_seconds=fit_seconds,
        probe_seconds=median(seconds) if seconds else None,
        # The probabilities of one neighbour, or of one tree, are all 0 or 1, and so cannot give rank-5.
        ranked=scores is not None and median(len(set(row)) for row in scores.tolist()) >= min(5, len(columns)),
    )


def estimator_name(estimator: Any, describe: Callable[[Any], str] = lambda step: type(step).__name__) -> str:
    """Name an estimator, or each step of a pipeline."""
    steps = [step for _, step in getattr(estimator, "steps", [("", estimator)]) if step not in (None, "passthrough")]
    return " + ".join(map(describe, steps))


def _class_scores(estimator: Any, vectors: Floats) -> Floats | None:
    """Return (probes, people) scores in the order of the people's names, or None if the estimator has none."""
    score = getattr(estimator, "decision_function", None) or getattr(estimator, "predict_proba", None)
    if score is None:
        return None
    scores = np.asarray(score(vectors))
    scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    return scores if scores.shape[1] == len(estimator.classes_) else None  # one-against-one gives a score for each pair


def _nearest_people(probes: Any, gallery: Any, people: list[str]) -> tuple[list[str], Floats]:
    """Return each probe's nearest person, and minus its distance to every person in the order of their names."""
    from sklearn.metrics import euclidean_distances

    names, labels = np.unique(people, return_inverse=True)
    distances = euclidean_distances(probes, gallery)
    scores = -np.column_stack([distances[:, labels == label].min(axis=1) for label in range(len(names))])
    return names[scores.argmax(axis=1)].tolist(), scores
