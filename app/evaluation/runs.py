"""Train methods on the splits of a data set, and record their answers. Recipes train as they do on the server."""

import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from timeit import timeit
from typing import Any

import numpy as np

from ..arrays import Floats
from ..errors import Code, KernelfaceError
from ..gallery.enrolment import NOT_SAME_PERSON, MemoryGallery, PreparedImage, plan_enrolment
from ..imaging.sample import take_sample
from ..recognition.descriptors import Template
from ..recognition.model import train
from ..recognition.pipeline import Extractor, Pipeline, decide
from .dataset import Dataset, Image, Note, ShowProgress, no_progress
from .methods import Method, estimator_name
from .protocols import Split, SplitProtocol
from .results import MAX_RANK, Evaluation, Result, Run, Trial

_TIMED_PROBES = 5
_WARM_UP_IMAGES = 12

_Features = Mapping[Image, Floats]


def compare(
    dataset: Dataset,
    methods: Sequence[Method],
    protocol: SplitProtocol,
    extractor: Extractor,
    track: ShowProgress = no_progress,
    extra_splits: Sequence[Split] = (),
) -> Evaluation:
    """Run every method on every split. Methods with the same descriptor share one extraction of the images."""
    protocol = protocol.adapted_to(dataset)
    splits = [*extra_splits, *protocol.split(dataset)]
    distinct = list({method.label: method for method in methods}.values())

    # Build every pipeline first, so that a recipe which cannot run fails before the slow part.
    by_descriptor: dict[str, dict[Method, Pipeline]] = defaultdict(dict)
    for method in distinct:
        if method.recipe:
            if method.estimator is None:
                method.recipe.check_size(max(len(split.gallery) for split in splits))
            descriptor = "+".join(channel.descriptor for channel in method.recipe.face_channels)
            by_descriptor[descriptor][method] = Pipeline.of(extractor, method.recipe)

    runs, refusals = {}, {}
    for descriptor, pipelines in by_descriptor.items():
        extraction = _Extraction(next(iter(pipelines.values())), dataset, splits, track)
        refusals[descriptor] = extraction.notes
        for method, pipeline in pipelines.items():
            runs[method] = _run_on_descriptors(method, pipeline, extraction, track)

    results = []
    for method in distinct:
        if not method.recipe:  # an estimator gets the rows of X as they were given
            rows = {image: np.asarray(image.source).ravel() for image in dataset.images}
            runs[method] = [_run_estimator(method.estimator, split, rows, rows) for split in splits]
        table_rows = defaultdict(list)
        for run in runs[method]:
            name = f"{method.label}, {run.view}" if dataset.has_ears else method.label
            title = f"{name}, {run.split.enrol} enrolled" if len(protocol.enrol) > 1 else name
            table_rows[name, title].append(run)
        results += [Result(method, row_runs, name, title) for (name, title), row_runs in table_rows.items()]

    notes = [*_identical_probes(dataset, splits), *dataset.notes, *_never_probed(dataset, splits), *_merge(refusals)]
    distinct_notes = {(note.kind, note.subject): note for note in notes}
    return Evaluation(dataset, protocol, splits, methods, results, list(distinct_notes.values()), extractor)


class _Extraction:
    """Each image's descriptors, computed once for all splits. An image that the server would refuse gets a note."""

    def __init__(self, pipeline: Pipeline, dataset: Dataset, splits: list[Split], track: ShowProgress) -> None:
        self.enrolled: dict[Image, PreparedImage] = {}
        self.probes: dict[Image, Template] = {}
        self.seconds: list[float] = []  # for each probe, from its bytes to its descriptors
        self.notes: list[Note] = []
        enrolled = {image for split in splits for image in split.gallery}
        probed = {image for split in splits for image in split.members + split.strangers}
        for image in track(dataset.images, "Extracting descriptors"):
            face, ear = image.read(), image.ear.read() if image.ear else None
            if image in enrolled:
                try:
                    sample = take_sample(face, pipeline.extractor.detector, ear=ear, cropped=dataset.cropped)
                    vectors = pipeline.extract_stored(sample)
                    self.enrolled[image] = PreparedImage(image.name, image.person, sample, vectors)
                except KernelfaceError as error:
                    self.notes.append(Note("not_enrolled", image.name, _explain(error, dataset.cropped)))
            if image in probed:
                try:
                    started = time.perf_counter()
                    self.probes[image] = pipeline.probe(face, ear, cropped=dataset.cropped)
                    self.seconds.append(time.perf_counter() - started)
                except KernelfaceError as error:
                    self.notes.append(Note("no_face", image.name, _explain(error, dataset.cropped)))
        self.splits = [replace(split, gallery=self._enrollable(split.gallery, pipeline)) for split in splits]

    def _enrollable(self, gallery: list[Image], pipeline: Pipeline) -> list[Image]:
        """Return the images that the server would enrol in one request, and note each image that it would skip."""
        images = {image.name: image for image in gallery if image in self.enrolled}
        prepared = [self.enrolled[image] for image in images.values()]
        plan = plan_enrolment(prepared, MemoryGallery(pipeline))
        originals = {added.sample.digest: added.filename for added in plan.added}  # the first copy of each image
        mislabelled = {file.image for file in plan.skipped if file.code is Code.NOT_SAME_PERSON}
        for image in prepared:
            if image.filename in mislabelled:
                self.notes.append(Note("not_enrolled", image.filename, NOT_SAME_PERSON))
            elif (original := originals[image.sample.digest]) != image.filename:
                self.notes.append(Note("not_enrolled", image.filename, f"It is the same image as {original}."))
        if not originals:
            reasons = Counter(note.detail for note in self.notes if note.kind == "not_enrolled")
            raise KernelfaceError(Code.NO_USABLE_IMAGE, f"No image could be enrolled. {reasons.most_common(1)[0][0]}")
        return [images[name] for name in originals.values()]


