"""`Recogniser`, a gallery in memory for Python programs. It runs the server's steps, so it gives the same answers.

Its saved file is an export that also holds the descriptors and the model, so loading needs no fit. A later release
that computes either differently rebuilds them from the pictures.
"""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

import numpy as np

from ..arrays import Floats
from ..errors import KernelfaceError
from ..imaging.codec import run_by_size
from ..imaging.sample import Point, Sample
from ..process import in_parallel
from ..recognition.descriptors import Template, Vectors
from ..recognition.model import DamagedModelError, Model, dump_model, extend_or_train, load_model
from ..recognition.pipeline import Extractor, Pipeline, decide
from ..recognition.recipes import Recipe
from ..tracking import frames as watching
from ..tracking.frames import FRAMES_A_SECOND, Frame, FrameSampler
from ..tracking.tracker import Tracker, TrackerState
from .arguments import (
    Answer,
    AnyImage,
    Enrolment,
    Visit,
    check_names,
    choose_pipeline,
    fetch_networks,
    folder_submissions,
    open_image,
    settings_with,
    to_answer,
    to_enrolment,
    to_frames,
    to_submissions,
    to_uploads,
    to_visits,
)
from .enrolment import Action, MemoryGallery, SkippedImage, Submission, Upload, plan_enrolment, prepare_images
from .export import MODEL, ExportedIdentity, ExportedImage, ExportReader, create_export, new_person, open_export
from .folders import NameFrom
from .names import caseless, clean_name
from .zips import atomic_private_file

_NamedImage = tuple[str, Sample, Vectors]