def _explain(error: KernelfaceError, cropped: bool) -> str:
    # Research sets often come as tight crops, in which a detector finds no face.
    if error.code == Code.NO_FACE and not cropped:
        return f"{error.detail} If the images are already face crops, add --cropped."
    if error.code == Code.FACE_TOO_SMALL and cropped:
        return f"{error.detail} In Python, kernelface.estimators take images of any size, as rows of a matrix X."
    return error.detail


def _run_on_descriptors(method: Method, pipeline: Pipeline, extraction: _Extraction, track: ShowProgress) -> list[Run]:
    """Run a method on every split. An estimator gets the same face descriptors as a recipe."""
    splits = track(extraction.splits, f"Testing {method.label}")
    if method.estimator is None:
        # The first fit also loads libraries, which should not count towards its time.
        _run_recipe(pipeline, Split(extraction.splits[0].gallery[:_WARM_UP_IMAGES], [], []), extraction)
        return [run for split in splits for run in _run_recipe(pipeline, split, extraction)]

    def features(face: PreparedImage | Template) -> Floats:
        kind = pipeline.main_kind
        return kind.comparable(face.vectors[kind.channel][None].astype(np.float64))[0]

    enrolled = {image: features(prepared) for image, prepared in extraction.enrolled.items()}
    probes = {image: features(template) for image, template in extraction.probes.items()}
    return [_run_estimator(method.estimator, split, enrolled, probes, extraction.seconds) for split in splits]


def _run_recipe(pipeline: Pipeline, split: Split, extraction: _Extraction) -> list[Run]:
    """Train on the split's gallery, and test the model of each view."""
    gallery = MemoryGallery(pipeline, [extraction.enrolled[image] for image in split.gallery])
    model = train(pipeline.recipe, gallery.training_samples())
    probed = [image for image in split.members + split.strangers if image in extraction.probes]
    runs = []
    for view, matcher in model.matchers.items():
        templates = [extraction.probes[image].showing(view) for image in probed]
        trials = {}
        for image, decision in zip(probed, decide(model, templates, top_k=MAX_RANK), strict=True):
            ranking = [split.gallery[candidate.row] for candidate in decision.candidates]
            rank = next((rank for rank, match in enumerate(ranking, 1) if match.person == image.person), None)
            distance = decision.candidates[0].distance / matcher.threshold.distance
            trials[image] = Trial(image, rank, ranking[0], distance, refused=decision.refusal is not None)
        run = Run(
            split,
            members=[trials.get(image, Trial(image)) for image in split.members],
            # A stranger with no detected face does not test the threshold, and would lower the false match rate.
            strangers=[trials[image] for image in split.strangers if image in trials],
            answering=matcher.answering,
            fit_seconds=model.fit_seconds,
            probe_seconds=_probe_seconds(partial(decide, model), templates, extraction.seconds),
            view=view[0] if len(view) == 1 else "fused",
            threshold=matcher.threshold.distance,
            fallback=not matcher.space.dimension or len(gallery.names) == 1,
        )
        runs.append(run)
    return runs


def _probe_seconds(match: Callable[[Any], object], probes: Any, extraction_seconds: Sequence[float]) -> float | None:
    """Time the matching of probes one at a time, as a server receives them. A batch would be much cheaper."""
    timed = range(min(len(probes), _TIMED_PROBES))
    seconds = [timeit(partial(match, probes[index : index + 1]), number=1) for index in timed]
    return median(extraction_seconds) + median(seconds) if seconds else None