class Recogniser:
    """Enrols people under a recipe, and names them in other pictures.

        recogniser = Recogniser()  # or Recogniser("kpca", degree=3)
        recogniser.enrol("s1", ["s1/1.jpg", "s1/2.jpg"])
        recogniser.identify("who.jpg").identity

    An image is a path, bytes, a binary file, a Pillow image, or an array that is grey or RGB.
    `weights` is the folder of the networks, if not the usual one. docs/library.md has all that is public.
    """

    def __init__(
        self, recipe: str | None = None, *, weights: str | PathLike[str] | None = None, **parameters: Any
    ) -> None:
        self._set_gallery(MemoryGallery(choose_pipeline(recipe, parameters, settings_with(weights))))

    def __repr__(self) -> str:
        return f"<Recogniser {self.recipe.recipe}: people={len(self.names)}, images={len(self._gallery.samples)}>"

    @property
    def recipe(self) -> Recipe:
        return self._gallery.pipeline.recipe

    @property
    def names(self) -> list[str]:
        """The names of the enrolled people."""
        return list(self._gallery.names)

    def enrol(
        self,
        name: str | Iterable[str],
        images: AnyImage | Iterable[AnyImage],
        *,
        ears: AnyImage | Iterable[AnyImage] | None = None,
        point: Point | None = None,
        cropped: bool = False,
        force: bool = False,
    ) -> Enrolment:
        """Add one person's images, or give a name for each image. The model is fitted when it is next needed.

        An unusable image is skipped with a warning, and it is an error if none is usable. An image that clearly
        shows someone else is also skipped, unless `force` is set. `point` is x and y in the wanted face of one photo.
        """
        if ears is not None:
            self._gallery.pipeline.require_ears()
        return self._enrol(to_submissions(name, images, ears, point), [], cropped, force)

    def enrol_folder(
        self,
        folder: str | PathLike[str],
        *,
        name_from: NameFrom | None = None,
        cropped: bool = False,
        force: bool = False,
    ) -> Enrolment:
        """Add a folder that holds one folder for each person, as `kernelface enrol` does."""
        return self._enrol(*folder_submissions(Path(folder).expanduser(), name_from), cropped, force)

    def delete(self, name: str) -> None:
        """Forget a person, with their images and the model that they were part of."""
        self._set_gallery(self._gallery.without(clean_name(name)))

    def identify(
        self, image: AnyImage | None = None, *, ear: AnyImage | None = None, cropped: bool = False, top_k: int = 3
    ) -> Answer:
        """Identify the main face of an image. `cropped` says that the image is a face already, whatever its size."""
        if image is None and ear is None:
            raise TypeError("identify needs an image, an ear or both.")
        face, side = (None if given is None else open_image(given) for given in (image, ear))
        return self._answers([self._gallery.pipeline.probe(face, side, cropped=cropped)], top_k)[0]

    def identify_all(self, image: AnyImage, *, top_k: int = 3) -> list[Answer]:
        """Identify every face of a photo, the main face first."""
        return self._answers(self._gallery.pipeline.probes(open_image(image))[0], top_k)

    def identify_frames(
        self, frames: Iterable[AnyImage], *, fps: float = FRAMES_A_SECOND, min_face: int | None = None
    ) -> list[Visit]:
        """Identify everyone who comes near in a clip, the main face first, each from their pooled frames."""
        tracker = Tracker(self._gallery.pipeline, TrackerState(), min_face)
        for frame in to_frames(frames, fps):
            tracker.see(frame)
        return to_visits(tracker.visits(self._fitted_model(), final=True), self._gallery.names)

    def watch(
        self, frames: Iterable[AnyImage], *, fps: float = FRAMES_A_SECOND, min_face: int | None = None
    ) -> Iterator[Visit]:
        """Yield each visit as soon as it is decided, from a stream of frames that may never end."""
        tracker = Tracker(self._gallery.pipeline, TrackerState(), min_face)

        def track(frame: Frame) -> list[Visit]:
            tracker.see(frame)
            return to_visits(tracker.visits(self._fitted_model()), self._gallery.names)

        return watching.watch(to_frames(frames, fps, FrameSampler()), track)

    def describe(self, images: AnyImage | Iterable[AnyImage], *, cropped: bool = False) -> Floats:
        """Return the recipe's descriptor of each image's main face, one row each, for use with other methods."""
        pipeline = self._gallery.pipeline
        kind = pipeline.main_kind
        pipeline.require_networks()

        def row(upload: Upload) -> Floats:
            try:
                image = upload.read()
                probe = run_by_size(image, partial(pipeline.probe, image, cropped=cropped))
                return kind.comparable(probe.vectors[kind.channel][None])[0]
            except KernelfaceError as error:
                raise KernelfaceError(error.code, f"{upload.filename}: {error.detail}", image=upload.filename) from None

        return np.array(list(in_parallel(partial(row, upload) for upload in to_uploads(images))))

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, with the faces, the names and the fitted model."""
        gallery, model = self._gallery, self._fitted_model()
        images = list(zip(gallery.people, gallery.samples, gallery.vectors, strict=True))
        _write_export(Path(path).expanduser(), gallery.pipeline, images, dump_model(model) if model else b"")

    @classmethod
    def load(cls, path: str | PathLike[str], *, weights: str | PathLike[str] | None = None) -> "Recogniser":
        """Read a file that `save` or `kernelface export` wrote. Nothing in it is executed."""
        with Path(path).expanduser().open("rb") as file, open_export(file) as export:
            recipe, settings = export.manifest.recipe, settings_with(weights)
            if recipe.needs_networks:
                fetch_networks(settings)
            extractor, network = Extractor(settings), export.manifest.network
            pipeline = Pipeline.of(extractor, recipe) if network is None else Pipeline(extractor, recipe, network)
            pipeline.require_networks()
            gallery, stored_model = MemoryGallery(pipeline, _read_images(export, pipeline)), export.model()
        try:
            model = load_model(stored_model, gallery.training_samples())
        except DamagedModelError:  # the model is absent or from another release, so it is fitted again
            model = None
        loaded = cls("kfda")  # a placeholder that needs no network
        loaded._set_gallery(gallery, model)
        return loaded

    def _set_gallery(self, gallery: MemoryGallery, model: Model | None = None) -> None:
        self._gallery, self._model = gallery, model
        self._fitted_images = len(gallery.samples) if model else 0

    def _enrol(
        self, submissions: Sequence[Submission], skipped: list[SkippedImage], cropped: bool, force: bool
    ) -> Enrolment:
        gallery = self._gallery
        images, unusable = prepare_images(gallery.pipeline, submissions, cropped=cropped)
        images, misnamed = check_names(images, gallery.names)
        plan = plan_enrolment(images, gallery, gallery.pipeline.main_kind, force=force)
        gallery.apply(plan)
        if plan.images(Action.ATTACH):  # a model cannot be extended with an ear alone, so drop the model
            self._set_gallery(gallery)
        return to_enrolment(plan, skipped + unusable + misnamed)

    def _fitted_model(self) -> Model | None:
        if len(self._gallery.samples) > self._fitted_images:
            model, _ = extend_or_train(self.recipe, self._gallery.training_samples(), self._model)
            self._set_gallery(self._gallery, model)
        return self._model

    def _answers(self, probes: Sequence[Template], top_k: int) -> list[Answer]:
        if top_k < 1:
            raise ValueError(f"top_k must be at least 1, not {top_k}.")
        return [
            to_answer(decision, self._gallery.names) for decision in decide(self._fitted_model(), probes, top_k=top_k)
        ]


def _write_export(path: Path, pipeline: Pipeline, images: Sequence[_NamedImage], model: bytes) -> None:
    people = {name: new_person(name) for name in dict.fromkeys(name for name, _, _ in images)}
    with (
        atomic_private_file(path) as file,
        create_export(
            file,
            gallery="default",
            revision=1,
            recipe=pipeline.recipe,
            network=pipeline.network,
            descriptor_kind=pipeline.descriptor_kind,
            identities=list(people.values()),
        ) as export,
    ):
        export.add_file(MODEL, model)
        for name, sample, vectors in images:
            person, kinds = people[name], pipeline.kinds
            stored = {kinds[key].name: vector.astype(kinds[key].stored_as).tobytes() for key, vector in vectors.items()}
            export.add_image(
                sample, stored, id=str(uuid4()), identity_id=str(person.id), filename="", created_at=person.created_at
            )


def _read_images(export: ExportReader, pipeline: Pipeline) -> Iterable[_NamedImage]:
    """Read an export's images with their stored descriptors, and extract any that are missing."""
    names = _unique_names(export.manifest.identities, export.manifest.images)

    def read(image: ExportedImage) -> tuple[Sample, Vectors]:
        vectors = {
            channel: np.frombuffer(stored, kind.stored_as).astype(np.float32)
            for channel, kind in pipeline.kinds.items()
            if (stored := export.descriptor(image, kind.name))
        }
        return export.sample(image, checked=not vectors), vectors

    def extract_missing(name: str, sample: Sample, vectors: Vectors) -> _NamedImage:
        missing = [channel for channel in pipeline.kinds if channel not in vectors]
        return name, sample, {**vectors, **pipeline.extract_stored(sample, missing)}

    wanted = (image for image in export.manifest.images if image.identity_id in names)
    return in_parallel(partial(extract_missing, names[image.identity_id], *read(image)) for image in wanted)


def _unique_names(people: Sequence[ExportedIdentity], images: Sequence[ExportedImage]) -> dict[UUID, str]:
    """Name each pictured, unexpired person. Namesakes get their id appended, as a recogniser has only names."""
    pictured, now = {image.identity_id for image in images}, datetime.now(UTC)
    people = [person for person in people if person.id in pictured]
    current = [person for person in people if not person.expires_at or datetime.fromisoformat(person.expires_at) > now]
    if left_out := len(people) - len(current):
        warnings.warn(f"Left out {left_out} of {len(people)} people, whose erase date has passed.", stacklevel=4)
    counts = Counter(caseless(person.name) for person in current)
    return {
        person.id: f"{person.name} ({person.external_id or person.id})"
        if counts[caseless(person.name)] > 1
        else person.name
        for person in current
    }