def _run_estimator(
    estimator: Any, split: Split, enrolled: _Features, probes: _Features, extraction_seconds: Sequence[float] = (0,)
) -> Run:
    """Fit a clone of a scikit-learn estimator, and classify the members' probes.

    A transformer is followed by a nearest neighbour. Estimators never answer "unknown", so strangers are not tried.
    """
    from sklearn.base import clone
    from sklearn.pipeline import make_pipeline

    from ..estimators import NearestNeighbour

    classifier, answering = clone(estimator), estimator_name(estimator)
    if not hasattr(classifier, "predict"):
        classifier, answering = make_pipeline(classifier, NearestNeighbour()), f"{answering}, then nearest neighbour"
    image_of = {image.person: image for image in split.gallery}
    columns = {person: column for column, person in enumerate(sorted(image_of))}
    gallery = np.array([enrolled[image] for image in split.gallery])
    started = time.perf_counter()
    with warnings.catch_warnings():
        # With one image of each person, scikit-learn suspects that the labels are a regression target.
        warnings.filterwarnings("ignore", "The number of unique classes")
        try:
            classifier.fit(gallery, [image.person for image in split.gallery])
        except ValueError as error:
            size = f"{len(split.gallery)} images of {len(image_of)} people"
            error.add_note(f"This happened while fitting {estimator_name(estimator)} on {size}.")
            raise
    fit_seconds = time.perf_counter() - started

    probed = [image for image in split.members if image in probes]
    vectors = np.array([probes[image] for image in probed])
    predicted = np.asarray(classifier.predict(vectors) if probed else [])
    if probed and np.issubdtype(predicted.dtype, np.number):  # a regressor or a clusterer, which would score 0%
        raise TypeError(f"{answering} predicts numbers, not people. Use a classifier, or end a pipeline with one.")
    scores = _class_scores(classifier, vectors, len(columns)) if probed else None
    trials = {}
    for index, image in enumerate(probed):
        rank = 1 if predicted[index] == image.person else None
        if rank is None and scores is not None and image.person in columns:
            own_score = scores[index, columns[image.person]]
            rank = max(2, int(np.sum(scores[index] >= own_score)))  # in a tie, the probe's own person comes last
        trials[image] = Trial(image, rank if rank and rank <= MAX_RANK else None, image_of.get(predicted[index]))
    return Run(
        split,
        members=[trials.get(image, Trial(image)) for image in split.members],
        strangers=[],
        answering=answering,
        fit_seconds=fit_seconds,
        probe_seconds=_probe_seconds(classifier.predict, vectors, extraction_seconds),
        # The probabilities of one neighbour, or of one tree, are all 0 or 1, and so cannot give rank-5.
        ranked=scores is not None and median(len(set(row)) for row in scores.tolist()) >= min(5, len(columns)),
    )


def _class_scores(classifier: Any, vectors: Floats, people: int) -> Floats | None:
    """Return (probes, people) scores in the order of the people's names, or None if the classifier has none."""
    score = getattr(classifier, "decision_function", None) or getattr(classifier, "predict_proba", None)
    if score is None:
        return None
    scores = np.asarray(score(vectors))
    scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    return scores if scores.shape[1] == people else None  # one-against-one scores each pair


def _merge(refusals: Mapping[str, list[Note]]) -> Iterator[Note]:
    """Merge the descriptors' notes. A note that does not apply to every descriptor names those it applies to."""
    descriptors = defaultdict(list)
    for descriptor, notes in refusals.items():
        for note in dict.fromkeys(notes):
            descriptors[note].append(descriptor)
    for note, names in descriptors.items():
        suffix = "" if len(names) == len(refusals) else f" (Descriptor: {', '.join(names)}.)"
        yield replace(note, detail=note.detail + suffix)


def _identical_probes(dataset: Dataset, splits: list[Split]) -> list[Note]:
    """Note each probe that has the same pixels as an image enrolled in the same split."""
    copies = defaultdict(set)
    for split in splits:
        enrolled = {image.digest: image.name for image in split.gallery}
        for image in split.members + split.strangers:
            if image.digest in enrolled:
                copies[image].add(enrolled[image.digest])
    probes = [image for image in dataset.images if image in copies]
    return [Note("identical", image.name, f"The same as {', '.join(sorted(copies[image]))}.") for image in probes]


def _never_probed(dataset: Dataset, splits: list[Split]) -> list[Note]:
    """Note the people who have no image left to probe with, at the largest count of enrolled images."""
    splits = [split for split in splits if split.enrol == splits[-1].enrol]
    enrolled = {image.person for split in splits for image in split.gallery}
    unprobed = enrolled - {image.person for split in splits for image in split.members}
    return [Note("never_probed", person) for person in dataset.people if person in unprobed]
